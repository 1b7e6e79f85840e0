// The direction flag lasts through other work, however it was set or cleared.
// build: -O1
#include <stdio.h>
#include <stdlib.h>

// Each store to new memory is work for a tool's helper. Gives how far a string instruction then moves.
#define STEP_AFTER(instructions)                                                                             \
    ({                                                                                                       \
        char *block = malloc(64), *at = block + 32;                                                          \
        __asm__ volatile("lea -128(%%rsp), %%rsp\n" instructions "\n"                                        \
                         "movq $0, (%1); stosb; cld; lea 128(%%rsp), %%rsp"                                  \
                         : "+D"(at)                                                                          \
                         : "r"(block), "a"(0)                                                                \
                         : "memory", "cc");                                                                  \
        int step = at - (block + 32);                                                                        \
        free(block);                                                                                         \
        step;                                                                                                \
    })

int main(void)
{
    for (int round = 0; round < 3; round++) {
        printf("%d ", STEP_AFTER("std"));
        printf("%d ", STEP_AFTER("std; movq $0, 8(%1); cld"));
        printf("%d ", STEP_AFTER("push $0x602; popfq"));
        printf("%d ", STEP_AFTER("std; movq $0, 8(%1); push $0x202; popfq"));
        printf("%d\n", STEP_AFTER("pushw $0x602; popfw"));
    }
}
