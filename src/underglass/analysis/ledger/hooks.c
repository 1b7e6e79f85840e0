/* The allocator's functions. Hooks may nest, as when realloc calls malloc, and then the outer has the last
 * word. */
#include <linux/mman.h>

#include "ledger.h"
#include "python_allocator.h"

#define MOST_CLEARED (64 << 10)

struct request {
    struct walker *walker;
    const struct ug_call *call;
    const char *function;
};

static inline struct request begin(const struct ug_call *call, const char *function)
{
    struct walker *walker = this_walker();
    if (ug_likely(walker)) {
        walker->is_allocating = true;
        walker->latest = 0;
    }
    return (struct request){walker, call, function};
}

static inline bool is_allocating(void)
{
    struct walker *walker = known_walker();
    return walker && walker->is_allocating;
}

static inline void clear_words(uint64_t *first, size_t count)
{
    __asm__ volatile("rep stosq" : "+D"(first), "+c"(count) : "a"(0ull) : "memory");
}

/* A page that is only read takes no memory, so a buffer that the program hardly uses stays as cheap. */
static __attribute__((noinline)) void clear_used_pages(uint64_t *word, const uint64_t *end)
{
    for (uint64_t *next; word < end; word = next) {
        next = (uint64_t *)(((uint64_t)word | (UG_PAGE_SIZE - 1)) + 1);
        const uint64_t *last = next < end ? next : end;
        while (word + 4 <= last && !(word[0] | word[1] | word[2] | word[3]))
            word += 4;
        while (word < last && !*word)
            word++;
        if (word < last)
            clear_words(word, last - word);
    }
}

/* What the memory held before, and the allocator's links, must not be taken for the program's pointers. */
static inline void clear(void *block, size_t size)
{
    size_t words = size / 8;
    if (words > 16 && size < UG_PAGE_SIZE)
        clear_words(block, words);
    else if (words > 16 && size <= MOST_CLEARED)
        clear_used_pages(block, (uint64_t *)block + words);
    else
        for (volatile uint64_t *word = block, *end = word + (words > 16 ? 4 : words); word < end; word++)
            *word = 0;
}

static inline void *finish(struct request request, void *block, size_t size, bool is_blank)
{
    struct walker *walker = request.walker;
    uint64_t address = (uint64_t)block;
    if (ug_unlikely(!walker)) {
#ifdef UG_PRELOAD /* where blocks are made before there is a controller */
        if (block)
            enter_block(address, size, UG_STACK_UNKNOWN);
#endif
        return block;
    }
    walker->is_allocating = false;
    if (ug_unlikely(!block))
        return NULL;
    if (ug_unlikely(walker->latest) && address - walker->latest < walker->latest_size) {
        volatile uint32_t *inner = live_entry(walker->latest); /* this block was cut from it */
        if (inner && address != walker->latest)
            *inner = 0;
    }
    if (is_blank)
        clear(block, size);
    enter_block(address, size,
                request.call ? ug_stack_id(walker, request.call, request.function) : UG_STACK_UNKNOWN);
    walker->latest = address;
    walker->latest_size = size;
    return block;
}

static inline size_t product(size_t count, size_t size)
{
    return __builtin_mul_overflow(count, size, &size) ? SIZE_MAX : size;
}

/* Gives the old block's entry, to be put back if the call fails. */
static inline uint32_t begin_move(struct request request, void *old)
{
    if (request.walker)
        __atomic_store_n(&request.walker->area.is_moving, true, __ATOMIC_RELAXED);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    volatile uint32_t *entry = live_entry((uint64_t)old);
    uint32_t before = entry ? *entry : 0;
    strike_block((uint64_t)old);
    return before;
}

static inline void *finish_move(struct request request, void *old, uint32_t entry, void *block, size_t size)
{
    if (!block && size && entry)
        *entry_in(leaf_at((uint64_t)old), (uint64_t)old) = entry;
    finish(request, block, size, !old);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (request.walker)
        __atomic_store_n(&request.walker->area.is_moving, false, __ATOMIC_RELAXED);
    return block;
}

/* A program that has asked how large a block is may use all of it. */
static size_t measured(void *block, size_t size)
{
    volatile uint32_t *entry = live_entry((uint64_t)block);
    if (entry && size && !is_allocating())
        enter_block((uint64_t)block, size, *entry >> UG_ENTRY_SIZE_BITS);
    return size;
}

/* Every parameter is passed in a register, so one list serves all. */
#define PARAMETERS size_t a, size_t b, size_t c
#define BLANK true
#define FILLED false

#define CHECKED(name, size, is_blank)                                                                        \
    UG_HOOK(void *, name, PARAMETERS)                                                                        \
    {                                                                                                        \
        struct request request = begin(&ug_this.call, #name);                                                \
        return finish(request, UG_ORIGINAL(a, b, c), size, is_blank);                                        \
    }

/* Under got, the second is at the definition. A block that came by no slot is not checked, but is a root. */
#ifdef UG_PRELOAD
#define ALLOCATES CHECKED
#else
#define ALLOCATES(name, size, is_blank)                                                                      \
    CHECKED(name, size, is_blank)                                                                            \
    UG_HOOK(void *, noted_##name, PARAMETERS)                                                                \
    {                                                                                                        \
        if (is_allocating())                                                                                 \
            return UG_ORIGINAL(a, b, c);                                                                     \
        struct request request = begin(NULL, NULL);                                                          \
        return finish(request, UG_ORIGINAL(a, b, c), size, is_blank);                                        \
    }
#endif

#define STORES(name)                                                                                         \
    UG_HOOK(int, name, void **place, size_t alignment, size_t size)                                          \
    {                                                                                                        \
        struct request request = begin(&ug_this.call, #name);                                                \
        int error = UG_ORIGINAL(place, alignment, size);                                                     \
        finish(request, error ? NULL : *place, size, BLANK);                                                 \
        return error;                                                                                        \
    }

#define RESIZES(name, size)                                                                                  \
    UG_HOOK(void *, name, PARAMETERS)                                                                        \
    {                                                                                                        \
        struct request request = begin(&ug_this.call, #name);                                                \
        uint32_t entry = begin_move(request, (void *)a);                                                     \
        return finish_move(request, (void *)a, entry, UG_ORIGINAL(a, b, c), size);                           \
    }

#define MEASURES(name)                                                                                       \
    UG_HOOK(size_t, name, PARAMETERS, size_t d)                                                              \
    {                                                                                                        \
        return measured((void *)a, UG_ORIGINAL(a, b, c, d));                                                 \
    }

#define RELEASES_IF(name, condition)                                                                         \
    UG_HOOK(void, name, PARAMETERS)                                                                          \
    {                                                                                                        \
        if (condition)                                                                                       \
            strike_block(a);                                                                                 \
        UG_ORIGINAL(a, b, c);                                                                                \
    }
#define RELEASES(name) RELEASES_IF(name, true)

ALLOCATES(malloc, a, BLANK)
ALLOCATES(calloc, product(a, b), FILLED)
ALLOCATES(memalign, b, BLANK)
ALLOCATES(aligned_alloc, b, BLANK)
ALLOCATES(valloc, a, BLANK)
ALLOCATES(pvalloc, (a + UG_PAGE_SIZE - 1) & -UG_PAGE_SIZE, BLANK)
STORES(posix_memalign)
RESIZES(realloc, b)
RESIZES(reallocarray, product(b, c))
MEASURES(malloc_usable_size)
RELEASES(free)

/* A preloaded library must not define these: programs look for them to learn which allocator they have. */
#ifndef UG_PRELOAD
RELEASES(free_sized)
RELEASES(free_aligned_sized)

ALLOCATES(mallocx, a, !(b & 0x40)) /* MALLOCX_ZERO */
RESIZES(rallocx, b)
MEASURES(sallocx)
MEASURES(xallocx)
RELEASES(dallocx)
RELEASES(sdallocx)

#define PREFIXED(prefix)                                                                                     \
    ALLOCATES(prefix##malloc, a, BLANK)                                                                      \
    ALLOCATES(prefix##calloc, product(a, b), FILLED)                                                         \
    ALLOCATES(prefix##memalign, b, BLANK)                                                                    \
    STORES(prefix##posix_memalign)                                                                           \
    RESIZES(prefix##realloc, b)                                                                              \
    RELEASES(prefix##free)

PREFIXED(tc_)
ALLOCATES(tc_malloc_skip_new_handler, a, BLANK)
MEASURES(tc_malloc_size)
RELEASES(tc_free_sized)

PREFIXED(mi_)
ALLOCATES(mi_malloc_small, a, BLANK)
ALLOCATES(mi_malloc_aligned, a, BLANK)
ALLOCATES(mi_mallocn, product(a, b), BLANK)
ALLOCATES(mi_zalloc, a, FILLED)
ALLOCATES(mi_zalloc_aligned, a, FILLED)
RESIZES(mi_reallocn, product(b, c))
RESIZES(mi_realloc_aligned, b)
MEASURES(mi_usable_size)
RELEASES(mi_free_size)
RELEASES(mi_free_aligned)
RELEASES(mi_free_size_aligned)
#endif

/* The operators matter only where they are the allocator's own: others call malloc and free. An operator that
 * may throw is served by its nothrow form. If that fails, the original tries again, and throws. */

#ifdef UG_PRELOAD
#define ARE_ALLOCATORS ug_find_operators()
#else
#define ARE_ALLOCATORS true /* no others are hooked */
#endif

static inline void *make_object(const struct passing_call *passing, const char *function, unsigned form)
{
    if (!ARE_ALLOCATORS || !ug_ledger.nothrow[form])
        return NULL;
    struct walker *walker = this_walker();
    if (walker && walker->is_allocating) /* a nothrow form may be built on the other */
        return NULL;
    if (!walker) {
        ug_ledger.gaps = true;
        return NULL;
    }
    struct request request = begin(&passing->call, function);
    void *(*nothrow)(PARAMETERS) = (void *)ug_ledger.nothrow[form];
    size_t size = passing->arguments[0];
    return finish(request, nothrow(size, passing->arguments[1], 0), size, BLANK);
}

#define MAKES(name, form)                                                                                    \
    PASSING_HOOK(name)                                                                                       \
    {                                                                                                        \
        return make_object(passing, #name, form);                                                            \
    }                                                                                                        \
    UG_HOOK(void *, name##RKSt9nothrow_t, PARAMETERS)                                                        \
    {                                                                                                        \
        if (!ARE_ALLOCATORS)                                                                                 \
            return UG_ORIGINAL(a, b, c);                                                                     \
        struct request request = begin(&ug_this.call, #name "RKSt9nothrow_t");                               \
        return finish(request, UG_ORIGINAL(a, b, c), a, BLANK);                                              \
    }

#define DELETES(name)                                                                                        \
    RELEASES_IF(name, ARE_ALLOCATORS)                                                                        \
    RELEASES_IF(name##m, ARE_ALLOCATORS)                                                                     \
    RELEASES_IF(name##RKSt9nothrow_t, ARE_ALLOCATORS)                                                        \
    RELEASES_IF(name##St11align_val_t, ARE_ALLOCATORS)                                                       \
    RELEASES_IF(name##mSt11align_val_t, ARE_ALLOCATORS)                                                      \
    RELEASES_IF(name##St11align_val_tRKSt9nothrow_t, ARE_ALLOCATORS)

MAKES(_Znwm, 0)
MAKES(_Znam, 1)
MAKES(_ZnwmSt11align_val_t, 2)
MAKES(_ZnamSt11align_val_t, 3)
DELETES(_ZdlPv)
DELETES(_ZdaPv)

/* What an allocator maps for itself is no root: it holds freed blocks and the allocator's own records. */

#define MAPS(name)                                                                                           \
    UG_HOOK(int64_t, name, void *place, size_t size, int rights, int flags, int file, int64_t offset)        \
    {                                                                                                        \
        int64_t start = UG_ORIGINAL(place, size, rights, flags, file, offset);                               \
        if (start != -1)                                                                                     \
            ug_mark_pages(start, size,                                                                       \
                          flags & MAP_ANONYMOUS && is_allocating() ? UG_PAGE_ALLOCATORS : UG_PAGE_PROGRAMS); \
        return start;                                                                                        \
    }

MAPS(mmap)
MAPS(mmap64)

UG_HOOK(int, munmap, uint64_t start, size_t size)
{
    ug_mark_pages(start, size, UG_PAGE_PROGRAMS);
    return UG_ORIGINAL(start, size);
}

UG_HOOK(void *, mremap, uint64_t start, size_t size, size_t new_size, int flags, void *place)
{
    ug_mark_pages(start, size, UG_PAGE_PROGRAMS);
    return UG_ORIGINAL(start, size, new_size, flags, place);
}

UG_HOOK(uint64_t, sbrk, int64_t change)
{
    uint64_t start = UG_ORIGINAL(change);
    if (change > 0 && start != UINT64_MAX && !is_allocating()) {
        ug_ledger.break_start = ug_ledger.break_start ? ug_ledger.break_start : start;
        ug_ledger.break_end = start + change;
    }
    return start;
}

UG_HOOK(const char *, getenv, const char *name)
{
    const char *value = UG_ORIGINAL(name);
    return value ? value : ug_python_allocator(name);
}
