// A child is killed or stopped at any moment of its start, its exec or its mapping of code. Its parent
// goes on, to new code.
// build: -O1
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHILDREN 40

static _Noreturn void map_code(void)
{
    int file = open("/proc/self/exe", O_RDONLY);
    for (;;)
        munmap(mmap(NULL, 8192, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0), 8192);
}

int main(int count, char **words)
{
    if (count > 1)
        map_code();
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int status, killed = 0;
    for (int index = 0; index < CHILDREN; index++) {
        pid_t child = fork();
        if (!child && index % 4 == 2)
            execl(words[0], words[0], "again", NULL);
        if (!child)
            map_code();
        usleep(index * index * 3);
        if (index % 2) {
            kill(child, SIGSTOP);
            waitpid(child, &status, WUNTRACED);
            code[index] = 0xc3; // ret
            ((void (*)(void))(code + index))();
        }
        kill(child, SIGKILL);
        killed += waitpid(child, &status, 0) == child && status == SIGKILL;
    }
    printf("%d\n", killed);
}
