// A program that has forbidden rdtsc can still fork.
// build: -O1
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void)
{
    int status;
    printf("%d\n", prctl(PR_SET_TSC, PR_TSC_SIGSEGV));
    if (!fork())
        _exit(7);
    wait(&status);
    printf("%d\n", status);
}
