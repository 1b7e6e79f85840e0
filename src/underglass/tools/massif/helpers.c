/* Gives each heap block to the footprint, with the overhead that a usual allocator would have for it. */
#include "footprint.h"
#include "heap.h"

uint64_t ug_massif_admin, ug_massif_alignment;

static inline struct ug_holding holding_of(const struct ug_heap_block *block)
{
    uint64_t rounded = (block->size + !block->size + ug_massif_alignment - 1) & -ug_massif_alignment;
    uint64_t slack = block->family == UG_FAMILY_CUSTOM ? 0 : rounded - block->size;
    return (struct ug_holding){block->stack, block->size, ug_massif_admin + slack};
}

/* The blocks of a pool are parts of memory that is counted already. */
static inline bool counts(const struct ug_heap_block *block)
{
    return block->family != UG_FAMILY_POOLED && block->stack;
}

void ug_on_heap_allocate(struct ug_guest *guest, const struct ug_heap_block *block)
{
    struct ug_holding holding = holding_of(block);
    if (counts(block) && !block->is_moving)
        ug_footprint_change(guest, NULL, &holding);
}

void ug_on_heap_release(struct ug_guest *guest, const struct ug_heap_block *block)
{
    struct ug_holding holding = holding_of(block);
    if (counts(block) && !block->is_moving)
        ug_footprint_change(guest, &holding, NULL);
}

void ug_on_heap_resize(struct ug_guest *guest, const struct ug_heap_block *from,
                       const struct ug_heap_block *to)
{
    struct ug_holding gone = holding_of(from), come = holding_of(to);
    if (counts(from))
        ug_footprint_change(guest, &gone, &come);
}

void ug_on_heap_move(struct ug_guest *guest, const struct ug_heap_block *from, const struct ug_heap_block *to)
{
    ug_on_heap_resize(guest, from, to);
}

void ug_on_event(struct ug_guest *guest, const struct ug_event *event)
{
    ug_footprint_handle(guest, event);
    ug_heap_handle(guest, event);
}
