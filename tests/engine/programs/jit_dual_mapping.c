// Code in a memfd is rewritten through a second mapping and by pwrite while it stays executable.
// build: -O2
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, GENERATIONS = 100 };

static int count_stale_calls(const void *code, int expected)
{
    // A serialising instruction makes code written through another address visible.
    unsigned leaf = 0;
    __asm__ volatile("cpuid" : "+a"(leaf) : : "rbx", "rcx", "rdx", "memory");
    int stale = 0;
    for (int call = 0; call < 50; call++)
        stale += ((int (*)(void))code)() != expected;
    return stale;
}

int main(void)
{
    int file = memfd_create("code", 0);
    if (file < 0 || ftruncate(file, PAGE))
        return 2;
    uint8_t *writable = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    uint8_t *executable = mmap(NULL, PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
    if (writable == MAP_FAILED || executable == MAP_FAILED)
        return 2;
    memcpy(writable, (uint8_t[]){0xb8, 0, 0, 0, 0, 0xc3}, 6); // mov eax, value; ret

    int stale_after_store = 0, stale_after_pwrite = 0;
    for (int32_t value = 1; value <= GENERATIONS; value++) {
        memcpy(writable + 1, &value, 4);
        stale_after_store += count_stale_calls(executable, value);
    }
    for (int32_t value = -1; value >= -GENERATIONS; value--) {
        if (pwrite(file, &value, 4, 1) != 4)
            return 2;
        stale_after_pwrite += count_stale_calls(executable, value);
    }
    munmap(writable, PAGE);
    munmap(executable, PAGE);
    close(file);
    printf("stale after a store %d, after pwrite %d\n", stale_after_store, stale_after_pwrite);
    return stale_after_store || stale_after_pwrite;
}
