/* Numbers the places where accesses are made, so that a cell can name one. */
#include "helgrind.h"

#define BUCKET_BITS 18
#define KEPT_BACK (CONTEXTS / 8) /* for contexts without callers, once the rest are used up */

struct context *contexts;
uint32_t contexts_lock;
static uint32_t buckets[1 << BUCKET_BITS], count = 1; /* 0 is none, and 1 an unknown place */

static uint32_t find(uint32_t id, const struct context *wanted)
{
    while (id && !is_same_context(&contexts[id], wanted))
        id = contexts[id].next;
    return id;
}

uint32_t intern_context(struct ug_guest *guest, struct thread *self, struct context *wanted)
{
    uint32_t *recent = recent_context(self, wanted);
    if (is_same_context(&contexts[*recent], wanted))
        return *recent;
    uint32_t *bucket = &buckets[hash_context(wanted) >> (64 - BUCKET_BITS)];
    uint32_t id = find(__atomic_load_n(bucket, __ATOMIC_ACQUIRE), wanted);
    if (id)
        return *recent = id;
    ug_lock(&contexts_lock);
    if (!(id = find(*bucket, wanted)) && count < CONTEXTS - 1 - (wanted->callers ? KEPT_BACK : 0)) {
        wanted->next = *bucket;
        contexts[id = ++count] = *wanted;
        __atomic_store_n(bucket, id, __ATOMIC_RELEASE);
    }
    ug_unlock(&contexts_lock);
    if (id || !wanted->callers)
        return *recent = id ? id : 1;
    static bool has_told;
    if (!__atomic_exchange_n(&has_told, true, __ATOMIC_RELAXED))
        ug_message(guest, UG_TELL_LIMIT, UG_LIMIT_CONTEXTS, 0);
    wanted->callers = 0;
    return intern_context(guest, self, wanted);
}

uint32_t stack_of_context(uint32_t id)
{
    const struct context *context = &contexts[id];
    uint64_t frames[UG_MOST_FRAMES];
    uint32_t depth = context->callers ? ug_stored_stack(context->callers)->count : 0;
    memcpy(frames, ug_stored_frames(context->callers), depth * sizeof *frames);
    frames[0] = context->pc | UG_FRAME_EXACT;
    return ug_intern_stack(frames, depth ? depth : 1);
}
