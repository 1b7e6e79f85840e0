// vfork, posix_spawn, system and popen report their children's output, status and exec errors.
// build: -O2
#include <errno.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;
static int failures;

static void check(const char *what, int holds)
{
    printf("%s: %s\n", what, holds ? "ok" : "FAILED");
    failures += !holds;
}

static int exit_code_of(pid_t child)
{
    int status;
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

__attribute__((noipa)) static pid_t start_with_vfork(char **arguments)
{
    pid_t child = vfork();
    if (child == 0) {
        execve(arguments[0], arguments, environ);
        _exit(127);
    }
    return child;
}

int main(void)
{
    char *shell[] = {"/bin/sh", "-c", "exit 7", NULL};
    char *missing[] = {"/nonexistent/program", NULL};
    pid_t child;

    check("vfork", exit_code_of(start_with_vfork(shell)) == 7);
    check("vfork, exec fails", exit_code_of(start_with_vfork(missing)) == 127);

    int error = posix_spawn(&child, shell[0], NULL, NULL, shell, environ);
    check("posix_spawn", error == 0 && exit_code_of(child) == 7);
    error = posix_spawn(&child, missing[0], NULL, NULL, missing, environ);
    check("posix_spawn, exec fails", error == ENOENT);

    int status = system("exit 9");
    check("system", WIFEXITED(status) && WEXITSTATUS(status) == 9);

    char line[16];
    FILE *output = popen("echo $((6 * 7))", "r");
    check("popen", fgets(line, sizeof line, output) && strcmp(line, "42\n") == 0);
    check("pclose", pclose(output) == 0);
    return failures;
}
