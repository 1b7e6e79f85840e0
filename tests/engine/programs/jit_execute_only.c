// Generated code runs from pages that cannot be read, across their edge, and again after mremap has moved
// them. build: -O1
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

int main(void)
{
    char *pages = mmap(NULL, 4 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(pages + 4094, "\xb8\x07\0\0\0\xc3", 6); // mov eax, 7; ret
    mprotect(pages, 2 * 4096, PROT_EXEC);
    printf("%d\n", ((int (*)(void))(pages + 4094))());
    pages = mremap(pages, 2 * 4096, 2 * 4096, MREMAP_MAYMOVE | MREMAP_FIXED, pages + 2 * 4096);
    printf("%d\n", ((int (*)(void))(pages + 4094))());
}
