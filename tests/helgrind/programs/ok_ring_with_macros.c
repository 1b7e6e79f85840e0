// A queue on the heap has plain indices, which macros load and store atomically.
// build: -O2 -pthread
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#define GET(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define PUBLISH(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define PUT(place, value) PUBLISH(&(place), value)

struct ring {
    unsigned head, tail, slots[4];
};

static void *produce(void *argument)
{
    struct ring *ring = argument;
    for (unsigned i = 0; i < 100; i++) {
        while (i - GET(ring->tail) == 4)
            sched_yield();
        ring->slots[i % 4] = i;
        PUT(ring->head, i + 1);
    }
    return NULL;
}

int main(void)
{
    struct ring *ring = calloc(1, sizeof *ring);
    pthread_t producer;
    unsigned sum = 0;
    pthread_create(&producer, NULL, produce, ring);
    for (unsigned i = 0; i < 100; i++) {
        while (GET(ring->head) == i)
            sched_yield();
        sum += ring->slots[i % 4];
        PUT(ring->tail, i + 1);
    }
    pthread_join(producer, NULL);
    return sum != 4950;
}
