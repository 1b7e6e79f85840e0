/* The index of names: functions, variables, types and enumerators that lie outside any function. */
#include "unit.h"

enum { HASH_BITS = 24 };

uint64_t ug_hash_name(enum ug_name_kind kind, struct ug_bytes name)
{
    uint64_t hash = kind, word = 0;
    for (; name.size >= 8; name.start += 8, name.size -= 8) {
        memcpy(&word, name.start, 8);
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    for (word = 0; name.size; name.size--)
        word = word << 8 | name.start[name.size - 1];
    hash = (hash + (word << 2)) * 0x9e3779b97f4a7c15;
    return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15 >> (64 - HASH_BITS);
}

static void add_name(struct ug_task *task, enum ug_name_kind kind, struct ug_bytes name, uint64_t offset)
{
    if (name.start)
        UG_PUSH(task, &task->scratch[0], struct ug_pair) = (struct ug_pair){ug_hash_name(kind, name), offset};
}

static void index_unit(struct ug_task *task, const struct ug_unit *unit)
{
    struct ug_cursor cursor = ug_entries(task, unit, unit->header.root);
    ug_skip_attributes(&cursor, unit, ug_entry(&cursor, unit));
    while (cursor.at < cursor.end) {
        uint64_t offset = ug_tell(&cursor);
        const struct ug_abbreviation *abbreviation = ug_next(&cursor, unit);
        if (!abbreviation)
            continue;
        enum ug_name_kind kind = UG_TYPE;
        bool is_scope = false;
        switch (abbreviation->tag) {
        case DW_TAG_subprogram:
            kind = UG_FUNCTION;
            break;
        case DW_TAG_variable:
            kind = UG_VARIABLE;
            break;
        case DW_TAG_enumerator:
            kind = UG_ENUMERATOR;
            break;
        case DW_TAG_class_type:
        case DW_TAG_enumeration_type:
        case DW_TAG_structure_type:
        case DW_TAG_union_type:
            is_scope = true;
            break;
        case DW_TAG_base_type:
        case DW_TAG_typedef:
            break;
        default:
            ug_skip_attributes(&cursor, unit, abbreviation);
            continue;
        }
        struct ug_fields fields;
        ug_read_fields(&cursor, unit, abbreviation, &fields);
        if (abbreviation->has_children && !is_scope)
            ug_skip_children(&cursor, unit, &fields);
        if (kind == UG_TYPE && ug_number(&fields, UG_DECLARATION, false))
            continue;
        struct ug_names names = ug_names(task, unit, &fields);
        add_name(task, kind, names.name, offset);
        add_name(task, kind, names.linkage_name, offset);
    }
}

void ug_query_names(struct ug_task *task, const struct ug_request *request)
{
    for (size_t i = 0; i < request->count; i++)
        index_unit(task, ug_unit_at(task, task->file, request->numbers[i]));
    ug_sort(task, &task->scratch[0]);
    const struct ug_pair *pairs = task->scratch[0].items;
    ug_reserve(task, &task->results, task->scratch[0].count, sizeof(uint64_t));
    for (size_t i = 0; i < task->scratch[0].count; i++)
        UG_PUSH(task, &task->results, uint64_t) = pairs[i].key << (64 - HASH_BITS) | pairs[i].value;
}
