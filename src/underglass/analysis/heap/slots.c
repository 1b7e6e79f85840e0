/* Moves unused slots between their granules and the threads' caches, many at a time. */
#include "heap_internal.h"

#define MOST_BYTES_MOVED (32u << 10)

static struct {
    _Alignas(64) uint32_t lock;
    uint32_t first; /* of the spans that have a slot to give */
} classes[CLASSES];

void lock_slots(bool locked)
{
    for (unsigned class = 0; class < CLASSES; class++)
        ug_set_lock(&classes[class].lock, locked);
}

static bool is_full(const struct span *span)
{
    return (span->taken + 1u) * span->slot_size > GRANULE;
}

static void enlist(struct span *span)
{
    span->previous = 0;
    if ((span->next = classes[span->class].first))
        SPANS[span->next].previous = span - SPANS;
    classes[span->class].first = span - SPANS;
}

static void delist(struct span *span)
{
    *(span->previous ? &SPANS[span->previous].next : &classes[span->class].first) = span->next;
    if (span->next)
        SPANS[span->next].previous = span->previous;
}

static bool add_span(unsigned class)
{
    struct span *span = take_extent(GRANULE);
    if (!span)
        return false;
    uint32_t size = units_of(class) * LEAST_ALIGNMENT;
    span->carved = span->taken = span->unused = 0;
    span->class = class;
    span->inverse = UINT32_MAX / size + 1;
    __atomic_store_n(&span->slot_size, size, __ATOMIC_RELEASE);
    ug_on_heap_map(span_address(span), GRANULE);
    enlist(span);
    return true;
}

bool fill_cache(struct ug_heap_thread *thread, unsigned class)
{
    uint64_t size = units_of(class) * LEAST_ALIGNMENT, slots[CACHED / 2];
    unsigned count = 0;
    ug_lock(&classes[class].lock);
    while (count < CACHED / 2 && count * size < MOST_BYTES_MOVED &&
           (classes[class].first || (!count && add_span(class)))) {
        struct span *span = &SPANS[classes[class].first];
        unsigned index = span->unused ? span->unused - 1 : span->carved++;
        if (span->unused)
            span->unused = records_of(span)[index].release_stack;
        slots[count++] = span_address(span) + index * size;
        span->taken++;
        if (is_full(span))
            delist(span);
    }
    ug_unlock(&classes[class].lock);
    for (unsigned index = 0; index < count; index++) /* so that new blocks have rising addresses */
        thread->slots[class][index] = slots[count - 1 - index];
    thread->counts[class] = count;
    return count;
}

void drain_cache(struct ug_heap_thread *thread, unsigned class)
{
    ug_lock(&classes[class].lock);
    for (struct site site; thread->counts[class] > CACHED / 2 &&
                           locate(thread->slots[class][--thread->counts[class]], &site);) {
        struct span *span = site.span;
        if (is_full(span))
            enlist(span);
        site.record->release_stack = span->unused;
        span->unused = site.record - records_of(span) + 1;
        if (!--span->taken) {
            delist(span);
            span->slot_size = 0;
            give_extent(span);
        }
    }
    ug_unlock(&classes[class].lock);
}
