// Two threads pass a turn back and forth by spinning, which crawls unless they run in parallel.
// build: -O2 -pthread
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>

enum { TURNS = 50000 };
static atomic_long turn;
static long total;
static cpu_set_t allowed;

// Takes every other allowed processor, so that the two threads never wait on the same one.
static void keep_to_half(long half)
{
    cpu_set_t mine;
    CPU_ZERO(&mine);
    for (int processor = 0, seen = 0; processor < CPU_SETSIZE; processor++)
        if (CPU_ISSET(processor, &allowed) && seen++ % 2 == half)
            CPU_SET(processor, &mine);
    sched_setaffinity(0, sizeof mine, &mine);
}

static void *take_turns(void *first)
{
    int parallel = CPU_COUNT(&allowed) > 1;
    if (parallel)
        keep_to_half((long)first);
    for (long mine = (long)first; mine < TURNS; mine += 2) {
        while (atomic_load_explicit(&turn, memory_order_acquire) != mine)
            if (!parallel)
                sched_yield();
        total += mine;
        atomic_store_explicit(&turn, mine + 1, memory_order_release);
    }
    return NULL;
}

int main(void)
{
    sched_getaffinity(0, sizeof allowed, &allowed);
    pthread_t partner;
    pthread_create(&partner, NULL, take_turns, (void *)1);
    take_turns((void *)0);
    pthread_join(partner, NULL);

    printf("total %ld\n", total);
    return total != (long)TURNS * (TURNS - 1) / 2;
}
