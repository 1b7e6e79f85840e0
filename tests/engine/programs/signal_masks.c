// Masks hold for the signals that faults raise too, and a call with its own mask lends that to the handler.
// build: -O1
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>

static void show(int number)
{
    sigset_t now;
    sigprocmask(SIG_BLOCK, NULL, &now);
    printf("%d under %lx\n", number, now.__val[0]);
}

int main(void)
{
    sigset_t set, during, pending;
    sigfillset(&set);
    sigemptyset(&during);
    sigaddset(&during, SIGHUP);
    signal(SIGSEGV, show);
    signal(SIGUSR1, show);
    sigprocmask(SIG_SETMASK, &set, NULL);
    raise(SIGUSR1);
    printf("%d\n", ppoll(NULL, 0, NULL, &during));
    show(0);
    raise(SIGSEGV);
    sigpending(&pending);
    printf("pending %lx\n", pending.__val[0]);
    printf("%d\n", sigsuspend(&during));
    raise(SIGTRAP);
    int number;
    sigwait(&set, &number);
    printf("waited for %d\n", number);
    raise(SIGSEGV);
    sigprocmask(SIG_SETMASK, &during, NULL);
    show(0);
}
