/* The threads of a process: how they begin, by clone or fork, and how one stops the others. */
#include <linux/futex.h>
#include <linux/sched.h>
#include <linux/time_types.h>

#include "internal.h"

static struct thread *threads; /* never shrinks: a block whose thread has ended serves a later one */
uint32_t thread_count;
static uint32_t threads_lock, block_count, last_number;
static uint32_t stopping_lock, stopped; /* the second is a futex */
static uint64_t jump_table;
static struct actions process_actions;

static struct thread *new_thread(void)
{
    ug_lock(&threads_lock);
    struct thread *thread = block_count > thread_count ? threads : NULL; /* or else all are in use */
    while (thread && __atomic_load_n(&thread->live, __ATOMIC_ACQUIRE))
        thread = thread->next;
    struct thread *next = thread ? thread->next : threads;
    bool is_new = !thread;
    if (is_new) {
        uint64_t below = RUNTIME_STACK_SIZE + SIGNAL_STACK_SIZE;
        uint64_t size = below + UG_LOCAL_STORAGE + ug_settings.local_size + ug_settings.counter_space;
        char *block = try_allocate(0, size, 3 /* read and write */);
        if (!block) {
            ug_unlock(&threads_lock);
            return NULL;
        }
        ug_syscall(__NR_madvise, (uint64_t)block, size, 15 /* no huge pages */, 0);
        thread = (struct thread *)(block + below);
        block_count++;
    }
    memset(&thread->guest, 0, sizeof thread->guest);
    memset((void *)&thread->waiting, 0, offsetof(struct thread, arrival) - offsetof(struct thread, waiting));
    thread->guest.self = (uint64_t)thread;
    thread->guest.stack = (uint64_t)thread - SIGNAL_STACK_SIZE;
    thread->guest.jump_table = jump_table;
    thread->guest.enter = (uint64_t)ug_enter;
    thread->guest.enter_with_status = (uint64_t)ug_enter_with_status;
    thread->guest.miss = (uint64_t)ug_miss;
    thread->guest.in_runtime = 1;
    thread->guest.pending = stopped ? PENDING_STOP : 0;
    thread->guest.number = ++last_number;
    thread->alternate.ss_flags = SS_DISABLE;
    thread->next = next;
    thread->live = thread->waiting = 1;
    if (is_new)
        __atomic_store_n(&threads, thread, __ATOMIC_RELEASE);
    ug_unlock(&threads_lock);
    return thread;
}

struct ug_guest *ug_next_guest(struct ug_guest *guest)
{
    struct thread *thread = guest ? thread_of(guest)->next : __atomic_load_n(&threads, __ATOMIC_ACQUIRE);
    while (thread && !thread->live)
        thread = thread->next;
    return (struct ug_guest *)thread;
}

/* For the controller. */
struct ug_guest *ug_guest_after(struct thread *thread, struct ug_guest *guest)
{
    (void)thread;
    return ug_next_guest(guest);
}

/* For ug_clone, with all signals blocked. */
void start_thread(struct thread *thread)
{
    stack_t stack = signal_stack_of(thread);
    ug_syscall(__NR_sigaltstack, (uint64_t)&stack, 0, 0, 0);
    thread->guest.fs_base = ug_thread_pointer();
    thread->guest.tid = ug_syscall(__NR_gettid, 0, 0, 0, 0);
    __atomic_store_n(&thread->waiting, 0, __ATOMIC_SEQ_CST);
    if (thread->clears_handlers)
        take_over_signals(thread->actions);
    settle_mask(thread);
    tell(thread, UG_EVENT_THREAD_START, thread->guest.registers[UG_RSP], 0, 0, NULL);
}

/* For ug_start, with all signals blocked. */
void start_process(uint64_t sp)
{
    note_own((uint64_t)ug_image_start, ug_settings.image_size, false);
    open_channel();
    if (ug_settings.wants_shadow)
        reserve_shadow();
    jump_table = (uint64_t)make_jump_table();
    struct thread *thread = new_thread();
    if (!thread)
        give_up(UG_PROBLEM_MEMORY, ug_settings.counter_space, 0);
    __asm__ volatile("wrgsbase %0" : : "r"(thread) : "memory");
    thread_count = 1;
    thread->guest.registers[UG_RSP] = sp;
    thread->guest.pc = ug_settings.pc;
    thread->mask = ug_settings.mask;
    thread->actions = &process_actions;
    take_over_signals(thread->actions);
    ug_set_flags(&thread->guest, 0x202);
    ug_finish_start(thread);
}

/* For ug_finish_start, on the thread's own stack. */
void announce_process(struct thread *thread)
{
    greet(thread);
    start_thread(thread);
}

/* Stopping the others */

void park(struct thread *thread)
{
    __atomic_store_n(&thread->waiting, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&thread->guest.pending, __ATOMIC_SEQ_CST) & PENDING_STOP)
        ug_syscall(__NR_futex, (uint64_t)&stopped, FUTEX_WAIT_PRIVATE, 1, 0);
    __atomic_store_n(&thread->waiting, 0, __ATOMIC_SEQ_CST);
}

bool nudge(const struct ug_guest *guest)
{
    siginfo_t info = {.si_signo = SIGTRAP, .si_code = SI_QUEUE, .si_errno = NUDGE};
    uint64_t process = ug_syscall(__NR_getpid, 0, 0, 0, 0);
    return !ug_syscall(__NR_rt_tgsigqueueinfo, process, guest->tid, SIGTRAP, (uint64_t)&info);
}

void ug_stop_others(struct ug_guest *guest)
{
    if (thread_of(guest)->stop_depth++)
        return;
    uint32_t was_waiting = __atomic_exchange_n(&thread_of(guest)->waiting, 1, __ATOMIC_SEQ_CST);
    ug_lock(&stopping_lock);
    thread_of(guest)->waiting = was_waiting;
    ug_lock(&threads_lock);
    stopped = 1;
    for (struct ug_guest *other = NULL; (other = ug_next_guest(other));)
        if (other != guest)
            __atomic_fetch_or(&other->pending, PENDING_STOP, __ATOMIC_SEQ_CST);
    ug_unlock(&threads_lock);
    for (struct ug_guest *other = NULL; (other = ug_next_guest(other));) {
        struct thread *thread = thread_of(other);
        /* One that waits in a helper, for a lock that a stopped thread holds, is as good as stopped. */
        for (int tries = 0; other != guest && thread->live && !thread->waiting && tries < 2000; tries++) {
            if (!tries && !nudge(other))
                break;
            ug_syscall(__NR_nanosleep, (uint64_t)&(struct __kernel_timespec){.tv_nsec = 50000}, 0, 0, 0);
        }
    }
}

void ug_resume_others(struct ug_guest *guest)
{
    if (--thread_of(guest)->stop_depth)
        return;
    ug_lock(&threads_lock);
    __atomic_store_n(&stopped, 0, __ATOMIC_SEQ_CST);
    for (struct thread *thread = threads; thread; thread = thread->next)
        __atomic_fetch_and(&thread->guest.pending, ~PENDING_STOP, __ATOMIC_SEQ_CST);
    ug_unlock(&threads_lock);
    ug_syscall(__NR_futex, (uint64_t)&stopped, FUTEX_WAKE_PRIVATE, INT32_MAX, 0);
    ug_unlock(&stopping_lock);
}

/* Lets the children of vfork go on, while the threads are stopped. Gives whether there are any. */
bool release_borrowers(void)
{
    bool found = false;
    for (struct ug_guest *other = NULL; (other = ug_next_guest(other));)
        if (thread_of(other)->is_waited_for && other->borrows_memory) {
            __atomic_fetch_and(&other->pending, ~PENDING_STOP, __ATOMIC_SEQ_CST);
            found = true;
        }
    if (found)
        ug_syscall(__NR_futex, (uint64_t)&stopped, FUTEX_WAKE_PRIVATE, INT32_MAX, 0);
    return found;
}

/* Counters */

static void gather_range(uint64_t offset, uint64_t size)
{
    struct thread *self = thread_of(ug_current_guest());
    uint64_t *sums = (uint64_t *)((char *)self + offset);
    for (struct thread *thread = threads; thread; thread = thread->next) {
        uint64_t *counters = (uint64_t *)((char *)thread + offset);
        for (uint64_t index = 0; thread != self && index < size / 8; index++)
            if (counters[index])
                sums[index] += __atomic_exchange_n(&counters[index], 0, __ATOMIC_RELAXED);
    }
}

/* For the controller: moves every thread's counts to this one. */
void ug_gather_counters(struct thread *thread)
{
    ug_stop_others(&thread->guest);
    each_counter_range(gather_range);
    ug_resume_others(&thread->guest);
}

/* Cloning */

static void prepare_child(struct ug_guest *child, const struct ug_guest *parent, uint64_t sp)
{
    memcpy(child->registers, parent->registers, sizeof child->registers);
    ug_set_flags(child, ug_flags(parent));
    ug_jump(child, parent->pc + SYSTEM_CALL_SIZE, 0);
    child->registers[UG_RAX] = 0;
    child->registers[UG_RCX] = child->pc;
    child->registers[UG_R11] = ug_flags(parent);
    if (sp)
        child->registers[UG_RSP] = sp;
}

static int64_t fork_process(struct thread *thread, uint64_t number, const uint64_t *a, uint64_t flags,
                            uint64_t sp)
{
    static bool has_warned;
    int64_t slot = claim_slot();
    if (slot < 0 && !__atomic_exchange_n(&has_warned, true, __ATOMIC_RELAXED))
        ask(thread, UG_ASK_PROBLEM, UG_PROBLEM_PROCESSES, ug_settings.slot_count, 0);
    if (slot < 0)
        return slot;
    tell(thread, UG_EVENT_FORKING, 0, 0, 0, NULL);
    lock_channel(thread);
    ug_lock(&threads_lock);
    ug_lock(&thread->actions->lock);
    lock_pages(true);
    expect_child(slot);
    /* The controller must hear of the child before it can go on, so the parent cannot wait for it. */
    int64_t child = ug_call_now(number, a);
    lock_pages(false);
    ug_unlock(&thread->actions->lock);
    ug_unlock(&threads_lock);
    if (child == 0) {
        for (struct thread *other = threads; other; other = other->next) {
            other->live = other == thread;
            other->records = NULL;
        }
        thread_count = 1;
        stopped = stopping_lock = thread->guest.pending = 0;
        thread->held = 0;
        thread->user_dispatch.is_on = false;
        forget_locking();
        thread->guest.borrows_memory = false;
        thread->guest.tid = ug_syscall(__NR_gettid, 0, 0, 0, 0);
        thread->guest.fs_base = ug_thread_pointer();
        if (sp)
            thread->guest.registers[UG_RSP] = sp;
        if (flags & CLONE_CLEAR_SIGHAND)
            take_over_signals(thread->actions);
        adopt_slot(thread, slot);
    } else if (child > 0) {
        ask(thread, UG_ASK_FORKED, child, slot, 0);
    } else {
        expect_child(0);
        free_slot(slot);
    }
    unlock_channel(thread);
    tell(thread, UG_EVENT_FORKED, 0, 0, child, NULL);
    return child;
}

static int64_t share_memory(struct thread *thread, uint64_t number, const uint64_t *a, uint64_t flags,
                            uint64_t sp)
{
    struct thread *child = new_thread();
    if (!child)
        return -EAGAIN;
    prepare_child(&child->guest, &thread->guest, sp);
    child->mask = thread->mask;
    child->guest.borrows_memory = thread->guest.borrows_memory || !(flags & CLONE_THREAD);
    child->is_waited_for = flags & CLONE_VFORK;
    child->clears_handlers = flags & CLONE_CLEAR_SIGHAND;
    child->actions = thread->actions;
    if (!(flags & CLONE_SIGHAND)) {
        child->own_actions = *thread->actions;
        child->own_actions.lock = 0;
        child->actions = &child->own_actions;
    }
    if (flags & CLONE_VFORK)
        child->alternate = thread->alternate;
    uint32_t counted = !child->guest.borrows_memory;
    __atomic_fetch_add(&thread_count, counted, __ATOMIC_RELAXED);
    tell(thread, UG_EVENT_THREAD_CREATE, (uint64_t)child, 0, flags, NULL);
    __atomic_store_n(&thread->waiting, 1, __ATOMIC_SEQ_CST);
    int64_t result = ug_clone(number, a, child);
    __atomic_store_n(&thread->waiting, 0, __ATOMIC_SEQ_CST);
    if (result < 0)
        __atomic_fetch_sub(&thread_count, counted, __ATOMIC_RELAXED);
    if (result < 0 || flags & CLONE_VFORK) {
        tell(thread, UG_EVENT_THREAD_EXIT, (uint64_t)child, 0, 0, NULL);
        __atomic_store_n(&child->live, 0, __ATOMIC_RELEASE);
    }
    return result;
}

/* The kernel gets no stack: the child's first instructions use none, and the program's is in its Guest. */
int64_t clone(struct thread *thread, uint64_t number, const uint64_t arguments[6])
{
    uint64_t given[6] = {0}, flags = number == __NR_vfork ? CLONE_VM | CLONE_VFORK : 0, sp = 0;
    struct clone_args structure = {0};
    if (number == __NR_clone) {
        memcpy(given, arguments, sizeof given);
        flags = (uint32_t)given[0];
        sp = given[1];
        given[1] = 0;
        if (!(flags & CLONE_VM))
            given[0] &= ~CLONE_VFORK;
    } else if (number == __NR_clone3) {
        size_t size = arguments[1] < sizeof structure ? arguments[1] : sizeof structure;
        if (ug_peek(&structure, arguments[0], size) != size)
            return -EFAULT;
        if (!structure.stack != !structure.stack_size)
            return -EINVAL;
        flags = structure.flags;
        sp = structure.stack + structure.stack_size;
        structure.stack = structure.stack_size = 0;
        if (!(flags & CLONE_VM))
            structure.flags &= ~CLONE_VFORK;
        given[0] = (uint64_t)&structure;
        given[1] = size;
    }
    uint64_t everything = ~0ull;
    if (ug_call_unless_pending(__NR_rt_sigprocmask, (uint64_t[6]){SIG_SETMASK, (uint64_t)&everything, 0, 8}))
        return NOT_MADE;
    int64_t result = (flags & CLONE_VM ? share_memory : fork_process)(thread, number, given, flags, sp);
    settle_mask(thread);
    return result;
}
