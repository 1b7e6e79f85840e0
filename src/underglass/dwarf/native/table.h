/* A concurrent hash table that only inserts and finds. A zeroed one is empty.
 *
 * An item is any record that starts with its uint64_t key. Each slot is one atomic pointer, set once.
 * Finding writes nothing and never waits: outgrown slots stay readable until the file is closed. */
#pragma once

#include "task.h"

struct ug_phase {
    _Atomic(size_t) claimed, done; /* in chunks of slots */
};

struct ug_slots {
    size_t mask;
    _Atomic(size_t) taken;
    _Atomic(struct ug_slots *) larger; /* set when a resize starts */
    struct ug_phase clearing, copying;
    _Atomic(void *) items[];
};

struct ug_table {
    _Atomic(struct ug_slots *) slots;
};

/* Fills a slot that was empty when its chunk was copied, so that no item can land there too late. */
#define UG_SEALED ((void *)1)

static inline size_t ug_home(const struct ug_slots *slots, uint64_t key)
{
    return (key * 0x9e3779b97f4a7c15) >> 32 & slots->mask;
}

static inline void *ug_table_find(struct ug_table *table, uint64_t key)
{
    struct ug_slots *slots = atomic_load_explicit(&table->slots, memory_order_acquire);
    if (!slots)
        return NULL;
    for (size_t i = ug_home(slots, key);; i = (i + 1) & slots->mask) {
        void *item = atomic_load_explicit(&slots->items[i], memory_order_acquire);
        if ((uintptr_t)item <= (uintptr_t)UG_SEALED)
            return NULL;
        if (*(const uint64_t *)item == key)
            return item;
    }
}

/* Returns the item that the table now holds for the key: this one, or one that came first. */
void *ug_table_insert(struct ug_task *task, struct ug_table *table, void *item);
