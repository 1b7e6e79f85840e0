/* The table of syncs. Each has the vector clock of all that was released to it. */
#include "helgrind.h"

#define BUCKET_BITS 18
#define STRIPES 256

static struct sync *buckets[1 << BUCKET_BITS];
static struct {
    _Alignas(64) uint32_t lock;
} stripes[STRIPES];

static uint64_t bucket_of(uint64_t key)
{
    return ug_mix(0, key) >> (64 - BUCKET_BITS);
}

static uint32_t *lock_of(uint64_t key)
{
    return &stripes[bucket_of(key) % STRIPES].lock;
}

static struct sync **link_to(uint64_t key)
{
    struct sync **link = &buckets[bucket_of(key)];
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

struct sync *open_sync(uint64_t key, bool makes)
{
    if (!makes && !__atomic_load_n(&buckets[bucket_of(key)], __ATOMIC_ACQUIRE))
        return NULL;
    ug_lock(lock_of(key));
    struct sync **link = link_to(key), *sync = *link;
    if (!sync && makes) {
        sync = take_block(sizeof *sync);
        sync->key = key;
        *link = sync;
        if (!(key & NOT_MEMORY))
            mark_sync(key);
    }
    if (!sync)
        ug_unlock(lock_of(key));
    return sync;
}

void close_sync(struct sync *sync)
{
    ug_unlock(lock_of(sync->key));
}

void remove_sync(uint64_t key)
{
    struct sync *sync = open_sync(key, false);
    if (!sync)
        return;
    *link_to(key) = sync->next;
    close_sync(sync);
    struct thread *self = (struct thread *)watch_of(ug_current_guest())->thread;
    if (self && self->deferred == key)
        join_clock(self->clock, sync->clock, sync->width);
    if (self && (sync->owner || sync->readers))
        drop_held(self, key);
    if (sync->node)
        remove_node(sync->node);
    if (sync->clock)
        give_block(sync->clock, sync->width * sizeof *sync->clock);
    give_block(sync, sizeof *sync);
}

void add_to_sync(struct sync *sync, const uint32_t *clock)
{
    uint32_t count = slot_count;
    if (ug_unlikely(sync->width < count)) {
        uint32_t width = 1 << (32 - __builtin_clz((count - 1) | 3)),
                 *wider = take_block(width * sizeof *wider);
        join_clock(wider, sync->clock, sync->width);
        if (sync->clock)
            give_block(sync->clock, sync->width * sizeof *wider);
        sync->clock = wider;
        sync->width = width;
    }
    join_clock(sync->clock, clock, count);
}

void acquire(struct thread *self, uint64_t key)
{
    struct sync *sync = open_sync(key, false);
    if (sync) {
        join_clock(self->clock, sync->clock, sync->width);
        close_sync(sync);
    }
}

void release(struct ug_guest *guest, struct thread *self, uint64_t key)
{
    if (!watch_of(guest)->is_on) /* Any later thread starts with this one's clock. */
        return;
    struct sync *sync = open_sync(key, true);
    add_to_sync(sync, self->clock);
    close_sync(sync);
    tick(guest, self);
}

void set_sync_locks(bool locked)
{
    for (unsigned stripe = 0; stripe < STRIPES; stripe++)
        ug_set_lock(&stripes[stripe].lock, locked);
}
