/* Catches signals, and brings their threads to a place where the program's state is whole.
 *
 * Every signal that would run a handler or end the process comes to `on_signal`, on a stack of ours. It waits
 * there as the thread's `arrival`, with all others blocked, until frames.c delivers it. A fault is placed at
 * once. Any other signal makes the thread step, with the trap flag, to the start of a block. */
#include "internal.h"

#define SIGNAL_DEFAULT 0
#define SIGNAL_IGNORED 1
#define HARMLESS                                                                                             \
    (BIT_OF(SIGCHLD) | BIT_OF(SIGCONT) | BIT_OF(SIGURG) | BIT_OF(SIGWINCH) | BIT_OF(SIGTSTP) |               \
     BIT_OF(SIGTTIN) | BIT_OF(SIGTTOU) | BIT_OF(SIGSTOP))
#define PASSED_FLAGS (SA_RESTART | SA_NOCLDSTOP | SA_NOCLDWAIT)
#define KNOWN_FLAGS (PASSED_FLAGS | SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESETHAND | SA_RESTORER | 0x800)

extern const int32_t ug_recoveries[], ug_recoveries_end[];

bool is_fatal(int number)
{
    return !(HARMLESS & BIT_OF(number));
}

void set_kernel_mask(uint64_t mask)
{
    ug_syscall(__NR_rt_sigprocmask, SIG_SETMASK, (uint64_t)&mask, 0, sizeof mask);
}

/* After a time with all signals blocked. */
void settle_mask(struct thread *thread)
{
    set_kernel_mask((thread->guest.pending & PENDING_SIGNAL ? ~0ull : thread->mask) & ~FAULTS);
}

static void send_to_self(const siginfo_t *info)
{
    uint64_t process = ug_syscall(__NR_getpid, 0, 0, 0, 0), thread = ug_syscall(__NR_gettid, 0, 0, 0, 0);
    ug_syscall(__NR_rt_tgsigqueueinfo, process, thread, info->si_signo, (uint64_t)info);
}

static void send_held(struct thread *thread, uint64_t signals)
{
    for (uint64_t ready = thread->held & signals; ready; ready &= ready - 1) {
        int number = __builtin_ctzll(ready) + 1;
        __atomic_fetch_and(&thread->held, ~BIT_OF(number), __ATOMIC_RELAXED);
        send_to_self(&thread->held_info[number]);
    }
}

void release_held(struct thread *thread)
{
    send_held(thread, ~thread->mask);
}

/* During a system call, such as sigwait, the kernel has them pending. The rest come back after it. */
bool lend_held(struct thread *thread)
{
    if (ug_call_unless_pending(__NR_rt_sigprocmask,
                               (uint64_t[6]){SIG_SETMASK, (uint64_t)&thread->mask, 0, 8}))
        return false;
    send_held(thread, thread->mask);
    return true;
}

/* As if the instruction at the Guest's pc had faulted. It goes through the kernel, for the vector state. */
void raise_fault(struct thread *thread, int number, int code, uint64_t address)
{
    siginfo_t info = {.si_signo = number, .si_code = code};
    info.si_addr = (void *)address;
    thread->raising = true;
    send_to_self(&info);
    thread->raising = false;
}

static void record(struct thread *thread, const siginfo_t *info, struct ucontext *context, bool forced)
{
    const struct sigcontext *registers = &context->uc_mcontext;
    thread->arrival = (struct arrival){.info = *info,
                                       .error = registers->err,
                                       .trap = registers->trapno,
                                       .fault_address = registers->cr2,
                                       .context_flags = context->uc_flags,
                                       .forced = forced};
    context->uc_sigmask = ~FAULTS;
    __atomic_fetch_or(&thread->guest.pending, PENDING_SIGNAL, __ATOMIC_SEQ_CST);
}

static void keep_floats(struct thread *thread, const struct sigcontext *registers)
{
    const struct _fpstate *floats = (const void *)registers->fpstate;
    bool is_extended = floats->sw_reserved.magic1 == FP_XSTATE_MAGIC1;
    thread->floats_size = is_extended ? floats->sw_reserved.extended_size : sizeof *floats;
    memcpy(thread->floats, floats, thread->floats_size);
}

/* When the handler returns, the thread is in the runtime, with `address` as the program's. */
static void divert(struct thread *thread, struct sigcontext *registers, uint64_t address)
{
    keep_floats(thread, registers);
    ug_jump(&thread->guest, address, 0);
    thread->guest.in_runtime = 1;
    thread->guest.acting = 0;
    registers->rip = (uint64_t)ug_dispatch;
    registers->eflags &= ~(TRAP_FLAG | DIRECTION_FLAG);
}

static void stop_at(struct thread *thread, struct sigcontext *registers, uint32_t state, uint64_t address)
{
    struct ug_guest *guest = &thread->guest;
    for (int number = 0; number < 16; number++)
        if (!(state >> number & 1))
            guest->registers[number] = *register_in(registers, number);
    uint64_t status = guest->status;
    ug_set_flags(guest, registers->eflags & ~TRAP_FLAG);
    if (state & UG_PLACE_STATUS_SAVED)
        guest->status = status;
    divert(thread, registers, address);
}

static bool recover(struct sigcontext *registers)
{
    for (const int32_t *pair = ug_recoveries; pair < ug_recoveries_end; pair += 2)
        if ((uint64_t)pair + pair[0] == registers->rip) {
            registers->rip = (uint64_t)(pair + 1) + pair[1];
            registers->rax = 0;
            return true;
        }
    return false;
}

static void on_fault(struct thread *thread, siginfo_t *info, struct ucontext *context)
{
    struct sigcontext *registers = &context->uc_mcontext;
    struct ug_guest *guest = &thread->guest;
    uint64_t address = guest->pc, distance, named = (uint64_t)info->si_addr;
    const struct ug_place *place = guest->in_runtime ? NULL : find_place(registers->rip, &address, &distance);
    if (!place && (recover(registers) || ug_on_helper_fault(guest, (uint64_t *)&registers->rip)))
        return;
    if (!place && !guest->acting && !thread->raising)
        give_up(UG_PROBLEM_CRASH, registers->rip, guest->pc);
    bool is_probe = place && place->state & UG_PLACE_PROBE;
    if (is_probe && info->si_signo == SIGBUS && info->si_code == BUS_ADRALN) {
        /* The program checks alignment, but not ours: take one step without that. */
        registers->eflags = (registers->eflags & ~ALIGNMENT_FLAG) | TRAP_FLAG;
        thread->owes_alignment_flag = true;
        return;
    }
    bool is_memory = info->si_signo == SIGSEGV || info->si_signo == SIGBUS;
    if (place && !is_memory && named)
        info->si_addr = (void *)address;
    /* A probe that looks at the shadow of a wild address faults first. */
    if (is_probe && is_memory && ug_settings.wants_shadow && !ug_has_shadow(named))
        info->si_addr = (void *)(registers->cr2 = (named - UG_SHADOW_OFFSET) ^ UG_SHADOW_BIT);
    if (thread->raising && is_memory) { /* a page fault, in the fetch of an instruction in user mode */
        registers->trapno = info->si_code != SI_KERNEL ? 14 : 13;
        registers->err = info->si_code != SI_KERNEL ? 0x14 | (info->si_code == SEGV_ACCERR) : 0;
        registers->cr2 = named;
    }
    /* If another signal waits, that goes first. The instruction will fault again, but a trap is over. */
    if (!(guest->pending & PENDING_SIGNAL)) {
        record(thread, info, context, true);
    } else if (info->si_signo == SIGTRAP) {
        thread->held_info[SIGTRAP] = (siginfo_t){.si_signo = SIGTRAP, .si_code = SI_USER};
        thread->held |= BIT_OF(SIGTRAP);
    }
    if (place)
        stop_at(thread, registers, place->state, address);
    else if (thread->raising)
        keep_floats(thread, registers);
    else
        divert(thread, registers, address);
}

__attribute__((weak)) bool ug_on_helper_fault(struct ug_guest *guest, uint64_t *pc)
{
    (void)guest, (void)pc;
    return false;
}

static void on_signal(int number, siginfo_t *info, struct ucontext *context)
{
    struct thread *thread = thread_of(ug_current_guest());
    struct ug_guest *guest = &thread->guest;
    struct sigcontext *registers = &context->uc_mcontext;
    if (registers->eflags & ALIGNMENT_FLAG)
        __asm__ volatile("lea -128(%%rsp), %%rsp; push $0; popf; lea 128(%%rsp), %%rsp" : : : "cc", "memory");
    registers->eflags |= ALIGNMENT_FLAG * thread->owes_alignment_flag;
    thread->owes_alignment_flag = false;
    bool is_fault_signal = FAULTS & BIT_OF(number);
    if (number == SIGTRAP &&
        (info->si_code == TRAP_TRACE || (info->si_code == SI_QUEUE && info->si_errno == NUDGE))) {
        /* Only to move the thread on. */
    } else if (is_fault_signal && info->si_code > 0) {
        on_fault(thread, info, context);
        return;
    } else if (is_fault_signal && thread->actions->of[number].handler == SIGNAL_IGNORED) {
        /* Dropped. */
    } else if (is_fault_signal &&
               (guest->pending & PENDING_SIGNAL || effective_mask(thread) & BIT_OF(number))) {
        thread->held_info[number] = *info;
        thread->held |= BIT_OF(number);
    } else {
        record(thread, info, context, false);
    }

    registers->eflags &= ~TRAP_FLAG;
    if (!guest->pending)
        return;
    if (guest->in_runtime) {
        keep_floats(thread, registers);
        if (registers->rip >= (uint64_t)ug_call_begin && registers->rip < (uint64_t)ug_call_end)
            registers->rip = (uint64_t)ug_call_not_made;
        return;
    }
    uint64_t address, distance;
    const struct ug_place *place = find_place(registers->rip, &address, &distance);
    if (place && place->state & UG_PLACE_STOP && distance == 0)
        stop_at(thread, registers, place->state, address);
    else
        registers->eflags |= TRAP_FLAG;
}

/* Tells the kernel what we need, for the program to have `action`. */
void install_action(int number, const struct action *action)
{
    bool is_handled = action->handler > SIGNAL_IGNORED;
    bool is_ours =
        is_handled || FAULTS & BIT_OF(number) || (action->handler == SIGNAL_DEFAULT && is_fatal(number));
    uint64_t flags = (action->flags & PASSED_FLAGS) | (is_handled ? 0 : SA_RESTART);
    struct action ours = {is_ours ? (uint64_t)on_signal : action->handler,
                          flags | SA_SIGINFO | SA_ONSTACK | SA_RESTORER, (uint64_t)ug_restorer, ~0ull};
    ug_syscall(__NR_rt_sigaction, number, (uint64_t)&ours, 0, sizeof ours.mask);
}

void take_over_signals(struct actions *actions)
{
    for (int number = 1; number <= SIGNAL_COUNT; number++) {
        ug_syscall(__NR_rt_sigaction, number, 0, (uint64_t)&actions->of[number], sizeof(uint64_t));
        install_action(number, &actions->of[number]);
    }
}

stack_t signal_stack_of(struct thread *thread)
{
    return (stack_t){(char *)thread - SIGNAL_STACK_SIZE, 0, SIGNAL_STACK_SIZE};
}

int64_t change_action(struct thread *thread, const uint64_t arguments[6])
{
    int number = arguments[0];
    struct action new, old;
    if (arguments[3] != sizeof new.mask)
        return -EINVAL;
    if (arguments[1] && ug_peek(&new, arguments[1], sizeof new) != sizeof new)
        return -EFAULT;
    if (number < 1 || number > SIGNAL_COUNT || (arguments[1] && UNBLOCKABLE & BIT_OF(number)))
        return -EINVAL;
    ug_lock(&thread->actions->lock);
    old = thread->actions->of[number];
    if (arguments[1]) {
        new.mask &= ~UNBLOCKABLE;
        new.flags &= (uint32_t)KNOWN_FLAGS;
        thread->actions->of[number] = new;
        install_action(number, &new);
    }
    ug_unlock(&thread->actions->lock);
    return arguments[2] && ug_poke(arguments[2], &old, sizeof old) != sizeof old ? -EFAULT : 0;
}

int64_t change_mask(struct thread *thread, const uint64_t arguments[6])
{
    uint64_t old = thread->mask, given;
    int how = arguments[0];
    if (arguments[3] != sizeof old)
        return -EINVAL;
    if (arguments[1]) {
        if (!ug_peek_word(&given, arguments[1]))
            return -EFAULT;
        if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK)
            return -EINVAL;
        uint64_t new = (how == SIG_BLOCK     ? old | given
                        : how == SIG_UNBLOCK ? old & ~given
                                             : given) &
                       ~UNBLOCKABLE;
        uint64_t kernel = new & ~FAULTS;
        if (ug_call_unless_pending(__NR_rt_sigprocmask, (uint64_t[6]){SIG_SETMASK, (uint64_t)&kernel, 0, 8}))
            return NOT_MADE;
        thread->mask = new;
        release_held(thread);
    }
    return arguments[2] && ug_poke(arguments[2], &old, sizeof old) != sizeof old ? -EFAULT : 0;
}
