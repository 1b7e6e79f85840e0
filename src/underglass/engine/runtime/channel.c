/* Questions for the controller. One thread of a process asks at a time, and waits for the answer. */
#include <linux/futex.h>
#include <linux/mman.h>
#include <linux/prctl.h>
#include <linux/time.h>

#include "internal.h"

struct ug_settings ug_settings;
const char ug_channel_name[] = "underglass";

static struct ug_slot *slots, *slot, *parents_slot;
static uint32_t channel_lock;

void ug_lock(uint32_t *lock)
{
    uint32_t free = 0;
    if (ug_likely(__atomic_compare_exchange_n(lock, &free, 1, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)))
        return;
    while (__atomic_exchange_n(lock, 2, __ATOMIC_ACQUIRE))
        ug_syscall(__NR_futex, (uint64_t)lock, FUTEX_WAIT_PRIVATE, 2, 0);
}

void ug_unlock(uint32_t *lock)
{
    if (ug_unlikely(__atomic_exchange_n(lock, 0, __ATOMIC_RELEASE) == 2))
        ug_syscall(__NR_futex, (uint64_t)lock, FUTEX_WAKE_PRIVATE, 1, 0);
}

/* For the controller too. */
_Noreturn void ug_abandon(struct thread *thread, uint64_t status)
{
    (void)thread;
    for (;;)
        ug_syscall(__NR_exit_group, status, 0, 0, 0);
}

static _Noreturn void end_with(const char *message, size_t size)
{
    ug_syscall(__NR_write, 2, (uint64_t)message, size - 1, 0);
    ug_abandon(NULL, 1);
}

#define END_WITH(message) end_with(message, sizeof message)
#define NO_MEMORY "underglass: too little address space to start; raise the limit with ulimit -v\n"

void open_channel(void)
{
    size_t size = ug_settings.slot_count * sizeof *slots;
    int64_t mapped = ug_syscall6(__NR_mmap, room_at_home(size), size, PROT_READ | PROT_WRITE, MAP_SHARED,
                                 ug_settings.channel, 0);
    if (failed(mapped))
        END_WITH(NO_MEMORY);
    ug_syscall(__NR_close, ug_settings.channel, 0, 0, 0);
    note_own(mapped, size, false);
    parents_slot = slot = slots = (struct ug_slot *)mapped;
}

/* A function that the controller calls may ask in its turn. */
void lock_channel(struct thread *thread)
{
    if (thread->ask_depth++)
        return;
    __atomic_store_n(&thread->waiting, 1, __ATOMIC_SEQ_CST);
    ug_lock(&channel_lock);
}

void unlock_channel(struct thread *thread)
{
    if (--thread->ask_depth)
        return;
    ug_unlock(&channel_lock);
    __atomic_store_n(&thread->waiting, 0, __ATOMIC_SEQ_CST);
}

static void exchange(struct thread *thread, uint64_t kind, uint64_t first, uint64_t second, uint64_t third)
{
    slot->kind = kind;
    slot->guest = (uint64_t)thread;
    slot->arguments[0] = first;
    slot->arguments[1] = second;
    slot->arguments[2] = third;
    slot->seal = UG_SEALED - kind - (uint64_t)thread - first - second - third;
    ug_syscall(__NR_getcpu, (uint64_t)&slot->cpu, 0, 0, 0);
    __atomic_store_n(&slot->turn, UG_TURN_OF_CONTROLLER, __ATOMIC_RELEASE);
    ug_syscall(__NR_futex, (uint64_t)&slot->turn, FUTEX_WAKE, 1, 0);
    while (__atomic_load_n(&slot->turn, __ATOMIC_ACQUIRE) != UG_TURN_OF_TARGET) {
        /* Nobody holds a child's slot until the controller has heard of it. */
        uint32_t server = __atomic_load_n(&slot->server, __ATOMIC_RELAXED);
        if ((server ? server : __atomic_load_n(&parents_slot->server, __ATOMIC_RELAXED)) == FUTEX_OWNER_DIED)
            END_WITH("underglass: the controller has gone, and the program cannot go on without it\n");
        struct __kernel_timespec patience = {.tv_nsec = 200000000};
        ug_syscall(__NR_futex, (uint64_t)&slot->turn, FUTEX_WAIT, UG_TURN_OF_CONTROLLER, (uint64_t)&patience);
    }
}

uint64_t ask(struct thread *thread, uint64_t kind, uint64_t first, uint64_t second, uint64_t third)
{
    lock_channel(thread);
    exchange(thread, kind, first, second, third);
    for (;;) {
        struct ug_slot reply = *slot;
        uint64_t (*function)(struct thread *, uint64_t, uint64_t, uint64_t) = (void *)reply.function;
        uint64_t result =
            function ? function(thread, reply.arguments[0], reply.arguments[1], reply.arguments[2]) : 0;
        if (reply.kind) {
            unlock_channel(thread);
            return reply.answer;
        }
        exchange(thread, UG_RETURNED, result, 0, 0);
    }
}

uint64_t ug_message(struct ug_guest *guest, uint64_t first, uint64_t second, uint64_t third)
{
    return ask(thread_of(guest), UG_ASK_TOOL, first, second, third);
}

UG_HELPER(callback)
{
    ask(thread_of(guest), UG_ASK_CALLBACK, (uint64_t)site, input, 0);
}

__attribute__((weak)) void ug_on_event(struct ug_guest *guest, const struct ug_event *event)
{
    (void)guest, (void)event;
}

void tell(struct thread *thread, uint64_t kind, uint64_t address, uint64_t size, uint64_t detail,
          const char *name)
{
    struct ug_event event = {kind, address, size, detail, (uint64_t)name};
    if (ug_settings.events_for_helpers >> kind & 1)
        ug_on_event(&thread->guest, &event);
    if (ug_settings.events_for_python >> kind & 1)
        ask(thread, UG_ASK_EVENT, (uint64_t)&event, 0, 0);
}

void give_up(uint64_t problem, uint64_t first, uint64_t second)
{
    exchange(NULL, UG_ASK_PROBLEM, problem, first, second);
    ug_abandon(NULL, 1);
}

int64_t claim_slot(void)
{
    for (int64_t index = 1; index < ug_settings.slot_count; index++)
        if (!slots[index].used && !__atomic_exchange_n(&slots[index].used, 1, __ATOMIC_ACQUIRE)) {
            slots[index].turn = UG_TURN_OF_TARGET;
            slots[index].server = slots[index].child = 0;
            return index;
        }
    return -EAGAIN;
}

void free_slot(int64_t index)
{
    __atomic_store_n(&slots[index].used, 0, __ATOMIC_RELEASE);
}

/* With the channel locked. If we are killed before we have told of the child, the controller looks there. */
void expect_child(int64_t index)
{
    slot->child = index;
}

/* In the child of a fork, which has the channel locked. */
void adopt_slot(struct thread *thread, int64_t index)
{
    parents_slot = slot;
    slot = &slots[index];
    greet(thread);
}

/* Yama lets only an ancestor trace us, unless we name another. */
void allow_tracing(void)
{
    ug_syscall(__NR_prctl, PR_SET_PTRACER, ug_settings.controller, 0, 0);
}

/* The controller opens our memory now, which the kernel allows only of a process that may be traced. */
void greet(struct thread *thread)
{
    bool is_hidden = ug_syscall(__NR_prctl, PR_GET_DUMPABLE, 0, 0, 0) != 1;
    allow_tracing();
    if (is_hidden)
        ug_syscall(__NR_prctl, PR_SET_DUMPABLE, 1, 0, 0);
    struct __kernel_timespec now = {0}; /* not from rdtsc, which the program may have forbidden */
    ug_syscall(__NR_clock_gettime, CLOCK_MONOTONIC, (uint64_t)&now, 0, 0);
    volatile uint64_t token = now.tv_sec << 30 | now.tv_nsec; /* by which it knows that the memory is ours */
    ask(thread, UG_ASK_HELLO, (uint64_t)&token, token, ug_syscall(__NR_getpid, 0, 0, 0, 0));
    if (is_hidden)
        ug_syscall(__NR_prctl, PR_SET_DUMPABLE, 0, 0, 0);
}
