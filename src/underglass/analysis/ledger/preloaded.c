/* What the controller does under ptrace, and a preloaded library must do for itself. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>

#include "ledger.h"

#define SA_RESTORER 0x04000000

/* The operators */

static bool is_beside(const void *one, const void *other)
{
    Dl_info first, second;
    return one && other && dladdr(one, &first) && dladdr(other, &second) &&
           first.dli_fbase == second.dli_fbase;
}

static __attribute__((noinline)) bool look_for_operators(void)
{
    static const char *const names[] = {"_ZnwmRKSt9nothrow_t", "_ZnamRKSt9nothrow_t",
                                        "_ZnwmSt11align_val_tRKSt9nothrow_t",
                                        "_ZnamSt11align_val_tRKSt9nothrow_t"};
    void *allocate = dlsym(RTLD_NEXT, "malloc");
    if (is_beside(allocate, dlsym(RTLD_NEXT, "gnu_get_libc_version")))
        return false;
    for (size_t form = 0; form < sizeof names / sizeof *names; form++) {
        void *function = dlsym(RTLD_NEXT, names[form]);
        ug_ledger.nothrow[form] = is_beside(allocate, function) ? (uint64_t)function : 0;
    }
    dlerror();
    return ug_ledger.nothrow[0];
}

bool ug_find_operators(void)
{
    static enum { UNKNOWN, OTHERS, ALLOCATORS } whose;
    if (ug_unlikely(__atomic_load_n(&whose, __ATOMIC_ACQUIRE) == UNKNOWN))
        __atomic_store_n(&whose, look_for_operators() ? ALLOCATORS : OTHERS, __ATOMIC_RELEASE);
    return whose == ALLOCATORS;
}

/* Stopping the other threads at the end. The kernel puts each one's registers on its stack. */

static struct ug_standing parked[UG_MOST_PARKED];
static struct ug_thread *ending_thread;

static void pause_for(int64_t milliseconds)
{
    const int64_t time[2] = {milliseconds / 1000, milliseconds % 1000 * 1000 * 1000};
    ug_syscall(SYS_nanosleep, (uint64_t)time, 0, 0, 0);
}

static void park(int number, siginfo_t *information, void *context)
{
    (void)number, (void)information;
    struct walker *walker = known_walker();
    if (walker && walker->area.is_moving) /* the controller will ask again */
        return;
    uint64_t index = __atomic_fetch_add(&ug_ledger.parked_count, 1, __ATOMIC_SEQ_CST);
    if (index < UG_MOST_PARKED) {
        parked[index] = (struct ug_standing){.sp = (uint64_t)context, .thread_pointer = ug_thread_pointer()};
        __atomic_store_n(&parked[index].tid, ug_syscall(SYS_gettid, 0, 0, 0, 0), __ATOMIC_RELEASE);
    }
    /* The process should be gone before the signal shows. But what is left of exit may need a lock of ours.
     */
    do
        pause_for(1000);
    while (__atomic_load_n(&ending_thread->busy, __ATOMIC_ACQUIRE));
    pause_for(1000);
}

void ug_return_from_signal(void);

void ug_prepare_parking(void)
{
    const uint64_t action[] = {(uint64_t)park, SA_SIGINFO | SA_RESTART | SA_RESTORER,
                               (uint64_t)ug_return_from_signal, UINT64_MAX};
    ending_thread = ug_this_thread();
    ug_ledger.parked = (uint64_t)parked;
    ug_syscall(SYS_rt_sigaction, UG_PARKING_SIGNAL, (uint64_t)action, 0, sizeof action[3]);
}

/* The C library's own calls of exit and _exit are not seen. */

typedef int main_function(int, char **, char **);
static main_function *programs_main;

static int run_main(int count, char **arguments, char **environment)
{
    exit(programs_main(count, arguments, environment));
}

UG_HOOK(int, __libc_start_main, main_function *main, int count, char **arguments, void *start, void *finish,
        void *linker_finish, void *stack)
{
    programs_main = main;
    return UG_ORIGINAL(run_main, count, arguments, start, finish, linker_finish, stack);
}

static void at_end(void)
{
    __builtin_unwind_init(); /* puts the callee-saved registers above the variable */
    struct ug_standing standing = {.tid = ug_syscall(SYS_gettid, 0, 0, 0, 0),
                                   .sp = (uint64_t)&standing,
                                   .thread_pointer = ug_thread_pointer()};
    ug_end(&standing);
}

static void at_exit(int status, void *nothing)
{
    (void)status, (void)nothing;
    at_end();
}

/* This comes before the linker registers the destructors, so its handler runs after them. */
static __attribute__((constructor)) void start(void)
{
    on_exit(at_exit, NULL);
}
