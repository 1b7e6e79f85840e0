/* Insertion, and the resize that every inserting thread helps with.
 *
 * A resize has two phases: clear the larger slots, then copy into them. In each, threads claim chunks
 * through one counter and report them through another. Items go into the larger slots only after the
 * copy, so a key is never held twice. Slots are at most half full, so every probe ends. */
#include <sched.h>

#include "arena.h"

enum { CHUNK = 64 };

static uint64_t key_of(const void *item)
{
    return *(const uint64_t *)item;
}

static struct ug_slots *new_slots(struct ug_task *task, size_t capacity, size_t taken)
{
    struct ug_slots *slots = ug_allocate(task, sizeof *slots + capacity * sizeof *slots->items);
    *slots = (struct ug_slots){.mask = capacity - 1, .taken = taken};
    return slots;
}

static void clear_chunk(struct ug_slots *slots, size_t chunk)
{
    for (size_t i = chunk * CHUNK; i < (chunk + 1) * CHUNK; i++)
        atomic_store_explicit(&slots->items[i], NULL, memory_order_relaxed);
}

static void copy_chunk(struct ug_slots *slots, size_t chunk)
{
    struct ug_slots *larger = atomic_load(&slots->larger);
    for (size_t i = chunk * CHUNK; i < (chunk + 1) * CHUNK; i++) {
        void *item = atomic_load(&slots->items[i]);
        if (!item && atomic_compare_exchange_strong(&slots->items[i], &item, UG_SEALED))
            continue;
        for (size_t j = ug_home(larger, key_of(item));; j = (j + 1) & larger->mask) {
            void *empty = NULL;
            if (atomic_compare_exchange_strong(&larger->items[j], &empty, item))
                break;
        }
    }
}

static void share(struct ug_phase *phase, struct ug_slots *slots, void (*work)(struct ug_slots *, size_t))
{
    size_t chunks = (slots->mask + 1) / CHUNK;
    for (size_t chunk; (chunk = atomic_fetch_add(&phase->claimed, 1)) < chunks;) {
        work(slots, chunk);
        atomic_fetch_add(&phase->done, 1);
    }
    while (atomic_load(&phase->done) < chunks)
        sched_yield();
}

static struct ug_slots *start_resize(struct ug_task *task, struct ug_slots *slots)
{
    struct ug_slots *larger = atomic_load(&slots->larger);
    if (larger)
        return larger;
    size_t capacity = slots->mask + 1;
    struct ug_slots *mine = new_slots(task, 4 * capacity, capacity / 2);
    return atomic_compare_exchange_strong(&slots->larger, &larger, mine) ? mine : larger;
}

static void resize(struct ug_task *task, struct ug_table *table, struct ug_slots *slots)
{
    struct ug_slots *larger = start_resize(task, slots);
    share(&larger->clearing, larger, clear_chunk);
    share(&slots->copying, slots, copy_chunk);
    atomic_compare_exchange_strong(&table->slots, &slots, larger);
}

/* NULL if these slots take no more items. */
static void *place(struct ug_slots *slots, void *item)
{
    if (atomic_fetch_add(&slots->taken, 1) > slots->mask / 2)
        return NULL;
    for (size_t i = ug_home(slots, key_of(item));; i = (i + 1) & slots->mask) {
        void *found = atomic_load(&slots->items[i]);
        if (!found && atomic_compare_exchange_strong(&slots->items[i], &found, item))
            return item;
        if (found == UG_SEALED)
            return NULL;
        if (key_of(found) == key_of(item))
            return found;
    }
}

void *ug_table_insert(struct ug_task *task, struct ug_table *table, void *item)
{
    for (;;) {
        struct ug_slots *slots = atomic_load(&table->slots);
        if (!slots) {
            struct ug_slots *first = new_slots(task, CHUNK, 0);
            clear_chunk(first, 0);
            atomic_compare_exchange_strong(&table->slots, &slots, first);
            continue;
        }
        void *held = ug_table_find(table, key_of(item));
        if (held || (held = place(slots, item)))
            return held;
        resize(task, table, slots);
    }
}
