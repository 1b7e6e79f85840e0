// clone3 makes a process, and clone one that shares memory and runs on a stack of its own.
// build: -O1
#define _GNU_SOURCE
#include <linux/sched.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static char stack[1 << 16];
static volatile int shared;

static int share(void *value)
{
    return shared = (long)value;
}

int main(void)
{
    int status;
    struct clone_args arguments = {.exit_signal = SIGCHLD};
    long child = syscall(SYS_clone3, &arguments, sizeof arguments);
    if (child == 0)
        _exit(7);
    if (child > 0 && waitpid(child, &status, 0))
        printf("%d\n", WEXITSTATUS(status));
    waitpid(clone(share, stack + sizeof stack, CLONE_VM | SIGCHLD, (void *)9), &status, 0);
    printf("%d %d\n", WEXITSTATUS(status), shared);
}
