/* The memory of the table of blocks, which is indexed by address. */
#include <asm/unistd.h>
#include <linux/mman.h>

#include "ledger.h"

struct ug_ledger ug_ledger;
struct ug_leaf *ug_leaves[];

/* The kernel would choose addresses beside the libraries. Trampolines need those, and an area outlives a
 * detach. So this is somewhere from 32 to 48 TiB, and is only a hint. */
static uint64_t far_address(void)
{
    return 1ull << 45 | (ug_ticks() * 0x9e3779b97f4a7c15 >> 20 & ~LEAF_MASK);
}

void *ug_new_area(size_t size, unsigned kind, uint64_t base)
{
    size += -size % UG_PAGE_SIZE;
    int64_t address = ug_syscall6(__NR_mmap, far_address(), size, PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address < 0)
        return NULL;
    ug_syscall(__NR_madvise, address, size, MADV_NOHUGEPAGE, 0); /* most of it is never touched */
    struct ug_area *area = (struct ug_area *)address;
    *area = (struct ug_area){.size = size, .kind = kind, .base = base};
    while (!__atomic_compare_exchange_n(&ug_ledger.newest_area, &area->older, address, false,
                                        __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        ;
    return area;
}

/* Of two threads that race, one leaves an empty leaf behind. */
struct ug_leaf *ug_new_leaf(uint64_t address)
{
    if (address >> ADDRESS_BITS || ug_ledger.gaps)
        return NULL;
    struct ug_leaf *leaf = ug_new_area(sizeof *leaf, UG_AREA_LEAF, address & ~LEAF_MASK);
    __sync_bool_compare_and_swap(&ug_leaves[address >> UG_LEAF_BITS], NULL, leaf);
    return leaf_at(address);
}

void ug_mark_pages(uint64_t start, uint64_t size, unsigned whose)
{
    const uint64_t largest_heap = 1ull << 36; /* a larger mapping only reserves addresses */
    for (uint64_t at = start, end = start + size, next; at < end && !(at >> ADDRESS_BITS); at = next) {
        next = (at | LEAF_MASK) + 1 < end ? (at | LEAF_MASK) + 1 : end;
        struct ug_leaf *leaf = leaf_at(at);
        if (!leaf && whose == UG_PAGE_ALLOCATORS && size < largest_heap)
            leaf = ug_new_leaf(at);
        if (leaf)
            memset(&leaf->pages[(at & LEAF_MASK) / UG_PAGE_SIZE], whose,
                   (next - at + UG_PAGE_SIZE - 1) / UG_PAGE_SIZE);
    }
}
