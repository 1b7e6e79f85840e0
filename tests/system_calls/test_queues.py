"""Requests that the kernel carries out after the call that submits them."""

import pytest

# Numbers stand for what is newer than some installed headers.
RING = """
    enum { NO_MMAP = 1 << 14, FD_ONLY = 1 << 15, NO_SQARRAY = 1 << 16, SQE128 = 1 << 10,
        REGISTERED = 1 << 4 };
    static struct io_uring_params *layout;
    static char *queue, *entries;
    static int ring, enter_flags, fds[2];
    #define WORD(offset) (*(volatile unsigned *)(queue + layout->offset))

    static char *map(long offset) {
        return (char *)CALL(mmap, 0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, offset);
    }
    static char *page(void) {
        return mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    }
    static void set_up(int flags) {
        layout = memset(NEW(struct io_uring_params), 0, sizeof *layout);
        layout->flags = flags;
        if (flags & NO_MMAP) {
            ((char **)&layout->sq_off)[4] = entries = page();
            ((char **)&layout->cq_off)[4] = queue = page();
        }
        ring = CALL(io_uring_setup, 4, layout);
        NEED(ring >= 0, "io_uring with these flags");
        enter_flags = flags & FD_ONLY ? REGISTERED : 0;
        if (!(flags & NO_MMAP))
            queue = map(IORING_OFF_SQ_RING), entries = map(IORING_OFF_SQES);
        socketpair(AF_UNIX, SOCK_DGRAM, 0, fds);
    }
    static void add(struct io_uring_sqe entry) {
        unsigned place = WORD(sq_off.tail) & 3, index = layout->flags & NO_SQARRAY ? place : 3 - place;
        memcpy(entries + index * (layout->flags & SQE128 ? 128 : 64), &entry, sizeof entry);
        if (!(layout->flags & NO_SQARRAY))
            (&WORD(sq_off.array))[place] = index;
        WORD(sq_off.tail)++;
    }
    static int complete(void) {
        CHECK(CALL(io_uring_enter, ring, 1, 1, enter_flags | IORING_ENTER_GETEVENTS, NULL) == 1);
        return ((struct io_uring_cqe *)(queue + layout->cq_off.cqes))[WORD(cq_off.head)++ & 7].res;
    }
    #define ADD(operation, ...) add((struct io_uring_sqe){.opcode = IORING_OP_##operation, __VA_ARGS__})
    #define RUN(...) (ADD(__VA_ARGS__), complete())
    static void read_once(void) {
        write(fds[1], "hello", 5);
        CHECK(RUN(READ, .fd = fds[0], .addr = (long)fresh(20), .len = 20) == 5 && bytes_written == 20);
    }
"""


@pytest.fixture
def check_ring(check):
    return lambda body: check(body, "linux/io_uring sys/socket sys/un", RING)


@pytest.mark.parametrize("flags", ["0", "SQE128", "NO_SQARRAY", "NO_MMAP", "NO_MMAP | FD_ONLY"])
def test_entries_are_found_in_each_layout(check_ring, flags):
    check_ring(f"set_up({flags}); for (int lap = 0; lap < 10; lap++) read_once();")


def test_a_ring_is_found_by_any_name(check_ring):
    check_ring("""
        set_up(0);
        int original = ring;
        ring = dup(original); read_once();
        struct io_uring_rsrc_update *update = NEW(struct io_uring_rsrc_update);
        *update = (struct io_uring_rsrc_update){.offset = -1, .data = original};
        NEED(CALL(io_uring_register, original, 20, update, 1) == 1, "registered rings");
        CALL(close, original);
        ring = update->offset; enter_flags = REGISTERED; read_once();
    """)


def test_a_ring_is_followed_through_a_resize(check_ring):
    check_ring("""
        set_up(1 << 12 | 1 << 13); /* IORING_SETUP_SINGLE_ISSUER and IORING_SETUP_DEFER_TASKRUN */
        read_once();
        *layout = (struct io_uring_params){.sq_entries = 4};
        NEED(CALL(io_uring_register, ring, 33, layout, 1) == 0, "rings that can be resized");
        CALL(munmap, queue, 4096); CALL(munmap, entries, 4096);
        queue = map(IORING_OFF_SQ_RING), entries = map(IORING_OFF_SQES);
        read_once();
    """)


def test_closed_rings_make_room_for_new_ones(check_ring):
    check_ring("""
        for (int round = 0; round < 1100; round++) {
            struct io_uring_params parameters = {0};
            ring = CALL(io_uring_setup, 1, &parameters);
            NEED(ring >= 0, "memory for many rings");
            CHECK(known);
            queue = map(IORING_OFF_SQ_RING);
            CALL(close, ring); CALL(munmap, queue, 4096);
        }
        set_up(0); read_once();
    """)


def test_operations(check_ring):
    check_ring("""
        set_up(0);
        char *text = strcpy(fresh(10), "hello");
        struct iovec vector[] = {{fresh(2), 2}, {fresh(9), 9}};
        CHECK(RUN(WRITE, .fd = fds[1], .addr = (long)text, .len = 5) == 5);
        CHECK(named("io_uring_enter(IORING_OP_WRITE)", text, 5) && bytes_written == 0);
        CHECK(RUN(READV, .fd = fds[0], .addr = (long)vector, .len = 2) == 5 && bytes_written == 11);
        CHECK(RUN(STATX, .fd = AT_FDCWD, .addr = (long)".", .len = 0x7ff, .addr2 = (long)fresh(300)) == 0);

        struct sockaddr_un address = {AF_UNIX, "sender"};
        bind(fds[1], &address, sizeof address); write(fds[1], "abc", 3);
        struct msghdr *message = NEW(struct msghdr);
        *message = (struct msghdr){fresh(50), 50, vector, 2, .msg_flags = -1};
        CHECK(RUN(RECVMSG, .fd = fds[0], .addr = (long)message) == 3 && message->msg_namelen == 9);

        struct iovec fixed = {fresh(64), 64};
        CHECK(CALL(io_uring_register, ring, IORING_REGISTER_BUFFERS, &fixed, 1) == 0);
        write(fds[1], "abc", 3);
        CHECK(RUN(READ_FIXED, .fd = fds[0], .addr = (long)fixed.iov_base, .len = 8) == 3 &&
            bytes_written == 8);

        int server = socket(AF_UNIX, SOCK_STREAM, 0), *size = NEW(int);
        strcpy(address.sun_path, "server");
        bind(server, &address, sizeof address); listen(server, 1);
        CHECK(RUN(CONNECT, .fd = socket(AF_UNIX, SOCK_STREAM, 0), .addr = (long)&address,
            .off = sizeof address) == 0);
        *size = 30;
        CHECK(RUN(ACCEPT, .fd = server, .addr = (long)fresh(50), .addr2 = (long)size) > 0 &&
            bytes_written == 34);
    """)


def test_only_submitted_entries_count(check_ring):
    check_ring("""
        set_up(0);
        char *first = fresh(8), *second = fresh(8);
        write(fds[1], "a", 1);
        ADD(RECV, .fd = fds[0], .addr = (long)first, .len = 8);
        ADD(RECV, .fd = fds[0], .addr = (long)second, .len = 8);
        CHECK(complete() == 1 && count_written(first, 8) == 8 && bytes_written == 8);
    """)


def test_provided_buffers(check_ring):
    check_ring("""
        set_up(0);
        char *buffers = fresh(64);
        CHECK(RUN(PROVIDE_BUFFERS, .fd = 4, .addr = (long)buffers, .len = 16, .buf_group = 7) == 0 &&
            bytes_written == 64);
        write(fds[1], "abc", 3);
        CHECK(RUN(RECV, .fd = fds[0], .flags = IOSQE_BUFFER_SELECT, .addr = 0, .len = 16,
            .buf_group = 7) == 3 && !reports);
    """)


@pytest.mark.parametrize("mapped", [0, 1])
def test_rings_of_provided_buffers(check_ring, mapped):
    check_ring(
        f"int mapped = {mapped};"
        """
        set_up(0);
        struct provided { char *address; unsigned size; short id, tail; } *buffers = (void *)page();
        struct { void *address; unsigned entries; short id, flags; long reserved[3]; } request =
            {mapped ? NULL : buffers, 2, 7, mapped};
        NEED(CALL(io_uring_register, ring, 22, &request, 1) == 0, "rings of provided buffers");
        if (mapped)
            buffers = (void *)map(0x80000000L | 7 << 16);
        for (int round = 0; round < 5; round++) {
            char *buffer = buffers[round & 1].address = fresh(buffers[round & 1].size = 16);
            buffers->tail++;
            write(fds[1], "abc", 3);
            CHECK(RUN(RECV, .fd = fds[0], .flags = IOSQE_BUFFER_SELECT, .buf_group = 7) == 3);
            CHECK(*buffer == 'a' && bytes_written == 16);
        }
    """
    )


def test_a_polled_ring_is_not_known(check):
    check(
        """
        struct io_uring_params parameters = {.flags = IORING_SETUP_SQPOLL};
        PRETEND(-EPERM, io_uring_setup, 4, &parameters); CHECK(!known);
    """,
        "linux/io_uring",
    )


def test_linux_aio(check):
    check(
        """
        long *context = NEW(long); *context = 0;
        NEED(CALL(io_setup, 4, context) == 0, "Linux AIO");
        int fd = open("file", O_CREAT | O_RDWR, 0600);
        write(fd, "0123456789", 10);
        struct iovec vector[] = {{fresh(2), 2}, {fresh(4), 4}};
        struct iocb *requests = fresh(2 * sizeof *requests), *list[] = {requests, requests + 1};
        requests[0] = (struct iocb){.aio_key = -1, .aio_fildes = fd, .aio_buf = (long)fresh(8),
            .aio_nbytes = 8};
        requests[1] = (struct iocb){.aio_lio_opcode = IOCB_CMD_PREADV, .aio_fildes = fd,
            .aio_buf = (long)vector, .aio_nbytes = 2};
        CHECK(CALL(io_submit, *context, 2, list) == 2 &&
            bytes_written == 8 + 6 + 2 * sizeof requests->aio_key);
        UNREAD(requests->aio_data);
        CHECK(CALL(io_getevents, *context, 2, 4, fresh(128), NULL) == 2 && bytes_written == 64);
    """,
        "linux/aio_abi",
    )
