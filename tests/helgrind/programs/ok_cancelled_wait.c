// A thread that is cancelled in a wait has the mutex again when its handler runs.
// build: -pthread
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static int waiters;

static void leave(void *unused)
{
    waiters--;
    pthread_mutex_unlock(&lock);
}

static void *wait_for_ever(void *unused)
{
    pthread_mutex_lock(&lock);
    pthread_cleanup_push(leave, NULL);
    for (waiters++;;)
        pthread_cond_wait(&never, &lock);
    pthread_cleanup_pop(0);
}

int main(void)
{
    for (int round = 0; round < 3; round++) {
        pthread_t thread;
        pthread_create(&thread, NULL, wait_for_ever, NULL);
        for (int seen = 0; !seen; pthread_mutex_unlock(&lock)) {
            pthread_mutex_lock(&lock);
            seen = waiters;
        }
        pthread_cancel(thread);
        pthread_join(thread, NULL);
    }
    return waiters;
}
