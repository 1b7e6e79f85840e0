// With the alignment-check flag set, aligned code runs, generated code too, and a misaligned load faults.
// build: -O1 -Wl,-z,now
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

#define CHANGE_FLAGS(how)                                                                                    \
    __asm__ volatile("lea -128(%rsp), %rsp; pushf; " how ", (%rsp); popf; lea 128(%rsp), %rsp")
static sigjmp_buf back;
static long words[2];

static void on_bus_error(int number)
{
    CHANGE_FLAGS("andl $~0x40000");
    siglongjmp(back, number);
}

int main(void)
{
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page + 3, "\x90\x90\x90\x90\x90\x90\x90\x90\x90\x9c\x58\xc3", 12); // nops; pushf; pop %rax; ret
    signal(SIGBUS, on_bus_error);
    volatile long flags = 0;
    int number = sigsetjmp(back, 1);
    if (!number) {
        CHANGE_FLAGS("orl $0x40000");
        flags = ((long (*)(void))(page + 3))();
        __asm__ volatile("mov 1(%0), %%rax" : : "r"(words) : "rax");
    }
    printf("%lx %d\n", flags & 0x40000, number);
}
