/* Talking to the controller: requests, threads and their rings, and traps that outlive it. */
#include <asm/unistd.h>
#include <linux/errno.h>
#include <linux/futex.h>

#include "runtime.h"

_Alignas(UG_PAGE_SIZE) struct ug_process ug_own_process;
int64_t ug_process_distance;

void ug_stop_to_ask(struct ug_question *question);

/* With no controller, the signal that asks would run a handler of the program's. Where the controller cannot
 * be named, that happens once, and a question from inside the handler finds the first one unheard.
 * Inlined, its frame would stay under the question, and Go leaves a hook little stack. */
static __attribute__((noinline)) bool is_safe_to_ask(struct ug_question *question)
{
    struct ug_process *process = ug_process();
    uint64_t action[4] = {0};
    ug_syscall(__NR_rt_sigaction, UG_ASK_SIGNAL, 0, (uint64_t)action, 8);
    if (action[0] <= 1) /* SIG_DFL or SIG_IGN */
        return true;
    if ((uint64_t)ug_syscall(__NR_getpid, 0, 0, 0, 0) == process->own_id)
        return ug_syscall(__NR_tgkill, process->controller_id, process->supervisor_id, 0, 0) != -ESRCH;
    uint64_t id = ug_syscall(__NR_gettid, 0, 0, 0, 0), *unheard = &process->unheard[id % UG_UNHEARD_SIZE];
    question->unheard = (uint64_t)unheard;
    return __atomic_exchange_n(unheard, id, __ATOMIC_RELAXED) != id;
}

uint64_t ug_ask(uint64_t request, uint64_t first, uint64_t second)
{
    struct ug_question question = {.request = request, .first = first, .second = second};
    if (!ug_controlled())
        return 0;
    if (is_safe_to_ask(&question))
        ug_stop_to_ask(&question);
    if (!question.answered)
        __atomic_store_n(&ug_process()->threads, 0, __ATOMIC_RELAXED);
    return question.answer;
}

void ug_notify(struct ug_frame *frame)
{
    ug_ask(UG_ASK_NOTIFY, frame->word, (uint64_t)frame);
}

struct ug_thread *ug_find_thread(uint64_t threads, uint64_t known)
{
    uint64_t id = known == UG_THREAD_MUTED ? 0 : ug_syscall(__NR_gettid, 0, 0, 0, 0);
    if (known == UG_THREAD_BY_ID)
        known = ug_look_up(threads, id, 2);
    if (!known)
        known = ug_ask(UG_ASK_THREAD, ug_thread_pointer(), id);
    return known > UG_THREAD_BY_ID ? (struct ug_thread *)known : NULL;
}

/* A reader that is at work frees room in well under a millisecond. One that does not is idle, blocked
 * or dead, and a request settles which. A preloaded library has its own way to wait. */
__attribute__((weak)) bool ug_wait_for_room(struct ug_thread *thread, uint64_t size)
{
    int64_t patience[2] = {0, 1000 * 1000};
    while (!ug_has_room(thread, size)) {
        __atomic_store_n(&thread->waiting, 1, __ATOMIC_SEQ_CST);
        if (ug_has_room(thread, size))
            break;
        if (!ug_controlled()) /* A controller that leaves after this clears `waiting`. */
            return false;
        if (ug_syscall(__NR_futex, (uint64_t)&thread->waiting, FUTEX_WAIT, 1, (uint64_t)patience) ==
            -ETIMEDOUT) {
            ug_ask(UG_ASK_ROOM, 0, 0);
            patience[1] = 100 * 1000 * 1000;
        }
    }
    return true;
}

/* The handler of SIGTRAP in a process that holds a trap. It runs only for the program's own SIGTRAP, and
 * for ours after the controller has died. */
void ug_on_trap(int number, void *information, struct ug_signal_context *context)
{
    uint64_t destination = ug_look_up(ug_process()->traps, context->pc - 1, 1);
    (void)information;
    if (destination) {
        context->pc = destination;
        return;
    }
    const uint64_t default_action[4] = {0};
    ug_syscall(__NR_rt_sigaction, number, (uint64_t)default_action, 0, 8);
    ug_syscall(__NR_tkill, ug_syscall(__NR_gettid, 0, 0, 0, 0), number, 0, 0);
}
