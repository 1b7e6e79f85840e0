"""The string functions that memcheck replaces give what libc's own give."""

import subprocess

import pytest

PROGRAM = r"""
    #define _GNU_SOURCE
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <strings.h>
    #include <sys/mman.h>
    #include <wchar.h>

    #define NUMBER(call) printf("%s %ld\n", #call, (long)(call))
    #define SIGN(call) ({ int it = call; printf("%s %d\n", #call, (it > 0) - (it < 0)); })
    #define PLACE(base, call) \
        ({ long it = (long)call; printf("%s %ld\n", #call, it ? it - (long)base : -1); })
    #define WRITES(call) \
        ({ memset(to, '#', 8000); memcpy(to, "ab\0\0\0\0\0", 8); PLACE(to, call); show(to); })

    static void show(const char *area) {
        unsigned long sum = 0;
        for (int i = 0; i < 8000; i += 8) sum = sum * 31 + *(const unsigned long *)(area + i);
        printf("%lx\n", sum);
    }

    /* Half of them end where their mapping does. */
    static void *text(int width, size_t length, const void *model) {
        char *pages = mmap(0, 12288, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(pages + 8192, 4096, PROT_NONE);
        char *start = pages + 8192 - (length + 1 + rand() % 2 * rand() % 40) * width;
        for (size_t i = 0; i < length * width; i += width)
            start[i] = model && rand() % 40 ? ((const char *)model)[i] : "aabAiI\xe9z"[rand() % 8];
        return start;
    }

    int main(void) {
        srand(7);
        for (int round = 0; round < 300; round++) {
            size_t length = rand() % (round % 10 ? 50 : 900);
            size_t other = length - rand() % 2 * rand() % (length + 1);
            size_t n = rand() % (other + 2), shift = rand() % 700;
            char *a = text(1, length, 0), *b = text(1, other, a), *few = text(1, rand() % 4, 0), to[8000];
            wchar_t *v = text(4, length, 0), *w = text(4, other, v), *wide = (wchar_t *)to;
            int c = "az\xe9q"[rand() % 5];
            NUMBER(strlen(a)); NUMBER(strnlen(a, n)); NUMBER(wcslen(v)); NUMBER(wcsnlen(v, n));
            NUMBER(strspn(a, few)); NUMBER(strcspn(a, few));
            PLACE(a, strchr(a, c)); PLACE(a, strchrnul(a, c)); PLACE(a, strrchr(a, c));
            PLACE(a, memchr(a, c, n)); PLACE(a, memrchr(a, c, n)); PLACE(a, rawmemchr(a, 0));
            PLACE(a, strpbrk(a, few)); PLACE(a, strstr(a, few)); PLACE(a, strstr(a, b + other / 2));
            PLACE(few, strstr(few, a));
            PLACE(v, wcschr(v, c)); PLACE(v, wcsrchr(v, c)); PLACE(v, wmemchr(v, c, n));
            SIGN(strcmp(a, b)); SIGN(strncmp(a, b, n)); SIGN(memcmp(a, b, n));
            SIGN(strcasecmp(a, b)); SIGN(strncasecmp(a, b, n));
            SIGN(wcscmp(v, w)); SIGN(wcsncmp(v, w, n)); SIGN(wmemcmp(v, w, n));
            WRITES(strcpy(to, a)); WRITES(stpcpy(to, a)); WRITES(strcat(to, a)); WRITES(strncat(to, a, n));
            WRITES(strncpy(to, b, length)); WRITES(stpncpy(to, b, length)); WRITES(stpncpy(to, a, n));
            WRITES(wcscpy(wide, v)); WRITES(wcpcpy(wide, v)); WRITES(wcscat(wide, v));
            WRITES(wcsncat(wide, v, n)); WRITES(wcsncpy(wide, w, length)); WRITES(wcpncpy(wide, w, length));
            WRITES(memcpy(to + 1, a, n)); WRITES(mempcpy(to, a, n)); WRITES(memset(to + 3, c, n));
            WRITES(wmemset(wide, c, n));
            WRITES(memmove(to + shift, strcpy(to + 350, a), length));
        }
    }
"""


@pytest.mark.parametrize("flags", ["-O0 -fno-builtin", "-O1 -fno-builtin -static", "-O2 -D_FORTIFY_SOURCE=2"])
def test_they_agree_with_libc_on_seeded_inputs(compile_c, memcheck, flags):
    program = compile_c(PROGRAM, flags)
    done = memcheck(program)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == subprocess.check_output([program], text=True).splitlines()
