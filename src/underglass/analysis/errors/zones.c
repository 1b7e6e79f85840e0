/* Tables that grow in place. */
#include "errors.h"

#define STEP (1ull << 20)

void *ug_extend_zone(struct ug_zone *zone, uint64_t base, size_t size)
{
    uint64_t start = zone->used, end = start + size;
    if (end > zone->mapped) {
        uint64_t more = (end - zone->mapped + STEP - 1) & -STEP;
        if (!ug_allocate_at(base + zone->mapped, more))
            ug_lack_memory(more);
        zone->mapped += more;
    }
    __atomic_store_n(&zone->used, end, __ATOMIC_RELEASE);
    return (void *)(base + start);
}
