// A thread overflows its stack three times and recovers by siglongjmp from an alternate stack.
// build: -O2 -pthread
// unchecked: runs into the stack's guard page on purpose
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>

static char alternate[1 << 16];
static sigjmp_buf recovery;
static volatile sig_atomic_t recovered, handled_on_alternate;

static void on_overflow(int number)
{
    stack_t current;
    sigaltstack(NULL, &current);
    uintptr_t offset = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)alternate;
    handled_on_alternate += (current.ss_flags & SS_ONSTACK) && offset < sizeof alternate;
    siglongjmp(recovery, number);
}

__attribute__((noipa)) static long descend(long remaining)
{
    volatile long frame[32];
    frame[0] = remaining;
    return remaining ? descend(remaining - 1) + frame[0] : 0;
}

static void *overflow_repeatedly(void *unused)
{
    sigaltstack(&(stack_t){.ss_sp = alternate, .ss_size = sizeof alternate}, NULL);
    for (volatile int round = 0; round < 3; round++) {
        if (sigsetjmp(recovery, 1) == 0)
            descend(1L << 40);
        else
            recovered += descend(10) == 55;
    }
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    return unused;
}

int main(void)
{
    struct sigaction action = {.sa_handler = on_overflow, .sa_flags = SA_ONSTACK};
    sigaction(SIGSEGV, &action, NULL);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    pthread_t thread;
    pthread_create(&thread, &attributes, overflow_repeatedly, NULL);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&attributes);

    printf("recovered %d, on the alternate stack %d\n", recovered, handled_on_alternate);
    return recovered != 3 || handled_on_alternate != 3;
}
