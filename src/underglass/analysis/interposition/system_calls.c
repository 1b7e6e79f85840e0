/* The hooks beside `syscall` instructions.
 *
 * Go makes system calls with a few hundred bytes of stack to spare, so the tool runs on a stack of ours. */
#include "interpose.h"

#define OPEN_CALLS 16

/* The kernel overwrites the number with the result. A signal handler may make calls of its own meanwhile. */
struct open_call {
    uint64_t stack, number;
};

struct scratch {
    char tool[UG_TOOL_SCRATCH_SIZE];
    struct open_call open[OPEN_CALLS];
    uint64_t open_count;
};

void ug_run_on(struct ug_thread *thread, const struct ug_frame *frame,
               void (*function)(struct ug_thread *, const struct ug_frame *), void *stack);

#define ARGUMENTS(frame)                                                                                     \
    (const uint64_t[6])                                                                                      \
    {                                                                                                        \
        frame->arguments[0], frame->arguments[1], frame->arguments[2], frame->r10, frame->arguments[4],      \
            frame->arguments[5]                                                                              \
    }

static void before(struct ug_thread *thread, const struct ug_frame *frame)
{
    struct scratch *scratch = ug_scratch(thread);
    if (frame->word < 0)
        scratch->open[scratch->open_count++ % OPEN_CALLS] =
            (struct open_call){ug_program_stack(frame), (uint32_t)frame->rax};
    ug_before_system_call(thread, (uint32_t)frame->rax, ARGUMENTS(frame));
}

/* Calls that were left by longjmp lie above the one that we look for. */
static int64_t take_number(struct scratch *scratch, uint64_t stack)
{
    for (uint64_t back = 1; back <= OPEN_CALLS; back++) {
        struct open_call *call = &scratch->open[(scratch->open_count - back) % OPEN_CALLS];
        if (call->stack == stack) {
            call->stack = 0;
            scratch->open_count -= back;
            return call->number;
        }
    }
    return -1;
}

static void after(struct ug_thread *thread, const struct ug_frame *frame)
{
    uint64_t stack = ug_program_stack(frame) - 8 * (frame->word == UG_NUMBER_VARIES_IN_CALLEE);
    int64_t number = frame->word < 0 ? take_number(ug_scratch(thread), stack) : frame->word;
    if (number >= 0)
        ug_after_system_call(thread, number, ARGUMENTS(frame), frame->rax);
}

static inline void run(const struct ug_frame *frame,
                       void (*function)(struct ug_thread *, const struct ug_frame *))
{
    struct ug_thread *thread = ug_enter();
    if (!thread)
        return;
    ug_run_on(thread, frame, function, (char *)ug_scratch(thread) + UG_THREAD_SCRATCH_SIZE);
    ug_leave(thread);
}

void ug_on_before_system_call(const struct ug_frame *frame)
{
    run(frame, before);
}

void ug_on_after_system_call(const struct ug_frame *frame)
{
    run(frame, after);
}
