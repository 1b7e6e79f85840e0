/* Markers, and the atomic accesses that they stand for. */
#include "cells.h"

/* Gives whether any of the bits is new. */
static bool mark(uint64_t address, uint64_t bits)
{
    for (;;) {
        unsigned target = UG_PLANES - 1;
        uint64_t old = 0;
        for (unsigned plane = UG_PLANES; plane--;) {
            uint64_t cell = plane < depth_of(address) ? load(address, plane) : 0;
            if (is_marker(cell) || plane == target || (!cell && !is_marker(old)))
                target = plane, old = cell;
        }
        uint64_t new = (is_marker(old) ? old : MARKER) | bits;
        if (new == old || swap(address, target, old, new))
            return new != old;
    }
}

void mark_sync(uint64_t address)
{
    mark(address, 1 << address % 8);
}

void set_unchecked(uint64_t address, uint64_t size)
{
    for (uint64_t end = address + size; address < end; address = next_word(address))
        mark(address, bytes_of(address, end - address) >> UG_BYTES_SHIFT << UNCHECKED_SHIFT);
}

void remove_syncs(uint64_t address, uint64_t places)
{
    for (places &= 0xff; places; places &= places - 1)
        remove_sync((address & -8) + __builtin_ctzll(places));
}

uint64_t strip(uint64_t address, unsigned plane, uint64_t bytes, bool markers_too)
{
    for (;;) {
        uint64_t cell = load(address, plane), bits = bytes, rest = BYTES;
        if (is_marker(cell)) {
            bits = markers_too ? bytes | (bytes >> UG_BYTES_SHIFT) * (1 | 1 << UNCHECKED_SHIFT) : 0;
            rest |= CONTEXTS - 1;
        }
        if (!(cell & bits))
            return 0;
        if (swap(address, plane, cell, cell & rest & ~bits ? cell & ~bits : 0))
            return cell;
    }
}

/* Atomics */

/* What that thread knew then is at most what it knows now. */
void release_late(struct thread *self, uint64_t address, uint64_t cell)
{
    uint32_t clock[UG_SLOTS] = {0};
    bool is_known = is_ordered(self, cell);
    for (uint32_t slot = 1; slot < slot_count; slot++) {
        uint32_t theirs = threads[slot_of(cell)]->clock[slot];
        clock[slot] = is_known && self->clock[slot] < theirs ? self->clock[slot] : theirs;
    }
    clock[slot_of(cell)] = clock_of(cell);
    struct sync *sync = open_sync(address, true);
    add_to_sync(sync, clock);
    close_sync(sync);
}

/* The thread may have passed its check and not yet loaded. */
static void acquire_late(struct thread *other, uint64_t address)
{
    other->owed[address / 4 % (sizeof other->owed / sizeof *other->owed)] = address;
    __atomic_fetch_add(&other->owed_count, 1, __ATOMIC_RELEASE);
}

void make_atomic(struct thread *self, uint64_t address, uint64_t bytes)
{
    /* Stores go to the sync before the marker shows, or a third thread might acquire too little. */
    for (unsigned plane = 0; plane < depth_of(address); plane++) {
        uint64_t cell = load(address, plane);
        if (cell & bytes && cell & UG_WRITTEN && !is_marker(cell))
            release_late(self, address, cell);
    }
    mark(address, bytes);
    for (unsigned plane = 0; plane < depth_of(address); plane++) {
        uint64_t cell = strip(address, plane, bytes, false);
        if (cell & UG_WRITTEN)
            release_late(self, address, cell);
        if (cell && !is_ordered(self, cell))
            acquire_late(threads[slot_of(cell)], address);
    }
}

void synchronise(struct ug_guest *guest, struct thread *self, uint64_t address, bool reads, bool writes)
{
    if (reads) {
        acquire(self, address);
        self->deferred = address;
    }
    if (writes)
        release(guest, self, address);
}

UG_HELPER(locked)
{
    const struct ug_touch *touch = ug_site_data(site);
    struct thread *self = thread_of(guest);
    if (self) {
        make_atomic(self, input, bytes_of(input, touch->size));
        synchronise(guest, self, input, true, true);
    }
}

/* A store may later prove to be a release, so what follows it must be of another epoch. */
UG_HELPER(published)
{
    struct thread *self = thread_of(guest);
    if (self)
        tick(guest, self);
}

/* In a threading library that is built from atomics, where any move may be one. */
UG_HELPER(ordering)
{
    const struct ug_touch *touch = ug_site_data(site);
    struct thread *self = thread_of(guest);
    if (self)
        synchronise(guest, self, input, touch->does != (UG_WRITES | UG_MOVES), touch->does & UG_WRITES);
}
