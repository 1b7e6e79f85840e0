// A page flips between writable and executable, and a hot caller always reaches the new callee.
// build: -O2
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, GENERATIONS = 100, CALLS = 200 };

static void emit_caller(uint8_t *code, const uint8_t *callee)
{
    int32_t distance = (int32_t)(callee - (code + 5));
    memcpy(code, (uint8_t[]){0xe8, 0, 0, 0, 0, 0xff, 0xc0, 0xc3}, 8); // call; inc eax; ret
    memcpy(code + 1, &distance, 4);
}

static void emit_multiplier(uint8_t *code, int32_t factor)
{
    memcpy(code, (uint8_t[]){0x69, 0xc7, 0, 0, 0, 0, 0xc3}, 7); // imul eax, edi, factor; ret
    memcpy(code + 2, &factor, 4);
}

int main(void)
{
    uint8_t *caller = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (caller == MAP_FAILED)
        return 2;
    uint8_t *callee = caller + PAGE;
    emit_caller(caller, callee);
    mprotect(caller, PAGE, PROT_READ | PROT_EXEC);

    int stale = 0;
    for (int factor = 1; factor <= GENERATIONS; factor++) {
        mprotect(callee, PAGE, PROT_READ | PROT_WRITE);
        emit_multiplier(callee, factor);
        mprotect(callee, PAGE, PROT_READ | PROT_EXEC);
        for (int value = 1; value <= CALLS; value++)
            stale += ((int (*)(int))caller)(value) != value * factor + 1;
    }
    munmap(caller, 2 * PAGE);
    printf("stale results %d\n", stale);
    return stale != 0;
}
