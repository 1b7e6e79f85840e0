/* The body of an event, as events.py reads it. */
#pragma once

#include "runtime.h"
#include "snippet_layouts.h"

static inline uint64_t ug_largest_event(const struct ug_event_field *fields, uint64_t count)
{
    uint64_t most = 8;
    for (uint64_t index = 0; index < count; index++)
        most += 8 + (fields[index].limit + 7) / 8 * 8;
    return most;
}

/* Gives its end, or NULL for a bad address. */
static inline char *ug_write_event(uint64_t *next, uint64_t emitter, const struct ug_event_field *fields,
                                   uint64_t count)
{
    *next++ = emitter;
    for (const struct ug_event_field *field = fields; field < fields + count; field++) {
        if (field->kind == UG_FIELD_NUMBER) {
            *next++ = field->value;
            continue;
        }
        char *data = (char *)(next + 1);
        bool is_string = field->kind == UG_FIELD_STRING;
        size_t size = (is_string ? ug_read_string : ug_read_bytes)(data, field->value, field->limit);
        if (is_string && size && !data[size - 1])
            size--;
        else if (size < field->limit)
            return NULL;
        *next = size;
        next += 1 + (size + 7) / 8;
    }
    return (char *)next;
}
