// A terabyte PROT_NONE reservation is committed sparsely, and the break grows by 64 MiB and back.
// build: -O2
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static int use_reservation(void)
{
    const size_t size = 1UL << 40, stride = size / 16, page = 4096;
    char *base = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (base == MAP_FAILED)
        return 0;
    for (size_t offset = 0; offset < size; offset += stride) {
        if (mprotect(base + offset, page, PROT_READ | PROT_WRITE))
            return 0;
        *(size_t *)(base + offset) = offset + 1;
    }
    int good = 1;
    for (size_t offset = 0; offset < size; offset += stride) {
        volatile size_t *word = (size_t *)(base + offset);
        good &= *word == offset + 1;
        good &= madvise(base + offset, page, MADV_DONTNEED) == 0 && *word == 0;
    }
    return munmap(base, size) == 0 && good;
}

static int use_break(void)
{
    const long step = 1 << 20, steps = 64;
    char *start = sbrk(0);
    for (long i = 0; i < steps; i++) {
        char *block = sbrk(step);
        if (block != start + i * step)
            return 0;
        block[step - 1] = (char)i;
    }
    int good = 1;
    for (long i = 0; i < steps; i++)
        good &= start[(i + 1) * step - 1] == i;
    return brk(start) == 0 && sbrk(0) == start && good;
}

int main(void)
{
    int reserved = use_reservation(), grown = use_break();
    printf("reservation %d, break %d\n", reserved, grown);
    return !reserved || !grown;
}
