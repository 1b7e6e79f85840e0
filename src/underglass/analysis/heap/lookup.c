/* From addresses to blocks. */
#include "heap_internal.h"

bool ug_heap_find(uint64_t address, struct ug_heap_block *block)
{
    struct site site;
    if (!locate(address, &site) || site.record->state == UNUSED)
        return false;
    read_block(&site, block);
    return true;
}

void ug_heap_each(void (*visit)(const struct ug_heap_block *, void *), void *context)
{
    struct ug_heap_block block;
    for (uint64_t granule = 1; granule < heap_top / GRANULE; granule += SPANS[granule].granules) {
        const struct span *span = &SPANS[granule];
        for (unsigned index = 0; index < (span->slot_size ? span->carved : 1u); index++)
            if (ug_heap_find(span_address(span) + index * span->slot_size, &block) && block.is_live)
                visit(&block, context);
    }
    each_custom(visit, context);
}

/* For the controller, and so without locks: the HeapBlock that says most about an address, or 0. */
uint64_t ug_heap_block_near(struct ug_guest *guest, uint64_t address)
{
    static struct ug_heap_block block;
    (void)guest;
    if (find_custom(address, true, &block) || (ug_heap_find(address, &block) && !block.is_live) ||
        find_custom(address, false, &block) || ug_heap_find(address, &block))
        return (uint64_t)&block;
    for (uint64_t distance = LEAST_ALIGNMENT; distance < UG_PAGE_SIZE; distance += LEAST_ALIGNMENT)
        if (ug_heap_find(address - distance, &block) || ug_heap_find(address + distance, &block))
            return (uint64_t)&block;
    return 0;
}

/* For the controller. */
uint64_t ug_heap_sum_totals(void)
{
    static struct ug_heap_totals totals;
    totals = ug_heap_totals();
    return (uint64_t)&totals;
}
