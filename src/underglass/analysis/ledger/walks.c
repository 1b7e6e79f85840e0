/* Gives each stack an id, and remembers each thread's recent walks.
 *
 * A walk depends only on where it starts and on the words that it reads. If they are all unchanged when the
 * thread next starts from there, it has the same stack. */
#include <asm/unistd.h>
#include <linux/mman.h>

#include "ledger.h"

#define BUCKET_BITS 18
#define MOST_WALKERS 8192
#define LONGEST_REACH (1u << 20) /* from one frame to the next */
#define MULTIPLIER 0x9e3779b97f4a7c15

struct store {
    struct ug_stacks head;
    uint32_t buckets[1 << BUCKET_BITS];
};

_Static_assert(sizeof(struct store) / UG_STACK_UNIT >= UG_STACK_UNKNOWN, "the first id");

struct __attribute__((packed)) reading {
    uint32_t offset; /* from the struct ug_call */
    uint64_t word;
};

struct walk {
    const struct ug_call *call;
    const char *function;
    const struct ug_stack_tables *tables;
    uint32_t id, count;
    struct reading readings[];
};

struct reader {
    struct walker *walker;
    uint64_t start;
    struct reading *next, *end; /* both NULL once the walk cannot be remembered */
};

const struct ug_stack_tables *ug_stack_tables;
static struct walker *walkers[MOST_WALKERS];

/* The unwinder gives ug_read no context, so that comes from the thread. It cannot change during a walk. */
#ifdef UG_PRELOAD
static __thread __attribute__((tls_model("initial-exec"))) struct reader own_reader;
#define current_reader() (&own_reader)
#else
static __attribute__((const, noinline)) struct reader *current_reader(void)
{
    struct ug_thread *thread = ug_this_thread();
    return thread ? (struct reader *)((struct walker **)ug_scratch(thread) + 1) : NULL;
}
#endif

/* A walk that has read anything but its stack is guessing, and its addresses prove nothing. */
static __attribute__((noinline)) bool read_slowly(struct reader *reader, void *to, uint64_t from, size_t size)
{
    struct walker *walker = reader->walker;
    uint64_t end = (from + size + UG_PAGE_SIZE - 1) & -UG_PAGE_SIZE;
    bool has_read = ug_read_bytes(to, from, size) == size;
    if (has_read && reader->next && size == 8 && from >= reader->start &&
        end - walker->high <= LONGEST_REACH && ug_readable(walker->high, end - walker->high))
        walker->high = end;
    else
        reader->next = reader->end = NULL;
    return has_read;
}

static inline bool ug_read(void *to, uint64_t from, size_t size)
{
    struct reader *reader = current_reader();
    if (ug_unlikely(!reader)) /* the controller has just left */
        return false;
    if (ug_likely(size == 8 && from >= reader->start && from <= reader->walker->high - 8))
        __builtin_memcpy(to, (const void *)from, size);
    else if (!read_slowly(reader, to, from, size))
        return false;
    if (ug_likely(reader->next != reader->end))
        *reader->next++ = (struct reading){from - reader->start, *(const uint64_t *)from};
    return true;
}

#include "unwind.h"

static struct ug_kept_stack *stack_at(uint32_t id)
{
    return (struct ug_kept_stack *)(ug_ledger.stacks + (uint64_t)id * UG_STACK_UNIT);
}

static bool is_same(const struct ug_kept_stack *kept, const struct ug_kept_stack *wanted,
                    const uint64_t *frames)
{
    if (kept->depth != wanted->depth || kept->function != wanted->function || kept->layout != wanted->layout)
        return false;
    uint64_t difference = 0;
    for (size_t index = 0; index < wanted->depth; index++)
        difference |= ((const uint64_t *)(kept + 1))[index] ^ frames[index];
    return !difference;
}

/* Threads that race may give one stack two ids. */
static uint32_t intern(struct ug_kept_stack wanted, const uint64_t *frames)
{
    struct store *store = (struct store *)ug_ledger.stacks;
    uint64_t hash = wanted.layout;
    for (size_t index = 0; index < wanted.depth; index++)
        hash = (hash << 7 | hash >> 57) + frames[index] * MULTIPLIER;
    uint32_t *bucket = &store->buckets[(hash ^ hash >> 32) * MULTIPLIER >> (64 - BUCKET_BITS)];
    wanted.older = __atomic_load_n(bucket, __ATOMIC_ACQUIRE);
    for (uint32_t id = wanted.older; id > ug_ledger.floor; id = stack_at(id)->older)
        if (is_same(stack_at(id), &wanted, frames))
            return id;
    uint64_t units = (sizeof wanted + 8 * wanted.depth + UG_STACK_UNIT - 1) / UG_STACK_UNIT;
    uint64_t id = __atomic_fetch_add(&store->head.used, units, __ATOMIC_RELAXED);
    if (id + units > UG_STACK_UNITS)
        return UG_STACK_UNKNOWN;
    *stack_at(id) = wanted;
    memcpy(stack_at(id) + 1, frames, 8 * wanted.depth);
    __atomic_store_n(bucket, id, __ATOMIC_RELEASE);
    return id;
}

/* A thread may have moved to another stack, as coroutines do. */
static void start_reading(struct walker *walker, uint64_t start)
{
    uint64_t page = start & -UG_PAGE_SIZE;
    if (start >= walker->low && start < walker->high)
        return;
    if (walker->low - page > LONGEST_REACH || !ug_readable(page, walker->low - page))
        walker->high = page + UG_PAGE_SIZE;
    walker->low = page;
}

static size_t unwind(struct walker *walker, struct walk *walk, uint64_t *frames)
{
    const struct ug_call *call = walk->call;
    struct reader *reader = current_reader();
    if (!reader)
        return 0;
    reader->walker = walker;
    reader->start = (uint64_t)call;
    reader->next = walk->readings;
    reader->end = walk->readings + (walker->walk_size - sizeof *walk) / sizeof *walk->readings;
    start_reading(walker, reader->start);
    struct ug_unwind_cursor cursor = {.pc = ug_unwind_word((uint64_t)&call->return_address),
                                      .sp = call->sp + 16,
                                      .bp = (uint64_t)&call->bp,
                                      .bx = UG_SAVED_VALUE};
    size_t depth = ug_unwind_walk(walk->tables ? (const void *)(walk->tables + 1) : NULL, &cursor, frames,
                                  walker->depth);
    walk->count = reader->next == reader->end ? 0 : reader->next - walk->readings;
    return depth;
}

#ifdef UG_PRELOAD
const void *ug_newer_stack_tables(struct ug_thread *thread);

/* The controller hears of a new library only when a stack leads into it. */
static bool has_renewed_tables(struct walker *walker, struct walk *walk, const uint64_t *frames, size_t depth)
{
    const struct ug_unwind_directory *directory = walk->tables ? (const void *)(walk->tables + 1) : NULL;
    bool is_lost = false;
    for (size_t index = 0; index < depth; index++)
        is_lost |= !ug_unwind_module_at(directory, (frames[index] & ~UG_FRAME_EXACT) - 1);
    const struct ug_stack_tables *newer = is_lost ? ug_newer_stack_tables(walker->owner) : NULL;
    if (newer)
        __atomic_store_n(&ug_stack_tables, walk->tables = newer, __ATOMIC_RELEASE);
    return newer;
}
#else
#define has_renewed_tables(...) false
#endif

static __attribute__((noinline)) uint32_t walk_anew(struct walker *walker, struct walk *walk)
{
    uint64_t frames[UG_MOST_FRAMES];
    size_t depth = unwind(walker, walk, frames);
    if (has_renewed_tables(walker, walk, frames, depth))
        depth = unwind(walker, walk, frames);
    if (!walk->count || !walk->tables)
        walk->call = NULL;
    if (!walk->tables)
        return UG_STACK_UNKNOWN;
    return walk->id = intern((struct ug_kept_stack){0, depth, (uint64_t)walk->function, walk->tables->layout},
                             frames);
}

/* It reads only what a walk would: each address follows from the words before it. */
static inline bool still_holds(const struct walk *walk)
{
    const char *start = (const char *)walk->call;
    for (const struct reading *each = walk->readings, *end = each + walk->count; each < end; each++)
        if (*(const uint64_t *)(start + each->offset) != each->word)
            return false;
    return true;
}

static inline uint32_t recall(struct walker *walker, const struct ug_call *call, const char *function)
{
    const struct ug_stack_tables *tables = __atomic_load_n(&ug_stack_tables, __ATOMIC_ACQUIRE);
    uint64_t hash = ((uint64_t)call ^ call->return_address << 16) * MULTIPLIER;
    uint64_t set = hash >> (64 - WALK_SET_BITS);
    uint16_t tag = hash >> 40 | 1, *tags = walker->tags[set];
    char *walks = (char *)walker->walks + set * WALK_WAYS * walker->walk_size;
    unsigned way = 0;
    for (; way < WALK_WAYS && tags[way]; way++) {
        const struct walk *walk = (const struct walk *)(walks + way * walker->walk_size);
        if (tags[way] == tag && walk->call == call && walk->function == function && walk->tables == tables &&
            still_holds(walk))
            return walk->id;
    }
    if (way == WALK_WAYS)
        way = (walker->turn = walker->turn * MULTIPLIER + 1) >> 32 & (WALK_WAYS - 1);
    tags[way] = tag;
    struct walk *walk = (struct walk *)(walks + way * walker->walk_size);
    *walk = (struct walk){.call = call, .function = function, .tables = tables};
    return walk_anew(walker, walk);
}

uint32_t ug_stack_id(struct walker *walker, const struct ug_call *call, const char *function)
{
    struct ug_thread *thread = walker->owner;
    if (ug_unlikely(thread->busy)) { /* a signal has interrupted a walk */
        thread->reentries++;
        return UG_STACK_UNKNOWN;
    }
    thread->busy = 1;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    uint32_t id = recall(walker, call, function);
    ug_leave(thread);
    return id;
}

static struct ug_stacks *open_store(void)
{
    if (!__atomic_load_n(&ug_ledger.stacks, __ATOMIC_ACQUIRE)) {
        const uint64_t size = (uint64_t)UG_STACK_UNITS * UG_STACK_UNIT;
        struct ug_stacks *made = ug_new_area(size + UG_PAGE_SIZE, UG_AREA_STACKS, 0);
        if (!made)
            return NULL;
        made->used = sizeof(struct store) / UG_STACK_UNIT + 1;
        made->own_page = (uint64_t)made + size;
        ug_syscall(__NR_madvise, made->own_page, UG_PAGE_SIZE, MADV_WIPEONFORK, 0);
        __sync_bool_compare_and_swap(&ug_ledger.stacks, 0, (uint64_t)made);
    }
    return (struct ug_stacks *)ug_ledger.stacks;
}

/* A child's blocks get ids above all of its parent's, and its parent's threads are gone. */
static void notice_fork(struct ug_stacks *stacks)
{
    if (!stacks->own_page || __atomic_exchange_n((char *)stacks->own_page, 1, __ATOMIC_ACQ_REL))
        return;
    ug_ledger.floor = (stacks->used < UG_STACK_UNITS ? stacks->used : UG_STACK_UNITS) - 1;
    for (struct ug_area *area = (void *)ug_ledger.newest_area; area; area = (void *)area->older)
        if (area->is_moving)
            area->is_moving = false;
}

static struct walker *claim_walker(struct ug_thread *thread)
{
    /* A frame has a return address and perhaps a frame pointer. */
    uint64_t depth = thread->setting < UG_MOST_FRAMES ? thread->setting : UG_MOST_FRAMES;
    uint64_t walk_size = sizeof(struct walk) + (2 * depth + 4) * sizeof(struct reading);
    struct walker *made = NULL;
    for (struct walker **slot = walkers; slot < walkers + MOST_WALKERS; slot++) {
        if (!*slot && !made) {
            if (!(made = ug_new_area(sizeof *made + (WALK_WAYS << WALK_SET_BITS) * walk_size, UG_AREA_WALKER,
                                     0)))
                return NULL;
            made->owner = thread, made->depth = depth, made->walk_size = walk_size;
        }
        if ((!*slot && __sync_bool_compare_and_swap(slot, NULL, made)) || (*slot)->owner == thread)
            return *slot;
    }
    return NULL;
}

struct walker *ug_new_walker(struct ug_thread *thread)
{
    struct ug_stacks *stacks = ug_ledger.gaps ? NULL : open_store();
    struct walker *walker = stacks ? claim_walker(thread) : NULL;
    if (!walker) {
        ug_ledger.gaps = true;
        return NULL;
    }
    notice_fork(stacks);
    walker->low = walker->high = 0;
    walker->is_allocating = false;
    memset(walker->tags, 0, sizeof walker->tags);
    return *(struct walker **)ug_scratch(thread) = walker;
}
