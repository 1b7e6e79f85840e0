/* Threads allocate, write, fork and take signals, and check their own results, until the input ends.
 * It prints "ready", then "alive" for each line of input, and "done". */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_long laps[64], signals;
static atomic_int is_over;
static int sink, forks_every;

static void on_signal(int number)
{
    int saved = errno;
    signals += write(sink, "signal", 6) == 6;
    errno = saved;
}

static void make_child(long lap)
{
    int status;
    pid_t child = fork();
    if (!child) {
        write(sink, "child", 5);
        if (lap % 3 == 0)
            execl("/proc/self/exe", "program", "0", NULL);
        _exit(7);
    }
    if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) != child || (WIFEXITED(status) && status != 7 << 8))
        abort();
    if (WIFSIGNALED(status))
        dprintf(2, "a child got signal %d\n", WTERMSIG(status));
}

static void *work(void *argument)
{
    atomic_long *count = argument;
    for (long lap = 1; !is_over; lap++, ++*count) {
        char *text = malloc(32 + lap % 100);
        sprintf(text, "%ld", lap);
        if (atol(text) != lap || write(sink, text, strlen(text)) != strlen(text))
            abort();
        free(text);
        if (lap % forks_every == 0)
            make_child(lap);
        usleep(500);
    }
    return NULL;
}

int main(int count, char **words)
{
    int thread_count = atoi(words[1]);
    if (!thread_count)
        return 7;
    forks_every = atoi(words[2]);
    sink = open("/dev/null", O_WRONLY);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    signal(SIGUSR1, on_signal), signal(SIGRTMIN, on_signal), signal(SIGWINCH, on_signal);
    pthread_t threads[64];
    for (int index = 0; index < thread_count; index++)
        pthread_create(&threads[index], NULL, work, &laps[index]);
    dprintf(1, "ready %d\n", getpid());
    for (char line[8]; fgets(line, sizeof line, stdin); dprintf(1, "alive %ld\n", (long)signals))
        for (int index = 0; index < thread_count; index++)
            for (long goal = laps[index] + 10; laps[index] < goal;)
                usleep(1000);
    is_over = 1;
    for (int index = 0; index < thread_count; index++)
        pthread_join(threads[index], NULL);
    dprintf(1, "done\n");
}
