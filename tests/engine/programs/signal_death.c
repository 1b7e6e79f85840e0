// Children die of four different signals, then the program itself dies of SIGTERM, as intended.
// build: -O2
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void execute_undefined(void)
{
    __builtin_trap();
}

static void kill_self(void)
{
    raise(SIGKILL);
}

static void write_to_broken_pipe(void)
{
    int channel[2];
    signal(SIGPIPE, SIG_DFL);
    if (pipe(channel) == 0 && close(channel[0]) == 0)
        _exit(write(channel[1], "x", 1) == 1);
}

static int dies_of(int expected, void (*doom)(void))
{
    pid_t child = fork();
    if (child == 0) {
        doom();
        _exit(0);
    }
    int status = 0;
    waitpid(child, &status, 0);
    int actual = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    printf("expected signal %d, got %d\n", expected, actual);
    return actual == expected;
}

static void raise_again(int number)
{
    raise(number);
}

int main(void)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!dies_of(SIGILL, execute_undefined) || !dies_of(SIGABRT, abort) || !dies_of(SIGKILL, kill_self) ||
        !dies_of(SIGPIPE, write_to_broken_pipe))
        return 1;

    struct sigaction once = {.sa_handler = raise_again, .sa_flags = SA_RESETHAND};
    sigaction(SIGTERM, &once, NULL);
    raise(SIGTERM);
    puts("survived");
    return 1;
}
