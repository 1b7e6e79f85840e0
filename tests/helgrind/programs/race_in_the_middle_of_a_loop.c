// A loop fills an array, of which another thread reads one element.
// build: -O1 -pthread
#include <pthread.h>
#include <unistd.h>

static int cells[5000];

static void *fill(void *unused)
{
    for (int i = 0; i < 5000; i++)
        cells[i] = i; // expect: Race
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, fill, NULL);
    usleep(100 * 1000);
    volatile int seen = cells[3001]; // expect: Race
    pthread_join(thread, NULL);
    return 0;
}
