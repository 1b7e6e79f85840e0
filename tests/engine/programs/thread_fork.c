// Several threads fork at once, and each child runs code its parent never ran before it execs.
// build: -O2 -pthread
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 4, FORKS = 5 };
static atomic_int prepared, correct;
static _Thread_local long identity;
static pthread_barrier_t all_started;

static void on_prepare(void)
{
    prepared++;
}

__attribute__((noipa)) static long fibonacci(long n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

static void run_child(void)
{
    char command[] = "exit ?";
    command[5] = (char)('0' + identity + fibonacci(18) - 2584);
    execl("/bin/sh", "sh", "-c", command, (char *)NULL);
    _exit(99);
}

static void *fork_repeatedly(void *id)
{
    identity = (long)id;
    pthread_barrier_wait(&all_started);
    for (int i = 0; i < FORKS; i++) {
        pid_t child = fork();
        if (child == 0)
            run_child();
        int status;
        if (waitpid(child, &status, 0) == child && WIFEXITED(status))
            correct += WEXITSTATUS(status) == identity;
    }
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    pthread_atfork(on_prepare, NULL, NULL);
    pthread_barrier_init(&all_started, NULL, THREADS);
    for (long i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, fork_repeatedly, (void *)(i + 1));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&all_started);

    printf("prepared %d, correct %d\n", prepared, correct);
    return prepared != THREADS * FORKS || correct != THREADS * FORKS;
}
