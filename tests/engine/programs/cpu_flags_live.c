// Every pattern of arithmetic flags survives jumps, calls, returns and a system call.
// build: -O2
#include <stdio.h>

enum { CF = 0x1, PF = 0x4, AF = 0x10, ZF = 0x40, SF = 0x80, OF = 0x800 };
enum { ARITHMETIC = CF | PF | AF | ZF | SF | OF };

// Loads the flags, makes every kind of control transfer, and returns the flags.
unsigned long carry_flags_around(unsigned long flags);
__asm__(".text\n"
        ".type leave_flags_alone, @function\n"
        "leave_flags_alone:\n"
        "   lea 0x1000(%rdi), %rdi\n"
        "   not %rdi\n"
        "   ret\n"
        ".size leave_flags_alone, . - leave_flags_alone\n"
        ".type carry_flags_around, @function\n"
        "carry_flags_around:\n"
        "   push %rdi\n"
        "   popfq\n"
        "   jc 1f\n"
        "   jo 1f\n"
        "   nop\n"
        "1: call leave_flags_alone\n"
        "   lea leave_flags_alone(%rip), %rax\n"
        "   call *%rax\n"
        "   lea 2f(%rip), %rax\n"
        "   jmp *%rax\n"
        "   ud2\n"
        "2: mov $39, %eax\n" // getpid
        "   syscall\n"
        "   mov $0, %ecx\n"
        "   shl %cl, %rdi\n" // A shift by zero leaves the flags as they were.
        "   pushfq\n"
        "   pop %rax\n"
        "   ret\n"
        ".size carry_flags_around, . - carry_flags_around\n");

int main(void)
{
    int kept = 0;
    for (int round = 0; round < 50; round++)
        for (unsigned long flags = 0; flags <= ARITHMETIC; flags++)
            if ((flags & ~ARITHMETIC) == 0)
                kept += (carry_flags_around(flags) & ARITHMETIC) == flags;
    printf("kept %d\n", kept);
    return kept != 50 * 64;
}
