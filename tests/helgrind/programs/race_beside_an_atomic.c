// Each thread uses an atomic of its own, and the allocator, neither of which orders their updates.
// build: -pthread
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

static atomic_int counters[2];
static int total;

static void *add(void *counter)
{
    ++*(atomic_int *)counter;
    free(malloc(8));
    total++; // expect: Race
    free(malloc(8));
    ++*(atomic_int *)counter;
    return NULL;
}

int main(void)
{
    pthread_t threads[2];
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, add, &counters[i]);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], NULL);
    return 0;
}
