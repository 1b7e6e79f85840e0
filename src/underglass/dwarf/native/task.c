#include <stdlib.h>
#include <string.h>

#include "reader.h"

void ug_fail(struct ug_task *task, const struct ug_section *section, uint64_t offset, const char *cause)
{
    task->fault = (struct ug_fault){section, offset, cause};
    longjmp(task->escape, 1);
}

bool ug_run(struct ug_task *task, struct ug_file *file, ug_query *query, const struct ug_request *request)
{
    memset(task, 0, offsetof(struct ug_task, escape));
    task->file = file;
    task->range_budget = file->memory.limit / 32;
    if (setjmp(task->escape))
        return false;
    ug_enter_arena(task, &file->memory);
    query(task, request);
    return true;
}

void ug_finish(struct ug_task *task)
{
    free(task->results.items);
    for (size_t i = 0; i < sizeof task->scratch / sizeof *task->scratch; i++)
        free(task->scratch[i].items);
}

void ug_reserve(struct ug_task *task, struct ug_vector *vector, size_t capacity, size_t item_size)
{
    if (capacity <= vector->capacity)
        return;
    void *items = NULL;
    if (capacity <= task->file->memory.limit / item_size)
        items = realloc(vector->items, capacity * item_size);
    if (!items)
        ug_fail(task, NULL, 0, NULL);
    vector->items = items;
    vector->capacity = capacity;
}

void *ug_keep(struct ug_task *task, struct ug_vector *vector, size_t item_size)
{
    void *kept = ug_allocate(task, vector->count * item_size);
    if (vector->count)
        memcpy(kept, vector->items, vector->count * item_size);
    vector->count = vector->capacity = 0;
    return kept;
}

/* A radix sort, on just those bytes in which the keys differ. */
void ug_sort(struct ug_task *task, struct ug_vector *pairs)
{
    size_t count = pairs->count;
    if (count < 2)
        return;
    ug_reserve(task, pairs, 2 * count, sizeof(struct ug_pair));
    struct ug_pair *from = pairs->items, *to = from + count;
    uint64_t varying = 0;
    for (size_t i = 0; i < count; i++)
        varying |= from[i].key ^ from[0].key;
    for (unsigned shift = 0; shift < 64; shift += 8) {
        if (!(varying >> shift & 0xff))
            continue;
        size_t starts[257] = {0};
        for (size_t i = 0; i < count; i++)
            starts[(from[i].key >> shift & 0xff) + 1]++;
        for (size_t digit = 1; digit < 256; digit++)
            starts[digit] += starts[digit - 1];
        for (size_t i = 0; i < count; i++)
            to[starts[from[i].key >> shift & 0xff]++] = from[i];
        struct ug_pair *sorted = to;
        to = from;
        from = sorted;
    }
    if (from != pairs->items)
        memcpy(pairs->items, from, count * sizeof *from);
}

size_t ug_rank(const struct ug_pair *pairs, size_t count, uint64_t key)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (pairs[middle].key <= key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}
