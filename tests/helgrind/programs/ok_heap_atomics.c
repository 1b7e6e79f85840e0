// Release stores and acquire loads on the heap, which only the debug information shows to be atomic.
// build: -O2 -pthread
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

struct ring {
    atomic_uint head, tail;
    int items[4];
};

static void *produce(void *argument)
{
    struct ring *ring = argument;
    for (unsigned i = 0; i < 200; i++) {
        while (i - atomic_load_explicit(&ring->tail, memory_order_acquire) == 4)
            sched_yield();
        ring->items[i % 4] = i;
        atomic_store_explicit(&ring->head, i + 1, memory_order_release);
    }
    return NULL;
}

int main(void)
{
    struct ring *ring = calloc(1, sizeof *ring);
    pthread_t producer;
    int total = 0;
    pthread_create(&producer, NULL, produce, ring);
    for (unsigned i = 0; i < 200; i++) {
        while (atomic_load_explicit(&ring->head, memory_order_acquire) == i)
            sched_yield();
        total += ring->items[i % 4];
        atomic_store_explicit(&ring->tail, i + 1, memory_order_release);
    }
    pthread_join(producer, NULL);
    return total != 19900;
}
