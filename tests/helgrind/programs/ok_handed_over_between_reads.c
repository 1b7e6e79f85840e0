// A word that was read with no lock is handed over, and from then on has one. Its neighbour, read at the same
// place just before the handing over, stays shared.
// build: -pthread
// lockset-only
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

static volatile long values[2], visits[2], step;
static sem_t read_for_main, read_for_writer;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, step_lock = PTHREAD_MUTEX_INITIALIZER;

/* To Eraser, this orders nothing. */
static void await_step(long wanted, long added)
{
    for (int is_there = 0; !is_there; sched_yield()) {
        pthread_mutex_lock(&step_lock);
        if ((is_there = step >= wanted))
            step += added;
        pthread_mutex_unlock(&step_lock);
    }
}

static void *reader(void *turn)
{
    await_step((long)turn, 0);
    for (int index = 0; index < 2; index++)
        (void)values[index];
    sem_post(&read_for_main);
    sem_post(&read_for_writer);
    await_step(0, 1);
    return 0;
}

static void *writer(void *unused)
{
    sem_wait(&read_for_writer), sem_wait(&read_for_writer);
    await_step(3, 0);
    pthread_mutex_lock(&lock);
    values[1] = 1;
    pthread_mutex_unlock(&lock);
    return 0;
}

int main(void)
{
    pthread_t threads[3];
    sem_init(&read_for_main, 0, 0), sem_init(&read_for_writer, 0, 0);
    for (long index = 0; index < 3; index++)
        pthread_create(&threads[index], 0, index < 2 ? reader : writer, (void *)index);
    await_step(2, 0);
    pthread_mutex_lock(&lock);
    for (int index = 0; index < 2; index++) {
        sched_yield();
        visits[index]++;
        (void)values[index];
        if (index == 0)
            sem_wait(&read_for_main), sem_wait(&read_for_main);
    }
    pthread_mutex_unlock(&lock);
    await_step(0, 1);
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], 0);
}
