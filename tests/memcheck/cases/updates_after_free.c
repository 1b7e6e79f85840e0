// An instruction that reads and writes one place makes one error.
#include <stdlib.h>

int main(void)
{
    int *count = calloc(1, sizeof *count);
    free(count);
    __sync_fetch_and_add(count, 1);            // expect: InvalidRead
    __sync_lock_test_and_set(count, 2);        // expect: InvalidRead
    __sync_bool_compare_and_swap(count, 2, 3); // expect: InvalidRead
    __asm__("incl %0" : "+m"(*count));         // expect: InvalidRead
    return 0;
}
