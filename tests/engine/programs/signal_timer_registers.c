// Timer signals interrupt a tight loop without disturbing its registers, carry flag or RIP.
// build: -O2
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>
#include <ucontext.h>

extern const char spin_begin[], spin_end[];
static volatile sig_atomic_t spinning, ticks, strays;

static void on_tick(int number, siginfo_t *info, void *context)
{
    const char *rip = (const char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    if (!spinning || info->si_signo != number)
        return;
    if (rip < spin_begin || rip >= spin_end)
        strays++;
    ticks++;
    __asm__ volatile("pcmpeqd %%xmm1, %%xmm1; pxor %%xmm2, %%xmm2; clc" ::: "xmm1", "xmm2");
}

int main(void)
{
    struct sigaction action = {.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO};
    sigaction(SIGALRM, &action, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);

    unsigned long laps = 0, carries = 0, vector_laps;
    __asm__ volatile(
        "   pxor %%xmm1, %%xmm1\n"
        "   movq %[one], %%xmm2\n"
        "spin_begin:\n"
        "   movl $1, %[spinning]\n"
        "1: stc\n"
        "   inc %[laps]\n"
        "   paddq %%xmm2, %%xmm1\n"
        "   jmp 2f\n"
        "2: adc $0, %[carries]\n"
        "   cmpl $60, %[ticks]\n"
        "   jl 1b\n"
        "   movl $0, %[spinning]\n"
        "spin_end:\n"
        "   movq %%xmm1, %[vector]\n"
        : [laps] "+r"(laps), [carries] "+r"(carries), [vector] "=r"(vector_laps), [spinning] "=m"(spinning)
        : [one] "r"(1L), [ticks] "m"(ticks)
        : "xmm1", "xmm2", "memory");
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);

    printf("carry kept: %d\n", carries == laps);
    printf("vector kept: %d\n", vector_laps == laps);
    printf("interrupted outside the loop: %d\n", strays);
    return carries != laps || vector_laps != laps || strays;
}
