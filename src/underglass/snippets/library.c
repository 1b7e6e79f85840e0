/* The helpers that are the same in a patched process and under the engine. helpers.c gives the rules. */
#include <asm/unistd.h>
#include <linux/time.h>

#include "runtime.h"
#include "snippet_layouts.h"

#define CHUNK 64

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

int64_t ug_snippet_length(uint64_t string)
{
    char chunk[CHUNK];
    for (uint64_t length = 0;; length += CHUNK) {
        size_t count = ug_read_string(chunk, string + length, CHUNK);
        if (count && !chunk[count - 1])
            return length + count - 1;
        if (count < CHUNK)
            return UG_BAD_ADDRESS;
    }
}

/* 1 if the string starts with these bytes, of which only the last may be zero; else 0. */
int64_t ug_snippet_starts_with(uint64_t string, const char *prefix, uint64_t size)
{
    char chunk[CHUNK];
    for (uint64_t done = 0; done < size; done += CHUNK) {
        size_t wanted = smaller(size - done, CHUNK), count = ug_read_string(chunk, string + done, wanted);
        for (size_t index = 0; index < count; index++)
            if (chunk[index] != prefix[done + index])
                return 0;
        if (count < wanted)
            return UG_BAD_ADDRESS;
    }
    return 1;
}

/* 1 if the string holds these bytes, of which only the last may be zero; else 0. */
int64_t ug_snippet_contains(uint64_t string, const char *part, uint64_t size)
{
    int64_t length = ug_snippet_length(string);
    if (length < 0)
        return length;
    for (uint64_t start = 0; start + size <= (uint64_t)length + 1; start++) {
        uint64_t matched = 0;
        for (char byte; matched < size; matched++) {
            if (!ug_copy(&byte, (const char *)string + start + matched, 1))
                return UG_BAD_ADDRESS;
            if (byte != part[matched])
                break;
        }
        if (matched == size)
            return 1;
    }
    return 0;
}

/* The vDSO, like the kernel, is built to leave the vector registers alone. */
int64_t ug_snippet_clock(int (*vdso)(int, int64_t *))
{
    int64_t time[2] = {0};
    if (vdso)
        vdso(CLOCK_MONOTONIC, time);
    else
        ug_syscall(__NR_clock_gettime, CLOCK_MONOTONIC, (uint64_t)time, 0, 0);
    return time[0] * 1000000000 + time[1];
}
