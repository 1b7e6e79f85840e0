/* Memory that other processes write. We do not see them do it, so it always counts as defined. */
#include "heap.h"
#include "memcheck.h"

#define MOST_RANGES 4096 /* more are joined to the last, with what lies between */

static struct {
    uint64_t start, end;
} ranges[MOST_RANGES];
uint32_t shared_lock, shared_count;

static void add(uint64_t start, uint64_t end)
{
    if (shared_count < MOST_RANGES) {
        ranges[shared_count].start = start, ranges[shared_count].end = end;
        __atomic_store_n(&shared_count, shared_count + 1, __ATOMIC_RELEASE);
        return;
    }
    __auto_type last = &ranges[MOST_RANGES - 1];
    last->start = start < last->start ? start : last->start;
    last->end = end > last->end ? end : last->end;
}

void note_mapping(uint64_t start, uint64_t size, bool shared)
{
    if (!shared_count && !shared)
        return;
    ug_lock(&shared_lock);
    for (uint32_t index = shared_count; index--;) {
        uint64_t old_start = ranges[index].start, old_end = ranges[index].end;
        if (old_end <= start || start + size <= old_start)
            continue;
        ranges[index] = ranges[--shared_count];
        if (old_start < start)
            add(old_start, start);
        if (start + size < old_end)
            add(start + size, old_end);
    }
    if (shared)
        add(start, start + size);
    ug_unlock(&shared_lock);
}

bool is_shared(uint64_t address)
{
    for (uint32_t index = ug_in_heap(address) ? 0 : __atomic_load_n(&shared_count, __ATOMIC_ACQUIRE);
         index--;)
        if (address >= ranges[index].start && address < ranges[index].end)
            return true;
    return false;
}
