// A process exits, executes or is killed while its threads start children. No child is left hanging.
// build: -O1 -pthread
// unchecked: exits while a thread is running, whose storage is then possibly lost
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int started;

static void *keep_forking(void *unused)
{
    for (;; started = 1)
        if (!fork())
            _exit(0);
    return unused;
}

static void *spawn_slowly(void *unused)
{
    if (!vfork()) {
        started = 1;
        usleep(100000);
        write(1, "spawned\n", 8);
        _exit(0);
    }
    return unused;
}

static void end_during(void *(*work)(void *), char how)
{
    int ends[2], status;
    pipe(ends);
    if (!fork()) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, NULL);
        while (!started)
            usleep(100);
        if (how == 'x')
            execl("/bin/true", "true", NULL);
        if (how == 'k')
            raise(SIGKILL);
        _exit(0);
    }
    close(ends[1]);
    read(ends[0], &status, 1); // until all its children have gone too
    wait(&status);
    dprintf(1, "%c %d\n", how, status);
}

int main(void)
{
    end_during(spawn_slowly, 'e');
    end_during(spawn_slowly, 'x');
    end_during(keep_forking, 'e');
    end_during(keep_forking, 'k');
}
