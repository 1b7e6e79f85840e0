/* Queries about one entry and its place in the tree. */
#include "unit.h"

static struct ug_attribute resolve(struct ug_task *task, const struct ug_unit *unit, uint16_t name,
                                   struct ug_value value)
{
    struct ug_attribute found = {name, value.form, UG_UNSIGNED, ug_address(task, unit, &value), {0}};
    if (value.meaning >= UG_STRING) {
        found.type = UG_TEXT;
        found.bytes = ug_text(task, unit, &value);
    } else if (value.meaning == UG_DATA) {
        found.type = UG_BLOCK;
        found.bytes = (struct ug_bytes){value.bytes, value.number};
    } else if (value.meaning == UG_SIGNED_CONSTANT) {
        found.type = UG_SIGNED;
    } else if (value.meaning == UG_UNIT_REFERENCE) {
        found.number += unit->offset;
    }
    return found;
}

void ug_query_entry(struct ug_task *task, const struct ug_request *request)
{
    const struct ug_unit *unit = ug_unit_at(task, task->file, request->offset);
    struct ug_cursor cursor = ug_entries(task, unit, request->offset);
    const struct ug_abbreviation *abbreviation = ug_entry(&cursor, unit);
    UG_PUSH(task, &task->results, struct ug_attribute) = (struct ug_attribute){.number = abbreviation->tag};
    for (size_t i = 0; i < abbreviation->count; i++) {
        const struct ug_spec *spec = &abbreviation->specs[i];
        struct ug_attribute found =
            resolve(task, unit, spec->name, ug_read_value(&cursor, &unit->header, spec));
        UG_PUSH(task, &task->results, struct ug_attribute) = found;
    }
}

void ug_query_children(struct ug_task *task, const struct ug_request *request)
{
    const struct ug_unit *unit = ug_unit_at(task, task->file, request->offset);
    struct ug_cursor cursor = ug_entries(task, unit, request->offset);
    const struct ug_abbreviation *parent = ug_entry(&cursor, unit);
    ug_skip_attributes(&cursor, unit, parent);
    while (parent->has_children && cursor.at < cursor.end) {
        uint64_t offset = ug_tell(&cursor);
        const struct ug_abbreviation *child = ug_next(&cursor, unit);
        if (!child)
            return;
        UG_PUSH(task, &task->results, struct ug_pair) = (struct ug_pair){offset, child->tag};
        struct ug_fields fields;
        ug_read_fields(&cursor, unit, child, &fields);
        if (child->has_children)
            ug_skip_children(&cursor, unit, &fields);
    }
}

void ug_query_ancestors(struct ug_task *task, const struct ug_request *request)
{
    const struct ug_unit *unit = ug_unit_at(task, task->file, request->offset);
    struct ug_cursor cursor = ug_entries(task, unit, unit->header.root);
    for (uint64_t offset; (offset = ug_tell(&cursor)) < request->offset;) {
        const struct ug_abbreviation *abbreviation = ug_next(&cursor, unit);
        if (!abbreviation) {
            task->results.count -= task->results.count > 0;
            continue;
        }
        struct ug_fields fields;
        ug_read_fields(&cursor, unit, abbreviation, &fields);
        if (!abbreviation->has_children)
            continue;
        if (ug_number(&fields, UG_SIBLING, UINT64_MAX) <= request->offset - unit->offset)
            ug_skip_children(&cursor, unit, &fields);
        else
            UG_PUSH(task, &task->results, struct ug_pair) = (struct ug_pair){offset, abbreviation->tag};
    }
    ug_require(&cursor, ug_tell(&cursor) == request->offset, "a reference points at no entry");
}

void ug_query_ranges(struct ug_task *task, const struct ug_request *request)
{
    const struct ug_unit *unit = ug_unit_at(task, task->file, request->offset);
    struct ug_cursor cursor = ug_entries(task, unit, request->offset);
    struct ug_fields fields;
    ug_read_fields(&cursor, unit, ug_entry(&cursor, unit), &fields);
    ug_ranges(task, unit, &fields, &task->results);
}

void ug_query_addresses(struct ug_task *task, const struct ug_request *request)
{
    const struct ug_unit *unit = ug_unit_at(task, task->file, request->offset);
    for (size_t i = 0; i < request->count; i++) {
        uint64_t address = ug_indexed_address(task, unit, request->numbers[i]);
        UG_PUSH(task, &task->results, uint64_t) = address;
    }
}
