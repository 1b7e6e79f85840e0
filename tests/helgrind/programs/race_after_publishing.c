// The flag is raised before the data is written, and before the reader first looks.
// build: -O2 -pthread
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static atomic_int ready;
static int data;

static void *publish(void *unused)
{
    atomic_store_explicit(&ready, 1, memory_order_release);
    usleep(1);
    data = 1; // expect: Race
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, publish, NULL);
    do
        usleep(100 * 1000);
    while (!atomic_load_explicit(&ready, memory_order_acquire));
    int seen = data; // expect: Race
    pthread_join(thread, NULL);
    return seen > 1;
}
