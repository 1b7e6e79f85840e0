/* The hash map of snippets: exact under threads, and usable from a signal handler.
 *
 * A key lies at most `reach` slots after its home, so removal simply empties a slot. A key and its value
 * change together, in one atomic step, and only adding a key takes a lock: that of its home. */
#include <asm/unistd.h>

#include "runtime.h"
#include "snippet_layouts.h"

#define LOCKED 0x80000000u /* in a home's word; the rest is its reach */
#define MOST_LAPS 16       /* other threads may take each empty slot just ahead of a search */

typedef union {
    struct ug_table_slot slot;
    unsigned __int128 whole;
} pair;

struct home {
    pair *slots;
    uint64_t index, mask, key;
    uint32_t *word;
};

static bool swap(pair *at, pair *expected, pair wanted)
{
    unsigned __int128 before = expected->whole;
    expected->whole = __sync_val_compare_and_swap(&at->whole, before, wanted.whole);
    return expected->whole == before;
}

/* Works on the key if it is there. */
static bool change(const struct home *home, uint64_t operation, int64_t *value)
{
    uint32_t reach = __atomic_load_n(home->word, __ATOMIC_ACQUIRE) & home->mask;
    for (uint32_t distance = 0; distance <= reach; distance++) {
        pair *at = &home->slots[(home->index + distance) & home->mask];
        pair seen = {{__atomic_load_n(&at->slot.key, __ATOMIC_RELAXED),
                      __atomic_load_n(&at->slot.value, __ATOMIC_RELAXED)}};
        while (seen.slot.key == home->key) {
            pair wanted = seen;
            if (operation == UG_TABLE_SET)
                wanted.slot.value = *value;
            else if (operation == UG_TABLE_ADD)
                wanted.slot.value += (uint64_t)*value;
            else if (operation == UG_TABLE_POP)
                wanted.whole = 0;
            if (swap(at, &seen, wanted)) {
                *value = seen.slot.value;
                return true;
            }
        }
    }
    return false;
}

/* The holder may be the very code that a signal has interrupted, so give up after about a second. */
static bool lock(uint32_t *word)
{
    const int64_t millisecond[2] = {0, 1000 * 1000};
    for (int tries = 0; __atomic_fetch_or(word, LOCKED, __ATOMIC_ACQUIRE) & LOCKED; tries++) {
        if (tries == 1200)
            return false;
        if (tries >= 200)
            ug_syscall(__NR_nanosleep, (uint64_t)millisecond, 0, 0, 0);
        else if (tries >= 100)
            ug_syscall(__NR_sched_yield, 0, 0, 0, 0);
    }
    return true;
}

/* With the home locked. There are more slots than keys, so the search ends early, unless the program has
 * written over them. */
static int64_t insert(struct ug_table *table, const struct home *home, int64_t value)
{
    uint64_t count = __atomic_load_n(&table->count, __ATOMIC_RELAXED);
    do {
        if (count >= table->capacity)
            return UG_MAP_FULL;
    } while (!__atomic_compare_exchange_n(&table->count, &count, count + 1, false, __ATOMIC_RELAXED,
                                          __ATOMIC_RELAXED));
    for (uint64_t step = 0; step < MOST_LAPS * (home->mask + 1); step++) {
        uint32_t distance = step & home->mask;
        pair *at = &home->slots[(home->index + distance) & home->mask], empty = {{0, 0}};
        if (__atomic_load_n(&at->slot.key, __ATOMIC_RELAXED))
            continue;
        if ((distance | LOCKED) > __atomic_load_n(home->word, __ATOMIC_RELAXED))
            __atomic_store_n(home->word, distance | LOCKED, __ATOMIC_RELEASE);
        if (swap(at, &empty, (pair){{home->key, value}}))
            return 0;
    }
    return UG_MAP_FULL;
}

/* Any thread; signal-safe. `value` holds the operand, and gets what a key that was there held. */
int64_t ug_snippet_table(struct ug_table *table, uint64_t operation, uint64_t key, int64_t *value)
{
    uint64_t size = 1ul << table->bits;
    pair *slots = (pair *)(table + 1);
    uint64_t index = (key ^ key >> 32) * UG_TABLE_MULTIPLIER >> (64 - table->bits);
    struct home home = {slots, index, size - 1, key ^ 1ul << 63, (uint32_t *)(slots + size) + index};
    if (!home.key)
        home = (struct home){(pair *)&table->lowest, 0, 0, 1, home.word};

    if (change(&home, operation, value)) {
        if (operation == UG_TABLE_POP)
            __atomic_fetch_sub(&table->count, 1, __ATOMIC_RELAXED);
        return 0;
    }
    if (operation == UG_TABLE_GET || operation == UG_TABLE_POP)
        return UG_NO_KEY;
    if (!lock(home.word))
        return UG_MAP_BUSY;
    int64_t status = change(&home, operation, value) ? 0 : insert(table, &home, *value);
    __atomic_fetch_and(home.word, ~LOCKED, __ATOMIC_RELEASE);
    return status;
}
