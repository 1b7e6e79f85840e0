// Branches on unset words only after and, or and shifts have replaced every unset bit that matters.
// build: -O2
#include <stdlib.h>

__attribute__((noipa)) static unsigned keep(unsigned word, unsigned mask)
{
    return word & mask;
}
__attribute__((noipa)) static unsigned set(unsigned word, unsigned mask)
{
    return word | mask;
}
__attribute__((noipa)) static unsigned left(unsigned word, int by)
{
    return word << by;
}
__attribute__((noipa)) static unsigned right(unsigned word, int by)
{
    return word >> by;
}

int main(void)
{
    unsigned *unset = malloc(sizeof *unset);
    unsigned word = *(volatile unsigned *)unset;

    if (keep(word, 0) != 0 || set(word, ~0u) != ~0u)
        abort();
    unsigned low_known = set(keep(word, ~0xffu), 0x5a);
    if (keep(low_known, 0xff) != 0x5a)
        abort();
    if (right(left(low_known, 24), 28) != 0x5)
        abort();
    if (set(word, 0x100) == 0)
        abort();

    free(unset);
    return 0;
}
