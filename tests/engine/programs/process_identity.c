// /proc/self and the auxiliary vector describe the program itself and nothing that hosts it.
// build: -O2
#define _GNU_SOURCE
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

extern const Elf64_Ehdr __ehdr_start;
extern const char _start[];
static int failures;

static void check(const char *what, int holds)
{
    printf("%s: %s\n", what, holds ? "ok" : "FAILED");
    failures += !holds;
}

static int file_starts_with(const char *path, const void *expected, size_t size)
{
    char actual[PATH_MAX];
    int file = open(path, O_RDONLY);
    int same = read(file, actual, size) == (ssize_t)size && memcmp(actual, expected, size) == 0;
    close(file);
    return same;
}

int main(int argc, char **argv)
{
    char target[PATH_MAX] = "", resolved[PATH_MAX];
    const char *executed = (const char *)getauxval(AT_EXECFN);
    if (argc < 1 || readlink("/proc/self/exe", target, sizeof target - 1) < 0)
        return 2;

    check("exe link", realpath(executed, resolved) && strcmp(target, resolved) == 0);
    check("exe contents", file_starts_with("/proc/self/exe", &__ehdr_start, sizeof __ehdr_start));
    check("cmdline", file_starts_with("/proc/self/cmdline", argv[0], strlen(argv[0]) + 1));
    const char *name = basename(executed);
    check("comm", file_starts_with("/proc/self/comm", name, strnlen(name, 15)));

    check("AT_ENTRY", getauxval(AT_ENTRY) == (unsigned long)_start);
    check("AT_PHDR", getauxval(AT_PHDR) == (unsigned long)&__ehdr_start + __ehdr_start.e_phoff);
    check("AT_PHNUM", getauxval(AT_PHNUM) == __ehdr_start.e_phnum);
    check("AT_BASE", getauxval(AT_BASE) == _r_debug.r_ldbase);
    check("AT_SYSINFO_EHDR", getauxval(AT_SYSINFO_EHDR) != 0);

    char **environment_end = environ;
    while (*environment_end)
        environment_end++;
    const Elf64_auxv_t *vector = (const Elf64_auxv_t *)(environment_end + 1);
    size_t entries = 1;
    while (vector[entries - 1].a_type != AT_NULL)
        entries++;
    check("auxv file", file_starts_with("/proc/self/auxv", vector, entries * sizeof *vector));
    return failures;
}
