/* Sorts heap blocks into lost and reachable. It is freestanding, knows nothing of the engine, and runs in the
 * stopped process that it scans.
 *
 * Define these before including the header:
 *     static inline bool ug_scan_load(uint64_t *word, uint64_t address);   false if it would fault
 *     static inline bool ug_scan_trusts(uint64_t address);                 whether that word can be a pointer
 *
 * Fill in a ug_scan, then call ug_scan_begin, ug_scan_value for each register, and ug_scan_finish. */
#pragma once

#include <asm/unistd.h>
#include <stdbool.h>
#include <stddef.h>

#include "leaks_layouts.h"
#include "runtime_layouts.h"
#include "x86.h"

#define UG_SCAN_NONE UINT32_MAX
#define UG_SCAN_SPARSE_PAGES 4096 /* in a range so long, ask the kernel which pages were ever used */

struct ug_scan_block {
    uint64_t address, size;
    uint64_t indirect_bytes;
    uint32_t stack;
    uint8_t kind; /* UG_LEAK_DEFINITE until a pointer is found */
    uint8_t heuristic;
    bool is_pending;
    bool is_container; /* it holds other blocks, and the rest of it is a root */
};

struct ug_scan {
    struct ug_scan_block *blocks; /* by address, and a container before its contents */
    uint32_t count;
    uint32_t *pending, *index;       /* room for count + 2 numbers each */
    uint64_t dense_start, dense_end; /* where most blocks are */
    const struct ug_leak_region *regions;
    uint64_t region_count;
    unsigned heuristics;   /* a bit for each UG_BY_ */
    bool trusts_residence; /* nothing is swapped out */

    uint64_t lowest, extent;
    unsigned shift;
    uint32_t pending_count, leader;
};

/* Finding blocks */

/* How many start at or below the address. */
static inline uint32_t ug_scan_rank(const struct ug_scan *scan, uint64_t address)
{
    uint32_t low = 0, high = scan->count;
    if (address - scan->dense_start < scan->dense_end - scan->dense_start) {
        const uint32_t *bounds = scan->index + ((address - scan->dense_start) >> scan->shift);
        low = bounds[0], high = bounds[1];
    }
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (scan->blocks[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static inline void ug_scan_begin(struct ug_scan *scan)
{
    uint64_t end = 0;
    for (uint32_t at = 0; at < scan->count; at++) {
        struct ug_scan_block *block = &scan->blocks[at];
        uint64_t block_end = block->address + block->size;
        block->is_container = at + 1 < scan->count && block[1].address < block_end;
        end = block_end > end ? block_end : end;
    }
    scan->lowest = scan->count ? scan->blocks[0].address : 0;
    scan->extent = end + 1 - scan->lowest;
    while ((scan->dense_end - scan->dense_start) >> scan->shift > scan->count)
        scan->shift++;
    for (uint64_t bucket = 0, at = 0; bucket < scan->count + 2ull; bucket++) {
        while (at < scan->count && scan->blocks[at].address < scan->dense_start + (bucket << scan->shift))
            at++;
        scan->index[bucket] = at;
    }
    scan->leader = UG_SCAN_NONE;
}

/* Pointers into a block that are as good as one to its start */

static inline bool ug_scan_is_in(const struct ug_scan *scan, uint64_t address, uint64_t flag)
{
    uint64_t low = 0, high = scan->region_count;
    while (low < high) {
        uint64_t middle = (low + high) / 2;
        if (scan->regions[middle].end <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low < scan->region_count && scan->regions[low].start <= address && scan->regions[low].flags & flag;
}

static inline uint64_t ug_scan_word_or_zero(uint64_t address)
{
    uint64_t word;
    return ug_scan_trusts(address) && ug_scan_load(&word, address) ? word : 0;
}

/* A table of virtual functions is in a file's image. Its destructors may be null, in an abstract class. */
static inline bool ug_scan_starts_object(const struct ug_scan *scan, uint64_t address)
{
    uint64_t table = ug_scan_word_or_zero(address), function = 0;
    if (table % 8 || !ug_scan_is_in(scan, table, UG_REGION_FILE))
        return false;
    for (unsigned slot = 0; !function && slot < 3 && ug_scan_load(&function, table + 8 * slot); slot++)
        ;
    return ug_scan_is_in(scan, function, UG_REGION_CODE);
}

/* An object of CPython's has a type, whose own type is `type` or derives from it. Only `type` is its own. */
static inline bool ug_scan_is_python_object(uint64_t address)
{
    enum { TYPE = 8, FLAGS = 168, IS_METATYPE = 1u << 31 }; /* ob_type, tp_flags, Py_TPFLAGS_TYPE_SUBCLASS */
    uint64_t type = ug_scan_word_or_zero(address + TYPE);
    uint64_t metatype = type ? ug_scan_word_or_zero(type + TYPE) : 0;
    uint64_t root = metatype ? ug_scan_word_or_zero(metatype + TYPE) : 0;
    return root && ug_scan_word_or_zero(root + TYPE) == root &&
           ug_scan_word_or_zero(metatype + FLAGS) & IS_METATYPE;
}

/* In 3.11 and 3.12 an instance's attributes follow a prefix that ends in its own size. 3.12 points to that.
 */
static inline bool ug_scan_is_python_attributes(const struct ug_scan_block *block, uint64_t offset)
{
    uint64_t prefix = offset + offset % 2, word, at = block->address + prefix;
    if (prefix % 8 || !ug_scan_load(&word, at - 8) || word >> 56 != prefix)
        return false;
    for (; at + 8 <= block->address + block->size; at += 8)
        if ((word = ug_scan_word_or_zero(at)))
            return ug_scan_is_python_object(word);
    return false;
}

/* From 3.12 on, CPython frees no object whose count of references has these bits, by design (PEP 683). */
static inline bool ug_scan_is_immortal(const struct ug_scan_block *block)
{
    return block->size >= 16 && (uint32_t)ug_scan_word_or_zero(block->address) >> 30 == 3 &&
           ug_scan_is_python_object(block->address);
}

static inline bool ug_scan_fits(const struct ug_scan *scan, unsigned heuristic,
                                const struct ug_scan_block *block, uint64_t offset)
{
    uint64_t start = block->address, rest = block->size - offset, word;
    switch (heuristic) {
    case UG_BY_STRING: /* a length, a capacity and a count of references, before the text and its zero */
        return offset == 24 && ug_scan_word_or_zero(start + 8) == rest - 1 &&
               ug_scan_word_or_zero(start) < rest;
    case UG_BY_LENGTH:
        return offset == 8 && ug_scan_word_or_zero(start) == rest;
    case UG_BY_ARRAY: /* the number of elements (Itanium C++ ABI, 2.7) */
        return offset == 8 && (word = ug_scan_word_or_zero(start)) && rest % word == 0;
    case UG_BY_PYTHON: /* after the collector's links, and perhaps two words for its attributes */
        return ((offset == 16 || offset == 32) && rest >= 16 && ug_scan_is_python_object(start + offset)) ||
               ug_scan_is_python_attributes(block, offset);
    }
    return offset % 8 == 0 && ug_scan_starts_object(scan, start + offset) &&
           ug_scan_starts_object(scan, start);
}

static inline unsigned ug_scan_heuristic(const struct ug_scan *scan, const struct ug_scan_block *block,
                                         uint64_t offset)
{
    for (unsigned heuristic = UG_BY_STRING; heuristic <= UG_BY_PYTHON; heuristic++)
        if (scan->heuristics >> heuristic & 1 && ug_scan_fits(scan, heuristic, block, offset))
            return heuristic;
    return UG_BY_NOTHING;
}

/* Marking */

static inline void ug_scan_mark(struct ug_scan *scan, struct ug_scan_block *block, unsigned kind)
{
    block->kind = kind;
    if (!block->is_pending)
        scan->pending[scan->pending_count++] = block - scan->blocks;
    block->is_pending = true;
}

/* `place` is where the value was read, or 0. `is_firm` is whether that place is surely reachable. */
static inline void ug_scan_pointer(struct ug_scan *scan, uint64_t value, uint64_t place, bool is_firm)
{
    uint32_t rank = ug_scan_rank(scan, value);
    if (!rank)
        return;
    struct ug_scan_block *block = &scan->blocks[rank - 1];
    uint64_t offset = value - block->address;
    bool is_settled = block->kind == UG_LEAK_REACHABLE && (offset || !block->heuristic);
    if ((offset && offset >= block->size) || is_settled || block->is_container ||
        (place && !ug_scan_trusts(place)))
        return;
    if (scan->leader != UG_SCAN_NONE) {
        if (block->kind == UG_LEAK_DEFINITE && rank - 1 != scan->leader) {
            scan->blocks[scan->leader].indirect_bytes += block->size + block->indirect_bytes;
            block->indirect_bytes = 0;
            ug_scan_mark(scan, block, UG_LEAK_INDIRECT);
        }
        return;
    }
    unsigned heuristic = is_firm && offset ? ug_scan_heuristic(scan, block, offset) : UG_BY_NOTHING;
    if (is_firm && (!offset || heuristic)) {
        block->heuristic = heuristic;
        if (block->kind != UG_LEAK_REACHABLE)
            ug_scan_mark(scan, block, UG_LEAK_REACHABLE);
    } else if (block->kind == UG_LEAK_DEFINITE) {
        ug_scan_mark(scan, block, UG_LEAK_POSSIBLE);
    }
}

static inline void ug_scan_value(struct ug_scan *scan, uint64_t value)
{
    ug_scan_pointer(scan, value, 0, true);
}

static inline void ug_scan_words(struct ug_scan *scan, uint64_t start, uint64_t end, bool is_firm)
{
    const uint64_t lowest = scan->lowest, extent = scan->extent;
    for (uint64_t at = (start + 7) & -8ull, value; at + 8 <= end; at += 8) {
        if (!ug_scan_load(&value, at))
            at |= UG_PAGE_SIZE - 8;
        else if (value - lowest < extent)
            ug_scan_pointer(scan, value, at, is_firm);
    }
}

static inline void ug_scan_range(struct ug_scan *scan, uint64_t start, uint64_t end, bool is_firm)
{
    const uint64_t stride = UG_SCAN_SPARSE_PAGES * UG_PAGE_SIZE;
    uint8_t resident[UG_SCAN_SPARSE_PAGES];
    while (scan->trusts_residence && start + stride < end) {
        uint64_t first = start & -UG_PAGE_SIZE;
        if (ug_syscall(__NR_mincore, first, stride, (uint64_t)resident, 0))
            break;
        for (uint64_t page = 0; page < UG_SCAN_SPARSE_PAGES; page++)
            if (resident[page] & 1)
                ug_scan_words(scan, page ? first + page * UG_PAGE_SIZE : start,
                              first + (page + 1) * UG_PAGE_SIZE, is_firm);
        start = first + stride;
    }
    ug_scan_words(scan, start, end, is_firm);
}

/* A program's own allocator may have put blocks in it, and those are no roots. */
static inline void ug_scan_root(struct ug_scan *scan, uint64_t start, uint64_t end)
{
    for (uint32_t at = ug_scan_rank(scan, start - 1); at < scan->count && scan->blocks[at].address < end;
         at++) {
        const struct ug_scan_block *block = &scan->blocks[at];
        if (!block->is_container) {
            ug_scan_range(scan, start, block->address, true);
            start = block->address + block->size;
        }
    }
    ug_scan_range(scan, start, end, true);
}

static inline void ug_scan_drain(struct ug_scan *scan)
{
    while (scan->pending_count) {
        struct ug_scan_block *block = &scan->blocks[scan->pending[--scan->pending_count]];
        block->is_pending = false;
        ug_scan_range(scan, block->address, block->address + block->size, block->kind == UG_LEAK_REACHABLE);
    }
}

/* Afterwards each block that is no container has its kind. */
static inline void ug_scan_finish(struct ug_scan *scan)
{
    for (const struct ug_leak_region *each = scan->regions; each < scan->regions + scan->region_count; each++)
        if (each->flags & UG_REGION_ROOT)
            ug_scan_root(scan, each->start, each->end);
    for (const struct ug_scan_block *each = scan->blocks; each < scan->blocks + scan->count; each++)
        if (each->is_container)
            ug_scan_root(scan, each->address, each->address + each->size);
    ug_scan_drain(scan);
    for (struct ug_scan_block *each = scan->blocks; each < scan->blocks + scan->count; each++)
        if (scan->heuristics >> UG_BY_PYTHON & 1 && each->kind != UG_LEAK_REACHABLE && !each->is_container &&
            ug_scan_is_immortal(each)) {
            each->heuristic = UG_BY_PYTHON;
            ug_scan_mark(scan, each, UG_LEAK_REACHABLE);
        }
    ug_scan_drain(scan);
    /* Each lost block claims all that it leads to, earlier claimants included. */
    for (scan->leader = 0; scan->leader < scan->count; scan->leader++) {
        struct ug_scan_block *block = &scan->blocks[scan->leader];
        if (block->kind == UG_LEAK_DEFINITE && !block->is_container) {
            ug_scan_mark(scan, block, UG_LEAK_DEFINITE);
            ug_scan_drain(scan);
        }
    }
}

/* Adds the blocks up by stack and kind. `records` has room for `count` of them. */
static inline void ug_scan_sum(struct ug_scan *scan, struct ug_loss_record *records,
                               struct ug_leak_result *result)
{
    uint32_t *first = scan->index, *next = scan->pending; /* chains of indexes, each with 1 added */
    for (uint32_t at = 0; at < scan->count; at++)
        ((volatile uint32_t *)first)[at] = 0;
    for (const struct ug_scan_block *block = scan->blocks; block < scan->blocks + scan->count; block++) {
        if (block->is_container)
            continue;
        uint32_t *link = &first[(uint64_t)(uint32_t)(block->stack * 0x9e3779b1u) * scan->count >> 32];
        while (*link && (records[*link - 1].stack != block->stack || records[*link - 1].kind != block->kind))
            link = &next[*link - 1];
        if (!*link) {
            records[result->count] = (struct ug_loss_record){.stack = block->stack, .kind = block->kind};
            next[result->count] = 0;
            *link = ++result->count;
        }
        records[*link - 1].bytes += block->size;
        records[*link - 1].blocks++;
        records[*link - 1].indirect_bytes += block->indirect_bytes;
        result->heuristic_bytes[block->heuristic] += block->size;
        result->heuristic_blocks[block->heuristic]++;
    }
    result->records = (uint64_t)records;
}
