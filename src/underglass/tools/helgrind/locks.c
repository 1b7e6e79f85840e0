/* Mutexes, read-write and spin locks, and condition variables. Readers release to a sync of their own, one
 * byte on, which only writers acquire. */
#include <asm/errno.h>

#include "helgrind.h"

static bool orders(void)
{
    return ug_helgrind_settings.algorithm == UG_HAPPENS_BEFORE;
}

static void complain(struct ug_guest *guest, uint64_t kind, uint64_t address)
{
    ug_report(guest, &(struct ug_error){.kind = kind, .address = address});
}

bool has_failed(struct ug_guest *guest, const struct ug_wrapped_call *call)
{
    uint32_t error = call->result;
    if (!error || error == EOWNERDEAD)
        return false;
    if (!(call->tag & UG_LOCK_MAY_FAIL && (error == EBUSY || error == ETIMEDOUT))) {
        uint64_t frames[UG_MOST_FRAMES], count = ug_stack(guest, frames, UG_MOST_FRAMES);
        frames[0] = call->function | UG_FRAME_EXACT; /* It may have jumped to another. */
        ug_report(guest, &(struct ug_error){.kind = UG_CALL_FAILED,
                                            .size = error,
                                            .stack = ug_intern_stack(frames, count ? count : 1)});
    }
    return true;
}

UG_WRAPPER(check_result)
{
    if (!call->note && thread_of(guest)) /* With a note, the cause has been reported. */
        has_failed(guest, call);
}

static struct held *find_held(struct thread *self, uint64_t address)
{
    for (struct held *held = self->held + self->held_count; held-- > self->held;)
        if (held->address == address)
            return held;
    return NULL;
}

void drop_held(struct thread *self, uint64_t address)
{
    struct held *held = find_held(self, address);
    for (self->held_count -= held != NULL; held && held < self->held + self->held_count; held++)
        held[0] = held[1];
}

/* Forgets the locks that another thread has unlocked or destroyed. */
static void drop_lost(struct thread *self)
{
    for (uint32_t index = self->held_count; index--;) {
        struct held held = self->held[index];
        struct sync *sync = open_sync(held.address, false);
        bool is_held = sync && (held.is_shared ? sync->readers : sync->owner == self->number);
        if (sync)
            close_sync(sync);
        if (!is_held)
            drop_held(self, held.address);
    }
}

void report_held(struct ug_guest *guest, struct thread *self)
{
    drop_lost(self);
    if (self->held_count)
        ug_report(guest, &(struct ug_error){.kind = UG_EXIT_HOLDING,
                                            .size = self->held_count,
                                            .address = self->held[0].address,
                                            .values = {self->held[0].stack}});
}

static void take(struct ug_guest *guest, struct thread *self, struct held lock)
{
    if (self->held_count == UG_MOST_HELD)
        return stop_checking(guest, UG_LIMIT_HELD);
    struct sync *sync = open_sync(lock.address, true);
    bool is_again = !lock.is_shared && sync->owner == self->number;
    if (lock.is_shared) {
        sync->readers++;
    } else if (is_again) {
        sync->depth++;
    } else {
        sync->owner = self->number;
        sync->depth = 1;
        sync->taken_at = lock.stack;
    }
    lock.serial = serial_of(sync);
    if (orders())
        join_clock(self->clock, sync->clock, sync->width);
    bool has_had_readers = sync->has_had_readers |= lock.is_shared;
    close_sync(sync);
    if (has_had_readers && !lock.is_shared)
        acquire(self, lock.address + 1);
    if (!is_again)
        self->held[self->held_count++] = lock;
    if (watch_of(guest)->is_on)
        tick(guest, self);
}

/* Gives whether the thread had the right to. */
static bool give(struct ug_guest *guest, struct thread *self, uint64_t address)
{
    struct held *held = find_held(self, address);
    struct sync *sync = open_sync(address, true);
    bool is_shared = held && held->is_shared && sync->readers, is_on = watch_of(guest)->is_on;
    uint32_t owner = sync->owner, readers = sync->readers, taken_at = sync->taken_at;
    bool is_own = is_shared || owner == self->number;
    if (is_shared)
        sync->readers--;
    else if (!is_own || !--sync->depth)
        sync->owner = 0;
    bool is_kept = !is_shared && sync->owner;
    if (!is_shared && orders() && is_on)
        add_to_sync(sync, self->clock);
    close_sync(sync);
    if (!is_kept)
        drop_held(self, address);
    if (is_shared && orders())
        release(guest, self, address + 1);
    else if (is_on)
        tick(guest, self);
    if (!is_own)
        ug_report(guest, &(struct ug_error){.kind = owner || readers ? UG_UNLOCK_FOREIGN : UG_UNLOCK_FREE,
                                            .address = address,
                                            .values = {owner, owner ? taken_at : 0}});
    return is_own;
}

static bool may_be_taken_twice(uint64_t mutex)
{
    enum { RECURSIVE_OR_CHECKED = 3 };
    uint32_t kind = 0;
    ug_peek(&kind, mutex + ug_helgrind_settings.mutex_kind, sizeof kind);
    return kind & RECURSIVE_OR_CHECKED;
}

/* In musl, one function that takes a lock calls or jumps to another. Only the first counts. */
static bool is_nested(struct thread *self, const struct ug_wrapped_call *call, uint64_t sp)
{
    if (self->taking.lock == call->arguments[0] && sp <= self->taking.sp &&
        call->function != self->taking.function)
        return true;
    self->taking = (struct taking){call->arguments[0], sp, call->function};
    return false;
}

UG_WRAPPER(locking)
{
    struct thread *self = thread_of(guest);
    if (!self || is_nested(self, call, guest->registers[UG_RSP]))
        return;
    struct held wanted = {call->arguments[0], 0, ug_entry_stack_id(guest), call->tag & UG_LOCK_SHARED};
    call->note = wanted.stack;
    if (call->tag & UG_LOCK_MAY_FAIL || (!self->held_count && !watch_of(guest)->is_on))
        return;
    struct sync *sync = open_sync(wanted.address, true);
    wanted.serial = serial_of(sync);
    bool is_own = sync->owner == self->number;
    bool is_busy = sync->owner || (sync->readers && !wanted.is_shared);
    close_sync(sync);
    if (is_own && (!(call->tag & UG_LOCK_MUTEX) || may_be_taken_twice(wanted.address)))
        return;
    if (self->held_count && ug_helgrind_settings.tracks_order && !find_held(self, wanted.address))
        note_order(guest, self, &wanted);
    self->awaited = wanted;
    if (is_busy)
        look_for_deadlock(guest, self);
}

UG_WRAPPER(locked)
{
    struct thread *self = thread_of(guest);
    if (!self || !call->note)
        return;
    self->awaited.address = self->taking.lock = 0;
    if (!has_failed(guest, call))
        take(guest, self, (struct held){call->arguments[0], 0, call->note, call->tag & UG_LOCK_SHARED});
}

/* A wait has ended, with a return or with the thread's cancellation. */
static void take_back(struct ug_guest *guest, struct thread *self, uint64_t mutex, uint32_t stack)
{
    if (self->lent_mutex == mutex) {
        self->lent_mutex = 0;
        take(guest, self, (struct held){.address = mutex, .stack = stack});
    }
}

UG_WRAPPER(unlocking)
{
    struct thread *self = thread_of(guest);
    uint32_t word = 0;
    /* In glibc, pthread_spin_init is another name for pthread_spin_unlock. */
    if (!self || (call->tag && !find_held(self, call->arguments[0])) ||
        !ug_peek(&word, call->arguments[0], 1))
        return;
    take_back(guest, self, call->arguments[0], 0);
    call->note = !give(guest, self, call->arguments[0]);
}

UG_WRAPPER(renewing)
{
    if (!call->tag || !thread_of(guest) || !find_held(thread_of(guest), call->arguments[0])) {
        remove_sync(call->arguments[0]);
        remove_sync(call->arguments[0] + 1);
    }
}

UG_WRAPPER(destroying)
{
    struct sync *sync = open_sync(call->arguments[0], false);
    if (!sync)
        return;
    call->note = sync->owner || sync->readers;
    close_sync(sync);
    if (call->note && thread_of(guest))
        complain(guest, UG_DESTROY_HELD, call->arguments[0]);
    else
        ug_wrapper_renewing(guest, call);
}

UG_WRAPPER(waiting)
{
    struct thread *self = thread_of(guest);
    uint64_t mutex = call->arguments[1];
    if (!self)
        return;
    const struct held *held = find_held(self, mutex);
    if (held) {
        call->note = held->stack;
        give(guest, self, mutex);
        self->lent_mutex = mutex;
    } else if (self->lent_mutex != mutex) { /* An old version of the function calls the new. */
        complain(guest, UG_WAIT_UNLOCKED, mutex);
        self->lent_mutex = mutex;
    }
}

UG_WRAPPER(waited)
{
    struct thread *self = thread_of(guest);
    if (!self)
        return;
    if ((uint32_t)call->result == EPERM)
        self->lent_mutex = 0;
    take_back(guest, self, call->arguments[1], call->note);
    if (!has_failed(guest, call) && !orders())
        acquire(self, call->arguments[0]);
}

/* Where mutexes order nothing, this is what hands data over. */
UG_WRAPPER(signalling)
{
    struct thread *self = thread_of(guest);
    if (self && !orders())
        release(guest, self, call->arguments[0]);
}
