/* The way back from a stop for a debugger. See engine/breaking.py. */
#include <linux/prctl.h>

#include "internal.h"

/* The controller fills this in: the start of a struct sigcontext, and the mask. */
static struct {
    uint64_t registers[18], mask;
} saved;

static void on_return(int number, siginfo_t *info, struct ucontext *context)
{
    (void)number, (void)info;
    memcpy(&context->uc_mcontext, saved.registers, sizeof saved.registers);
    context->uc_sigmask = saved.mask;
}

/* For the controller. */
void *ug_prepare_break(struct thread *thread)
{
    set_kernel_mask(~0ull);
    struct action action = {(uint64_t)on_return, SA_SIGINFO | SA_ONSTACK | SA_RESTORER, (uint64_t)ug_restorer,
                            ~0ull};
    ug_stop_others(&thread->guest);
    ug_syscall(__NR_rt_sigaction, SIGURG, (uint64_t)&action, 0, sizeof action.mask);
    ug_syscall(__NR_prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0);
    return &saved;
}

void ug_end_break(struct thread *thread)
{
    install_action(SIGURG, &thread->actions->of[SIGURG]);
    allow_tracing();
    ug_resume_others(&thread->guest);
    settle_mask(thread);
}
