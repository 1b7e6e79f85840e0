/* Syscall user dispatch (prctl(2)). The kernel would judge a call by our address, and trap our own too. */
#include <linux/audit.h>
#include <linux/prctl.h>

#include "internal.h"

enum { OFF, EXCLUSIVE, INCLUSIVE }; /* whether the range is that of the calls that pass, or of the others */

int64_t set_user_dispatch(struct thread *thread, const uint64_t arguments[6])
{
    /* The kernel checks the arguments, with a selector of ours that allows all. */
    static const char allow = SYSCALL_DISPATCH_FILTER_ALLOW;
    uint64_t mode = arguments[1], start = arguments[2], size = arguments[3], selector = arguments[4];
    if (selector >= 1ull << 47 && mode != OFF)
        return -EFAULT;
    int64_t result = ug_call_now(__NR_prctl, (uint64_t[6]){arguments[0], mode, start, size,
                                                           mode == OFF ? selector : (uint64_t)&allow});
    if (result)
        return result;
    ug_syscall6(__NR_prctl, PR_SET_SYSCALL_USER_DISPATCH, OFF, 0, 0, 0, 0);
    thread->user_dispatch = mode == INCLUSIVE ? (struct user_dispatch){true, start + size, -size, selector}
                                              : (struct user_dispatch){mode != OFF, start, size, selector};
    return 0;
}

static bool can_handle(const struct thread *thread, int number)
{
    return thread->actions->of[number].handler > 1 && !(thread->mask & BIT_OF(number));
}

static _Noreturn void end_by(int number)
{
    ug_syscall(__NR_rt_sigaction, number, (uint64_t)&(struct action){0}, 0, sizeof(uint64_t));
    set_kernel_mask(~BIT_OF(number));
    for (;;)
        ug_syscall(__NR_tkill, ug_syscall(__NR_gettid, 0, 0, 0, 0), number, 0, 0);
}

/* Whether the call that ends at `next` is the program's own to serve. If so, its SIGSYS is on the way, or
 * else another signal comes first and the thread will make the call again. */
bool dispatch_to_program(struct thread *thread, uint64_t next)
{
    const struct user_dispatch *dispatch = &thread->user_dispatch;
    struct ug_guest *guest = &thread->guest;
    char state = SYSCALL_DISPATCH_FILTER_BLOCK;
    if (next - dispatch->start < dispatch->size)
        return false;
    if (dispatch->selector && !ug_peek(&state, dispatch->selector, 1))
        end_by(SIGSEGV);
    if (state == SYSCALL_DISPATCH_FILTER_ALLOW)
        return false;
    if (state != SYSCALL_DISPATCH_FILTER_BLOCK || !can_handle(thread, SIGSYS))
        end_by(SIGSYS);
    siginfo_t info = {.si_signo = SIGSYS, .si_code = SYS_USER_DISPATCH};
    info.si_call_addr = (void *)next;
    info.si_syscall = guest->registers[UG_RAX];
    info.si_arch = AUDIT_ARCH_X86_64;
    uint64_t process = ug_syscall(__NR_getpid, 0, 0, 0, 0);
    if (ug_call_unless_pending(__NR_rt_tgsigqueueinfo,
                               (uint64_t[6]){process, guest->tid, SIGSYS, (uint64_t)&info}) == NOT_MADE)
        ug_jump(guest, guest->pc, 0);
    else
        return_from_call(guest, next, guest->registers[UG_RAX]);
    return true;
}
