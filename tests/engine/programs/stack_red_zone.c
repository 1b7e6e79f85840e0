// A leaf keeps all 128 red-zone bytes across indirect jumps, a system call and a signal handler.
// build: -O2
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static volatile sig_atomic_t handled;

// Stores 1..16 below the stack pointer, calls kill(process, number), and sums what is there.
long sum_red_zone(pid_t process, int number);
__asm__(".text\n"
        ".type sum_red_zone, @function\n"
        "sum_red_zone:\n"
        "   mov $16, %ecx\n"
        "1: mov %rcx, -136(%rsp,%rcx,8)\n"
        "   dec %ecx\n"
        "   jnz 1b\n"
        "   lea 2f(%rip), %rdx\n"
        "   jmp *%rdx\n"
        "   ud2\n"
        "2: mov $62, %eax\n"
        "   syscall\n"
        "   mov $16, %ecx\n"
        "3: add -136(%rsp,%rcx,8), %rax\n"
        "   dec %ecx\n"
        "   jnz 3b\n"
        "   ret\n"
        ".size sum_red_zone, . - sum_red_zone\n");

static void use_some_stack(int number)
{
    volatile char scratch[512];
    for (size_t i = 0; i < sizeof scratch; i++)
        scratch[i] = (char)number;
    handled++;
}

int main(void)
{
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = use_some_stack}, NULL);
    int intact = 0;
    for (int round = 0; round < 400; round++)
        intact += sum_red_zone(getpid(), round % 2 ? SIGUSR1 : 0) == 136;
    printf("intact %d, handled %d\n", intact, handled);
    return intact != 400 || handled != 200;
}
