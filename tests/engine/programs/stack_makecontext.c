// A ring of makecontext coroutines on heap stacks switch directly to one another from deep calls.
// build: -O2
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

enum { COROUTINES = 4, LAPS = 200, STACK_SIZE = 64 << 10 };
static ucontext_t home, ring[COROUTINES];
static int expected_next, out_of_order;
static long totals[COROUTINES];

__attribute__((noipa)) static long yield_from_depth(int id, int depth)
{
    volatile long kept = id + 1;
    if (depth > 0)
        return yield_from_depth(id, depth - 1) + kept;
    out_of_order += id != expected_next;
    expected_next = (id + 1) % COROUTINES;
    swapcontext(&ring[id], &ring[expected_next]);
    return kept;
}

static void run(int id)
{
    for (int lap = 0; lap < LAPS; lap++)
        totals[id] += yield_from_depth(id, 2 * id);
}

static void prepare(int id, void *stack)
{
    getcontext(&ring[id]);
    ring[id].uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_SIZE};
    ring[id].uc_link = id + 1 < COROUTINES ? &ring[id + 1] : &home;
    makecontext(&ring[id], (void (*)(void))run, 1, id);
}

int main(void)
{
    void *stacks[COROUTINES];
    for (int id = 0; id < COROUTINES; id++)
        prepare(id, stacks[id] = malloc(STACK_SIZE));
    swapcontext(&home, &ring[0]);

    int wrong = out_of_order;
    for (int id = 0; id < COROUTINES; id++) {
        printf("coroutine %d: %ld\n", id, totals[id]);
        wrong += totals[id] != LAPS * (id + 1) * (2 * id + 1);
        free(stacks[id]);
    }
    return wrong != 0;
}
