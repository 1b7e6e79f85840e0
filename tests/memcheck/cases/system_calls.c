// What the kernel is given, and what it gives back.
// build: -O0
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

static volatile int sink;

int main(void)
{
    int pair[2], *unset = malloc(64);
    char *freed = malloc(16), *small = malloc(8), received[8];
    socketpair(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0, pair);
    free(freed);
    // clang-format off
    lseek(pair[0], *unset, SEEK_SET); // expect: SyscallParam
    write(pair[0], freed, 2); // expect: SyscallParam
    read(pair[1], small, 9); // expect: SyscallParam
    access((char *)unset, F_OK); // expect: SyscallParam
    stat("/", (struct stat *)small); // expect: SyscallParam
    poll((struct pollfd *)unset, 1, 0); // expect: SyscallParam
    write(pair[0], (void *)8, 1); // expect: SyscallParam
    struct iovec parts[] = {{"a", 1}, {unset, 1}};
    writev(pair[0], parts, 2); // expect: SyscallParam
    sendmsg(pair[0], &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0); // expect: SyscallParam
    recv(pair[1], received, sizeof received, 0);
    if (received[1]) sink++;
    if (received[2]) sink++; // expect: UninitCondition

    int segment = shmget(IPC_PRIVATE, 4096, 0600), *shared = shmat(segment, NULL, 0);
    shmctl(segment, IPC_RMID, NULL);
    *shared = unset[9];
    shmdt(shared);
    mmap(shared, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    if (*shared) sink++;
    *shared = unset[9];
    shared = mremap(shared, 4096, 1 << 24, MREMAP_MAYMOVE);
    if (*shared) sink++; // expect: UninitCondition
    // clang-format on
    free(small), free(unset);
}
