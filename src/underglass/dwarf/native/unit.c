/* Finding units, and resolving the values that point into other sections. */
#include "unit.h"

enum { DW_UT_compile = 1, DW_UT_type, DW_UT_partial, DW_UT_skeleton, DW_UT_split_compile, DW_UT_split_type };
enum { SHORTEST_HEADER = 7, MOST_ORIGINS = 16 };

static void find_units(struct ug_task *task, const struct ug_request *request)
{
    struct ug_cursor cursor = ug_seek(task, &task->file->sections[UG_INFO], request->offset);
    while (cursor.at < cursor.end) {
        uint64_t offset = ug_tell(&cursor);
        uint8_t offset_size;
        struct ug_cursor unit = ug_contribution(&cursor, &offset_size);
        ug_take(&unit, SHORTEST_HEADER);
        UG_PUSH(task, &task->results, struct ug_pair) = (struct ug_pair){offset, ug_tell(&cursor)};
    }
}

static void keep_units(struct ug_task *task, const struct ug_request *request)
{
    struct ug_file *file = task->file;
    struct ug_vector extents = {(void *)request->numbers, request->count, request->count};
    file->extents = ug_keep(task, &extents, sizeof *file->extents);
    file->lazy = ug_allocate(task, request->count * sizeof *file->lazy);
    memset(file->lazy, 0, request->count * sizeof *file->lazy);
    file->unit_count = request->count;
}

bool ug_open(struct ug_file *file)
{
    /* The densest sound input, a line program, grows 24-fold, and a vector may be half empty. */
    file->memory.limit = (64 << 20) + (file->supplement ? file->supplement->memory.limit : 0);
    for (size_t i = 0; i < UG_SECTION_COUNT; i++)
        file->memory.limit += 64 * file->sections[i].size;
    struct ug_task finding, keeping;
    bool found = ug_run(&finding, file, find_units, &(struct ug_request){0}) || finding.fault.section;
    struct ug_request extents = {.numbers = finding.results.items, .count = finding.results.count};
    bool kept = ug_run(&keeping, file, keep_units, &extents);
    ug_finish(&keeping);
    ug_finish(&finding);
    return found && kept;
}

void ug_close(struct ug_file *file)
{
    ug_free_arenas(&file->memory);
}

static size_t unit_number(struct ug_task *task, struct ug_file *file, uint64_t offset)
{
    size_t rank = ug_rank(file->extents, file->unit_count, offset);
    if (!rank || offset >= file->extents[rank - 1].value)
        ug_fail(task, &file->sections[UG_INFO], offset, "a reference points at no unit");
    return rank - 1;
}

static struct ug_header read_header(struct ug_task *task, struct ug_file *file, uint64_t offset)
{
    struct ug_header header = {.type = file->holds_types ? DW_UT_type : DW_UT_compile};
    struct ug_cursor whole = ug_seek(task, &file->sections[UG_INFO], offset);
    struct ug_cursor cursor = ug_contribution(&whole, &header.offset_size);
    header.version = ug_fixed(&cursor, 2);
    ug_require(&cursor, 2 <= header.version && header.version <= 5, "a unit's version is not 2 to 5");
    if (header.version == 5)
        header.type = ug_fixed(&cursor, 1);
    else
        header.abbrev_offset = ug_fixed(&cursor, header.offset_size);
    ug_require(&cursor, header.type && header.type <= DW_UT_split_type, "a unit has an unknown type");
    ug_require(&cursor, ug_fixed(&cursor, 1) == 8, "a unit's addresses are not of 8 bytes");
    if (header.version == 5)
        header.abbrev_offset = ug_fixed(&cursor, header.offset_size);
    if (header.type != DW_UT_compile && header.type != DW_UT_partial)
        header.signature = ug_fixed(&cursor, 8);
    if (header.type == DW_UT_type || header.type == DW_UT_split_type)
        header.type_offset = offset + ug_fixed(&cursor, header.offset_size);
    header.root = ug_tell(&cursor);
    return header;
}

void ug_query_header(struct ug_task *task, const struct ug_request *request)
{
    struct ug_file *file = task->file;
    uint64_t offset = file->extents[unit_number(task, file, request->offset)].key;
    struct ug_header header = read_header(task, file, offset);
    UG_PUSH(task, &task->results, struct ug_header) = header;
}

static void read_root(struct ug_task *task, struct ug_unit *unit)
{
    struct ug_cursor cursor = ug_entries(task, unit, unit->header.root);
    struct ug_fields fields;
    ug_read_fields(&cursor, unit, ug_entry(&cursor, unit), &fields);
    /* A split unit names no bases: its tables start right after their headers, which DWARF 4 lacks. */
    const struct ug_skeleton *skeleton = &unit->file->skeleton;
    uint64_t length_size = unit->header.offset_size == 8 ? 12 : 4;
    bool has_headers = unit->header.version == 5;
    unit->str_offsets_base = ug_number(&fields, UG_STR_OFFSETS_BASE, has_headers ? length_size + 4 : 0);
    unit->rnglists_base = ug_number(&fields, UG_RNGLISTS_BASE, length_size + 8);
    unit->addr_base = ug_number(&fields, UG_ADDR_BASE, skeleton->addr_base);
    unit->ranges_base = skeleton->ranges_base;
    unit->low_pc = skeleton->low_pc;
    if (fields.present & UG_BIT(UG_LOW_PC))
        unit->low_pc = ug_address(task, unit, &fields.values[UG_LOW_PC]);
    unit->has_lines = fields.present & UG_BIT(UG_STMT_LIST);
    unit->stmt_list = ug_number(&fields, UG_STMT_LIST, 0);
}

const struct ug_unit *ug_unit_at(struct ug_task *task, struct ug_file *file, uint64_t offset)
{
    size_t number = unit_number(task, file, offset);
    struct ug_lazy *lazy = &file->lazy[number];
    struct ug_unit *known = atomic_load_explicit(&lazy->unit, memory_order_acquire);
    if (known)
        return known;
    struct ug_pair extent = file->extents[number];
    struct ug_unit unit = {.file = file, .lazy = lazy, .offset = extent.key, .end = extent.value};
    unit.header = read_header(task, file, unit.offset);
    unit.abbreviations = ug_abbreviation_set(task, &unit);
    read_root(task, &unit);
    return ug_publish(&lazy->unit, memcpy(ug_allocate(task, sizeof unit), &unit, sizeof unit));
}

static uint64_t table_slot(struct ug_task *task, const struct ug_section *section, uint64_t base,
                           uint64_t index, unsigned size)
{
    struct ug_cursor cursor = ug_seek(task, section, base);
    ug_require(&cursor, index < (uint64_t)(cursor.end - cursor.at) / size, "an index is past its table");
    ug_take(&cursor, index * size);
    return ug_fixed(&cursor, size);
}

uint64_t ug_indexed_address(struct ug_task *task, const struct ug_unit *unit, uint64_t index)
{
    return table_slot(task, &unit->file->sections[UG_ADDR], unit->addr_base, index, 8);
}

uint64_t ug_address(struct ug_task *task, const struct ug_unit *unit, const struct ug_value *value)
{
    return value->meaning == UG_ADDRESS_INDEX ? ug_indexed_address(task, unit, value->number) : value->number;
}

struct ug_bytes ug_text(struct ug_task *task, const struct ug_unit *unit, const struct ug_value *value)
{
    const struct ug_file *file =
        value->meaning == UG_SUPPLEMENT_STR_OFFSET ? unit->file->supplement : unit->file;
    if (value->meaning < UG_STRING || !file)
        return (struct ug_bytes){0};
    if (value->meaning == UG_STRING)
        return (struct ug_bytes){value->bytes, value->number};
    uint64_t offset = value->number;
    if (value->meaning == UG_STR_INDEX)
        offset = table_slot(task, &file->sections[UG_STR_OFFSETS], unit->str_offsets_base, offset,
                            unit->header.offset_size);
    int section = value->meaning == UG_LINE_STR_OFFSET ? UG_LINE_STR : UG_STR;
    struct ug_cursor cursor = ug_seek(task, &file->sections[section], offset);
    return ug_string(&cursor);
}

struct ug_names ug_names(struct ug_task *task, const struct ug_unit *unit, struct ug_fields *fields)
{
    struct ug_names names = {0};
    for (int hops = 0;; hops++) {
        if (!names.name.start && fields->present & UG_BIT(UG_NAME))
            names.name = ug_text(task, unit, &fields->values[UG_NAME]);
        if (!names.linkage_name.start && fields->present & UG_BIT(UG_LINKAGE_NAME))
            names.linkage_name = ug_text(task, unit, &fields->values[UG_LINKAGE_NAME]);
        if ((names.name.start && names.linkage_name.start) || !(fields->present & UG_BIT(UG_ORIGIN)))
            return names;
        struct ug_value origin = fields->values[UG_ORIGIN];
        if (origin.meaning == UG_UNIT_REFERENCE)
            origin.number += unit->offset;
        else if (origin.meaning == UG_FILE_REFERENCE)
            unit = ug_unit_at(task, unit->file, origin.number);
        else if (origin.meaning == UG_SUPPLEMENT_REFERENCE && unit->file->supplement)
            unit = ug_unit_at(task, unit->file->supplement, origin.number);
        else
            return names;
        struct ug_cursor cursor = ug_entries(task, unit, origin.number);
        ug_require(&cursor, hops < MOST_ORIGINS, "entries complete each other in a circle");
        ug_read_fields(&cursor, unit, ug_entry(&cursor, unit), fields);
    }
}

static void add_range(struct ug_task *task, struct ug_vector *ranges, uint64_t low, uint64_t high)
{
    if (low < high && !ug_discarded(low))
        UG_PUSH(task, ranges, struct ug_pair) = (struct ug_pair){low, high};
}

/* Entries can share a list, so their ranges could number the square of the file's size. */
static void charge(struct ug_cursor *cursor)
{
    ug_require(cursor, cursor->task->range_budget-- > 0, "a unit has more ranges than its size allows");
}

/* DWARF 4, 2.17.3 */
static void read_ranges(struct ug_cursor cursor, uint64_t base, struct ug_vector *ranges)
{
    for (bool live = true;;) {
        charge(&cursor);
        uint64_t low = ug_fixed(&cursor, 8), high = ug_fixed(&cursor, 8);
        if (!low && !high)
            return;
        if (low == UINT64_MAX) {
            base = high;
            /* Base 0 is also how a list goes back to absolute addresses. */
            live = !base || !ug_discarded(base);
        } else if (live) {
            add_range(cursor.task, ranges, base + low, base + high);
        }
    }
}

/* DWARF 5, 2.17.3 and 7.25 */
static void read_rnglist(struct ug_cursor cursor, const struct ug_unit *unit, struct ug_vector *ranges)
{
    enum { END, BASE_X, STARTX_ENDX, STARTX_LENGTH, OFFSET_PAIR, BASE, START_END, START_LENGTH };
    struct ug_task *task = cursor.task;
    uint64_t base = unit->low_pc;
    bool live = true;
    for (uint64_t kind; (kind = ug_fixed(&cursor, 1)) != END;) {
        charge(&cursor);
        ug_require(&cursor, kind <= START_LENGTH, "a range is of an unknown kind");
        if (kind == OFFSET_PAIR) {
            uint64_t low = ug_uleb(&cursor), high = ug_uleb(&cursor);
            if (live)
                add_range(task, ranges, base + low, base + high);
            continue;
        }
        bool indexed = kind < OFFSET_PAIR;
        uint64_t start = indexed ? ug_indexed_address(task, unit, ug_uleb(&cursor)) : ug_fixed(&cursor, 8);
        if (kind == BASE_X || kind == BASE)
            live = !ug_discarded(base = start);
        else if (kind == STARTX_ENDX)
            add_range(task, ranges, start, ug_indexed_address(task, unit, ug_uleb(&cursor)));
        else
            add_range(task, ranges, start,
                      kind == START_END ? ug_fixed(&cursor, 8) : start + ug_uleb(&cursor));
    }
}

void ug_ranges(struct ug_task *task, const struct ug_unit *unit, const struct ug_fields *fields,
               struct ug_vector *ranges)
{
    const struct ug_section *sections = unit->file->sections;
    if (fields->present & UG_BIT(UG_RANGE_LIST)) {
        uint64_t offset = fields->values[UG_RANGE_LIST].number, base = unit->rnglists_base;
        if (fields->values[UG_RANGE_LIST].meaning == UG_RANGES_INDEX)
            offset = base + table_slot(task, &sections[UG_RNGLISTS], base, offset, unit->header.offset_size);
        if (unit->header.version == 5)
            read_rnglist(ug_seek(task, &sections[UG_RNGLISTS], offset), unit, ranges);
        else
            read_ranges(ug_seek(task, &sections[UG_RANGES], unit->ranges_base + offset), unit->low_pc,
                        ranges);
    } else if (fields->present & UG_BIT(UG_LOW_PC) && fields->present & UG_BIT(UG_HIGH_PC)) {
        const struct ug_value *high = &fields->values[UG_HIGH_PC];
        uint64_t low = ug_address(task, unit, &fields->values[UG_LOW_PC]);
        bool is_address = high->meaning == UG_ADDRESS || high->meaning == UG_ADDRESS_INDEX;
        add_range(task, ranges, low, is_address ? ug_address(task, unit, high) : low + high->number);
    }
}
