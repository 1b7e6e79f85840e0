// The first thread ends, and the last one loads a library and ends the process.
// build: -O1 -pthread -ldl
// unchecked: the last thread's own storage is still allocated
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static void *last(void *first)
{
    pthread_join((pthread_t)first, NULL);
    printf("%.3f\n", ((double (*)(double))dlsym(dlopen("libm.so.6", RTLD_NOW), "sin"))(1));
    return NULL;
}

int main(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, last, (void *)pthread_self());
    pthread_exit(NULL);
}
