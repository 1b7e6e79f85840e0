// Reads a value through one pointer just before it is first set through another.
// build: -O2
#include <stdlib.h>

static volatile int sink;

__attribute__((noipa)) static int replace(volatile int *pair, volatile int *old)
{
    pair[0] = 1;
    int value = *old;
    pair[1] = 2;
    return value;
}

int main(void)
{
    int *pair = malloc(2 * sizeof *pair);
    if (replace(pair, pair + 1)) // expect: UninitCondition
        sink++;
    free(pair);
    return 0;
}
