/* How a thread or a process ends: by an exit, an exec or a signal. */
#include <linux/fcntl.h>
#include <linux/time_types.h>
#include <linux/wait.h>

#include "internal.h"

#define CAN_EXECUTE 1
#define BORROWERS_TIME 5000 /* milliseconds */

/* Before an exit or an exec, after which nobody answers on this channel. Whatever outlives the process must
 * not need an answer: so no thread may be half way through a fork, and no child may still share its memory.
 */
static void hold_process(struct thread *thread)
{
    ug_stop_others(&thread->guest);
    for (int waited = 0; waited < BORROWERS_TIME && release_borrowers(); waited++)
        ug_syscall(__NR_nanosleep, (uint64_t)&(struct __kernel_timespec){.tv_nsec = 1000000}, 0, 0, 0);
    lock_channel(thread);
    for (struct ug_guest *other = NULL; (other = ug_next_guest(other));) {
        siginfo_t ended = {0};
        int options = WEXITED | WNOHANG | WNOWAIT | __WALL;
        if (other->borrows_memory &&
            !ug_syscall6(__NR_waitid, P_PID, other->tid, (uint64_t)&ended, options, 0, 0) && !ended.si_pid) {
            ask(thread, UG_ASK_PROBLEM, UG_PROBLEM_BORROWER, other->tid, 0);
            ug_syscall(__NR_kill, other->tid, SIGKILL, 0, 0);
        }
    }
}

int64_t execute(struct thread *thread, uint64_t number, const uint64_t arguments[6])
{
    bool at = number == __NR_execveat, followed = false, holds = false;
    uint64_t directory = at ? arguments[0] : (uint64_t)AT_FDCWD;
    /* A search of PATH fails many times, and the controller need not hear of that. */
    if (at || ug_syscall(__NR_access, arguments[0], CAN_EXECUTE, 0, 0) != -ENOENT) {
        if ((holds = !thread->guest.borrows_memory))
            hold_process(thread);
        else
            allow_tracing();
        followed = ask(thread, UG_ASK_EXEC, arguments[at], arguments[at + 1], directory);
    }
    /* The new program inherits the mask and the ignored signals. */
    for (int fault = 1; fault <= SIGSEGV; fault++)
        if (FAULTS & BIT_OF(fault) && thread->actions->of[fault].handler == 1)
            ug_syscall(__NR_rt_sigaction, fault, (uint64_t)&thread->actions->of[fault], 0, 8);
    int64_t result = ug_call_unless_pending(__NR_rt_sigprocmask,
                                            (uint64_t[6]){SIG_SETMASK, (uint64_t)&thread->mask, 0, 8});
    if (result == 0)
        result = pass_on(thread, number, arguments);
    set_kernel_mask(~0ull);
    for (int fault = 1; fault <= SIGSEGV; fault++)
        if (FAULTS & BIT_OF(fault))
            install_action(fault, &thread->actions->of[fault]);
    if (followed)
        nudge(&thread->guest); /* This tells the controller to let go. */
    settle_mask(thread);
    if (holds) {
        unlock_channel(thread);
        ug_resume_others(&thread->guest);
    }
    return result;
}

/* Stops the other threads for good, so a second caller waits here until the first has ended the process. */
static uint64_t end_process(struct thread *thread, uint64_t status, uint64_t code, uint64_t address)
{
    if (thread->guest.borrows_memory)
        return status;
    hold_process(thread);
    return ask(thread, UG_ASK_END, status, code, address);
}

/* Returns only if a tool has made the thread jump, to run some code of the program's first. */
void leave(struct thread *thread, uint64_t number, uint64_t status)
{
    struct ug_guest *guest = &thread->guest;
    bool is_last = number == __NR_exit_group;
    if (!is_last && !thread->guest.borrows_memory && !thread->is_last)
        thread->is_last = __atomic_sub_fetch(&thread_count, 1, __ATOMIC_ACQ_REL) == 0;
    if (!thread->guest.borrows_memory && (is_last || thread->is_last)) {
        tell(thread, UG_EVENT_EXIT, 0, 0, status & 0xff, NULL);
        if (!guest->resume)
            return;
        set_kernel_mask(~FAULTS);
        uint64_t chosen = end_process(thread, status & 0xff, 0, 0);
        ug_syscall(chosen == (status & 0xff) ? number : __NR_exit_group, chosen, 0, 0, 0);
    }
    if (!thread->is_waited_for)
        tell(thread, UG_EVENT_THREAD_EXIT, (uint64_t)thread, 0, 0, NULL);
    set_kernel_mask(~0ull);
    const siginfo_t *late = &thread->arrival.info;
    if (guest->pending & PENDING_SIGNAL && late->si_code != SI_TKILL) /* It was meant for any thread. */
        ug_syscall(__NR_kill, ug_syscall(__NR_getpid, 0, 0, 0, 0), late->si_signo, 0, 0);
    if (is_last || thread->is_waited_for)
        ug_syscall(number, status, 0, 0, 0);
    ug_exit_thread(&thread->live, status);
}

/* The signal is raised again once the thread has the program's registers, which a core dump then shows. */
void die(struct thread *thread, const siginfo_t *info)
{
    struct ug_guest *guest = &thread->guest;
    int number = info->si_signo;
    end_process(thread, number << 8, info->si_code, (uint64_t)info->si_addr);
    set_kernel_mask(~0ull);
    ug_syscall(__NR_rt_sigaction, number, (uint64_t)&(struct action){0}, 0, sizeof(uint64_t));
    ug_syscall(__NR_rt_tgsigqueueinfo, ug_syscall(__NR_getpid, 0, 0, 0, 0), guest->tid, number,
               (uint64_t)info);
    struct {
        struct ucontext context;
        siginfo_t rest_of_frame;
    } frame = {.context = {.uc_flags = thread->arrival.context_flags,
                           .uc_stack = {.ss_flags = SS_DISABLE},
                           .uc_sigmask = ~BIT_OF(number)}};
    write_context(thread, &frame.context.uc_mcontext, (uint64_t)thread->floats);
    ug_load_context(&frame.context);
}
