/* Units, abbreviations and attribute values: what all queries are written in. */
#pragma once

#include "reader.h"

enum {
    DW_TAG_class_type = 0x02,
    DW_TAG_enumeration_type = 0x04,
    DW_TAG_structure_type = 0x13,
    DW_TAG_typedef = 0x16,
    DW_TAG_union_type = 0x17,
    DW_TAG_inlined_subroutine = 0x1d,
    DW_TAG_base_type = 0x24,
    DW_TAG_enumerator = 0x28,
    DW_TAG_subprogram = 0x2e,
    DW_TAG_variable = 0x34,
};

/* The attributes that C looks at. Each is read into the field of this number. */
enum ug_field {
    UG_OTHER,
    UG_SIBLING,
    UG_NAME,
    UG_LINKAGE_NAME,
    UG_ORIGIN,
    UG_DECLARATION,
    UG_LOW_PC,
    UG_HIGH_PC,
    UG_RANGE_LIST,
    UG_CALL_FILE,
    UG_CALL_LINE,
    UG_CALL_COLUMN,
    UG_CALL_DISCRIMINATOR,
    UG_STMT_LIST,
    UG_ADDR_BASE,
    UG_STR_OFFSETS_BASE,
    UG_RNGLISTS_BASE,
    UG_FIELD_COUNT
};

/* How a value is stored. A number up to 16 is its size in bytes. */
enum ug_layout {
    UG_ULEB = 17,
    UG_SLEB,
    UG_INLINE_STRING,
    UG_BLOCK1,
    UG_BLOCK2,
    UG_BLOCK4,
    UG_BLOCK_ULEB,
    UG_INDIRECT,
    UG_OFFSET_SIZED,
};

/* What a value means. */
enum ug_meaning {
    UG_UNKNOWN_FORM,
    UG_CONSTANT,
    UG_SIGNED_CONSTANT,
    UG_DATA,
    UG_ADDRESS,
    UG_ADDRESS_INDEX,
    UG_RANGES_INDEX,
    UG_UNIT_REFERENCE,
    UG_FILE_REFERENCE,
    UG_SUPPLEMENT_REFERENCE,
    UG_STRING,
    UG_STR_OFFSET,
    UG_LINE_STR_OFFSET,
    UG_SUPPLEMENT_STR_OFFSET,
    UG_STR_INDEX,
};

struct ug_spec {
    uint64_t implied; /* the value, where an entry stores none */
    uint16_t name, form;
    uint8_t layout, meaning, field;
};

struct ug_abbreviation {
    uint64_t code;
    uint32_t fields;    /* a bit for each enum ug_field present */
    int32_t fixed_size; /* of all the attributes together, or -1 if it varies */
    uint16_t tag, count;
    bool has_children;
    struct ug_spec specs[];
};

struct ug_abbreviation_set {
    uint64_t key;
    struct ug_table by_code;
    _Atomic(uint64_t) unread; /* every abbreviation before this offset is in the table */
};

struct ug_unit {
    struct ug_file *file;
    struct ug_lazy *lazy;
    uint64_t offset, end;
    struct ug_header header;
    struct ug_abbreviation_set *abbreviations;
    uint64_t low_pc, addr_base, str_offsets_base, rnglists_base, ranges_base, stmt_list;
    bool has_lines;
};

struct ug_lazy {
    _Atomic(void *) unit, lines, scopes;
};

struct ug_value {
    uint64_t number; /* or the size of `bytes` */
    const uint8_t *bytes;
    uint16_t form;
    uint8_t meaning;
};

struct ug_fields {
    uint32_t present;
    struct ug_value values[UG_FIELD_COUNT];
};

struct ug_names {
    struct ug_bytes name, linkage_name;
};

#define UG_BIT(field) (UINT32_C(1) << (field))

const struct ug_unit *ug_unit_at(struct ug_task *task, struct ug_file *file, uint64_t offset);
struct ug_abbreviation_set *ug_abbreviation_set(struct ug_task *task, const struct ug_unit *unit);
/* NULL if the unit has no such code. */
const struct ug_abbreviation *ug_read_abbreviation(struct ug_task *task, const struct ug_unit *unit,
                                                   uint64_t code);
/* False for a form that DWARF does not define. */
bool ug_describe_form(struct ug_spec *spec, uint64_t form, const struct ug_header *header);

uint64_t ug_indexed_address(struct ug_task *task, const struct ug_unit *unit, uint64_t index);
uint64_t ug_address(struct ug_task *task, const struct ug_unit *unit, const struct ug_value *value);
/* Absent if the value is not a string, or lies in a supplementary file that was not found. */
struct ug_bytes ug_text(struct ug_task *task, const struct ug_unit *unit, const struct ug_value *value);
/* An entry's names, or those of the entries that it completes. Overwrites `fields`. */
struct ug_names ug_names(struct ug_task *task, const struct ug_unit *unit, struct ug_fields *fields);
/* Appends a struct ug_pair for each range of code that the linker kept. */
void ug_ranges(struct ug_task *task, const struct ug_unit *unit, const struct ug_fields *fields,
               struct ug_vector *ranges);

/* Linkers give the code that they discard the address 0, -1 or -2. */
UG_INLINE bool ug_discarded(uint64_t address)
{
    return address + 2 <= 2;
}

UG_INLINE void *ug_publish(_Atomic(void *) *place, void *mine)
{
    void *first = NULL;
    return atomic_compare_exchange_strong(place, &first, mine) ? mine : first;
}

UG_INLINE struct ug_cursor ug_entries(struct ug_task *task, const struct ug_unit *unit, uint64_t offset)
{
    struct ug_cursor cursor = ug_seek(task, &unit->file->sections[UG_INFO], offset);
    ug_require(&cursor, unit->header.root <= offset && offset <= unit->end, "a reference leaves its unit");
    return ug_split(&cursor, unit->end - offset);
}

/* Starts an entry. NULL for the one that ends a list of siblings. */
UG_INLINE const struct ug_abbreviation *ug_next(struct ug_cursor *cursor, const struct ug_unit *unit)
{
    uint64_t code = ug_uleb(cursor);
    if (!code)
        return NULL;
    const struct ug_abbreviation *found = ug_table_find(&unit->abbreviations->by_code, code);
    if (!found)
        found = ug_read_abbreviation(cursor->task, unit, code);
    ug_require(cursor, found, "an entry has an unknown abbreviation");
    return found;
}

UG_INLINE const struct ug_abbreviation *ug_entry(struct ug_cursor *cursor, const struct ug_unit *unit)
{
    const struct ug_abbreviation *found = ug_next(cursor, unit);
    ug_require(cursor, found, "a reference points at no entry");
    return found;
}

UG_INLINE struct ug_value ug_read_value(struct ug_cursor *cursor, const struct ug_header *header,
                                        const struct ug_spec *spec)
{
    struct ug_spec actual;
    while (spec->layout == UG_INDIRECT) {
        ug_require(cursor, ug_describe_form(&actual, ug_uleb(cursor), header), "a value has an unknown form");
        spec = &actual;
    }
    struct ug_value value = {.form = spec->form, .meaning = spec->meaning};
    if (spec->layout <= 8) {
        value.number = ug_fixed(cursor, spec->layout) | spec->implied;
    } else if (spec->layout == UG_ULEB) {
        value.number = ug_uleb(cursor);
    } else if (spec->layout == UG_SLEB) {
        value.number = ug_leb(cursor, true);
    } else if (spec->layout == UG_INLINE_STRING) {
        struct ug_bytes text = ug_string(cursor);
        value.bytes = text.start;
        value.number = text.size;
    } else {
        value.number = spec->layout == UG_BLOCK_ULEB ? ug_uleb(cursor)
                       : spec->layout == 16          ? 16
                                                     : ug_fixed(cursor, 1 << (spec->layout - UG_BLOCK1));
        value.bytes = ug_take(cursor, value.number);
    }
    return value;
}

UG_INLINE void ug_skip_attributes(struct ug_cursor *cursor, const struct ug_unit *unit,
                                  const struct ug_abbreviation *abbreviation)
{
    if (abbreviation->fixed_size >= 0) {
        ug_take(cursor, abbreviation->fixed_size);
        return;
    }
    for (size_t i = 0; i < abbreviation->count; i++) {
        if (abbreviation->specs[i].layout <= 16)
            ug_take(cursor, abbreviation->specs[i].layout);
        else
            ug_read_value(cursor, &unit->header, &abbreviation->specs[i]);
    }
}

UG_INLINE void ug_read_fields(struct ug_cursor *cursor, const struct ug_unit *unit,
                              const struct ug_abbreviation *abbreviation, struct ug_fields *fields)
{
    fields->present = abbreviation->fields;
    for (size_t i = 0; i < abbreviation->count; i++) {
        const struct ug_spec *spec = &abbreviation->specs[i];
        if (spec->field == UG_OTHER && spec->layout <= 16)
            ug_take(cursor, spec->layout);
        else
            fields->values[spec->field] = ug_read_value(cursor, &unit->header, spec);
    }
}

UG_INLINE uint64_t ug_number(const struct ug_fields *fields, enum ug_field field, uint64_t otherwise)
{
    return fields->present & UG_BIT(field) ? fields->values[field].number : otherwise;
}

/* Steps over the children of the entry whose fields were just read. */
UG_INLINE void ug_skip_children(struct ug_cursor *cursor, const struct ug_unit *unit,
                                const struct ug_fields *fields)
{
    if (fields->present & UG_BIT(UG_SIBLING) && fields->values[UG_SIBLING].meaning == UG_UNIT_REFERENCE) {
        ug_take(cursor, unit->offset + fields->values[UG_SIBLING].number - ug_tell(cursor));
        return;
    }
    for (size_t depth = 1; depth && cursor->at < cursor->end;) {
        const struct ug_abbreviation *abbreviation = ug_next(cursor, unit);
        if (abbreviation) {
            ug_skip_attributes(cursor, unit, abbreviation);
            depth += abbreviation->has_children;
        } else {
            depth--;
        }
    }
}
