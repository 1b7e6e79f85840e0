/* The history of memory. Cells change only by compare-and-swap, and a thread looks for conflicts after it has
 * stored its own. So of two accesses at the same moment, at least one sees the other.
 *
 * A cell of slot 0 is a marker. Its bytes are atomic, and in place of a context it has a bit for each byte at
 * which a sync may live, and above those a bit for each that is not checked. */
#pragma once

#include "helgrind.h"

#pragma GCC visibility push(hidden)

#define MARKER (1ull << UG_CLOCK_SHIFT | UG_WRITTEN)
#define UNCHECKED_SHIFT 8

static inline uint64_t *cell_at(uint64_t address, unsigned plane)
{
    return (uint64_t *)(UG_FIRST_PLANE + plane * UG_PLANE_STRIDE + (address & UG_FOLD & -8));
}

static inline uint8_t *depth_at(uint64_t address)
{
    return (uint8_t *)(UG_DEPTHS + (address & UG_FOLD) / UG_PAGE_SIZE);
}

static inline unsigned depth_of(uint64_t address)
{
    return __atomic_load_n(depth_at(address), __ATOMIC_RELAXED);
}

static inline uint64_t load(uint64_t address, unsigned plane)
{
    return __atomic_load_n(cell_at(address, plane), __ATOMIC_RELAXED);
}

static inline bool swap(uint64_t address, unsigned plane, uint64_t old, uint64_t new)
{
    for (unsigned depth; ug_unlikely((depth = depth_of(address)) <= plane);)
        __sync_bool_compare_and_swap(depth_at(address), depth, plane + 1);
    return __sync_bool_compare_and_swap(cell_at(address, plane), old, new);
}

static inline bool is_marker(uint64_t cell)
{
    return cell >> UG_CLOCK_SHIFT == 1;
}

/* Those of a range that lie in its first word. */
static inline uint64_t bytes_of(uint64_t address, uint64_t size)
{
    return ((1ull << (size < 8 ? size : 8)) - 1) << address % 8 << UG_BYTES_SHIFT & BYTES;
}

static inline uint64_t next_word(uint64_t address)
{
    return (address | 7) + 1;
}

/* atomics.c */

/* `places` has a bit for each byte of the word. */
void remove_syncs(uint64_t address, uint64_t places);
/* Takes some bytes out of a cell, and gives it as it was. */
uint64_t strip(uint64_t address, unsigned plane, uint64_t bytes, bool markers_too);
/* The store that the cell remembers was a release. */
void release_late(struct thread *self, uint64_t address, uint64_t cell);
void make_atomic(struct thread *self, uint64_t address, uint64_t bytes);
void synchronise(struct ug_guest *guest, struct thread *self, uint64_t address, bool reads, bool writes);

#pragma GCC visibility pop
