// Blocking system calls restart under SA_RESTART and fail with EINTR where the kernel says so.
// build: -O2
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

static int channel[2], failures;
static volatile sig_atomic_t ticks_until_write;

static void on_tick(int number)
{
    (void)number;
    if (ticks_until_write > 0 && --ticks_until_write == 0 && write(channel[1], "x", 1) != 1)
        _exit(2);
}

static void start_ticking(int flags)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_tick, .sa_flags = flags}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 3000}, {0, 3000}}, NULL);
}

static void check(const char *what, int holds)
{
    printf("%s: %s\n", what, holds ? "ok" : "FAILED");
    failures += !holds;
}

int main(void)
{
    char byte = 0;
    if (pipe(channel))
        return 2;

    start_ticking(0);
    check("read is interrupted", read(channel[0], &byte, 1) == -1 && errno == EINTR);

    start_ticking(SA_RESTART);
    ticks_until_write = 5;
    check("read restarts", read(channel[0], &byte, 1) == 1 && byte == 'x');

    struct timespec left = {0};
    int slept = nanosleep(&(struct timespec){.tv_sec = 100}, &left);
    check("nanosleep never restarts", slept == -1 && errno == EINTR);
    check("nanosleep reports the time left", left.tv_sec > 50 && left.tv_sec <= 100);

    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    close(channel[0]);
    close(channel[1]);
    return failures;
}
