/* The blocks and pools that a program's own allocator declares by client requests.
 *
 * Each is a node, found by its address and its owner. A pool owns its blocks, and the root nodes below own
 * the pools and the other blocks. The tool hears of a change after the lock is given up. */
#include "heap_internal.h"

enum {
    MALLOCLIKE_BLOCK = 0x1301,
    FREELIKE_BLOCK,
    CREATE_MEMPOOL,
    DESTROY_MEMPOOL,
    MEMPOOL_ALLOC,
    MEMPOOL_FREE,
    MEMPOOL_TRIM,
    MOVE_MEMPOOL,
    MEMPOOL_CHANGE,
    MEMPOOL_EXISTS,
    RESIZEINPLACE_BLOCK,
};
enum { NO_NODE, LOOSE_BLOCKS, POOLS, ROOTS };

#define AUTO_FREE 1
#define BUCKET_BITS 18
#define REMEMBERED 4096
#define NODES ((struct node *)UG_CUSTOM_ZONE)

struct node {
    struct ug_heap_block block; /* of a pool: its address, and the redzone and zeroing of its blocks */
    uint32_t owner, chain;
    uint32_t first, next, previous; /* the list of those that it owns, and its place in its owner's */
    uint32_t flags;
};

/* One request. `changes` are for the tool. */
struct work {
    struct ug_guest *guest;
    uint32_t stack;
    struct change {
        void (*tell)(struct ug_guest *, const struct ug_heap_block *, const struct ug_heap_block *);
        struct ug_heap_block from, to;
    } *changes;
    uint64_t count, capacity;
};

uint32_t custom_lock;
static struct ug_zone nodes;
static uint32_t buckets[1 << BUCKET_BITS], spare;
static struct ug_heap_block released[REMEMBERED];
static uint64_t released_count;

/* Nodes */

static uint32_t *bucket_of(uint32_t owner, uint64_t address)
{
    return &buckets[ug_mix(owner, address) >> (64 - BUCKET_BITS)];
}

static uint32_t find(uint32_t owner, uint64_t address)
{
    uint32_t id = *bucket_of(owner, address);
    while (id && (NODES[id].owner != owner || NODES[id].block.address != address))
        id = NODES[id].chain;
    return id;
}

static void chain(uint32_t id)
{
    uint32_t *bucket = bucket_of(NODES[id].owner, NODES[id].block.address);
    NODES[id].chain = *bucket;
    *bucket = id;
}

static void unchain(uint32_t id)
{
    uint32_t *link = bucket_of(NODES[id].owner, NODES[id].block.address);
    while (*link != id)
        link = &NODES[*link].chain;
    *link = NODES[id].chain;
}

static uint32_t add(uint32_t owner, struct ug_heap_block block)
{
    uint32_t id = spare;
    if (id)
        spare = NODES[id].chain;
    else
        id = (struct node *)ug_extend_zone(&nodes, UG_CUSTOM_ZONE, sizeof *NODES) - NODES;
    NODES[id] = (struct node){.block = block, .owner = owner, .next = NODES[owner].first};
    NODES[NODES[id].next].previous = NODES[owner].first = id;
    chain(id);
    return id;
}

static void drop(uint32_t id)
{
    struct node *node = &NODES[id];
    unchain(id);
    *(node->previous ? &NODES[node->previous].next : &NODES[node->owner].first) = node->next;
    NODES[node->next].previous = node->previous;
    node->block.is_live = false;
    node->chain = spare;
    spare = id;
}

static void place(uint32_t id, uint64_t address, uint64_t size)
{
    unchain(id);
    NODES[id].block.address = address;
    NODES[id].block.size = size;
    chain(id);
}

/* Blocks */

static void tell_allocate(struct ug_guest *guest, const struct ug_heap_block *from,
                          const struct ug_heap_block *to)
{
    (void)from;
    ug_on_heap_allocate(guest, to);
}

static void tell_release(struct ug_guest *guest, const struct ug_heap_block *from,
                         const struct ug_heap_block *to)
{
    (void)from;
    ug_on_heap_release(guest, to);
}

static void note(struct work *work, struct change change)
{
    if (work->count == work->capacity) {
        struct change *larger = ug_allocate(16 * work->capacity * sizeof change);
        memcpy(larger, work->changes, work->count * sizeof change);
        if (work->capacity > 1)
            ug_release(work->changes, work->capacity * sizeof change);
        work->changes = larger;
        work->capacity *= 16;
    }
    work->changes[work->count++] = change;
}

static bool is_plausible(uint64_t address, uint64_t size)
{
    return address && (address | size | (address + size)) < 1ull << 47;
}

static void allocate(struct work *work, uint32_t owner, uint64_t address, uint64_t size, uint32_t redzone,
                     bool is_zeroed)
{
    if (!is_plausible(address, size))
        return;
    struct ug_heap_block block = {.address = address,
                                  .size = size,
                                  .stack = ug_heap_settings.stacks & UG_KEEP_ALLOCATION ? work->stack : 0,
                                  .thread = work->guest->number,
                                  .redzone = redzone < address ? redzone : 0,
                                  .family = owner == LOOSE_BLOCKS ? UG_FAMILY_CUSTOM : UG_FAMILY_POOLED,
                                  .is_live = true,
                                  .is_zeroed = is_zeroed};
    add(owner, block);
    count_allocation(heap_thread(work->guest), size);
    note(work, (struct change){tell_allocate, block, block});
}

static void release(struct work *work, uint32_t id)
{
    drop(id);
    struct ug_heap_block block = NODES[id].block;
    block.release_stack = ug_heap_settings.stacks & UG_KEEP_RELEASE ? work->stack : 0;
    released[released_count++ % REMEMBERED] = block;
    count_release(heap_thread(work->guest), block.size);
    note(work, (struct change){tell_release, block, block});
}

static void reshape(struct work *work, uint32_t id, uint64_t address, uint64_t size, bool keeps_state)
{
    struct ug_heap_block from = NODES[id].block;
    place(id, address, size);
    struct ug_heap_totals *totals = &heap_thread(work->guest)->totals;
    *(size > from.size ? &totals->bytes_allocated : &totals->bytes_released) +=
        size > from.size ? size - from.size : from.size - size;
    note(work, (struct change){keeps_state ? ug_on_heap_rename : ug_on_heap_resize, from, NODES[id].block});
}

static void release_from_pool(struct work *work, uint32_t pool, uint32_t id)
{
    const struct ug_heap_block *outer = &NODES[id].block;
    for (uint32_t each = NODES[pool].flags & AUTO_FREE ? NODES[LOOSE_BLOCKS].first : 0; each;
         each = NODES[each].next)
        if (NODES[each].block.address - outer->address < outer->size)
            release(work, each);
    release(work, id);
}

static void trim(struct work *work, uint32_t pool, uint64_t low, uint64_t high)
{
    for (uint32_t id = NODES[pool].first; id; id = NODES[id].next) {
        uint64_t start = NODES[id].block.address, end = start + NODES[id].block.size;
        if (low <= start && end <= high && start < high)
            continue;
        start = start > low ? start : low;
        end = end < high ? end : high;
        if (start < end)
            reshape(work, id, start, end - start, false);
        else
            release_from_pool(work, pool, id);
    }
}

/* Requests. Each gives the error, whose kind is 0 if there is none. */

static struct ug_error change_block(struct work *work, uint64_t request, const uint64_t *given)
{
    uint32_t id = find(LOOSE_BLOCKS, given[0]);
    if (request == MALLOCLIKE_BLOCK)
        allocate(work, LOOSE_BLOCKS, given[0], given[1], given[2], given[3]);
    else if (id && request == FREELIKE_BLOCK)
        release(work, id);
    else if (id && NODES[id].block.size == given[1] && given[2] && is_plausible(given[0], given[2]))
        reshape(work, id, given[0], given[2], false);
    else if (given[0])
        return (struct ug_error){.kind = UG_MISUSE_FREE, .address = given[0]};
    return (struct ug_error){0};
}

static struct ug_error change_pool(struct work *work, uint64_t request, const uint64_t *given)
{
    uint32_t pool = find(POOLS, given[0]), id = pool ? find(pool, given[1]) : 0;
    if (request == MEMPOOL_EXISTS) {
        work->guest->registers[UG_RDX] = pool != NO_NODE;
        return (struct ug_error){0};
    }
    if ((request == CREATE_MEMPOOL) != !pool)
        return (struct ug_error){.kind = UG_MISUSE_POOL, .address = given[0]};
    if (!id && (request == MEMPOOL_FREE || request == MEMPOOL_CHANGE))
        return (struct ug_error){.kind = UG_MISUSE_FREE, .address = given[1]};
    switch (request) {
    case CREATE_MEMPOOL:
        pool = add(POOLS,
                   (struct ug_heap_block){.address = given[0], .redzone = given[1], .is_zeroed = !!given[2]});
        NODES[pool].flags = given[3];
        break;
    case DESTROY_MEMPOOL:
        trim(work, pool, 0, 0);
        drop(pool);
        break;
    case MEMPOOL_ALLOC:
        allocate(work, pool, given[1], given[2], NODES[pool].block.redzone, NODES[pool].block.is_zeroed);
        break;
    case MEMPOOL_FREE:
        release_from_pool(work, pool, id);
        break;
    case MEMPOOL_TRIM:
        trim(work, pool, given[1], given[1] + given[2]);
        break;
    case MOVE_MEMPOOL:
        place(pool, given[1], 0);
        break;
    case MEMPOOL_CHANGE:
        if (is_plausible(given[2], given[3]))
            reshape(work, id, given[2], given[3], true);
    }
    return (struct ug_error){0};
}

bool serve_custom(struct ug_guest *guest, uint64_t request, uint64_t address)
{
    uint64_t given[4];
    if (request < MALLOCLIKE_BLOCK || request > RESIZEINPLACE_BLOCK ||
        ug_peek(given, address, sizeof given) != sizeof given)
        return false;
    struct change first;
    struct work work = {guest, ug_stack_id(guest), &first, 0, 1};
    ug_lock(&custom_lock);
    if (!nodes.used)
        ug_extend_zone(&nodes, UG_CUSTOM_ZONE, ROOTS * sizeof *NODES);
    bool is_for_pool = request >= CREATE_MEMPOOL && request <= MEMPOOL_EXISTS;
    struct ug_error error = (is_for_pool ? change_pool : change_block)(&work, request, given);
    ug_unlock(&custom_lock);
    for (uint64_t index = 0; index < work.count; index++)
        work.changes[index].tell(guest, &work.changes[index].from, &work.changes[index].to);
    if (work.capacity > 1)
        ug_release(work.changes, work.capacity * sizeof first);
    error.stack = work.stack;
    if (error.kind && ug_heap_settings.checks)
        ug_report(guest, &error);
    return true;
}

/* Searches */

void each_custom(void (*visit)(const struct ug_heap_block *, void *), void *context)
{
    for (uint64_t id = ROOTS; id < nodes.used / sizeof *NODES; id++)
        if (NODES[id].block.is_live)
            visit(&NODES[id].block, context);
}

static bool is_near(const struct ug_heap_block *block, uint64_t address)
{
    return address - (block->address - block->redzone) < block->size + !block->size + 2ull * block->redzone;
}

/* The smallest live one, as they may nest, or else the latest released. */
bool find_custom(uint64_t address, bool is_live, struct ug_heap_block *block)
{
    const struct ug_heap_block *best = NULL;
    for (uint64_t id = ROOTS; is_live && id < nodes.used / sizeof *NODES; id++) {
        const struct ug_heap_block *each = &NODES[id].block;
        if (each->is_live && is_near(each, address) && (!best || each->size < best->size))
            best = each;
    }
    for (uint64_t age = 1; !is_live && !best && age <= REMEMBERED && age <= released_count; age++)
        if (is_near(&released[(released_count - age) % REMEMBERED], address))
            best = &released[(released_count - age) % REMEMBERED];
    if (best)
        *block = *best;
    return best;
}
