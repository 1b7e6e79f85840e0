/* Gives classify.h the blocks and the threads of a process under the engine. */
#include "leaks.h"

__attribute__((weak)) bool ug_is_valid_word(uint64_t address)
{
    (void)address;
    return true;
}

static inline bool ug_scan_load(uint64_t *word, uint64_t address)
{
    return ug_peek_word(word, address);
}

static inline bool ug_scan_trusts(uint64_t address)
{
    return ug_is_valid_word(address);
}

#include "classify.h"

struct gathering {
    struct ug_scan scan;
    uint64_t capacity;
    bool is_disordered;
};

/* One mapping holds all that a check needs. */
static struct {
    void *pages;
    uint64_t size;
    struct gathering gathering;
    struct ug_loss_record *records;
    struct ug_leak_result result;
} check;

static void count_block(const struct ug_heap_block *block, void *count)
{
    (void)block;
    ++*(uint64_t *)count;
}

static void add_block(const struct ug_heap_block *block, void *context)
{
    struct gathering *gathering = context;
    struct ug_scan *scan = &gathering->scan;
    if (scan->count == gathering->capacity)
        return;
    scan->blocks[scan->count++] =
        (struct ug_scan_block){.address = block->address, .size = block->size, .stack = block->stack};
    if (block->family >= UG_FAMILY_CUSTOM) {
        gathering->is_disordered = true;
    } else {
        scan->dense_start = scan->dense_start ? scan->dense_start : block->address;
        scan->dense_end = block->address + block->size + 1;
    }
}

static bool precedes(const struct ug_scan_block *one, const struct ug_scan_block *other)
{
    return one->address != other->address ? one->address < other->address : one->size > other->size;
}

static void swap(struct ug_scan_block *one, struct ug_scan_block *other)
{
    struct ug_scan_block kept = *one;
    *one = *other;
    *other = kept;
}

static void sift(struct ug_scan_block *blocks, uint64_t at, uint64_t count)
{
    for (uint64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && precedes(&blocks[child], &blocks[child + 1]);
        if (!precedes(&blocks[at], &blocks[child]))
            return;
        swap(&blocks[at], &blocks[child]);
    }
}

static void heap_sort(struct ug_scan_block *blocks, uint64_t count)
{
    for (uint64_t at = count / 2; at--;)
        sift(blocks, at, count);
    while (count > 1) {
        swap(blocks, &blocks[--count]);
        sift(blocks, 0, count);
    }
}

static void add_thread(struct ug_scan *scan, struct ug_leak_region *regions, struct ug_guest *guest)
{
    for (unsigned index = 0; index < 16; index++)
        ug_scan_value(scan, guest->registers[index]);
    ug_scan_value(scan, guest->fs_base);
    uint64_t top = ug_shared_local(guest)->stack_top, low = guest->registers[UG_RSP] - UG_RED_ZONE_SIZE;
    for (struct ug_leak_region *each = regions; each < regions + scan->region_count; each++)
        if (each->flags & UG_REGION_STACK && each->start <= low && low < top && top <= each->end) {
            for (struct ug_guest *other = NULL; (other = ug_next_guest(other));)
                if (other != guest && ug_shared_local(other)->stack_top - each->start < top - each->start)
                    return; /* Two stacks with no guard between them are one mapping. */
            each->start = low;
        }
}

/* The controller calls these three in turn, with the other threads stopped. The first gives room for regions.
 */

uint64_t ug_leaks_prepare(struct ug_guest *guest, uint64_t region_count)
{
    (void)guest;
    uint64_t count = 0;
    ug_heap_each(count_block, &count);
    check.size = region_count * sizeof(struct ug_leak_region) +
                 (count + 2) * (sizeof(struct ug_scan_block) + sizeof *check.records + 2 * sizeof(uint32_t));
    if (count >= UG_SCAN_NONE - 2)
        ug_lack_memory(check.size);
    struct ug_leak_region *regions = check.pages = ug_allocate(check.size);
    struct ug_scan_block *blocks = (struct ug_scan_block *)(regions + region_count);
    check.records = (struct ug_loss_record *)(blocks + count);
    uint32_t *numbers = (uint32_t *)(check.records + count);
    check.gathering = (struct gathering){.capacity = count,
                                         .scan = {.blocks = blocks,
                                                  .pending = numbers,
                                                  .index = numbers + count + 2,
                                                  .regions = regions,
                                                  .region_count = region_count}};
    return (uint64_t)regions;
}

uint64_t ug_leaks_scan(struct ug_guest *guest, uint64_t heuristics, uint64_t trusts_residence)
{
    (void)guest;
    struct ug_scan *scan = &check.gathering.scan;
    scan->heuristics = heuristics;
    scan->trusts_residence = trusts_residence;
    ug_heap_each(add_block, &check.gathering);
    if (check.gathering.is_disordered)
        heap_sort(scan->blocks, scan->count);
    check.result = (struct ug_leak_result){0};
    if (scan->count) {
        ug_scan_begin(scan);
        for (struct ug_guest *each = NULL; (each = ug_next_guest(each));)
            add_thread(scan, check.pages, each);
        ug_scan_finish(scan);
        ug_scan_sum(scan, check.records, &check.result);
    }
    return (uint64_t)&check.result;
}

uint64_t ug_leaks_release(void)
{
    ug_release(check.pages, check.size);
    return 0;
}
