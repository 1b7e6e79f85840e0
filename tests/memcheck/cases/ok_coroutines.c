// Coroutines on stacks in the heap, in a mapping and in a frame, which are then used for other things.
// variant: -O0
// variant: -O2
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { SIZE = 1 << 15, COUNT = 5 };

static ucontext_t home, contexts[COUNT];
static jmp_buf home_place, places[COUNT];
static long total;

static void count(int number)
{
    char text[40];
    for (int round = 0;; round++) {
        snprintf(text, sizeof text, "%d", round * number);
        if (round < 3)
            swapcontext(&contexts[number], round ? &home : &contexts[(number + 1) % COUNT]);
        else if (!_setjmp(places[number]))
            _longjmp(home_place, 1);
        total += atoi(text);
    }
}

static void handle(int number)
{
    char text[40];
    total += snprintf(text, sizeof text, "%d", number);
}

int main(void)
{
    char in_frame[2][SIZE];
    char *stacks[COUNT] = {malloc(SIZE), malloc(SIZE), in_frame[0], in_frame[1],
                           mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)};
    for (int number = 0; number < COUNT; number++) {
        getcontext(&contexts[number]);
        contexts[number].uc_stack = (stack_t){.ss_sp = stacks[number], .ss_size = SIZE};
        makecontext(&contexts[number], (void (*)(void))count, 1, number);
    }
    for (volatile int turn = 0; turn < 8 * COUNT; turn++)
        if (!_setjmp(home_place)) {
            static int started[COUNT];
            if (started[turn % COUNT])
                _longjmp(places[turn % COUNT], 1);
            started[turn % COUNT] = 1;
            for (;;)
                swapcontext(&home, &contexts[turn % COUNT]);
        }
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, NULL);
    for (int number = 0; number < COUNT; number++) {
        sigaltstack(&(stack_t){.ss_sp = stacks[number], .ss_size = SIZE}, NULL);
        raise(SIGUSR1);
        total += strlen(memset(stacks[number], 0, SIZE));
    }
    printf("%ld\n", total);
    free(stacks[0]), free(stacks[1]);
}
