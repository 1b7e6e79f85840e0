// Syscall user dispatch goes by the program's addresses and its selector, and ends at a fork.
// build: -O1
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile char selector;
static int at_the_call;

long passing(long number);
extern const char passing_end[];
__asm__("passing: mov %rdi, %rax; syscall; ret; passing_end:");

static void serve(int number, siginfo_t *info, void *context)
{
    selector = SYSCALL_DISPATCH_FILTER_ALLOW;
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    at_the_call = info->si_call_addr == (void *)registers[REG_RIP] && registers[REG_RAX] == info->si_syscall;
    registers[REG_RAX] = 1000 * info->si_code + info->si_syscall;
}

static int turn_on(void)
{
    return prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_ON, passing, passing_end - (char *)passing,
                 &selector);
}

static void in_a_child(int turns_on, char state)
{
    int status;
    if (!fork()) {
        if (turns_on)
            turn_on();
        selector = state;
        _exit(getuid() != passing(SYS_getuid));
    }
    wait(&status);
    printf("child %d\n", status & 0xff7f);
}

int main(void)
{
    sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = serve, .sa_flags = SA_SIGINFO}, NULL);
    printf("%d\n", prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 1, 0, 0));
    printf("%d\n", turn_on());
    selector = SYSCALL_DISPATCH_FILTER_BLOCK;
    long passed = passing(SYS_getuid), served = syscall(SYS_getppid);
    printf("%d %ld %d\n", passed == getuid(), served, at_the_call);
    in_a_child(0, SYSCALL_DISPATCH_FILTER_BLOCK);
    in_a_child(1, 7);
    signal(SIGSYS, SIG_IGN);
    in_a_child(1, SYSCALL_DISPATCH_FILTER_BLOCK);
}
