/* Runs of granules. One that is given back waits for another request of its class; when too many wait, the
 * kernel gets their pages. */
#include <asm/unistd.h>
#include <linux/mman.h>

#include "heap_internal.h"

#define EXTENT_CLASSES 184
#define GROWTH (4ull << 20)
#define MOST_WAITING (64ull << 20)
#define LEAST_PROTECTED (1ull << 20) /* to protect smaller ones could use up the process's mappings */
#define LEAST_DOUBTFUL (1ull << 30)

uint32_t extents_lock;
uint64_t heap_top;
static uint64_t mapped, records_mapped, waiting_bytes;
static struct ug_zone spans;
static uint32_t waiting[EXTENT_CLASSES], emptied[EXTENT_CLASSES];

static void push(uint32_t *list, struct span *span)
{
    span->next = *list;
    *list = span - SPANS;
}

static struct span *pop(uint32_t *list)
{
    struct span *span = *list ? &SPANS[*list] : NULL;
    if (span)
        *list = span->next;
    return span;
}

/* New pages undo whatever the program has done to the old: mprotect, mlock or madvise. */
static bool replace_pages(uint64_t address, uint64_t size, int protection)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED;
    return (uint64_t)ug_syscall6(__NR_mmap, address, size, protection, flags, -1, 0) == address;
}

void discard_pages(uint64_t address, uint64_t size)
{
    uint64_t start = (address + UG_PAGE_SIZE - 1) & -UG_PAGE_SIZE, end = (address + size) & -UG_PAGE_SIZE;
    if (start < end)
        ug_syscall(__NR_madvise, start, end - start, MADV_DONTNEED, 0);
}

static void empty(struct span *span)
{
    uint64_t address = span_address(span), size = span->granules * GRANULE;
    span->is_zero = replace_pages(address, size, size < LEAST_PROTECTED ? PROT_READ | PROT_WRITE : PROT_NONE);
    if (size >= LEAST_PROTECTED)
        ug_on_heap_unmap(address, size);
    else if (span->carved)
        discard_pages((uint64_t)records_of(span), GRANULE);
    push(&emptied[class_of(span->granules)], span);
}

void give_extent(struct span *span)
{
    uint64_t size = span->granules * GRANULE;
    ug_lock(&extents_lock);
    span->is_zero = false;
    if (size > MOST_WAITING / 2) {
        empty(span);
    } else {
        if ((waiting_bytes += size) > MOST_WAITING) {
            for (unsigned class = 0; class < EXTENT_CLASSES; class++)
                while (waiting[class])
                    empty(pop(&waiting[class]));
            waiting_bytes = size;
        }
        push(&waiting[class_of(span->granules)], span);
    }
    ug_unlock(&extents_lock);
}

static bool map_up_to(uint64_t base, uint64_t *done, uint64_t end)
{
    end = (end + GROWTH - 1) & -GROWTH;
    if (end > *done && ug_allocate_at(base + *done, end - *done))
        *done = end;
    return end <= *done;
}

/* A spare granule lies at each end of the heap, so that an overrun is reported and does not fault. */
static struct span *carve(uint64_t granules)
{
    uint64_t start = heap_top ? heap_top : GRANULE, end = start + granules * GRANULE;
    if (end + GRANULE > UG_HEAP_ZONE_SIZE || !map_up_to(UG_HEAP_ZONE, &mapped, end + GRANULE) ||
        !map_up_to(UG_RECORD_ZONE, &records_mapped, end))
        return NULL;
    ug_extend_zone(&spans, UG_SPAN_ZONE, (end - heap_top) / GRANULE * sizeof *SPANS);
    struct span *span = &SPANS[start / GRANULE];
    for (uint64_t index = 0; index < granules; index++)
        span[index].first = start / GRANULE;
    span->granules = granules;
    span->is_zero = true;
    if (!heap_top)
        ug_on_heap_map(UG_HEAP_ZONE + start - UG_PAGE_SIZE, UG_PAGE_SIZE);
    ug_on_heap_map(UG_HEAP_ZONE + end, UG_PAGE_SIZE);
    __atomic_store_n(&heap_top, end, __ATOMIC_RELEASE);
    return span;
}

/* Our pages are not accounted for, so ask whether the kernel would have let the program have so many. */
static bool is_affordable(uint64_t size)
{
    int64_t pages =
        ug_syscall6(__NR_mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return pages > 0 && ug_syscall(__NR_munmap, pages, size, 0, 0) == 0;
}

struct span *take_extent(uint64_t size)
{
    if (size > UG_HEAP_ZONE_SIZE || (size >= LEAST_DOUBTFUL && !is_affordable(size)))
        return NULL;
    unsigned class = class_of((size + GRANULE - 1) / GRANULE);
    size = units_of(class) * GRANULE;
    ug_lock(&extents_lock);
    struct span *span = pop(&waiting[class]);
    if (span)
        waiting_bytes -= size;
    else if (emptied[class] && (size < LEAST_PROTECTED || replace_pages(span_address(&SPANS[emptied[class]]),
                                                                        size, PROT_READ | PROT_WRITE)))
        span = pop(&emptied[class]);
    else
        span = carve(size / GRANULE);
    ug_unlock(&extents_lock);
    return span;
}
