// Compares bytes of which only some bits are set. One that differs makes them unequal, but may not order
// them. build: -fno-builtin
#include <stdlib.h>
#include <string.h>

static volatile int sink;

int main(void)
{
    unsigned char *left = malloc(1), *right = malloc(1);
    *left |= 1;
    *right |= 1;
    if (memcmp(left, right, 1)) // expect: UninitCondition
        sink++;
    *right &= ~1;
    if (memcmp(left, right, 1))
        sink++;
    if (memcmp(left, right, 1) < 0) // expect: UninitCondition
        sink++;
    *left |= 0x80;
    *right &= ~0x80;
    if (memcmp(left, right, 1) < 0)
        sink++;
    free(left);
    free(right);
    return 0;
}
