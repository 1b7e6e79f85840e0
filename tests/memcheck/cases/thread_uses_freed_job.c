// A worker reads a job that the main thread has freed, and branches on an unset local of its own.
// build: -pthread
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

struct job {
    char name[24];
    int priority;
};

static sem_t start;
static volatile int sink;

static void *work(void *argument)
{
    struct job *job = argument;
    int retries[4];
    retries[0] = 0;
    sem_wait(&start);
    sink = job->priority;        // expect: InvalidRead
    if (retries[2] > retries[0]) // expect: UninitCondition
        sink++;
    return NULL;
}

int main(void)
{
    pthread_t worker;
    struct job *job = calloc(1, sizeof *job);
    sem_init(&start, 0, 0);
    pthread_create(&worker, NULL, work, job);
    free(job);
    sem_post(&start);
    pthread_join(worker, NULL);
    return 0;
}
