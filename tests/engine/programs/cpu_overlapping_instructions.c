// A branch skips an instruction's prefix, so two blocks run on into a third.
// build: -O1
#include <stdio.h>

int main(void)
{
    int count = 0;
    for (int round = 0; round < 6; round++)
        __asm__ volatile("test $1, %1; jz 1f; .byte 0xf0; 1: incl %0; js 2f; incl %0; 2:"
                         : "+m"(count)
                         : "r"(round)
                         : "cc");
    printf("%d\n", count);
}
