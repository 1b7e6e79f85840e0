/* Which stack has mapped each page. */
#include "footprint.h"

#define RANGES ((struct range *)UG_PAGE_ZONE)

/* Highest first, as the kernel maps downwards. */
struct range {
    uint64_t start, end;
    uint32_t stack;
};

uint32_t page_lock;
static struct ug_zone ranges;
static uint64_t count;

static uint64_t first_starting_below(uint64_t address)
{
    uint64_t low = 0, high = count;
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (RANGES[middle].start < address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void insert(uint64_t at, struct range range)
{
    if (count == ranges.used / sizeof range)
        ug_extend_zone(&ranges, UG_PAGE_ZONE, sizeof range);
    memmove(RANGES + at + 1, RANGES + at, (count++ - at) * sizeof range);
    RANGES[at] = range;
}

/* Takes out the highest piece that overlaps. It has no bytes if there is none. */
static struct ug_holding cut(uint64_t start, uint64_t end)
{
    uint64_t at = first_starting_below(end);
    if (at == count || RANGES[at].end <= start)
        return (struct ug_holding){0};
    struct range whole = RANGES[at];
    memmove(RANGES + at, RANGES + at + 1, (--count - at) * sizeof whole);
    if (whole.start < start)
        insert(at, (struct range){whole.start, start, whole.stack});
    if (end < whole.end)
        insert(at, (struct range){end, whole.end, whole.stack});
    return (struct ug_holding){
        whole.stack, (end < whole.end ? end : whole.end) - (whole.start < start ? start : whole.start), 0};
}

static uint64_t page_up(uint64_t address)
{
    return (address + UG_PAGE_SIZE - 1) & -(uint64_t)UG_PAGE_SIZE;
}

/* With a stack of 0, the pages are only removed. */
static void assign(struct ug_guest *guest, uint64_t address, uint64_t size, uint32_t stack)
{
    uint64_t start = page_up(address), end = page_up(address + size);
    while (start < end) {
        ug_lock(&page_lock);
        struct ug_holding piece = cut(start, end);
        if (!piece.bytes && stack)
            insert(first_starting_below(end), (struct range){start, end, stack});
        ug_unlock(&page_lock);
        if (!piece.bytes) {
            ug_footprint_change(guest, NULL, stack ? &(struct ug_holding){stack, end - start, 0} : NULL);
            return;
        }
        ug_footprint_change(guest, &piece, NULL);
    }
}

void follow_pages(struct ug_guest *guest, const struct ug_event *event)
{
    if (event->kind == UG_EVENT_REMAP)
        assign(guest, event->detail, event->size, 0);
    if (event->kind == UG_EVENT_REMAP || event->kind == UG_EVENT_MAP || event->kind == UG_EVENT_UNMAP)
        assign(guest, event->address, event->size, event->kind == UG_EVENT_UNMAP ? 0 : ug_stack_id(guest));
}

/* For the controller: pages that the kernel has mapped before the program's first instruction. */
uint64_t ug_footprint_add_pages(struct ug_guest *guest, uint64_t address, uint64_t size)
{
    assign(guest, address, size, ug_intern_stack(&address, 0));
    return 0;
}
