// `A && B` with B tested first, as compilers have it. B is undefined, and may have either value.
// build: -O1
#include <stdlib.h>

static volatile int sink;
int flag;

/* B is in eax and A is at rdx. The first way round the body leaves ecx at 0. */
#define BOTH(code, a)                                                                                        \
    for (int value = 0; value < 2; value++) {                                                                \
        int b = *unset;                                                                                      \
        __asm__ volatile("xor %1, %0" : "+r"(b) : "r"(value));                                               \
        __asm__ volatile(code : "+a"(b), "=&c"(left) : "d"(a) : "cc", "memory");                             \
    }
#define START "mov $0, %%ecx; test $1, %%al;"
#define BODY "incl sink(%%rip); 9:"

int main(void)
{
    int *unset = malloc(4), *freed = malloc(4), zero = 0, one = 1, left;
    free(freed);
    // clang-format off
    BOTH(START "je 9f; cmpl $0, (%%rdx); je 9f;" BODY, &zero)
    BOTH(START "jne 1f; jmp 9f; 1: cmpb $1, (%%rdx); jge 2f; jmp 9f; 2:" BODY, &zero)
    BOTH(START "je 9f; movzbl (%%rdx), %%ecx; add $-3, %%ecx; cmp $5, %%ecx; ja 9f;" BODY, &one)
    BOTH(START "je 9f; test $2, %%al; je 9f; cmpl $0, flag(%%rip); jle 9f;" BODY, &zero)
    BOTH(START "je 9f; mov (%%rdx), %%ecx; shl $3, %%ecx; bt $3, %%ecx; jc 9f;" BODY, &one)
    BOTH(START "je 9f; cmpl $0, (%%rdx); je 9f;" BODY, &one) // expect: UninitCondition
    BOTH(START "je 9f; cmpl $0, (%%rdx); je 9f;" BODY, unset) // expect: UninitCondition
    BOTH(START "je 9f; cmpl $0, (%%rdx); je 9f;" BODY, freed) // expect: UninitCondition InvalidRead
    BOTH(START "je 9f; incl sink(%%rip); cmpl $0, (%%rdx); je 9f;" BODY, &zero) // expect: UninitCondition
    BOTH(START "je 9f; mov $7, %%ecx; cmpl $0, (%%rdx); je 9f;" BODY, &zero)
    if (left) sink++; // expect: UninitCondition
    *unset ^= 1;
    BOTH(START "je 9f; mov $7, %%ecx; cmpl $0, (%%rdx); je 9f;" BODY, &zero)
    if (left) sink++; // expect: UninitCondition
    // clang-format on
    free(unset);
}
