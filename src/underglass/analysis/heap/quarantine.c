/* Released blocks wait here, oldest first. A thread gathers them in a batch, so it seldom takes the lock. */
#include "heap_internal.h"

#define BATCH 125
#define LOOK_AHEAD 8

struct batch {
    struct batch *next;
    uint64_t count, bytes;
    uint64_t addresses[BATCH];
};

struct queue {
    struct batch *first, *last;
};

uint32_t quarantine_lock;
static struct queue big, small; /* the first is emptied first */
static struct batch *spare;
static struct ug_zone batches;
static uint64_t volume;

static struct batch *new_batch(void)
{
    ug_lock(&quarantine_lock);
    struct batch *batch = spare ? spare : ug_extend_zone(&batches, UG_BATCH_ZONE, sizeof *batch);
    spare = batch->next;
    ug_unlock(&quarantine_lock);
    batch->next = NULL;
    batch->count = batch->bytes = 0;
    return batch;
}

void shorten_quarantine(struct ug_heap_thread *thread)
{
    ug_lock(&quarantine_lock);
    while (volume > ug_heap_settings.quarantine) {
        struct queue *queue = big.first ? &big : &small;
        struct batch *batch = queue->first;
        queue->first = batch->next;
        volume -= batch->bytes;
        ug_unlock(&quarantine_lock);
        struct site site;
        for (uint64_t index = 0; index < batch->count; index++) {
            if (index + LOOK_AHEAD < batch->count && locate(batch->addresses[index + LOOK_AHEAD], &site))
                __builtin_prefetch(site.record, 1);
            if (locate(batch->addresses[index], &site))
                recycle(thread, &site);
        }
        ug_lock(&quarantine_lock);
        batch->next = spare;
        spare = batch;
    }
    ug_unlock(&quarantine_lock);
}

/* Room is made first, so even a block that is larger than the quarantine stays for a while. */
static void enqueue(struct ug_heap_thread *thread, struct queue *queue, struct batch *batch)
{
    shorten_quarantine(thread);
    ug_lock(&quarantine_lock);
    *(queue->first ? &queue->last->next : &queue->first) = batch;
    queue->last = batch;
    volume += batch->bytes;
    ug_unlock(&quarantine_lock);
}

void quarantine(struct ug_heap_thread *thread, uint64_t address, uint64_t size)
{
    bool is_big = size >= ug_heap_settings.big_block;
    struct batch *batch = is_big || !thread->batch ? new_batch() : thread->batch;
    batch->addresses[batch->count++] = address;
    batch->bytes += size > LEAST_ALIGNMENT ? size : LEAST_ALIGNMENT;
    if (ug_unlikely(is_big)) {
        if (size > ug_heap_settings.quarantine && ug_heap_settings.free_fill < 0)
            discard_pages(address, size);
        enqueue(thread, &big, batch);
    } else if (ug_unlikely(batch->count == BATCH || batch->bytes > ug_heap_settings.quarantine / 64)) {
        thread->batch = NULL;
        enqueue(thread, &small, batch);
    } else {
        thread->batch = batch;
    }
}
