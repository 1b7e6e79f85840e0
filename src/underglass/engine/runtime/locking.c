/* mlockall, for the program's memory alone. The kernel's would fill the shadow and all our spare room. */
#include <linux/mman.h>

#include "internal.h"

static uint64_t for_the_future; /* the flags of the last call, if it had MCL_FUTURE */

/* For the controller too. Like mlockall, it does not mind pages that cannot be read in. */
uint64_t ug_lock_range(struct thread *thread, uint64_t start, uint64_t size, uint64_t flags)
{
    (void)thread;
    int64_t result = ug_syscall(__NR_mlock2, start, size, MLOCK_ONFAULT, 0);
    if (!result && !(flags & MCL_ONFAULT))
        ug_syscall(__NR_mlock, start, size, 0, 0);
    return -result;
}

void lock_if_asked(uint64_t start, uint64_t size)
{
    if (ug_unlikely(for_the_future))
        ug_lock_range(NULL, start, size, for_the_future);
}

void forget_locking(void)
{
    for_the_future = 0;
}

int64_t lock_all(struct thread *thread, uint32_t flags)
{
    if (!(flags & (MCL_CURRENT | MCL_FUTURE)) || flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT))
        return -EINVAL;
    int64_t result = ug_syscall(__NR_mlock, 0, 0, 0, 0); /* fails if it may lock nothing */
    if (!result && flags & MCL_CURRENT && (result = -ask(thread, UG_ASK_LOCK, flags, 0, 0)))
        ug_syscall(__NR_munlockall, 0, 0, 0, 0);
    if (!result)
        for_the_future = flags & MCL_FUTURE ? flags : 0;
    return result;
}
