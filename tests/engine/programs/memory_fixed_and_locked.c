// A hole that the program makes stays free, a wide munmap harms nothing else, and mlockall fills no more than
// its own. build: -O1
#define _GNU_SOURCE
#include <stdio.h>
#include <sys/mman.h>

#define FRESH (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

int main(void)
{
    size_t size = 4ul << 30;
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, FRESH, -1, 0);
    char *hole = mmap(NULL, size, PROT_NONE, FRESH, -1, 0);
    munmap(hole, size);
    *code = 0xc3; // ret
    ((void (*)(void))code)();
    printf("%d\n", mmap(hole, size, PROT_NONE, FRESH | MAP_FIXED, -1, 0) == hole);
    munmap(hole, size);
    ((void (*)(void))code)();

    printf("%d\n", munmap((void *)0x548000000000, 0xd000000000));
    ((void (*)(void))code)();

    unsigned char before, after;
    char *old = mmap(NULL, 4096, PROT_READ | PROT_WRITE, FRESH, -1, 0);
    printf("%d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
    mincore(old, 4096, &before);
    mincore(mmap(NULL, 4096, PROT_READ | PROT_WRITE, FRESH, -1, 0), 4096, &after);
    printf("%d %d %d\n", before & 1, after & 1, mlockall(0));
}
