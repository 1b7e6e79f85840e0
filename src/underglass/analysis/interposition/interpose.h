/* What the bundled tools' hooks use, beyond underglass.h. It is the same under all three mechanisms.
 *
 *     UG_HOOK(void, free, void *block)
 *     {
 *         struct ug_thread *thread = ug_enter();
 *         if (thread) {
 *             ug_send(thread, FREED, (int64_t)block, 0, NULL, 0);
 *             ug_leave(thread);
 *         }
 *         UG_ORIGINAL(block);
 *     }
 */
#pragma once

#include "runtime.h"

#include "interposition_layouts.h"
#include "underglass.h"

#pragma GCC visibility push(hidden)

#ifdef UG_PRELOAD
struct ug_thread *ug_preloaded_thread(void);
int32_t ug_libc_errno(void);
#define ug_this_thread ug_preloaded_thread
#define ug_errno ug_libc_errno
#else
#define ug_this_thread ug_current_thread
#endif

/* Takes the thread's ring and scratch space until ug_leave. NULL where there is no controller, and where
 * they are taken already: by a hook that has called the original, or that a signal has interrupted. */
static inline struct ug_thread *ug_enter(void)
{
    struct ug_thread *thread = ug_this_thread();
    if (ug_unlikely(!thread))
        return NULL;
    if (ug_unlikely(thread->busy)) {
        thread->reentries++;
        return NULL;
    }
    thread->busy = 1;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return thread;
}

static inline void ug_leave(struct ug_thread *thread)
{
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    thread->busy = 0;
}

/* Room for a message's data, of at most UG_MOST_DATA bytes. NULL once the controller has gone. */
static inline void *ug_begin(struct ug_thread *thread, size_t size)
{
    struct ug_message_head *head = ug_reserve(thread, sizeof *head + size + 7);
    return head ? head + 1 : NULL;
}

/* Messages of all threads and processes are read in the order in which this was called. */
static inline void ug_finish(struct ug_thread *thread, uint32_t kind, int64_t first, int64_t second,
                             void *data, size_t size)
{
    struct ug_message_head *head = (struct ug_message_head *)data - 1;
    head->record.kind = kind;
    head->record.time = ug_ticks();
    head->first = first;
    head->second = second;
    head->length = size;
    ug_commit(thread, &head->record, sizeof *head + ((size + 7) & ~7));
}

static inline void ug_send(struct ug_thread *thread, uint32_t kind, int64_t first, int64_t second,
                           const void *data, size_t size)
{
    void *room = ug_begin(thread, size);
    if (room)
        ug_finish(thread, kind, first, second, room, size ? ug_copy(room, data, size) : 0);
}

/* Waits until the tool has dealt with all that this thread has sent. False if the controller has gone. */
static inline bool ug_catch_up(struct ug_thread *thread)
{
    return ug_wait_for_room(thread, thread->ring_size);
}

/* For patch, a tool may define these four, and link system_calls.c. Each list has call numbers, and ends with
 * -1. The functions run beside `syscall` instructions, with the thread entered and on a stack of their own,
 * and may also hear of calls that are not listed. */
extern const int32_t ug_calls_before[], ug_calls_after[];
void ug_before_system_call(struct ug_thread *thread, uint64_t number, const uint64_t arguments[6]);
void ug_after_system_call(struct ug_thread *thread, uint64_t number, const uint64_t arguments[6],
                          int64_t result);

/* The start of a thread's scratch space is the tool's. */
#define UG_TOOL_SCRATCH_SIZE (UG_THREAD_SCRATCH_SIZE / 2)

#pragma GCC visibility pop
