// A handler whose stack is a local array sets a variable in a deeper frame, and returns or jumps there.
// variant: -O0
// variant: -O2
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>

static volatile int *volatile answer;
static volatile int jumps;
static sigjmp_buf place;

static void handle(int number)
{
    *answer = number;
    if (jumps)
        siglongjmp(place, 1);
}

__attribute__((noinline)) static void ask(void)
{
    volatile int number, kept = 7;
    answer = &number;
    if (!sigsetjmp(place, 1))
        raise(SIGUSR1);
    printf("%d %d\n", *answer, kept);
    answer = NULL;
}

int main(void)
{
    char room[1 << 15];
    sigaltstack(&(stack_t){.ss_sp = room, .ss_size = sizeof room}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, NULL);
    for (int round = 0; round < 4; round++) {
        jumps = round % 2;
        ask();
    }
    return 0;
}
