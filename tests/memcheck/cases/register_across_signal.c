// An undefined register is still so after a handler, which itself starts with defined ones.
// build: -O1
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile int sink;

static void handle(int number)
{
    if (number)
        sink++;
}

int main(void)
{
    long *unset = malloc(8), value = *(volatile long *)unset, call = SYS_kill;
    signal(SIGUSR1, handle);
    __asm__ volatile("syscall" : "+a"(call), "+b"(value) : "D"(getpid()), "S"(SIGUSR1) : "rcx", "r11");
    if (value) // expect: UninitCondition
        sink++;
    free(unset);
}
