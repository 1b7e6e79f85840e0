/* Plain accesses: each is recorded in the cells, and checked against those that are there. */
#include <asm/unistd.h>
#include <linux/mman.h>

#include "accesses.h"
#include "cells.h"

#define LARGE_RANGE (256 << 10) /* from here on, forgetting gives pages back */
#define ALWAYS_INLINE static inline __attribute__((always_inline))

struct access {
    struct ug_guest *guest;
    struct thread *self;
    uint32_t size, does, context;
    struct ug_shortcut *shortcut; /* where to note what it does, or NULL */
    uint64_t key;                 /* its part of that one's tag */
};

/* Gives whether the access is done with. */
__attribute__((noinline)) static bool meet_marker(struct access *access, uint64_t address, uint64_t bytes,
                                                  unsigned plane, uint64_t marker)
{
    uint64_t places = bytes >> UG_BYTES_SHIFT;
    bool writes = access->does & UG_WRITES;
    if (marker & bytes && access->does & UG_MOVES) {
        make_atomic(access->self, address, bytes & marker);
        synchronise(access->guest, access->self, address, !writes, writes);
    } else if (marker & bytes && access->size <= 8 && !(access->does & UG_AT_ENTRY)) {
        synchronise(access->guest, access->self, address, true, writes);
    } else if (writes && marker & places && !(marker >> UNCHECKED_SHIFT & places)) {
        remove_syncs(address, strip(address, plane, bytes, true) & places); /* a new object is made here */
        return false;
    }
    return marker & bytes || marker >> UNCHECKED_SHIFT & places;
}

ALWAYS_INLINE uint32_t context_of(struct access *access, const uint64_t *cells, uint64_t bytes)
{
    bool is_eraser = ug_helgrind_settings.algorithm == UG_ERASER;
    if (access->context && !is_eraser)
        return access->context;
    struct ug_guest *guest = access->guest;
    struct ug_watch *watch = watch_of(guest);
    if (ug_unlikely(!watch->callers))
        watch->callers = access->does & UG_AT_ENTRY ? ug_entry_stack_id(guest) : ug_stack_id(guest);
    struct context wanted = {
        .pc = guest->pc, .callers = watch->callers, .size = access->size, .does = access->does};
    uint32_t recent = *recent_context(access->self, &wanted);
    if (ug_likely(!is_eraser && is_same_context(&contexts[recent], &wanted)))
        return access->context = recent;
    struct context refined = wanted; /* so that the other can stay in registers */
    if (is_eraser)
        refine(access->self, &refined, cells, bytes);
    return access->context = intern_context(guest, access->self, &refined);
}

/* With all planes in use: a cell of the same moment takes the bytes, or else the least useful one goes. */
__attribute__((noinline)) static unsigned make_room(const struct thread *self, const uint64_t *cells,
                                                    uint64_t *new)
{
    unsigned best = 0, best_score = 0;
    for (unsigned step = 0; step < UG_PLANES; step++) {
        unsigned plane = (step + self->slot) % UG_PLANES;
        uint64_t cell = cells[plane];
        if (!((cell ^ *new) & ~BYTES & -(uint64_t)CONTEXTS))
            return *new |= cell & BYTES, plane;
        unsigned score = is_marker(cell) ? 0 : 1 + 2 * !(cell & UG_WRITTEN) + is_ordered(self, cell);
        if (score > best_score)
            best = plane, best_score = score;
    }
    return best;
}

static inline bool conflicts(const struct thread *self, uint64_t cell, uint64_t new, uint64_t bytes)
{
    return cell & bytes && (cell | new) & UG_WRITTEN && !is_ordered(self, cell);
}

__attribute__((noinline)) static void resolve(struct access *access, uint64_t address, uint64_t bytes,
                                              uint64_t new, uint64_t cell)
{
    if (is_marker(cell) || judge(access->guest, access->self, address, new, cell)) {
        bool writes = access->does & UG_WRITES;
        if (cell & UG_WRITTEN && !is_marker(cell))
            release_late(access->self, address, cell);
        make_atomic(access->self, address, bytes & cell);
        synchronise(access->guest, access->self, address, !writes, writes);
    }
}

/* A probe takes a shortcut without compare-and-swap, and may overlook an access made in the same instant. */
static void note_shortcut(const struct access *access, unsigned depth, const uint64_t *cells,
                          unsigned dropped, unsigned target, uint64_t new)
{
    const struct ug_watch *watch = watch_of(access->guest);
    struct ug_shortcut *shortcut = access->shortcut;
    shortcut->tag = watch->own + watch->callers + access->key;
    shortcut->target = target;
    shortcut->dropped = dropped;
    shortcut->depth = depth <= UG_SHORTCUT_PLANES ? depth : UINT64_MAX;
    /* Eraser's state depends on which cells are ordered, and more can become so with no change of the tag. */
    bool is_eraser = ug_helgrind_settings.algorithm == UG_ERASER;
    for (unsigned plane = 0; plane < UG_PLANES; plane++) {
        shortcut->before[plane] = cells[plane];
        shortcut->after[plane] = plane == target ? new : dropped >> plane & 1 ? 0 : cells[plane];
        if (is_marker(cells[plane]) || conflicts(access->self, cells[plane], new, new & BYTES) ||
            (is_eraser && !is_ordered(access->self, cells[plane])))
            shortcut->tag = 0;
    }
}

ALWAYS_INLINE void touch_word(struct access *access, uint64_t address, uint64_t bytes)
{
    const struct thread *self = access->self;
    uint64_t written = access->does & UG_WRITES ? UG_WRITTEN : 0, cells[UG_PLANES], new;
    unsigned target, dropped;
    do {
        uint64_t own = watch_of(access->guest)->own, needed = ~0ull << UG_CLOCK_SHIFT | bytes | written;
        unsigned depth = depth_of(address);
#pragma GCC unroll 4
        for (unsigned plane = 0; plane < UG_PLANES; plane++) {
            uint64_t cell = cells[plane] = plane < depth ? load(address, plane) : 0;
            if (!((cell ^ own) & needed))
                return;
            if (ug_unlikely(is_marker(cell)) && meet_marker(access, address, bytes, plane, cell))
                return;
        }
        new = (own & needed) | context_of(access, cells, bytes);
#pragma GCC unroll 4
        for (unsigned plane = 0; plane < UG_PLANES; plane++)
            if (!((cells[plane] ^ new) & ~BYTES))
                new |= cells[plane];
        /* The new cell stands for any that it follows, and that touched no more. */
        unsigned spare = 0, used = 0;
#pragma GCC unroll 4
        for (unsigned plane = 0; plane < UG_PLANES; plane++) {
            uint64_t cell = cells[plane];
            spare |= (!(cell & ~new & (BYTES | UG_WRITTEN)) && is_ordered(self, cell)) << plane;
            used |= (cell != 0) << plane;
        }
        target = ug_likely(spare) ? (unsigned)__builtin_ctz(spare) : make_room(self, cells, &new);
        if (ug_unlikely(!swap(address, target, cells[target], new)))
            continue;
        for (dropped = spare &= used & ~(1u << target); spare; spare &= spare - 1)
            swap(address, __builtin_ctz(spare), cells[__builtin_ctz(spare)], 0);
        break;
    } while (true);
    for (unsigned plane = 0, depth = depth_of(address); plane < depth; plane++) {
        uint64_t cell = plane == target ? cells[plane] : load(address, plane);
        if (ug_unlikely(conflicts(self, cell, new, bytes))) {
            resolve(access, address, bytes, new, cell);
            access->shortcut = NULL;
        }
    }
    if (access->shortcut)
        note_shortcut(access, depth_of(address), cells, dropped, target, new);
}

ALWAYS_INLINE void touch_words(struct ug_guest *guest, uint64_t address, uint64_t size, uint32_t does,
                               struct ug_shortcut *shortcut, uint64_t key)
{
    struct access access = {guest, thread_of(guest), size, does, 0, shortcut, key};
    for (uint64_t end = address + size; access.self && address < end; address = next_word(address))
        touch_word(&access, address, bytes_of(address, end - address));
}

void touch_range(struct ug_guest *guest, uint64_t address, uint64_t size, uint32_t does)
{
    /* A wild size is about to crash the program, and must not fill the memory first. */
    while (size >> 24 && !ug_peek_word(&(uint64_t){0}, (address + size - 1) & -8))
        size /= 2;
    if (size <= UG_FOLD)
        touch_words(guest, address, size, does, NULL, 0);
}

static inline bool has_cells(uint64_t address, const uint64_t *cells)
{
    uint64_t difference = 0;
    unsigned depth = depth_of(address);
#pragma GCC unroll 4
    for (unsigned plane = 0; plane < UG_PLANES; plane++)
        difference |= (plane < depth ? load(address, plane) : 0) ^ cells[plane];
    return !difference;
}

/* Another thread has changed the word's cells just as this one stored `new`. */
__attribute__((noinline)) static void check_again(struct ug_guest *guest, const struct ug_touch *touch,
                                                  uint64_t address, uint64_t new)
{
    struct access access = {guest, thread_of(guest), touch->size, touch->does, 0, NULL, 0};
    uint64_t bytes = bytes_of(address, touch->size);
    for (unsigned plane = 0; access.self && plane < depth_of(address); plane++) {
        uint64_t cell = load(address, plane);
        if (conflicts(access.self, cell, new, bytes))
            resolve(&access, address, bytes, new, cell);
    }
}

static inline bool take_shortcut(struct ug_guest *guest, const struct ug_touch *touch, uint64_t address,
                                 const struct ug_shortcut *shortcut)
{
    const uint64_t *before = shortcut->before, *after = shortcut->after;
    if (!has_cells(address, before) ||
        !swap(address, shortcut->target, before[shortcut->target], after[shortcut->target]))
        return false;
    for (uint32_t dropped = shortcut->dropped; dropped; dropped &= dropped - 1)
        swap(address, __builtin_ctz(dropped), before[__builtin_ctz(dropped)], 0);
    if (ug_unlikely(!has_cells(address, after)))
        check_again(guest, touch, address, after[shortcut->target]);
    return true;
}

__attribute__((noinline)) static void touch_fully(struct ug_guest *guest, const struct ug_touch *touch,
                                                  uint64_t address, struct ug_shortcut *shortcut,
                                                  uint64_t key)
{
    touch_words(guest, address, touch->size, touch->does, shortcut, key);
}

/* A tight loop's sites have shortcuts that their probes take. All others share some that are taken here. */
UG_HELPER(touch)
{
    const struct ug_touch *touch = ug_site_data(site);
    struct ug_watch *watch = watch_of(guest);
    if (input % 8 + touch->size > 8)
        return touch_fully(guest, touch, input, NULL, 0);
    if (touch->shortcut && depth_of(input) <= UG_SHORTCUT_PLANES)
        return touch_fully(guest, touch, input, &watch->shortcuts[8 * (touch->shortcut - 1) + input % 8],
                           watch->loop);
    struct thread *self = thread_of(guest);
    if (!self)
        return;
    uint64_t key = ug_mix(0, (uint64_t)site * 8 + input % 8);
    struct ug_shortcut *shortcut = &self->shortcuts[key >> (64 - SHORTCUT_BITS)];
    if (shortcut->tag != watch->own + watch->callers + key || !take_shortcut(guest, touch, input, shortcut))
        touch_fully(guest, touch, input, shortcut, key);
}

UG_HELPER(touch_lanes)
{
    const struct ug_access *access = ug_site_data(site);
    uint64_t addresses[UG_MOST_LANES];
    for (uint64_t active = ug_lanes(guest, access, input, addresses); active; active &= active - 1)
        touch_range(guest, addresses[__builtin_ctzll(active)], access->size, access->writes ? UG_WRITES : 0);
}

/* A whole `rep movs` or `rep stos`. */
UG_HELPER(touch_repeated)
{
    enum { DIRECTION_FLAG = 0x400 };
    const struct ug_touch *touch = ug_site_data(site);
    uint64_t size = touch->size * guest->registers[UG_RCX];
    touch_range(guest, guest->flags & DIRECTION_FLAG ? input + touch->size - size : input, size, touch->does);
}

/* Forgetting */

static void forget_in_page(struct access *access, uint64_t start, uint64_t end, unsigned plane)
{
    for (uint64_t address = start; address < end; address = next_word(address)) {
        uint64_t cell = load(address, plane);
        if (!cell)
            continue;
        uint64_t bytes = bytes_of(address, end - address);
        if (is_marker(cell)) {
            remove_syncs(address, cell & bytes >> UG_BYTES_SHIFT);
        } else if (access->self && ug_unlikely(conflicts(access->self, cell, UG_WRITTEN, bytes))) {
            uint64_t new =
                watch_of(access->guest)->own | context_of(access, (uint64_t[UG_PLANES]){cell}, bytes);
            judge(access->guest, access->self, address, new, cell);
        }
        if (bytes == BYTES)
            __atomic_store_n(cell_at(address, plane), 0, __ATOMIC_RELAXED);
        else
            strip(address, plane, bytes, true);
    }
}

void forget_range(struct ug_guest *guest, uint64_t start, uint64_t size)
{
    bool is_checked = guest && watch_of(guest)->is_on && ug_helgrind_settings.algorithm != UG_ERASER;
    struct access access = {
        guest, is_checked ? thread_of(guest) : NULL, size, UG_WRITES | UG_AT_ENTRY, 0, NULL, 0};
    uint64_t end = start + (size < UG_FOLD ? size : UG_FOLD);
    unsigned deepest = 0;
    for (uint64_t address = start, next; address < end; address = next) {
        next = (address | (UG_PAGE_SIZE - 1)) + 1;
        unsigned depth = depth_of(address);
        for (unsigned plane = 0; plane < depth; plane++)
            forget_in_page(&access, address, next < end ? next : end, plane);
        if (depth && address % UG_PAGE_SIZE == 0 && next <= end)
            *depth_at(address) = 0;
        deepest = depth > deepest ? depth : deepest;
    }
    for (unsigned plane = 0; size >= LARGE_RANGE && plane < deepest; plane++) {
        uint64_t first = ((uint64_t)cell_at(start + 7, plane) + UG_PAGE_SIZE - 1) & -(uint64_t)UG_PAGE_SIZE;
        uint64_t last = (uint64_t)cell_at(end, plane) & -(uint64_t)UG_PAGE_SIZE;
        if (first < last)
            ug_syscall(__NR_madvise, first, last - first, MADV_DONTNEED, 0);
    }
}
