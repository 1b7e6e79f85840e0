// A daemon-style start closes every descriptor and finds no foreign child, thread or descriptor.
// build: -O2
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static int failures;

static void check(const char *what, int holds)
{
    printf("%s: %s\n", what, holds ? "ok" : "FAILED");
    failures += !holds;
}

static int count_entries(const char *path)
{
    DIR *directory = opendir(path);
    if (!directory)
        return -1;
    int count = 0;
    for (struct dirent *entry; (entry = readdir(directory));)
        count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

int main(void)
{
    check("no children at the start", waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
    check("one thread", count_entries("/proc/self/task") == 1);

    for (int descriptor = 3; descriptor < 1024; descriptor++)
        close(descriptor);
    closefrom(3);
    close(STDIN_FILENO);
    close(STDERR_FILENO);
    for (int expected = 0; expected < 4; expected++)
        if (expected != STDOUT_FILENO)
            check("lowest descriptor is next", open("/dev/null", O_RDWR) == expected);
    close(3);
    check("only the standard three and the listing", count_entries("/proc/self/fd") == 4);

    fflush(stdout);
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    check("wait returns the one child", wait(NULL) == child);
    check("no children at the end", waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
    return failures;
}
