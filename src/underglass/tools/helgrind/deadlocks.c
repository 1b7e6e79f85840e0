/* Threads that wait for one another. The one that closes a cycle finds it, just before it would block. */
#include <asm/unistd.h>

#include "helgrind.h"

#define ABORT_SIGNAL 6

struct search {
    const struct thread *start;
    uint64_t visited[UG_SLOTS / 64];
    uint16_t path[UG_SLOTS];
};

/* Whether `other` has what `waiter` waits for, and where it took that. */
static bool blocks(const struct thread *other, const struct thread *waiter, uint32_t *stack)
{
    struct held awaited = waiter->awaited;
    if (!other->is_live || !awaited.address)
        return false;
    if (!awaited.serial)
        return *stack = 0, other->identity == awaited.address;
    for (const struct held *held = other->held; held < other->held + other->held_count; held++)
        if (held->serial == awaited.serial && !(held->is_shared && awaited.is_shared)) {
            struct sync *sync = open_sync(awaited.address, false);
            bool is_held = sync && (held->is_shared || sync->owner == other->number);
            if (sync)
                close_sync(sync);
            return *stack = held->stack, is_held;
        }
    return false;
}

/* Gives the length of the cycle, or 0. */
static uint32_t find_cycle(struct search *search)
{
    uint32_t length = 1, stack;
    search->path[0] = search->start->slot;
    while (length) {
        const struct thread *waiter = threads[search->path[length - 1]], *found = NULL;
        if (blocks(search->start, waiter, &stack))
            return length;
        EACH_THREAD (other)
            if (other != search->start && other->awaited.address &&
                !(search->visited[other->slot / 64] >> other->slot % 64 & 1) && blocks(other, waiter, &stack))
                found = other;
        if (found) {
            search->visited[found->slot / 64] |= 1ull << found->slot % 64;
            search->path[length++] = found->slot;
        } else {
            length--;
        }
    }
    return 0;
}

void look_for_deadlock(struct ug_guest *guest, struct thread *self)
{
    struct search search;
    struct ug_step steps[UG_MOST_STEPS];
    search.start = self;
    memset(search.visited, 0, sizeof search.visited);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    uint32_t length = find_cycle(&search), stack = 0;
    /* The others were running. But one that waits for this thread stands still, and so on backwards. */
    for (uint32_t index = length; index--;) {
        const struct thread *waiter = threads[search.path[index]];
        const struct thread *other = threads[search.path[(index + 1) % length]];
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        struct held awaited = waiter->awaited;
        if (!blocks(other, waiter, &stack) || waiter->awaited.address != awaited.address)
            return;
        if (index < UG_MOST_STEPS)
            steps[index] = (struct ug_step){waiter->number, other->number,
                                            awaited.serial ? awaited.address : 0, awaited.stack, stack};
    }
    bool only_joins = true; /* which the C library refuses, with an error */
    for (uint32_t index = 0; index < length; index++)
        only_joins &= !threads[search.path[index]]->awaited.serial;
    if (!length || (only_joins && length <= 2))
        return;
    ug_report(guest, &(struct ug_error){.kind = UG_DEADLOCK,
                                        .values = {0, 0, (uint64_t)steps, length},
                                        .stack = self->awaited.stack});
    if (ug_helgrind_settings.ends_deadlock)
        ug_syscall(__NR_kill, ug_syscall(__NR_getpid, 0, 0, 0, 0), ABORT_SIGNAL, 0, 0);
}
