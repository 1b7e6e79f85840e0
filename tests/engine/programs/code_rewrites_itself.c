// A store changes the next instruction, in generated code and in the program's own text.
// build: -O1
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

__attribute__((noipa, aligned(64))) static int answer(void)
{
    return 1234567;
}

int main(void)
{
    // mov %edi, 1(%rip); mov $0, %eax; ret
    static const unsigned char code[] = {0x89, 0x3d, 1, 0, 0, 0, 0xb8, 0, 0, 0, 0, 0xc3};
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    for (int value = 1; value < 20; value++)
        printf("%d ", ((int (*)(int))page)(value % 3));

    printf("%d ", answer());
    unsigned char *text = (unsigned char *)answer;
    mprotect((void *)((long)text & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
    while (*text != 0xb8)
        text++;
    text[1]++;
    printf("%d ", answer());
    mprotect((void *)((long)text & -4096), 4096, PROT_READ | PROT_EXEC);
    printf("%d\n", answer());
}
