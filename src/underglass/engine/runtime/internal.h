/* What the parts of the engine's runtime share, and tools do not see. */
#pragma once

#include <linux/signal.h> /* before the next */

#include <asm/sigcontext.h>
#include <asm/ucontext.h>
#include <asm/unistd.h>
#include <linux/errno.h>

#include "engine.h"

#pragma GCC visibility push(hidden)

#define SIGNAL_COUNT 64
#define BIT_OF(number) (1ull << ((number) - 1))
/* The processor raises these, so the kernel's mask never holds them. */
#define FAULTS (BIT_OF(SIGSEGV) | BIT_OF(SIGBUS) | BIT_OF(SIGILL) | BIT_OF(SIGFPE) | BIT_OF(SIGTRAP))
#define UNBLOCKABLE (BIT_OF(SIGKILL) | BIT_OF(SIGSTOP))

#define NUDGE 0x7567 /* the si_errno of a SIGTRAP that only makes a thread look at `pending` */
#define SYSTEM_CALL_SIZE 2
#define TRAP_FLAG 0x100ull
#define DIRECTION_FLAG 0x400ull
#define ALIGNMENT_FLAG 0x40000ull

enum { PENDING_SIGNAL = 1, PENDING_STOP = 2 };

/* The result of a system call that was not made, or is to be made again, because something is pending. */
#define NOT_MADE (-513)

struct action { /* as rt_sigaction takes it */
    uint64_t handler, flags, restorer, mask;
};

struct actions {
    uint32_t lock;
    struct action of[SIGNAL_COUNT + 1];
};

/* A signal that has arrived and is not yet delivered. */
struct arrival {
    siginfo_t info;
    uint64_t error, trap, fault_address; /* for struct sigcontext */
    uint64_t context_flags;
    bool forced; /* a fault, which kills if it is blocked or ignored */
    bool has_call_mask;
    uint64_t call_mask; /* that of the call that it interrupted */
};

struct user_dispatch {
    bool is_on;
    uint64_t start, size; /* of the calls that always pass; it may wrap round */
    uint64_t selector;
};

#define RUNTIME_STACK_SIZE (256 << 10)
#define SIGNAL_STACK_SIZE (64 << 10)
#define FLOATS_SIZE (16 << 10)

struct thread {
    struct ug_guest guest;
    struct thread *next;
    volatile uint32_t live;
    volatile uint32_t waiting; /* its Guest is whole, and it will look at `pending` before it runs any code */
    uint32_t ask_depth;
    bool is_waited_for; /* its parent frees its block */
    bool is_last;
    bool clears_handlers;
    bool raising;
    bool is_strict; /* SECCOMP_MODE_STRICT */
    bool owes_alignment_flag;
    uint32_t stop_depth;
    bool missed;        /* the address to dispatch belongs in the jump table */
    uint64_t mask;      /* as the program sees it */
    uint64_t call_mask; /* that of a call such as ppoll, while `has_call_mask` */
    bool has_call_mask;
    stack_t alternate;
    struct user_dispatch user_dispatch;
    struct actions *actions;
    uint64_t held; /* those of FAULTS that were sent, and wait to be unblocked */
    struct arrival arrival;
    struct pending *spare_calls; /* for wrapping.c */
    struct ug_records *records;  /* for snippets.c */
    uint32_t floats_size;
    siginfo_t held_info[SIGSEGV + 1];
    struct actions own_actions;
    _Alignas(64) uint8_t floats[FLOATS_SIZE]; /* from the kernel's frame for the arrival */
};
_Static_assert(sizeof(struct thread) <= UG_SHADOW_REGISTERS, "layout");

static inline struct thread *thread_of(struct ug_guest *guest)
{
    return (struct thread *)guest;
}

static inline uint64_t effective_mask(const struct thread *thread)
{
    return thread->has_call_mask ? thread->call_mask : thread->mask;
}

static inline __u64 *register_in(struct sigcontext *registers, int number)
{
    return (__u64 *)registers + (0x7654321089afbcedull >> 4 * number & 15);
}

static inline bool failed(int64_t result)
{
    return (uint64_t)result > -4096ull;
}

static inline uint64_t whole_pages(uint64_t size)
{
    return (size + UG_PAGE_SIZE - 1) & -(uint64_t)UG_PAGE_SIZE;
}

extern struct ug_settings ug_settings;
extern const char ug_image_start[];

/* x86.S */
extern const char ug_enter[], ug_enter_with_status[], ug_miss[], ug_miss_empty[], ug_dispatch[],
    ug_restorer[];
extern const char ug_call_begin[], ug_call_end[], ug_call_not_made[], ug_program_calls_end[];
int64_t ug_call_unless_pending(uint64_t number, const uint64_t arguments[6]);
int64_t ug_call_now(uint64_t number, const uint64_t arguments[6]);
int64_t ug_clone(uint64_t number, const uint64_t arguments[6], struct thread *child);
_Noreturn void ug_finish_start(struct thread *thread);
_Noreturn void ug_exit_thread(volatile uint32_t *live, uint64_t status);
_Noreturn void ug_load_context(struct ucontext *context);

/* channel.c */
void open_channel(void);
void lock_channel(struct thread *thread);
void unlock_channel(struct thread *thread);
uint64_t ask(struct thread *thread, uint64_t kind, uint64_t first, uint64_t second, uint64_t third);
int64_t claim_slot(void);
void adopt_slot(struct thread *thread, int64_t slot);
void expect_child(int64_t slot);
void free_slot(int64_t slot);
void allow_tracing(void);
void greet(struct thread *thread);
_Noreturn void give_up(uint64_t problem, uint64_t first, uint64_t second);
void tell(struct thread *thread, uint64_t kind, uint64_t address, uint64_t size, uint64_t detail,
          const char *name);

static inline bool wanted(uint64_t kind)
{
    return (ug_settings.events_for_helpers | ug_settings.events_for_python) >> kind & 1;
}

/* code.c */
uint64_t *make_jump_table(void);
void lock_pages(bool locked);
bool has_changing_code(void);
const struct ug_place *find_place(uint64_t host, uint64_t *address, uint64_t *distance);
void code_changed(struct thread *thread, uint64_t start, uint64_t size, bool executable, bool writable,
                  bool gone);
void each_counter_range(void (*visit)(uint64_t offset, uint64_t size));

/* memory.c */
bool note_own(uint64_t start, uint64_t size, bool may_extend);
uint64_t room_at_home(size_t size);
void *try_allocate_among_libraries(size_t size, int protection);
void *try_allocate(uint64_t address, size_t size, int protection);
void reserve_shadow(void);
int64_t change_mappings(struct thread *thread, uint64_t number, const uint64_t arguments[6]);

/* locking.c */
int64_t lock_all(struct thread *thread, uint32_t flags);
void lock_if_asked(uint64_t start, uint64_t size);
void forget_locking(void);

/* seccomp.c */
int64_t confine(struct thread *thread, uint64_t number, const uint64_t arguments[6]);
void enforce_strict_mode(uint64_t number);

/* user_dispatch.c */
int64_t set_user_dispatch(struct thread *thread, const uint64_t arguments[6]);
bool dispatch_to_program(struct thread *thread, uint64_t next);

/* signals.c and frames.c */
void take_over_signals(struct actions *actions);
void install_action(int number, const struct action *action);
stack_t signal_stack_of(struct thread *thread);
void write_context(struct thread *thread, struct sigcontext *registers, uint64_t floats);
void set_kernel_mask(uint64_t mask);
void settle_mask(struct thread *thread);
void release_held(struct thread *thread);
bool lend_held(struct thread *thread);
bool is_fatal(int number);
void raise_fault(struct thread *thread, int number, int code, uint64_t address);
int64_t change_action(struct thread *thread, const uint64_t arguments[6]);
int64_t change_mask(struct thread *thread, const uint64_t arguments[6]);
int64_t change_alternate_stack(struct thread *thread, const uint64_t arguments[6]);
_Noreturn void deliver(struct thread *thread);
int64_t return_from_signal(struct thread *thread);

/* threads.c */
extern uint32_t thread_count; /* without those that only borrow the memory */
void park(struct thread *thread);
/* Brings a thread to its signal handler. False if it has gone. */
bool nudge(const struct ug_guest *guest);
bool release_borrowers(void);
int64_t clone(struct thread *thread, uint64_t number, const uint64_t arguments[6]);

/* ending.c */
int64_t execute(struct thread *thread, uint64_t number, const uint64_t arguments[6]);
void leave(struct thread *thread, uint64_t number, uint64_t status);
_Noreturn void die(struct thread *thread, const siginfo_t *info);

/* calls.c */
void return_from_call(struct ug_guest *guest, uint64_t next, uint64_t result);
int64_t pass_on(struct thread *thread, uint64_t number, const uint64_t arguments[6]);

#pragma GCC visibility pop
