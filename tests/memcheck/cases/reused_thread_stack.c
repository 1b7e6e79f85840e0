// Each thread reads a dead frame. The second gets the stack of the first.
// build: -pthread
#include <pthread.h>

static int *volatile remembered;
static volatile int sink;

static void fill(void)
{
    int numbers[500];
    for (int index = 0; index < 500; index++)
        numbers[index] = index;
    remembered = numbers;
}

static void *work(void *is_first)
{
    fill();
    if (is_first)
        sink = remembered[3]; // expect: InvalidRead
    else
        sink = remembered[4]; // expect: InvalidRead
    return NULL;
}

int main(void)
{
    pthread_t thread;
    for (int round = 0; round < 2; round++) {
        pthread_create(&thread, NULL, work, round ? NULL : &thread);
        pthread_join(thread, NULL);
    }
    return 0;
}
