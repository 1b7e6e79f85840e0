// A filter that allows few calls, and the strict mode, judge the program's calls and no others.
// build: -O1
#define _GNU_SOURCE
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##call, 0, 1), BPF_STMT(BPF_RET, action)

static void say(const char *what, long number)
{
    char line[64];
    write(1, line, snprintf(line, sizeof line, "%s %ld\n", what, number));
}

static void trapped(int number, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    say("at the call", info->si_call_addr == (void *)registers[REG_RIP]);
    registers[REG_RAX] = number + info->si_syscall;
}

static void filtered(void)
{
    struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),      ON(write, SECCOMP_RET_ALLOW),
                                  ON(rt_sigreturn, SECCOMP_RET_ALLOW),        ON(getppid, SECCOMP_RET_TRAP),
                                  ON(munmap, SECCOMP_RET_ERRNO | 1),          ON(fork, SECCOMP_RET_ERRNO | 1),
                                  BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS)};
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = trapped, .sa_flags = SA_SIGINFO}, NULL);
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    say("filter", prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
                        &(struct sock_fprog){sizeof steps / sizeof *steps, steps}, 0, 0));
    say("getppid", getppid());
    say("munmap", syscall(SYS_munmap, 1 << 20, 4096));
    say("fork", syscall(SYS_fork));
}

static void strict(void)
{
    say("strict", prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT, 0, 0, 0));
}

static void in_a_child(void (*confine)(void))
{
    int status;
    if (!fork()) {
        confine();
        getpid();
        _exit(0);
    }
    wait(&status);
    say("signal", WTERMSIG(status));
}

int main(void)
{
    in_a_child(filtered);
    in_a_child(strict);
}
