// A cycle of three locks, an unlock by the wrong thread, and the destruction of a held lock.
// build: -pthread
#include <pthread.h>

static pthread_mutex_t locks[5];

static void *unlock(void *lock)
{
    pthread_mutex_unlock(lock); // expect: UnlockForeign
    return NULL;
}

int main(void)
{
    for (int i = 0; i < 3; i++) {
        pthread_mutex_lock(&locks[i]);
        pthread_mutex_lock(&locks[(i + 1) % 3]); // expect: LockOrder
        pthread_mutex_unlock(&locks[(i + 1) % 3]);
        pthread_mutex_unlock(&locks[i]);
    }
    pthread_t thread;
    pthread_mutex_lock(&locks[3]);
    pthread_create(&thread, NULL, unlock, &locks[3]);
    pthread_join(thread, NULL);
    pthread_mutex_lock(&locks[4]);
    pthread_mutex_destroy(&locks[4]); // expect: Misc
    pthread_mutex_unlock(&locks[4]);
    return 0;
}
