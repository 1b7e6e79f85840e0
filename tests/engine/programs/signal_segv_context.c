// A store faults mid-block: the handler sees exact RIP, registers and flags, and edits them.
// build: -O2
#define _GNU_SOURCE
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

extern const char faulting_store[], after_store[];
static void *page;
static volatile sig_atomic_t exact_rip, exact_address, exact_registers, exact_carry;

long store_to(void *address, long round);
__asm__(".text\n"
        ".type store_to, @function\n"
        "store_to:\n"
        "   lea 100(%rsi), %r8\n"
        "   lea 200(%rsi), %r9\n"
        "   xor %eax, %eax\n"
        "   cmp %r9, %r8\n"
        "faulting_store:\n"
        "   mov %r8, 24(%rdi)\n"
        "after_store:\n"
        "   xor %r8d, %r8d\n"
        "   add %r9, %rax\n"
        "   ret\n"
        ".size store_to, . - store_to\n");

static void on_fault(int number, siginfo_t *info, void *context)
{
    greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
    greg_t round = regs[REG_RSI];
    exact_rip += number == SIGSEGV && regs[REG_RIP] == (greg_t)faulting_store;
    exact_address += info->si_code == SEGV_ACCERR && info->si_addr == (char *)page + 24;
    exact_registers += regs[REG_R8] == round + 100 && regs[REG_R9] == round + 200;
    exact_carry += regs[REG_EFL] & 1;
    regs[REG_RAX] = 5000;
    regs[REG_RIP] = (greg_t)after_store;
}

int main(void)
{
    enum { ROUNDS = 200 };
    page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);

    int edited = 0;
    for (long round = 0; round < ROUNDS; round++)
        edited += store_to(page, round) == 5200 + round;

    printf("rip %d, address %d, registers %d, carry %d, edited %d\n", exact_rip, exact_address,
           exact_registers, exact_carry, edited);
    munmap(page, 4096);
    return exact_rip + exact_address + exact_registers + exact_carry + edited != 5 * ROUNDS;
}
