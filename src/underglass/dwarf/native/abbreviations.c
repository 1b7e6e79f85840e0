/* Abbreviations, read as far as entries need them. Units that share a list share its table. */
#include "unit.h"

enum { MOST_ATTRIBUTES = 255, DW_FORM_ref_addr = 0x10, DW_FORM_flag_present = 0x19 };
enum { DW_FORM_implicit_const = 0x21, FIRST_GNU_FORM = 0x1f00 };

struct form {
    uint8_t layout, meaning;
};

static const struct form FORMS[] = {
    /* DWARF 5, 7.5.6 */
    [0x01] = {8, UG_ADDRESS},                             /* addr */
    [0x03] = {UG_BLOCK2, UG_DATA},                        /* block2 */
    [0x04] = {UG_BLOCK4, UG_DATA},                        /* block4 */
    [0x05] = {2, UG_CONSTANT},                            /* data2 */
    [0x06] = {4, UG_CONSTANT},                            /* data4 */
    [0x07] = {8, UG_CONSTANT},                            /* data8 */
    [0x08] = {UG_INLINE_STRING, UG_STRING},               /* string */
    [0x09] = {UG_BLOCK_ULEB, UG_DATA},                    /* block */
    [0x0a] = {UG_BLOCK1, UG_DATA},                        /* block1 */
    [0x0b] = {1, UG_CONSTANT},                            /* data1 */
    [0x0c] = {1, UG_CONSTANT},                            /* flag */
    [0x0d] = {UG_SLEB, UG_SIGNED_CONSTANT},               /* sdata */
    [0x0e] = {UG_OFFSET_SIZED, UG_STR_OFFSET},            /* strp */
    [0x0f] = {UG_ULEB, UG_CONSTANT},                      /* udata */
    [0x10] = {UG_OFFSET_SIZED, UG_FILE_REFERENCE},        /* ref_addr */
    [0x11] = {1, UG_UNIT_REFERENCE},                      /* ref1 */
    [0x12] = {2, UG_UNIT_REFERENCE},                      /* ref2 */
    [0x13] = {4, UG_UNIT_REFERENCE},                      /* ref4 */
    [0x14] = {8, UG_UNIT_REFERENCE},                      /* ref8 */
    [0x15] = {UG_ULEB, UG_UNIT_REFERENCE},                /* ref_udata */
    [0x16] = {UG_INDIRECT, UG_CONSTANT},                  /* indirect */
    [0x17] = {UG_OFFSET_SIZED, UG_CONSTANT},              /* sec_offset */
    [0x18] = {UG_BLOCK_ULEB, UG_DATA},                    /* exprloc */
    [0x19] = {0, UG_CONSTANT},                            /* flag_present */
    [0x1a] = {UG_ULEB, UG_STR_INDEX},                     /* strx */
    [0x1b] = {UG_ULEB, UG_ADDRESS_INDEX},                 /* addrx */
    [0x1c] = {4, UG_SUPPLEMENT_REFERENCE},                /* ref_sup4 */
    [0x1d] = {UG_OFFSET_SIZED, UG_SUPPLEMENT_STR_OFFSET}, /* strp_sup */
    [0x1e] = {16, UG_DATA},                               /* data16 */
    [0x1f] = {UG_OFFSET_SIZED, UG_LINE_STR_OFFSET},       /* line_strp */
    [0x20] = {8, UG_CONSTANT},                            /* ref_sig8 */
    [0x21] = {0, UG_SIGNED_CONSTANT},                     /* implicit_const */
    [0x22] = {UG_ULEB, UG_CONSTANT},                      /* loclistx */
    [0x23] = {UG_ULEB, UG_RANGES_INDEX},                  /* rnglistx */
    [0x24] = {8, UG_SUPPLEMENT_REFERENCE},                /* ref_sup8 */
    [0x25] = {1, UG_STR_INDEX},                           /* strx1 */
    [0x26] = {2, UG_STR_INDEX},                           /* strx2 */
    [0x27] = {3, UG_STR_INDEX},                           /* strx3 */
    [0x28] = {4, UG_STR_INDEX},                           /* strx4 */
    [0x29] = {1, UG_ADDRESS_INDEX},                       /* addrx1 */
    [0x2a] = {2, UG_ADDRESS_INDEX},                       /* addrx2 */
    [0x2b] = {3, UG_ADDRESS_INDEX},                       /* addrx3 */
    [0x2c] = {4, UG_ADDRESS_INDEX},                       /* addrx4 */
};

static const struct form GNU_FORMS[] = {
    [0x01] = {UG_ULEB, UG_ADDRESS_INDEX},                 /* GNU_addr_index */
    [0x02] = {UG_ULEB, UG_STR_INDEX},                     /* GNU_str_index */
    [0x20] = {UG_OFFSET_SIZED, UG_SUPPLEMENT_REFERENCE},  /* GNU_ref_alt */
    [0x21] = {UG_OFFSET_SIZED, UG_SUPPLEMENT_STR_OFFSET}, /* GNU_strp_alt */
};

static const uint8_t FIELDS[] = {
    [0x01] = UG_SIBLING,
    [0x03] = UG_NAME,
    [0x10] = UG_STMT_LIST,
    [0x11] = UG_LOW_PC,
    [0x12] = UG_HIGH_PC,
    [0x31] = UG_ORIGIN, /* abstract_origin */
    [0x3c] = UG_DECLARATION,
    [0x47] = UG_ORIGIN, /* specification */
    [0x55] = UG_RANGE_LIST,
    [0x57] = UG_CALL_COLUMN,
    [0x58] = UG_CALL_FILE,
    [0x59] = UG_CALL_LINE,
    [0x6e] = UG_LINKAGE_NAME,
    [0x72] = UG_STR_OFFSETS_BASE,
    [0x73] = UG_ADDR_BASE,
    [0x74] = UG_RNGLISTS_BASE,
    [0x2007] = UG_LINKAGE_NAME,       /* MIPS_linkage_name */
    [0x2133] = UG_ADDR_BASE,          /* GNU_addr_base */
    [0x2136] = UG_CALL_DISCRIMINATOR, /* GNU_discriminator */
};

bool ug_describe_form(struct ug_spec *spec, uint64_t form, const struct ug_header *header)
{
    struct form found = {0};
    if (form < sizeof FORMS / sizeof *FORMS)
        found = FORMS[form];
    else if (form - FIRST_GNU_FORM < sizeof GNU_FORMS / sizeof *GNU_FORMS)
        found = GNU_FORMS[form - FIRST_GNU_FORM];
    if (found.layout == UG_OFFSET_SIZED) /* DWARF 2 gave ref_addr the size of an address. */
        found.layout = form == DW_FORM_ref_addr && header->version == 2 ? 8 : header->offset_size;
    *spec = (struct ug_spec){
        .implied = form == DW_FORM_flag_present,
        .form = form,
        .layout = found.layout,
        .meaning = found.meaning,
    };
    return found.meaning != UG_UNKNOWN_FORM;
}

struct ug_abbreviation_set *ug_abbreviation_set(struct ug_task *task, const struct ug_unit *unit)
{
    const struct ug_header *header = &unit->header;
    ug_seek(task, &unit->file->sections[UG_ABBREV], header->abbrev_offset);
    /* The sizes of forms are worked out once, so the key has all that they depend on. */
    uint64_t key = header->abbrev_offset << 2 | (header->offset_size == 8) << 1 | (header->version == 2);
    struct ug_abbreviation_set *set = ug_table_find(&unit->file->abbreviation_sets, key);
    if (set)
        return set;
    set = ug_allocate(task, sizeof *set);
    *set = (struct ug_abbreviation_set){.key = key, .unread = header->abbrev_offset};
    return ug_table_insert(task, &unit->file->abbreviation_sets, set);
}

static struct ug_abbreviation *parse(struct ug_cursor *cursor, const struct ug_header *header, uint64_t code)
{
    uint64_t tag = ug_uleb(cursor);
    ug_require(cursor, tag <= UINT16_MAX, "an abbreviation has an unknown tag");
    struct ug_abbreviation head = {.code = code, .tag = tag, .has_children = ug_fixed(cursor, 1)};
    struct ug_spec specs[MOST_ATTRIBUTES];
    for (;;) {
        uint64_t name = ug_uleb(cursor), form = ug_uleb(cursor);
        if (!name && !form)
            break;
        ug_require(cursor, head.count < MOST_ATTRIBUTES, "an abbreviation has over 255 attributes");
        ug_require(cursor, name && name <= UINT16_MAX, "an abbreviation has an unknown attribute");
        struct ug_spec *spec = &specs[head.count++];
        ug_require(cursor, ug_describe_form(spec, form, header), "an abbreviation has an unknown form");
        if (form == DW_FORM_implicit_const)
            spec->implied = ug_leb(cursor, true);
        spec->name = name;
        spec->field = name < sizeof FIELDS ? FIELDS[name] : UG_OTHER;
        head.fields |= UG_BIT(spec->field);
        head.fixed_size = head.fixed_size < 0 || spec->layout > 16 ? -1 : head.fixed_size + spec->layout;
    }
    struct ug_abbreviation *parsed = ug_allocate(cursor->task, sizeof head + head.count * sizeof *specs);
    *parsed = head;
    memcpy(parsed->specs, specs, head.count * sizeof *specs);
    return parsed;
}

const struct ug_abbreviation *ug_read_abbreviation(struct ug_task *task, const struct ug_unit *unit,
                                                   uint64_t wanted)
{
    struct ug_abbreviation_set *set = unit->abbreviations;
    for (;;) {
        /* In this order: another thread may insert the code and move `unread` past it at any time. */
        uint64_t unread = atomic_load_explicit(&set->unread, memory_order_acquire);
        const struct ug_abbreviation *found = ug_table_find(&set->by_code, wanted);
        if (found)
            return found;
        struct ug_cursor cursor = ug_seek(task, &unit->file->sections[UG_ABBREV], unread);
        uint64_t code = ug_uleb(&cursor);
        if (!code)
            return NULL;
        ug_table_insert(task, &set->by_code, parse(&cursor, &unit->header, code));
        atomic_compare_exchange_strong(&set->unread, &unread, ug_tell(&cursor));
    }
}
