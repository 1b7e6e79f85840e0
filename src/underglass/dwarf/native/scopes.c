/* Which function, and which calls inlined into it, hold an address. */
#include "unit.h"

#define NONE UINT32_MAX

struct scope {
    uint64_t offset;
    uint32_t parent, depth;
    bool is_inlined;
};

struct span {
    uint64_t high;
    uint32_t scope;
    uint32_t open; /* the rank of the last earlier span that reaches past this one's start, or 0 */
};

struct scopes {
    const struct scope *scopes;
    struct span *spans;
    const struct ug_pair *starts; /* each span's first address and its number, sorted */
    size_t scope_count, span_count;
};

static void collect(struct ug_task *task, const struct ug_unit *unit, struct ug_vector *scopes,
                    struct ug_vector *spans, struct ug_vector *starts)
{
    struct ug_cursor cursor = ug_entries(task, unit, unit->header.root);
    uint32_t current = NONE, depth = 0;
    while (cursor.at < cursor.end) {
        uint64_t offset = ug_tell(&cursor);
        const struct ug_abbreviation *abbreviation = ug_next(&cursor, unit);
        if (!abbreviation) {
            const struct scope *all = scopes->items;
            depth--;
            if (current != NONE && all[current].depth == depth)
                current = all[current].parent;
            continue;
        }
        bool is_inlined = abbreviation->tag == DW_TAG_inlined_subroutine;
        bool has_code = abbreviation->fields & (UG_BIT(UG_HIGH_PC) | UG_BIT(UG_RANGE_LIST));
        if (!is_inlined && !(has_code && abbreviation->tag == DW_TAG_subprogram)) {
            ug_skip_attributes(&cursor, unit, abbreviation);
            depth += abbreviation->has_children;
            continue;
        }
        struct ug_fields fields;
        ug_read_fields(&cursor, unit, abbreviation, &fields);
        size_t first = starts->count;
        /* Calls inlined into discarded code have small addresses, which real code may have too. */
        if (!is_inlined || current != NONE)
            ug_ranges(task, unit, &fields, starts);
        for (size_t i = first; i < starts->count; i++) {
            struct ug_pair *range = (struct ug_pair *)starts->items + i;
            UG_PUSH(task, spans, struct span) = (struct span){range->value, scopes->count, 0};
            range->value = i;
        }
        if (is_inlined ? current != NONE : starts->count > first) {
            UG_PUSH(task, scopes, struct scope) = (struct scope){offset, current, depth, is_inlined};
            if (abbreviation->has_children)
                current = scopes->count - 1;
        }
        depth += abbreviation->has_children;
    }
}

static struct span *span_of_rank(const struct scopes *table, size_t rank)
{
    return &table->spans[table->starts[rank - 1].value];
}

static const struct scopes *scopes_of(struct ug_task *task, const struct ug_unit *unit)
{
    struct scopes *table = atomic_load_explicit(&unit->lazy->scopes, memory_order_acquire);
    if (table)
        return table;
    struct ug_vector *scopes = &task->scratch[0], *spans = &task->scratch[1], *starts = &task->scratch[2];
    collect(task, unit, scopes, spans, starts);
    ug_sort(task, starts);
    table = ug_allocate(task, sizeof *table);
    table->scope_count = scopes->count;
    table->span_count = spans->count;
    table->scopes = ug_keep(task, scopes, sizeof(struct scope));
    table->spans = ug_keep(task, spans, sizeof(struct span));
    table->starts = ug_keep(task, starts, sizeof(struct ug_pair));
    for (size_t rank = 2; rank <= table->span_count; rank++) {
        size_t open = rank - 1;
        while (open && span_of_rank(table, open)->high <= table->starts[rank - 1].key)
            open = span_of_rank(table, open)->open;
        span_of_rank(table, rank)->open = open;
    }
    return ug_publish(&unit->lazy->scopes, table);
}

/* Of the scopes that hold an address, the innermost comes last in the unit. */
static uint32_t innermost(const struct scopes *table, uint64_t address)
{
    uint32_t best = NONE;
    for (size_t rank = ug_rank(table->starts, table->span_count, address); rank;) {
        const struct span *span = span_of_rank(table, rank);
        if (address < span->high && (best == NONE || span->scope > best))
            best = span->scope;
        rank = span->open;
    }
    return best;
}

void ug_query_frames(struct ug_task *task, const struct ug_request *request)
{
    const struct ug_unit *unit = ug_unit_at(task, task->file, request->offset);
    const struct scopes *table = scopes_of(task, unit);
    for (size_t i = 0; i < request->count; i++) {
        for (uint32_t number = innermost(table, request->numbers[i]); number != NONE;) {
            const struct scope *scope = &table->scopes[number];
            struct ug_cursor cursor = ug_entries(task, unit, scope->offset);
            struct ug_fields fields;
            ug_read_fields(&cursor, unit, ug_entry(&cursor, unit), &fields);
            struct ug_frame frame = {
                .position = i,
                .offset = scope->offset,
                .call_file = ug_number(&fields, UG_CALL_FILE, NONE),
                .call_line = ug_number(&fields, UG_CALL_LINE, 0),
                .call_column = ug_number(&fields, UG_CALL_COLUMN, 0),
                .call_discriminator = ug_number(&fields, UG_CALL_DISCRIMINATOR, 0),
            };
            struct ug_names names = ug_names(task, unit, &fields);
            frame.name = names.linkage_name.start ? names.linkage_name : names.name;
            UG_PUSH(task, &task->results, struct ug_frame) = frame;
            number = scope->is_inlined ? scope->parent : NONE;
        }
    }
}

void ug_query_functions(struct ug_task *task, const struct ug_request *request)
{
    const struct scopes *table = scopes_of(task, ug_unit_at(task, task->file, request->offset));
    for (size_t i = 0; i < table->scope_count; i++) {
        if (!table->scopes[i].is_inlined)
            UG_PUSH(task, &task->results, uint64_t) = table->scopes[i].offset;
    }
}
