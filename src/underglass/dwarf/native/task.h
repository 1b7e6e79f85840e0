/* One call into the reader: where it allocates, what it returns and how it fails.
 *
 * Damage is reported by a jump back to ug_run. Nothing leaks, since all memory belongs either to
 * the calling thread's arena or to the task's vectors. */
#pragma once

#include <setjmp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct ug_section {
    const char *label; /* the file and the section, for messages */
    const uint8_t *start;
    size_t size;
};

struct ug_fault {
    const struct ug_section *section; /* NULL if memory ran out */
    uint64_t offset;
    const char *cause;
};

struct ug_vector {
    void *items;
    size_t count, capacity;
};

struct ug_task {
    struct ug_file *file;
    struct ug_arena *arena;
    struct ug_vector results, scratch[3];
    uint64_t range_budget;
    struct ug_fault fault;
    jmp_buf escape;
};

struct ug_pair {
    uint64_t key, value;
};

_Noreturn void ug_fail(struct ug_task *task, const struct ug_section *section, uint64_t offset,
                       const char *cause);
void ug_reserve(struct ug_task *task, struct ug_vector *vector, size_t capacity, size_t item_size);

static inline void *ug_push(struct ug_task *task, struct ug_vector *vector, size_t item_size)
{
    if (vector->count == vector->capacity)
        ug_reserve(task, vector, 2 * vector->count + 32, item_size);
    return (char *)vector->items + item_size * vector->count++;
}

#define UG_PUSH(task, vector, type) (*(type *)ug_push(task, vector, sizeof(type)))

/* Move a vector's items to the arena, and leave it empty for items of any size. */
void *ug_keep(struct ug_task *task, struct ug_vector *vector, size_t item_size);
/* A stable sort of a vector of pairs by key. */
void ug_sort(struct ug_task *task, struct ug_vector *pairs);
/* How many of the sorted pairs have a key of at most `key`. */
size_t ug_rank(const struct ug_pair *pairs, size_t count, uint64_t key);
