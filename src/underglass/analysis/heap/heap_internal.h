/* What the files of this folder share.
 *
 * HEAP_ZONE is cut into granules, each with a span in SPAN_ZONE. An extent is a run of them, which is never
 * split or joined. It holds one large block, or is one granule of equal slots. A slot holds a redzone, a
 * block and another redzone. The records of a granule's slots are at its own offset in RECORD_ZONE. */
#pragma once

#include "heap.h"

#pragma GCC visibility push(hidden)

#define GRANULE (1ull << 16)
#define LEAST_ALIGNMENT 16
#define LARGEST_SLOT (32u << 10)
#define CLASSES 72
#define CACHED 64
#define SPANS ((struct span *)UG_SPAN_ZONE)

enum { UNUSED, LIVE, RELEASED };

struct record {
    uint32_t stack;
    uint32_t release_stack; /* or in an unused slot, 1 more than the index of the next */
    uint32_t thread;
    uint16_t size;
    uint8_t state;
    uint8_t family : 2;
    uint8_t alignment : 6; /* 1 more than the logarithm of the one asked for, or 0 */
};
_Static_assert(sizeof(struct record) <= LEAST_ALIGNMENT, "a granule's records fit in as many bytes");

/* Granule 0 is never used, so 0 ends a list. */
struct span {
    uint32_t first;     /* granule of the extent; the rest is kept only there */
    uint32_t slot_size; /* 0 unless it has slots */
    uint32_t inverse;   /* of that, times 2 ** 32 */
    uint32_t granules;
    uint32_t next, previous;
    uint16_t carved, taken, unused; /* slots that were ever used, and are; the head of the list of others */
    uint8_t class;
    bool is_zero;
    uint64_t size; /* of a large block */
    uint64_t padding;
    struct record record;
};
_Static_assert(sizeof(struct span) == 64, "one line of the cache");

struct ug_heap_thread {
    struct ug_heap_totals totals;
    struct ug_heap_thread *next;
    struct batch *batch;
    bool is_retrying; /* a real operator new is calling malloc */
    uint8_t counts[CLASSES];
    uint64_t slots[CLASSES][CACHED];
};

/* Where a block is, or could be. */
struct site {
    struct span *span;
    struct record *record;
    uint64_t slot;
};

extern struct ug_heap_settings ug_heap_settings;
extern uint64_t heap_top; /* the bytes of HEAP_ZONE that extents have */

static inline uint64_t span_address(const struct span *span)
{
    return UG_HEAP_ZONE + (span - SPANS) * GRANULE;
}

static inline struct record *records_of(const struct span *span)
{
    return (struct record *)(span_address(span) - UG_HEAP_ZONE + UG_RECORD_ZONE);
}

static inline bool locate(uint64_t address, struct site *site)
{
    uint64_t offset = address - UG_HEAP_ZONE;
    if (offset >= __atomic_load_n(&heap_top, __ATOMIC_ACQUIRE))
        return false;
    struct span *span = &SPANS[offset / GRANULE];
    if (ug_likely(span->slot_size)) {
        uint64_t index = offset % GRANULE * span->inverse >> 32;
        *site = (struct site){span, records_of(span) + index, (address & -GRANULE) + index * span->slot_size};
    } else {
        span = &SPANS[span->first];
        *site = (struct site){span, &span->record, span_address(span)};
    }
    return true;
}

static inline uint64_t asked_alignment(const struct record *record)
{
    return 1ull << record->alignment >> 1;
}

static inline uint64_t block_address(const struct site *site)
{
    uint64_t asked = asked_alignment(site->record), least = ug_heap_settings.alignment;
    uint64_t alignment = asked > least ? asked : least;
    return (site->slot + ug_heap_settings.redzone + alignment - 1) & -alignment;
}

static inline uint64_t block_size(const struct site *site)
{
    return site->span->slot_size ? site->record->size : site->span->size;
}

/* Field by field: to build the whole and copy it would stall on the narrow stores. */
static inline void read_block(const struct site *site, struct ug_heap_block *block)
{
    const struct record *record = site->record;
    block->address = block_address(site);
    block->size = block_size(site);
    block->stack = record->stack;
    block->release_stack = record->release_stack;
    block->thread = record->thread;
    block->redzone = ug_heap_settings.redzone;
    block->family = record->family;
    block->is_live = record->state == LIVE;
    block->is_zeroed = block->is_moving = false;
}

/* Sizes from 1: in steps of 1 up to 16, and then eight to each doubling. */
static inline unsigned class_of(uint64_t units)
{
    if (units <= 16)
        return units - 1;
    unsigned shift = 60 - __builtin_clzll(units - 1);
    return 8 * shift + ((units - 1) >> shift);
}

static inline uint64_t units_of(unsigned class)
{
    return class < 16 ? class + 1 : (9ull + class % 8) << (class / 8 - 1);
}

/* extents.c */
extern uint32_t extents_lock;
struct span *take_extent(uint64_t size);
void give_extent(struct span *span);
void discard_pages(uint64_t address, uint64_t size);

/* slots.c */
void lock_slots(bool locked);
bool fill_cache(struct ug_heap_thread *thread, unsigned class);
void drain_cache(struct ug_heap_thread *thread, unsigned class);

static inline void recycle(struct ug_heap_thread *thread, const struct site *site)
{
    site->record->state = UNUSED;
    if (ug_unlikely(!site->span->slot_size)) {
        give_extent(site->span);
        return;
    }
    unsigned class = site->span->class;
    if (ug_unlikely(thread->counts[class] == CACHED))
        drain_cache(thread, class);
    thread->slots[class][thread->counts[class]++] = site->slot;
}

/* quarantine.c */
extern uint32_t quarantine_lock;
void quarantine(struct ug_heap_thread *thread, uint64_t address, uint64_t size);
void shorten_quarantine(struct ug_heap_thread *thread);

/* threads.c */
struct ug_heap_thread *new_heap_thread(struct ug_guest *guest);

static inline struct ug_heap_thread *heap_thread(struct ug_guest *guest)
{
    struct ug_heap_thread *thread = ug_shared_local(guest)->heap;
    return ug_likely(thread) ? thread : new_heap_thread(guest);
}

static inline void count_allocation(struct ug_heap_thread *thread, uint64_t size)
{
    thread->totals.allocations++;
    thread->totals.bytes_allocated += size;
}

static inline void count_release(struct ug_heap_thread *thread, uint64_t size)
{
    thread->totals.releases++;
    thread->totals.bytes_released += size;
}

/* custom.c */
extern uint32_t custom_lock;
bool serve_custom(struct ug_guest *guest, uint64_t request, uint64_t address);
bool find_custom(uint64_t address, bool is_live, struct ug_heap_block *block);
void each_custom(void (*visit)(const struct ug_heap_block *, void *), void *context);

#pragma GCC visibility pop
