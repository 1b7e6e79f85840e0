// A semaphore and a pipe hand data over, detached threads reuse stacks, and all print to one stream.
// build: -pthread -fno-builtin
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <unistd.h>

static sem_t done;
static FILE *sink;
static int ends[2], value;
static __thread int own;

static void *work(void *through_pipe)
{
    char text[32];
    snprintf(text, sizeof text, "%d", ++value);
    through_pipe ? write(ends[1], "", 1) : sem_post(&done);
    own = text[0];
    fprintf(sink, "%s\n", text);
    fflush(sink);
    return NULL;
}

int main(void)
{
    sem_init(&done, 0, 0);
    pipe(ends);
    sink = fopen("/dev/null", "w");
    for (long i = 0; i < 20; i++) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, (void *)(i % 2));
        pthread_detach(thread);
        i % 2 ? read(ends[0], &(char){0}, 1) : sem_wait(&done);
        usleep(1000);
    }
    return value != 20;
}
