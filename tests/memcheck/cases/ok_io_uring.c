// The kernel fills a buffer while no system call names it.
// build: -O1 -luring
#include <liburing.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void)
{
    struct io_uring ring;
    struct io_uring_cqe *done;
    int ends[2];
    if (pipe(ends) || io_uring_queue_init(4, &ring, 0))
        return puts("no io_uring") < 0;
    char *buffer = malloc(64);
    io_uring_prep_read(io_uring_get_sqe(&ring), ends[0], buffer, 64, 0);
    io_uring_submit(&ring);
    write(ends[1], "through the ring", 17);
    io_uring_wait_cqe(&ring, &done);
    printf("%d %s\n", done->res, buffer);
    io_uring_queue_exit(&ring);
    free(buffer);
}
