// Each kind of fault gives the signal, code and addresses that it should.
// build: -O1
// unchecked: jumps and writes to bad addresses on purpose
#define _GNU_SOURCE
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

static sigjmp_buf back;
static char *origin;

static void on_fault(int number, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    long address = (char *)info->si_addr - origin;
    printf("signal %d code %d trap %lld at %+ld address %lx\n", number, info->si_code, registers[REG_TRAPNO],
           (char *)registers[REG_RIP] - origin, address >= 0 && address < 64 ? address : (long)info->si_addr);
    siglongjmp(back, 1);
}

#define TRY(code)                                                                                            \
    if (!sigsetjmp(back, 1))                                                                                 \
    __asm__ volatile("lea 1f(%%rip), %%rax; mov %%rax, %0; 1: " code : "=m"(origin) : : "rax", "rcx", "rdx")
#define CALL(target)                                                                                         \
    if (!sigsetjmp(back, 1))                                                                                 \
    ((void (*)(void))(origin = (char *)(target)))()

int main(void)
{
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    for (int number = SIGILL; number <= SIGSEGV; number++)
        sigaction(number, &action, NULL);
    TRY("nop; ud2");
    TRY("nop; .byte 0x06");
    TRY("nop; int3; nop");
    TRY("nop; hlt");
    TRY("xor %%ecx, %%ecx; div %%ecx");
    TRY("nop; movl $1, 16");
    TRY("mov $-16, %%rcx; mov (%%rcx), %%eax");
    TRY("movabs $0x1234567812345678, %%rcx; mov (%%rcx), %%eax");
    TRY("xor %%ecx, %%ecx; call *8(%%rcx)");
    CALL(0);
    unsigned char *page =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *page = 0xc3;
    CALL(page);
    mprotect(page, 4096, PROT_READ);
    CALL(page);
    munmap(page, 4096);
    CALL(page);
}
