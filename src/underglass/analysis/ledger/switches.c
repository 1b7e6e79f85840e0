/* Notes the stacks that are variables in a thread's own. While it runs on one, the frames below are in use.
 */
#include "ledger.h"

#define USUAL_STACK_SIZE (8 << 20)
#define STACK_IN_CONTEXT 16 /* the offset of uc_stack */

struct stack { /* a stack_t */
    uint64_t start, flags, size;
};

/* The first thread's stack is above its control block, and any other's just below. */
static bool is_in_own_frames(const struct stack *stack, uint64_t sp)
{
    uint64_t top = ug_thread_pointer();
    return stack->start - sp < USUAL_STACK_SIZE && stack->size < USUAL_STACK_SIZE &&
           (sp > top || (stack->start < top && top - sp <= USUAL_STACK_SIZE));
}

static void *note(uint64_t sp, const struct stack *stack)
{
    if (!stack || !is_in_own_frames(stack, sp))
        return NULL;
    uint64_t start = ug_ledger.inner_start, end = ug_ledger.inner_end;
    while ((!start || stack->start < start) &&
           !__atomic_compare_exchange_n(&ug_ledger.inner_start, &start, stack->start, false, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED))
        ;
    while (stack->start + stack->size > end &&
           !__atomic_compare_exchange_n(&ug_ledger.inner_end, &end, stack->start + stack->size, false,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        ;
    return NULL;
}

PASSING_HOOK(swapcontext)
{
    return note(passing->call.sp, (const struct stack *)(passing->arguments[1] + STACK_IN_CONTEXT));
}

PASSING_HOOK(setcontext)
{
    return note(passing->call.sp, (const struct stack *)(passing->arguments[0] + STACK_IN_CONTEXT));
}

UG_HOOK(int, sigaltstack, const struct stack *stack, struct stack *old)
{
    int result = UG_ORIGINAL(stack, old);
    if (!result)
        note(ug_this.call.sp, stack);
    return result;
}
