// Neither a handler nor pushf sees the trap flag, even if a signal comes on the way to a system call.
// build: -O1
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

#define TRAP_FLAG 0x100

static volatile int signals, with_flag;

static void on_alarm(int number, siginfo_t *info, void *context)
{
    signals++;
    with_flag += !!(((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] & TRAP_FLAG);
}

int main(void)
{
    sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_alarm, .sa_flags = SA_SIGINFO}, NULL);
    while (signals < 50) {
        int before = signals;
        setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 200}, NULL);
        while (signals == before) {
            long number = SYS_getppid;
            short flags;
            __asm__ volatile(".rept 40; pause; .endr; pushfw; popw %0" : "=r"(flags));
            with_flag += !!(flags & TRAP_FLAG);
            __asm__ volatile(".rept 40; pause; .endr; syscall" : "+a"(number) : : "rcx", "r11");
        }
    }
    printf("%d\n", with_flag);
}
