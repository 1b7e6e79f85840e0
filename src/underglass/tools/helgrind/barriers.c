/* Barriers, semaphores and once: they order threads, and nobody holds them. */
#include "helgrind.h"

#define ONCE_DONE 2 /* in glibc and in musl */

static uint32_t onces_running;

UG_WRAPPER(posting)
{
    struct thread *self = thread_of(guest);
    if (self)
        release(guest, self, call->arguments[0]);
}

UG_WRAPPER(passed)
{
    struct thread *self = thread_of(guest);
    if (self && (call->tag || !(uint32_t)call->result))
        acquire(self, call->arguments[0]);
}

UG_WRAPPER(barrier_made)
{
    if (!thread_of(guest) || has_failed(guest, call))
        return;
    remove_sync(call->arguments[0]);
    struct sync *sync = open_sync(call->arguments[0], true);
    sync->parties = call->arguments[2];
    close_sync(sync);
}

/* The last to arrive hands the clock to the others, since one of them may destroy the barrier before the rest
 * have returned. */
UG_WRAPPER(arriving)
{
    struct thread *self = thread_of(guest);
    if (!self)
        return;
    struct sync *sync = open_sync(call->arguments[0], true);
    add_to_sync(sync, self->clock);
    tick(guest, self);
    self->barrier = sync->key;
    if (++sync->arrived == sync->parties) {
        sync->arrived = 0;
        EACH_THREAD (each)
            if (each->barrier == sync->key) {
                join_clock(each->clock, sync->clock, sync->width);
                each->barrier = 0;
            }
    }
    close_sync(sync);
}

/* This matters if some parties are in other processes. */
UG_WRAPPER(departing)
{
    struct thread *self = thread_of(guest);
    if (self && self->barrier) {
        acquire(self, self->barrier);
        self->barrier = 0;
    }
}

static uint64_t *find_once(struct thread *thread, uint64_t address)
{
    for (uint64_t *once = thread->onces; once < thread->onces + sizeof thread->onces / sizeof *once; once++)
        if (__atomic_load_n(once, __ATOMIC_ACQUIRE) == address)
            return once;
    return NULL;
}

UG_WRAPPER(once_starting)
{
    struct thread *self = thread_of(guest);
    uint32_t state = ONCE_DONE;
    ug_peek(&state, call->arguments[0], sizeof state);
    if (!self || (call->note = state != ONCE_DONE) == 0 || find_once(self, call->arguments[0]))
        return;
    uint64_t *place = find_once(self, 0);
    *(place ? place : self->onces) = call->arguments[0];
    __atomic_fetch_add(&onces_running, place != NULL, __ATOMIC_SEQ_CST);
}

/* The routine has run, but the thread that ran it may not have come here yet. */
UG_WRAPPER(once_ended)
{
    struct thread *self = thread_of(guest);
    uint64_t address = call->arguments[0], *place;
    if (!self)
        return;
    if (__atomic_load_n(&onces_running, __ATOMIC_SEQ_CST))
        EACH_THREAD (other)
            if (other != self && other->is_live && find_once(other, address))
                join_clock(self->clock, other->clock, slot_count);
    acquire(self, address);
    if (call->note)
        release(guest, self, address);
    if (call->note && (place = find_once(self, address))) {
        __atomic_store_n(place, 0, __ATOMIC_RELEASE);
        __atomic_fetch_sub(&onces_running, 1, __ATOMIC_SEQ_CST);
    }
}
