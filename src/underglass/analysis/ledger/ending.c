/* Holds a process at its end, after its handlers and destructors, for the last scan. */
#include <asm/unistd.h>

#include "ledger.h"

static struct ug_standing standing_at(const struct passing_call *passing)
{
    struct ug_standing standing = {.tid = ug_syscall(__NR_gettid, 0, 0, 0, 0),
                                   .sp = passing->call.sp + 16,
                                   .thread_pointer = ug_thread_pointer()};
    memcpy(standing.registers, passing->kept, sizeof standing.registers);
    return standing;
}

/* The frames from here down lie where main's were, and their unused words would keep its pointers alive. */
PASSING_HOOK(exit)
{
    ug_ledger.exiting = standing_at(passing);
    return NULL;
}

void ug_end(const struct ug_standing *otherwise)
{
    struct ug_thread *thread = ug_this_thread();
    if (!thread)
        return;
#ifdef UG_PRELOAD
    if (thread->pid != ug_syscall(__NR_getpid, 0, 0, 0, 0)) /* a child of vfork */
        return;
    ug_prepare_parking();
#endif
    const struct ug_standing *standing =
        ug_ledger.exiting.tid == otherwise->tid ? &ug_ledger.exiting : otherwise;
    thread->busy = 1; /* even in a handler that has interrupted a hook, which will never go on */
    ug_send(thread, UG_MESSAGE_ENDING, 0, 0, standing, sizeof *standing);
    ug_catch_up(thread);
    ug_leave(thread);
}

#define ENDS(name)                                                                                           \
    PASSING_HOOK(name)                                                                                       \
    {                                                                                                        \
        struct ug_standing standing = standing_at(passing);                                                  \
        ug_end(&standing);                                                                                   \
        return NULL;                                                                                         \
    }

ENDS(_exit)
ENDS(_Exit)
