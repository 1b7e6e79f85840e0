/* The program's signal frames, built and taken down as the kernel would (sigreturn(2), sigaltstack(2)). */
#include "internal.h"

#define SMALLEST_ALTERNATE_STACK 2048
#define AUTO_DISARM ((int)(1u << 31))
#define USER_CODE_SEGMENT 0x33
#define USER_DATA_SEGMENT 0x2b

struct frame {
    uint64_t return_address;
    struct ucontext context;
    siginfo_t info;
};

static bool within(const stack_t *stack, uint64_t sp)
{
    return sp > (uint64_t)stack->ss_sp && sp - (uint64_t)stack->ss_sp <= stack->ss_size;
}

static bool on_alternate_stack(const struct thread *thread, uint64_t sp)
{
    return !(thread->alternate.ss_flags & AUTO_DISARM) && within(&thread->alternate, sp);
}

static int64_t set_alternate_stack(struct thread *thread, const stack_t *new)
{
    int mode = new->ss_flags & ~AUTO_DISARM;
    if (on_alternate_stack(thread, thread->guest.registers[UG_RSP]))
        return -EPERM;
    if (mode != 0 && mode != SS_DISABLE && mode != SS_ONSTACK)
        return -EINVAL;
    if (mode != SS_DISABLE && new->ss_size < SMALLEST_ALTERNATE_STACK)
        return -ENOMEM;
    thread->alternate = mode == SS_DISABLE ? (stack_t){.ss_flags = new->ss_flags} : *new;
    return 0;
}

int64_t change_alternate_stack(struct thread *thread, const uint64_t arguments[6])
{
    stack_t new, old = thread->alternate;
    int mode =
        old.ss_size ? on_alternate_stack(thread, thread->guest.registers[UG_RSP]) * SS_ONSTACK : SS_DISABLE;
    old.ss_flags = mode | (old.ss_flags & AUTO_DISARM);
    if (arguments[0] && ug_peek(&new, arguments[0], sizeof new) != sizeof new)
        return -EFAULT;
    int64_t result = arguments[0] ? set_alternate_stack(thread, &new) : 0;
    return !result && arguments[1] && ug_poke(arguments[1], &old, sizeof old) != sizeof old ? -EFAULT
                                                                                            : result;
}

/* In one step, takes on the thread's mask and a vector state, which is the initial one if `floats` is 0. */
static _Noreturn void go_on(struct thread *thread, const void *floats, uint64_t context_flags)
{
    struct {
        struct ucontext context;
        siginfo_t rest_of_frame;
    } frame = {.context = {.uc_flags = context_flags,
                           .uc_stack = signal_stack_of(thread),
                           .uc_sigmask = thread->mask & ~FAULTS}};
    struct sigcontext *registers = &frame.context.uc_mcontext;
    registers->rip = (uint64_t)ug_dispatch;
    registers->rsp = thread->guest.stack;
    registers->eflags = thread->guest.flags & ~(TRAP_FLAG | DIRECTION_FLAG);
    registers->cs = USER_CODE_SEGMENT;
    registers->ss = USER_DATA_SEGMENT;
    registers->fpstate = (void *)floats;
    release_held(thread);
    ug_load_context(&frame.context);
}

void write_context(struct thread *thread, struct sigcontext *registers, uint64_t floats)
{
    const struct arrival *arrival = &thread->arrival;
    *registers = (struct sigcontext){.rip = thread->guest.pc,
                                     .eflags = ug_flags(&thread->guest),
                                     .cs = USER_CODE_SEGMENT,
                                     .ss = USER_DATA_SEGMENT,
                                     .err = arrival->error,
                                     .trapno = arrival->trap,
                                     .oldmask = thread->mask,
                                     .cr2 = arrival->fault_address,
                                     .fpstate = (void *)floats};
    for (int number = 0; number < 16; number++)
        *register_in(registers, number) = thread->guest.registers[number];
}

/* Gives the frame's address, or 0 if it cannot be written. */
static uint64_t push_frame(struct thread *thread, const struct action *action, uint64_t *top)
{
    struct ug_guest *guest = &thread->guest;
    const struct arrival *arrival = &thread->arrival;
    bool alternate = on_alternate_stack(thread, guest->registers[UG_RSP]);
    *top = guest->registers[UG_RSP] - UG_RED_ZONE_SIZE;
    if (action->flags & SA_ONSTACK && thread->alternate.ss_size && !on_alternate_stack(thread, *top)) {
        *top = (uint64_t)thread->alternate.ss_sp + thread->alternate.ss_size;
        alternate = true;
    }
    uint64_t floats = (*top - thread->floats_size) & -64,
             address = ((floats - sizeof(struct frame)) & -16) - 8;
    if (alternate && !within(&thread->alternate, address))
        return 0;

    struct frame frame = {
        action->restorer,
        {.uc_flags = arrival->context_flags, .uc_stack = thread->alternate, .uc_sigmask = thread->mask},
        arrival->info};
    write_context(thread, &frame.context.uc_mcontext, floats);
    bool written = ug_poke(floats, thread->floats, thread->floats_size) == thread->floats_size &&
                   ug_poke(address, &frame, sizeof frame) == sizeof frame;
    return written && action->flags & SA_RESTORER ? address : 0;
}

static struct action take_action(struct actions *actions, int number)
{
    ug_lock(&actions->lock);
    struct action action = actions->of[number];
    if (action.flags & SA_RESETHAND && action.handler > 1) {
        actions->of[number].handler = 0;
        install_action(number, &actions->of[number]);
    }
    ug_unlock(&actions->lock);
    return action;
}

void deliver(struct thread *thread)
{
    struct ug_guest *guest = &thread->guest;
    struct arrival *arrival = &thread->arrival;
    int code = arrival->info.si_code;
    if (arrival->forced && arrival->info.si_signo == SIGSEGV && (code == SEGV_MAPERR || code == SI_KERNEL))
        tell(thread, UG_EVENT_FAULT, (uint64_t)arrival->info.si_addr, 0, arrival->error, NULL);
    for (;;) {
        int number = arrival->info.si_signo;
        struct action action = take_action(thread->actions, number);
        if (arrival->forced ? action.handler <= 1 || thread->mask & BIT_OF(number)
                            : !action.handler && is_fatal(number))
            die(thread, &arrival->info);
        uint64_t top, frame = action.handler > 1 ? push_frame(thread, &action, &top) : 0;
        if (action.handler > 1 && !frame) {
            *arrival = (struct arrival){.info = {.si_signo = SIGSEGV, .si_code = SI_KERNEL},
                                        .context_flags = arrival->context_flags,
                                        .forced = true};
            if (number == SIGSEGV)
                die(thread, &arrival->info);
            continue;
        }
        if (frame) {
            tell(thread, UG_EVENT_SIGNAL, frame, top - frame, number, NULL);
            if (thread->alternate.ss_flags & AUTO_DISARM)
                thread->alternate = (stack_t){.ss_flags = SS_DISABLE};
            guest->registers[UG_RSP] = frame;
            guest->registers[UG_RAX] = 0;
            guest->registers[UG_RDI] = number;
            guest->registers[UG_RSI] = frame + offsetof(struct frame, info);
            guest->registers[UG_RDX] = frame + offsetof(struct frame, context);
            guest->flags &= ~DIRECTION_FLAG;
            ug_jump(guest, action.handler, 0);
            uint64_t during = arrival->has_call_mask ? arrival->call_mask : thread->mask;
            thread->mask =
                (during | action.mask | (action.flags & SA_NODEFER ? 0 : BIT_OF(number))) & ~UNBLOCKABLE;
        }
        set_kernel_mask(~0ull);
        __atomic_fetch_and(&guest->pending, ~PENDING_SIGNAL, __ATOMIC_SEQ_CST);
        go_on(thread, frame ? NULL : thread->floats, arrival->context_flags);
    }
}

/* Returns only if a signal must be delivered first. */
int64_t return_from_signal(struct thread *thread)
{
    struct ug_guest *guest = &thread->guest;
    uint64_t address = guest->registers[UG_RSP], everything = ~0ull;
    struct ucontext context;
    if (ug_peek(&context, address, sizeof context) != sizeof context) {
        raise_fault(thread, SIGSEGV, SI_KERNEL, 0);
        return NOT_MADE;
    }
    if (ug_call_unless_pending(__NR_rt_sigprocmask, (uint64_t[6]){SIG_SETMASK, (uint64_t)&everything, 0, 8}))
        return NOT_MADE;
    struct sigcontext *registers = &context.uc_mcontext;
    for (int number = 0; number < 16; number++)
        guest->registers[number] = *register_in(registers, number);
    ug_set_flags(guest, registers->eflags & ~TRAP_FLAG);
    ug_jump(guest, registers->rip, 0);
    thread->mask = context.uc_sigmask & ~UNBLOCKABLE;
    uint64_t sp = guest->registers[UG_RSP];
    guest->registers[UG_RSP] = address;
    set_alternate_stack(thread, &context.uc_stack);
    guest->registers[UG_RSP] = sp;
    tell(thread, UG_EVENT_SIGNAL_RETURN, address - 8, 0, 0, NULL);
    go_on(thread, registers->fpstate, context.uc_flags);
}
