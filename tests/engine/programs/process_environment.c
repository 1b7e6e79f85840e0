// The environment gains no variables, either at the start or across an exec that replaces it.
// build: -O2
#include <stdio.h>
#include <string.h>
#include <unistd.h>

extern char **environ;
static char *chosen[] = {"ONE=1", "EMPTY=", "SPACED=a b", NULL};

static int matches_kernel_view(void)
{
    FILE *file = fopen("/proc/self/environ", "r");
    if (!file)
        return 0;
    int same = 1;
    for (char **entry = environ; *entry; entry++)
        for (size_t i = 0, length = strlen(*entry); i <= length; i++)
            same &= getc(file) == (unsigned char)(*entry)[i];
    same &= getc(file) == EOF;
    fclose(file);
    return same;
}

static int matches_chosen(void)
{
    size_t i = 0;
    while (environ[i] && chosen[i] && strcmp(environ[i], chosen[i]) == 0)
        i++;
    return !environ[i] && !chosen[i];
}

int main(int argc, char **argv)
{
    int consistent = matches_kernel_view();
    printf("environ matches /proc/self/environ: %d\n", consistent);
    if (argc > 1) {
        printf("environ is exactly what exec passed: %d\n", matches_chosen());
        return !consistent || !matches_chosen();
    }

    // These lines depend on the caller's environment, so compare runs that were given the same one.
    for (char **entry = environ; *entry; entry++)
        if (strncmp(*entry, "LD_", 3) == 0 || strncmp(*entry, "UNDERGLASS", 10) == 0)
            printf("inherited %.*s\n", (int)strcspn(*entry, "="), *entry);
    fflush(stdout);
    if (consistent)
        execve(argv[0], (char *[]){argv[0], "again", NULL}, chosen);
    return 1;
}
