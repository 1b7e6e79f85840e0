/* Stands in for the allocator's functions, each of which a HeapFunction describes. */
#include "heap_internal.h"

#define IMPOSSIBLE_SIZE (1ull << 62)
#define MALLOCX_ALIGNMENT 0x3f
#define MALLOCX_ZERO 0x40
#define SHORT_RUN 256 /* bytes for which a loop beats a string instruction */

#define HOT __attribute__((always_inline)) static inline
#define COLD __attribute__((noinline)) static

struct ug_heap_settings ug_heap_settings;

struct call {
    struct ug_guest *guest;
    struct ug_heap_thread *thread;
    const struct ug_heap_function *function;
    uint64_t pointer, size, alignment;
    unsigned family;
    bool zeroes;
    uint64_t result;
};

static inline uint64_t *argument(const struct call *call, unsigned index)
{
    return &call->guest->registers[0x981267 >> 4 * index & 15];
}

static inline uint64_t argument_or(const struct call *call, unsigned index, uint64_t otherwise)
{
    return index == UG_NO_ARGUMENT ? otherwise : *argument(call, index);
}

static inline uint32_t stack_if(struct ug_guest *guest, unsigned kept)
{
    return ug_heap_settings.stacks & kept ? ug_entry_stack_id(guest) : 0;
}

/* A block starts on a word, and its slot has room for its last word. */
static inline void fill(uint64_t address, uint8_t byte, uint64_t size)
{
    if (size > SHORT_RUN)
        memset((void *)address, byte, size);
    else
        for (uint64_t done = 0; done < size; done += 8)
            *(volatile uint64_t *)(address + done) = byte * 0x0101010101010101ull;
}

/* Blocks */

static inline uint64_t room_for(uint64_t size, uint64_t alignment)
{
    alignment = alignment > ug_heap_settings.alignment ? alignment : ug_heap_settings.alignment;
    return size + !size + 2 * ug_heap_settings.redzone + alignment - LEAST_ALIGNMENT;
}

/* Of the rest of an extent, only what is near the block is announced. */
static void announce_margins(const struct site *site, const struct ug_heap_block *block)
{
    uint64_t end = block->address + block->size;
    uint64_t before = block->address - site->slot, after = site->slot + site->span->granules * GRANULE - end;
    before = before < GRANULE ? before : GRANULE;
    ug_on_heap_map(block->address - before, before);
    ug_on_heap_map(end, after < 2 * UG_PAGE_SIZE ? after : 2 * UG_PAGE_SIZE);
}

HOT bool find_room(struct ug_heap_thread *thread, uint64_t room, struct site *site)
{
    if (ug_likely(room <= LARGEST_SLOT)) {
        unsigned class = class_of((room + LEAST_ALIGNMENT - 1) / LEAST_ALIGNMENT);
        return (ug_likely(thread->counts[class]) || fill_cache(thread, class)) &&
               locate(thread->slots[class][--thread->counts[class]], site);
    }
    if (ug_heap_settings.quarantine)
        shorten_quarantine(thread);
    struct span *span = take_extent(room);
    return span && locate(span_address(span), site);
}

HOT bool allocate(struct call *call, bool is_moving, struct ug_heap_block *block)
{
    uint64_t size = call->size, alignment = call->alignment;
    uint32_t stack = stack_if(call->guest, UG_KEEP_ALLOCATION);
    struct site site;
    if ((size | alignment) >= UG_HEAP_ZONE_SIZE || !find_room(call->thread, room_for(size, alignment), &site))
        return false;
    bool is_large = !site.span->slot_size;
    if (is_large)
        site.span->size = size;
    struct record *record = site.record;
    record->stack = stack;
    record->release_stack = 0;
    record->thread = call->guest->number;
    record->size = size;
    record->family = call->thread->is_retrying ? UG_FAMILY_ANY : call->family;
    record->alignment = alignment ? __builtin_ctzll(alignment) + 1 : 0;
    record->state = LIVE;
    call->thread->is_retrying = false;
    read_block(&site, block);
    block->is_zeroed = call->zeroes;
    block->is_moving = is_moving;
    if (is_large)
        announce_margins(&site, block);
    if (call->zeroes ? !(is_large && site.span->is_zero) : ug_heap_settings.malloc_fill >= 0)
        fill(block->address, call->zeroes ? 0 : ug_heap_settings.malloc_fill, size);
    count_allocation(call->thread, size);
    ug_on_heap_allocate(call->guest, block);
    call->result = block->address;
    return true;
}

static inline bool find_live(uint64_t address, struct site *site)
{
    return locate(address, site) && site->record->state == LIVE && block_address(site) == address;
}

COLD void report(const struct call *call, uint64_t kind, uint64_t first, uint64_t second)
{
    if (ug_heap_settings.checks)
        ug_report(call->guest, &(struct ug_error){.kind = kind,
                                                  .stack = ug_entry_stack_id(call->guest),
                                                  .size = kind == UG_MISUSE_FISHY ? second : 0,
                                                  .name = (uint64_t)call->function->name,
                                                  .address = call->pointer,
                                                  .values = {first, second, call->family}});
}

HOT void release(struct call *call, const struct site *site, uint32_t stack, bool is_moving)
{
    uint8_t live = LIVE;
    if (!__atomic_compare_exchange_n(&site->record->state, &live, RELEASED, false, __ATOMIC_ACQ_REL,
                                     __ATOMIC_RELAXED)) {
        report(call, UG_MISUSE_FREE, 0, 0);
        return;
    }
    site->record->release_stack = stack;
    struct ug_heap_block block;
    read_block(site, &block);
    block.is_moving = is_moving;
    if (ug_heap_settings.stacks & UG_KEEP_LATEST)
        site->record->stack = 0;
    if (ug_heap_settings.free_fill >= 0)
        fill(block.address, ug_heap_settings.free_fill, block.size);
    count_release(call->thread, block.size);
    ug_on_heap_release(call->guest, &block);
    if (ug_heap_settings.quarantine)
        quarantine(call->thread, block.address, block.size);
    else
        recycle(call->thread, site);
}

/* Only if it would not leave the slot mostly empty. */
static bool resize_in_place(struct call *call, const struct site *site)
{
    struct ug_heap_block from;
    read_block(site, &from);
    uint64_t capacity = site->span->slot_size ? site->span->slot_size : site->span->granules * GRANULE;
    uint64_t needed = from.address - site->slot + call->size + !call->size + from.redzone;
    if (call->size > capacity || needed > capacity || needed < capacity / 2 || call->alignment ||
        call->zeroes)
        return false;
    site->record->stack = stack_if(call->guest, UG_KEEP_ALLOCATION);
    site->record->size = call->size;
    if (!site->span->slot_size)
        site->span->size = call->size;
    struct ug_heap_block to;
    read_block(site, &to);
    if (to.size > from.size && ug_heap_settings.malloc_fill >= 0)
        memset((void *)(to.address + from.size), ug_heap_settings.malloc_fill, to.size - from.size);
    if (!site->span->slot_size)
        announce_margins(site, &to);
    count_release(call->thread, from.size);
    count_allocation(call->thread, to.size);
    ug_on_heap_resize(call->guest, &from, &to);
    call->result = to.address;
    return true;
}

/* Checks */

HOT void check_pairing(const struct call *call, const struct site *site)
{
    const struct ug_heap_function *function = call->function;
    unsigned family = site->record->family;
    if (family == UG_FAMILY_ANY || call->family == UG_FAMILY_ANY || ug_heap_settings.has_own_new)
        return;
    if (family != call->family) {
        if (ug_heap_settings.checks_families)
            report(call, UG_MISUSE_FAMILY, 0, 0);
    } else if (function->does == UG_DOES_RELEASE) {
        if (function->size != UG_NO_ARGUMENT && call->size != block_size(site))
            report(call, UG_MISUSE_SIZE, call->size, 0);
        if ((family != UG_FAMILY_MALLOC || call->alignment) &&
            call->alignment != asked_alignment(site->record))
            report(call, UG_MISUSE_ALIGNMENT, asked_alignment(site->record), call->alignment);
    }
}

/* Completes the size and the alignment of a request. False if it must fail. */
HOT bool settle_request(struct call *call)
{
    const struct ug_heap_function *function = call->function;
    uint64_t count = argument_or(call, function->count, 1), alignment = call->alignment;
    if (ug_unlikely((int64_t)(call->size | count) < 0)) {
        report(call, UG_MISUSE_FISHY, (int64_t)count < 0 ? count : call->size, (int64_t)count < 0);
        return false;
    }
    if (__builtin_mul_overflow(call->size, count, &call->size))
        return false;
    if (function->rules & UG_RULE_PAGE_ALIGNED)
        call->alignment = UG_PAGE_SIZE;
    if (function->rules & UG_RULE_WHOLE_PAGES)
        call->size = (call->size + UG_PAGE_SIZE - 1) & -UG_PAGE_SIZE;
    if (ug_likely(function->alignment == UG_NO_ARGUMENT))
        return true;
    if (alignment & (alignment - 1) || alignment < (function->rules & UG_RULE_STORES_RESULT ? 8 : 1)) {
        report(call, UG_MISUSE_BAD_ALIGNMENT, alignment, function->rules);
        if (!(function->rules & UG_RULE_ROUNDS_ALIGNMENT) || alignment >= UG_HEAP_ZONE_SIZE)
            return false;
        call->alignment = 2ull << (63 - __builtin_clzll(alignment | 1));
    }
    if (!call->size && !(function->rules & UG_RULE_OPERATOR))
        report(call, UG_MISUSE_NO_SIZE, 0, 0);
    return true;
}

/* Operations. Each gives false to let the real function run. */

/* The real function knows how to fail: where errno is, which handler to call and what to throw. */
COLD bool fail(struct call *call)
{
    const struct ug_heap_function *function = call->function;
    if (function->rules & UG_RULE_OPERATOR && call->size < UG_HEAP_ZONE_SIZE) {
        call->thread->is_retrying = true; /* A handler may make room. */
        return false;
    }
    *argument(call, function->size) = IMPOSSIBLE_SIZE;
    if (function->count != UG_NO_ARGUMENT)
        *argument(call, function->count) = 1;
    if (function->does != UG_DOES_RESIZE)
        return false;
    if (function->flags != UG_NO_ARGUMENT) /* rallocx takes no null pointer, and sets no errno. */
        return true;
    *argument(call, function->pointer) = 0;
    return false;
}

static bool store(struct call *call, uint64_t address, const void *data, size_t size)
{
    if (ug_poke(address, data, size) != size)
        return false;
    ug_on_heap_write(call->guest, address, size);
    return true;
}

HOT bool do_allocate(struct call *call)
{
    struct ug_heap_block block;
    if (!settle_request(call) || !allocate(call, false, &block))
        return fail(call);
    if (ug_likely(!(call->function->rules & UG_RULE_STORES_RESULT)))
        return true;
    call->result = 0;
    return store(call, call->pointer, &block.address, sizeof block.address);
}

static inline bool is_not_ours(const struct call *call)
{
    return ug_heap_settings.has_own_blocks && !ug_in_heap(call->pointer);
}

HOT bool do_release(struct call *call)
{
    struct site site;
    if (ug_likely(find_live(call->pointer, &site))) {
        check_pairing(call, &site);
        release(call, &site, stack_if(call->guest, UG_KEEP_RELEASE), false);
    } else if (call->pointer) {
        if (is_not_ours(call))
            return false;
        report(call, UG_MISUSE_FREE, 0, 0);
    }
    return true;
}

COLD bool do_resize(struct call *call)
{
    struct site site;
    if (!call->pointer)
        return do_allocate(call);
    if (is_not_ours(call))
        return false;
    if (!find_live(call->pointer, &site)) {
        report(call, UG_MISUSE_FREE, 0, 0);
        return fail(call);
    }
    bool is_valid = settle_request(call);
    check_pairing(call, &site);
    if (is_valid && !call->size) {
        if (ug_heap_settings.checks_realloc_zero)
            report(call, UG_MISUSE_REALLOC_ZERO, 0, 0);
        if (ug_heap_settings.realloc_zero_frees) {
            release(call, &site, stack_if(call->guest, UG_KEEP_RELEASE), false);
            return true;
        }
    }
    if (is_valid && !ug_heap_settings.quarantine && resize_in_place(call, &site))
        return true;
    struct ug_heap_block from, to;
    read_block(&site, &from);
    if (!is_valid || !allocate(call, true, &to)) {
        if (call->function->rules & UG_RULE_FREES_ON_FAILURE)
            release(call, &site, stack_if(call->guest, UG_KEEP_RELEASE), false);
        return fail(call);
    }
    from.is_moving = true;
    ug_peek((void *)to.address, from.address, from.size < to.size ? from.size : to.size);
    ug_on_heap_move(call->guest, &from, &to);
    release(call, &site, stack_if(call->guest, UG_KEEP_RELEASE), true);
    return true;
}

COLD bool do_duplicate(struct call *call)
{
    uint64_t limit = argument_or(call, call->function->size, UINT64_MAX), length = 0;
    char letter = 1;
    for (; length < limit; length++) {
        if (!ug_peek(&letter, call->pointer + length, 1))
            return false;
        if (!letter)
            break;
    }
    struct ug_heap_block block;
    call->size = length + 1;
    if (allocate(call, false, &block)) {
        store(call, block.address, (const void *)call->pointer, length);
        store(call, block.address + length, "", 1);
    }
    return true;
}

static bool do_measure(struct call *call)
{
    struct site site;
    if (find_live(call->pointer, &site))
        call->result = call->function->does == UG_DOES_MEASURE ? block_size(&site) : 0;
    return !is_not_ours(call);
}

COLD bool do_inform(struct call *call)
{
    enum { ARENA, IN_USE = 7, NOT_IN_USE, FIELDS = 10 };
    struct ug_heap_totals totals = ug_heap_totals();
    uint64_t used = totals.bytes_allocated - totals.bytes_released, all = heap_top > used ? heap_top : used;
    uint64_t fields[FIELDS] = {[ARENA] = all, [IN_USE] = used, [NOT_IN_USE] = all - used};
    size_t width = call->function->does == UG_DOES_INFORM ? 4 : 8;
    call->result = call->pointer;
    for (unsigned index = 0; index < FIELDS; index++)
        if (!store(call, call->pointer + index * width, &fields[index], width))
            return false;
    return true;
}

static inline bool perform(struct call *call)
{
    switch (call->function->does) {
    case UG_DOES_ALLOCATE:
        return do_allocate(call);
    case UG_DOES_RELEASE:
        return do_release(call);
    case UG_DOES_RESIZE:
        return do_resize(call);
    case UG_DOES_DUPLICATE:
        return do_duplicate(call);
    case UG_DOES_MEASURE:
    case UG_DOES_NOT_EXPAND:
        return do_measure(call);
    case UG_DOES_ROUND:
        call->result = call->size;
        return true;
    case UG_DOES_OWN_NEW:
        ug_heap_settings.has_own_new = true;
        return false;
    case UG_DOES_OWN_BLOCKS:
        ug_heap_settings.has_own_blocks = true;
        return false;
    }
    return do_inform(call);
}

UG_HELPER(heap)
{
    const struct ug_heap_function *function = ug_site_data(site);
    if (function->rules & UG_RULE_FORWARDS && ug_heap_settings.has_own_new)
        return;
    ug_on_heap_call(guest, function->arguments);
    struct call call = {.guest = guest, .thread = heap_thread(guest), .function = function};
    uint64_t flags = argument_or(&call, function->flags, 0);
    call.pointer = argument_or(&call, function->pointer, 0);
    call.size = argument_or(&call, function->size, 0);
    call.alignment = argument_or(&call, function->alignment, 1ull << (flags & MALLOCX_ALIGNMENT) & ~1ull);
    call.family = function->family;
    call.zeroes = function->rules & UG_RULE_ZEROES || flags & MALLOCX_ZERO;
    if (perform(&call)) {
        ug_return(guest, call.result);
        ug_on_heap_return(guest);
    }
}
