// The only pointer to a block is deep in the stack of a thread that has ended, and is still mapped.
// build: -pthread
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { SIZE = 1 << 18 };

static void *work(void *unused)
{
    char *volatile pointers[1400];
    pointers[0] = malloc(33); // expect: Leak_DefinitelyLost
    return pointers[0] ? unused : NULL;
}

int main(void)
{
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    void *stack = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pthread_attr_setstack(&attributes, stack, SIZE);
    pthread_create(&thread, &attributes, work, NULL);
    return pthread_join(thread, NULL);
}
