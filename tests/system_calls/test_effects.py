"""Every CALL also checks that each watched byte that changed was reported as written."""

import pytest

from underglass.elf.file import ElfFile
from underglass.engine.calls.compiler import compile_call
from underglass.engine.calls.nodes import Nodes
from underglass.linux.syscall_arguments import In, Int, Varies

SOCKETS = "sys/socket sys/un netinet/in netinet/tcp arpa/inet net/if sys/ioctl linux/filter"


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_interpreter_keeps_no_address_in_its_data(build_interpreter, compiler):
    for path in build_interpreter(compiler)[1]:
        sections = {section.name for section in ElfFile.open(str(path)).sections}
        assert ".text" in sections
        assert path.stem == "harness" or not [name for name in sections if name.startswith(".rela.data")]


def test_a_mistake_in_a_row_is_named():
    with pytest.raises(ValueError, match="write: cannot compile `cuont`"):
        compile_call(Nodes(), "write", [In("buf", "char", "cuont"), Int("count")])
    with pytest.raises(ValueError, match="two branches have the same value of cmd"):
        compile_call(Nodes(), "fcntl", [Int("cmd"), Varies("arg", "cmd", {"A=1": Int(""), "B=1": Int("")})])


def test_buffers_are_written_as_far_as_the_result_says(check):
    check("""
        int *fds = fresh(8); char *text = strcpy(fresh(20), "hello"), *buffer = fresh(100);
        CHECK(CALL(pipe2, fds, O_NONBLOCK) == 0 && bytes_written == 8);
        CHECK(CALL(write, fds[1], text, 5) == 5 && named("write(buf)", text, 5) && reports == 1 && known);
        REGISTERS("488---");
        CHECK(CALL(read, fds[0] | JUNK << 32, buffer, 100) == 5 && bytes_written == 5);
        CHECK(named("read(buf)", buffer, 100) && !count_read(buffer, 100));
        CHECK(CALL(read, fds[0], buffer, 100) == -EAGAIN && bytes_written == 0);
        CHECK(CALL(write, fds[1], NULL, 5) == -EFAULT && named("write(buf)", NULL, 5));
        CHECK(CALL(getcwd, fresh(4096), -1) == bytes_written);
    """)


def test_vectors_share_the_result(check):
    check("""
        int fds[2]; pipe(fds);
        struct iovec *vector = fresh(4 * sizeof *vector);
        vector[0] = (struct iovec){fresh(3), 3}; vector[1].iov_len = 0;
        vector[2] = (struct iovec){fresh(10), 10}; vector[3] = (struct iovec){fresh(10), 10};
        vector[1].iov_base = vector;
        CHECK(CALL(writev, fds[1], vector, 3) == 13 && named("writev(vector[...])", vector[2].iov_base, 10));
        UNREAD(vector[1].iov_base); UNREAD(vector[3]); READ(vector[2]);
        read(fds[0], fresh(13), 13); write(fds[1], "1234567", 7);
        CHECK(CALL(readv, fds[0], vector, 4 | JUNK << 32) == 7 && bytes_written == 7);
        CHECK(count_written(vector[2].iov_base, 10) == 4 && count_writable(vector[3].iov_base, 10) == 10);
        CHECK(CALL(vmsplice, fds[1], vector, 1, 0) == 3 && count_read(vector[0].iov_base, 3) == 3);
        vector[0].iov_base = fresh(3);
        CHECK(CALL(vmsplice, fds[0], vector, 1, 0) == 3 && bytes_written == 3);
    """)


def test_flags_decide_which_registers_count(check):
    check(
        """
        char *path = strcpy(fresh(50), "file");
        int fd = CALL(open, path, O_CREAT | O_RDWR, 0600); REGISTERS("844---");
        CHECK(count_read(path, 50) == 5 && named("open(filename)", path, 5));
        CALL(openat, AT_FDCWD, ".", O_DIRECTORY); REGISTERS("484---");
        CALL(openat, AT_FDCWD, ".", O_TMPFILE | O_RDWR, 0600); REGISTERS("4844--");
        CALL(fcntl, fd, F_GETFL); REGISTERS("44----");
        CALL(fcntl, fd, F_SETFD, 1); REGISTERS("444---");
        long page = CALL(mmap, 0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, JUNK, 0); REGISTERS("8844-8");
        CALL(mremap, page, 4096, 4096, 0); REGISTERS("8884--");
        PRETEND(0, mremap, page, 4096, 4096, MREMAP_MAYMOVE | MREMAP_FIXED, page); REGISTERS("88848-");
        int *word = NEW(int);
        CHECK(CALL(futex, word, FUTEX_WAKE_PRIVATE, 1) == 0); REGISTERS("844---"); UNREAD(*word);
        CHECK(CALL(futex, word, FUTEX_WAIT_BITSET_PRIVATE, 0, NULL, JUNK, -1) == -EAGAIN);
        REGISTERS("8448-4"); READ(*word);
        *word = 0;
        CHECK(CALL(futex, word, FUTEX_TRYLOCK_PI) == 0 && *word == gettid()); REGISTERS("84----");
        CHECK(CALL(prctl, PR_GET_NAME, fresh(32)) == 0 && bytes_written == 16); REGISTERS("48----");
        CHECK(CALL(arch_prctl, ARCH_GET_FS, NEW(long)) == 0 && bytes_written == 8);
    """,
        "linux/futex sys/prctl asm/prctl",
    )


def test_what_the_table_lacks_is_not_known(check):
    check(
        """
        long none = -ENOSYS;
        for (long *number = (long[]){400, 100000, -1, 0}; *number; number++)
            CHECK(call(__LINE__, *number, (uint64_t[6]){0}, &none) == none && !known && !reports);
        CALL(fcntl, -1, 12345); CHECK(!known);
        CALL(ioctl, -1, 0x1234); CHECK(!known); REGISTERS("44----");
        char *data = fresh(64);
        PRETEND(0, ioctl, -1, _IOR('z', 1, char[24]), data); CHECK(known && bytes_written == 24);
        PRETEND(0, ioctl, -1, _IOW('z', 1, char[24]), data); CHECK(named("ioctl(generic)", data, 24));
        PRETEND(0, ioctl, -1, _IOWR('z', 1, char[24]), data);
        CHECK(!count_read(data, 64) && bytes_written == 24);
        PRETEND(0, ioctl, -1, _IOW('z', 1, int), 3); CHECK(known && !reports);
    """,
        "sys/ioctl",
    )


def test_only_the_used_parts_of_an_address_are_read(check):
    check(
        """
        struct sockaddr_in *internet = NEW(struct sockaddr_in);
        internet->sin_family = AF_INET; internet->sin_port = 0;
        internet->sin_addr.s_addr = inet_addr("127.0.0.1");
        CHECK(CALL(bind, socket(AF_INET, SOCK_DGRAM, 0), internet, sizeof *internet) == 0);
        CHECK(count_read(internet, 16) == 8 &&
            named("socketcall.bind(my_addr.sin_port)", &internet->sin_port, 2));
        struct sockaddr_un *local = NEW(struct sockaddr_un);
        local->sun_family = AF_UNIX; strcpy(local->sun_path, "name");
        CHECK(CALL(bind, socket(AF_UNIX, SOCK_STREAM, 0), local, sizeof *local) == 0);
        CHECK(count_read(local, sizeof *local) == 7);
        PRETEND(0, bind, -1, local, 4); CHECK(count_read(local, sizeof *local) == 4);
        local->sun_path[0] = 0;
        PRETEND(0, bind, -1, local, 20); CHECK(count_read(local, sizeof *local) == 20);
        struct sockaddr_in6 *six = NEW(struct sockaddr_in6);
        six->sin6_family = AF_INET6; six->sin6_addr = in6addr_loopback;
        PRETEND(0, connect, -1, six, sizeof *six); READ(six->sin6_addr); UNREAD(six->sin6_scope_id);
        inet_pton(AF_INET6, "fe80::1", &six->sin6_addr);
        PRETEND(0, connect, -1, six, sizeof *six); READ(six->sin6_scope_id);
        PRETEND(0, sendto, -1, six, 3, 0, NULL); CHECK(named("socketcall.sendto(msg)", six, 3));
        REGISTERS("48848-");
    """,
        SOCKETS,
    )


def test_lengths_go_in_and_out_by_pointer(check):
    check(
        """
        struct sockaddr_in address = {AF_INET, 0, inet_addr("127.0.0.1")};
        int server = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0),
            *size = NEW(int);
        bind(server, &address, sizeof address); listen(server, 1);
        char *name = fresh(128);
        *size = 6;
        CHECK(CALL(getsockname, server, name, size) == 0 && *size == 16 && count_written(name, 128) == 6);
        getsockname(server, &address, size); connect(client, &address, sizeof address);
        *size = 128;
        CHECK(CALL(accept4, server, name, size, 0) > 0 && count_written(name, 128) == 16); READ(*size);
        *size = 128;
        CHECK(CALL(getsockopt, client, SOL_SOCKET, SO_TYPE, name, size) == 0 && bytes_written == 8);
        *size = 1000;
        CHECK(CALL(getsockopt, client, SOL_TCP, TCP_INFO, fresh(1000), size) == 0 &&
            bytes_written == *size + 4);
        struct sock_fprog *program = NEW(struct sock_fprog);
        program->len = 1; program->filter = NEW(struct sock_filter);
        *program->filter = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, -1);
        CHECK(CALL(setsockopt, client, SOL_SOCKET, SO_ATTACH_FILTER, program, sizeof *program) == 0);
        CHECK(count_read(program, sizeof *program) == 10); READ(*program->filter);
        *size = 4;
        CHECK(CALL(getsockopt, client, SOL_SOCKET, SO_GET_FILTER, fresh(32), size) == 0 &&
            bytes_written == 12);
    """,
        SOCKETS,
    )


def test_messages(check):
    check(
        """
        int *fds = fresh(8);
        CHECK(CALL(socketpair, AF_UNIX, SOCK_DGRAM, 0, fds) == 0);
        bind(fds[0], &(struct sockaddr_un){AF_UNIX, "sender"}, sizeof(struct sockaddr_un));
        struct mmsghdr *many = fresh(3 * sizeof *many);
        for (int index = 0; index < 3; index++) {
            struct msghdr *each = &many[index].msg_hdr;
            each->msg_name = NULL; each->msg_iov = NEW(struct iovec); each->msg_iovlen = 1;
            *each->msg_iov = (struct iovec){memset(fresh(40), 'x', 40), 5 + index};
            struct cmsghdr *control = each->msg_control = fresh(each->msg_controllen = 2 * CMSG_SPACE(4));
            for (int copy = 0; copy < 2; copy++, control = (void *)control + CMSG_SPACE(4)) {
                *control = (struct cmsghdr){CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS};
                *(int *)CMSG_DATA(control) = 2;
            }
        }
        struct msghdr *first = &many->msg_hdr;
        CHECK(CALL(sendmsg, fds[0], first, 0) == 5 && bytes_written == 0);
        UNREAD(first->msg_flags); UNREAD(first->msg_namelen);
        CHECK(count_read(first->msg_control, 2 * CMSG_SPACE(4)) == 2 * CMSG_LEN(4));
        CHECK(CALL(sendmmsg, fds[0], many + 1, 2, 0) == 2 && bytes_written == 8); UNREAD(many[1].msg_len);

        for (int index = 0; index < 3; index++) {
            struct msghdr *each = &many[index].msg_hdr;
            each->msg_name = fresh(100); each->msg_namelen = index ? 100 : 4;
            *each->msg_iov = (struct iovec){fresh(40), 40};
            each->msg_control = fresh(each->msg_controllen = 200);
        }
        CHECK(CALL(recvmsg, fds[1], first, 0) == 5 && count_written(first->msg_name, 100) == 4);
        CHECK(count_written(first->msg_control, 200) == CMSG_SPACE(8)); WRITTEN(first->msg_flags);
        first->msg_namelen = 100;
        CHECK(CALL(recvmmsg, fds[1], many, 3, MSG_DONTWAIT, NULL) == 2);
        for (int index = 0; index < 3; index++) {
            CHECK(count_written(many[index].msg_hdr.msg_iov->iov_base, 40) == (int[]){6, 7, 0}[index]);
            CHECK(count_written(many[index].msg_hdr.msg_name, 100) == (int[]){9, 9, 0}[index]);
        }
    """,
        SOCKETS,
    )


def test_waiting_for_descriptors(check):
    check(
        """
        int fds[2]; pipe(fds);
        struct pollfd *polled = fresh(2 * sizeof *polled);
        polled[0].fd = fds[1]; polled[0].events = POLLOUT; polled[1].fd = -1;
        CHECK(CALL(poll, polled, 2, 0) == 1 && bytes_written == 4 && count_read(polled, 16) == 10);
        CALL(ppoll, polled, 2, NULL, NULL); REGISTERS("8488--");
        fd_set *set = NEW(fd_set);
        memset(set, 0, 3); FD_SET(fds[1], set);
        CHECK(CALL(select, 20, NULL, set, NULL, NULL) == 1 && count_read(set, 128) == 2 &&
            bytes_written == 8);
        FD_ZERO(set); FD_SET(fds[1], set);
        PRETEND(1, select, 50000, NULL, set, NULL, NULL); CHECK(count_writable(set, 144) == 128);
        struct epoll_event *event = NEW(struct epoll_event);
        int epoll = epoll_create1(0);
        event->events = EPOLLOUT;
        CHECK(CALL(epoll_ctl, epoll, EPOLL_CTL_ADD, fds[1], event) == 0); READ(event->events);
        UNREAD(event->data);
        CHECK(CALL(epoll_wait, epoll, fresh(120), 10, 0) == 1 && bytes_written == 12);
        CHECK(CALL(epoll_ctl, epoll, EPOLL_CTL_DEL, fds[1]) == 0); REGISTERS("444---");
    """,
        "poll sys/epoll sys/select",
    )


def test_an_interrupted_call_writes_although_it_fails(check):
    check(
        """
        struct timespec *left = NEW(struct timespec), brief = {0, 1}, lasting = {50};
        CHECK(CALL(nanosleep, &brief, left) == 0 && bytes_written == 0);
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
        ualarm(5000, 5000);
        CHECK(CALL(nanosleep, &lasting, left) == -EINTR && bytes_written == 16);
        CHECK(CALL(clock_nanosleep, CLOCK_MONOTONIC, 0, &lasting, left) == -EINTR && bytes_written == 16);
        struct pollfd *polled = NEW(struct pollfd); polled->fd = -1;
        struct timespec *timeout = NEW(struct timespec); *timeout = lasting;
        CHECK(CALL(ppoll, polled, 1, timeout, NULL) == -EINTR && bytes_written == 18);
    """,
        "signal time poll",
        "static void ignore(int signal) {}",
    )


def test_padding_and_unused_members_are_not_read(check):
    check(
        """
        stack_t *stack = NEW(stack_t);
        stack->ss_flags = SS_DISABLE;
        CHECK(CALL(sigaltstack, stack, NEW(stack_t)) == 0 && count_read(stack, 24) == 4);
        stack->ss_flags = 0; stack->ss_sp = malloc(stack->ss_size = 1 << 16);
        CHECK(CALL(sigaltstack, stack, NULL) == 0 && count_read(stack, 24) == 20);
        long *action = fresh(32); action[0] = action[1] = action[3] = 0;
        CHECK(CALL(rt_sigaction, SIGUSR1, action, fresh(32), 8) == 0); UNREAD(action[2]);
        CHECK(named("rt_sigaction(act->sa_mask)", action + 3, 8));
        action[1] = 0x4000000;
        CALL(rt_sigaction, SIGUSR1, action, NULL, 8); READ(action[2]);
        struct flock *lock = NEW(struct flock);
        lock->l_type = F_WRLCK; lock->l_whence = lock->l_start = lock->l_len = 0;
        int fd = creat("file", 0600);
        CHECK(CALL(fcntl, fd, F_SETLK, lock) == 0 && count_read(lock, 32) == 20 && bytes_written == 0);
        CHECK(CALL(fcntl, fd, F_GETLK, lock) == 0 && lock->l_type == F_UNLCK); WRITTEN(lock->l_pid);
        struct sigevent *event = NEW(struct sigevent);
        event->sigev_notify = SIGEV_SIGNAL; event->sigev_signo = SIGUSR1;
        CHECK(CALL(timer_create, CLOCK_MONOTONIC, event, NEW(int)) == 0 && count_read(event, 64) == 8);
        struct timespec *times = fresh(32);
        times[0].tv_nsec = UTIME_OMIT; times[1] = (struct timespec){1, 2};
        CHECK(CALL(utimensat, fd, NULL, times, 0) == 0 && count_read(times, 32) == 24); UNREAD(times->tv_sec);
        struct timex *clock = NEW(struct timex); clock->modes = 0;
        CHECK(CALL(adjtimex, clock) >= 0 && count_read(clock, sizeof *clock) == 4);
    """,
        "signal time sys/stat sys/timex",
    )


def test_terminals(check):
    check(
        """
        int master = posix_openpt(O_RDWR | O_NOCTTY);
        NEED(master >= 0, "a pseudo-terminal");
        char *settings = fresh(60);
        CHECK(CALL(ioctl, master, TCGETS, settings) == 0 && bytes_written == 36);
        CHECK(CALL(ioctl, master, TCSETSW, settings) == 0 && named("ioctl(TCSET{S,SW,SF})", settings, 16));
        for (long *request = (long[]){TIOCGWINSZ, TIOCGPTN, FIONREAD, TIOCOUTQ, TCGETA, TIOCGETD, 0};
            *request; request++)
            CHECK(CALL(ioctl, master, (int)*request, fresh(64)) == 0 && known && bytes_written);
        CHECK(CALL(ioctl, master, FIOCLEX) == 0); REGISTERS("44----");
    """,
        "sys/ioctl",
    )


def test_interfaces(check):
    check(
        """
        int fd = socket(AF_INET, SOCK_DGRAM, 0);
        long requests[] = {SIOCGIFFLAGS, SIOCGIFMTU, SIOCGIFADDR, SIOCGIFNETMASK, SIOCGIFHWADDR,
            SIOCGIFMAP, SIOCGIFTXQLEN, SIOCGIFINDEX};
        struct ifreq *request;
        for (int index = 0; index < sizeof requests / sizeof *requests; index++) {
            request = (void *)strcpy(fresh(sizeof *request), "lo");
            CHECK(CALL(ioctl, fd, requests[index], request) == 0 &&
                count_read(request, sizeof *request) == 3);
        }
        memset(request->ifr_name, CANARY, IFNAMSIZ);
        CHECK(CALL(ioctl, fd, SIOCGIFNAME, request) == 0 && !strcmp(request->ifr_name, "lo"));
        struct ifconf *list = NEW(struct ifconf);
        list->ifc_buf = fresh(list->ifc_len = 4000);
        CHECK(CALL(ioctl, fd, SIOCGIFCONF, list) == 0 && bytes_written == list->ifc_len + 4);
    """,
        SOCKETS,
    )


def test_file_extents(check):
    check(
        """
        int fd = open("file", O_CREAT | O_RDWR, 0600);
        write(fd, "data", 4);
        struct fiemap *map = fresh(32 + 4 * 56);
        map->fm_start = 0; map->fm_length = -1; map->fm_flags = FIEMAP_FLAG_SYNC; map->fm_extent_count = 4;
        NEED(CALL(ioctl, fd, FS_IOC_FIEMAP, map) == 0, "a file system with FIEMAP");
        CHECK(map->fm_mapped_extents == 1 && count_written(map->fm_extents, 4 * 56) == 56);
        CHECK(CALL(ioctl, fd, FS_IOC_GETFLAGS, NEW(long)) == 0 && bytes_written == 4);
    """,
        "linux/fs linux/fiemap",
    )


def test_children(check):
    check(
        """
        int *tid = NEW(int), *status = NEW(int), fds[2]; pipe(fds);
        long child = CALL(clone, SIGCHLD | CLONE_PARENT_SETTID, NULL, tid);
        if (!child) _exit(read(fds[0], fds, 1));
        REGISTERS("888---"); CHECK(*tid == child);
        CHECK(CALL(wait4, child, status, WNOHANG, NULL) == 0 && bytes_written == 0);
        write(fds[1], "", 1);
        CHECK(CALL(waitid, P_PID, child, NEW(siginfo_t), WEXITED | WNOWAIT, NULL) == 0 &&
            bytes_written == 24);
        CHECK(CALL(wait4, child, status, 0, fresh(144)) == child && bytes_written == 148);
        struct clone_args *arguments = memset(NEW(struct clone_args), 0, sizeof *arguments);
        arguments->flags = CLONE_PIDFD; arguments->pidfd = (long)tid; arguments->exit_signal = SIGCHLD;
        child = CALL(clone3, arguments, sizeof *arguments);
        if (!child) _exit(0);
        WRITTEN(*tid); UNREAD(arguments->tls); UNREAD(arguments->child_tid); READ(arguments->stack);
        char **list = fresh(32);
        list[0] = strcpy(fresh(9), "a"); list[1] = strcpy(fresh(9), "bcd"); list[2] = NULL;
        CHECK(CALL(execve, "absent", list, NULL) == -ENOENT && count_read(list, 32) == 24);
        CHECK(named("execve(argv[...])", list[1], 4));
    """,
        "linux/sched signal sys/wait",
    )


def test_tracing_a_child(check):
    check(
        """
        int child = fork(), status;
        if (!child) _exit(ptrace(PTRACE_TRACEME, 0, 0, 0) || raise(SIGSTOP));
        waitpid(child, &status, 0);
        NEED(WIFSTOPPED(status), "ptrace");
        ptrace(PTRACE_SETOPTIONS, child, 0, PTRACE_O_EXITKILL);
        CHECK(CALL(ptrace, PTRACE_GETREGS, child, JUNK, fresh(300)) == 0 && bytes_written == 216);
        REGISTERS("84-8--");
        CHECK(CALL(ptrace, PTRACE_PEEKDATA, child, &status, NEW(long)) == 0 && bytes_written == 8);
        CHECK(CALL(ptrace, PTRACE_GETFPREGS, child, 0, fresh(600)) == 0);
        CHECK(CALL(ptrace, PTRACE_GETSIGINFO, child, 0, fresh(200)) == 0);
        struct iovec *set = NEW(struct iovec); *set = (struct iovec){fresh(400), 400};
        CHECK(CALL(ptrace, PTRACE_GETREGSET, child, 1, set) == 0 && bytes_written == 216 + 8);
    """,
        "signal sys/ptrace sys/wait",
    )


def test_system_v_objects(check):
    check(
        """
        semaphores = semget(IPC_PRIVATE, 3, 0600), queue = msgget(IPC_PRIVATE, 0600);
        segment = shmget(IPC_PRIVATE, 4096, 0600);
        atexit(remove_all);
        NEED(semaphores >= 0 && queue >= 0 && segment >= 0, "System V IPC");
        short *values = fresh(20);
        CHECK(CALL(semctl, semaphores, JUNK, GETALL, values) == 0 && bytes_written == 6); REGISTERS("4-48--");
        CHECK(CALL(semctl, semaphores, JUNK, SETALL, values) == 0 && count_read(values, 20) == 6);
        CHECK(CALL(semctl, semaphores, 0, GETVAL) == 0); REGISTERS("444---");
        struct semid_ds *state = NEW(struct semid_ds);
        CHECK(CALL(semctl, semaphores, 0, IPC_STAT, state) == 0); WRITTEN(*state);
        CHECK(CALL(semctl, semaphores, 0, IPC_SET, state) == 0 && count_read(state, sizeof *state) == 10);
        CHECK(CALL(semctl, 0, 0, SEM_INFO, fresh(200)) >= 0 && bytes_written == sizeof(struct seminfo));
        CHECK(CALL(msgctl, queue, IPC_STAT, fresh(200)) == 0 && bytes_written == sizeof(struct msqid_ds));
        CHECK(CALL(msgctl, 0, MSG_INFO, fresh(200)) >= 0 && bytes_written == sizeof(struct msginfo));
        CHECK(CALL(shmctl, segment, IPC_STAT, fresh(200)) == 0 && bytes_written == sizeof(struct shmid_ds));
        CHECK(CALL(shmctl, 0, IPC_INFO, fresh(200)) >= 0 && CALL(shmctl, 0, SHM_INFO, fresh(200)) >= 0);
        CHECK(CALL(msgsnd, queue, ((long[]){1, 2}), 3, 0) == 0);
        CHECK(CALL(msgrcv, queue, fresh(108), 100, 0, 0) == 3 && bytes_written == 11);
    """,
        "sys/sem sys/msg sys/shm",
        """
        static int semaphores, queue, segment;
        static void remove_all(void) {
            semctl(semaphores, 0, IPC_RMID); msgctl(queue, IPC_RMID, NULL); shmctl(segment, IPC_RMID, NULL);
        }""",
    )


def test_keys(check):
    check(
        """
        long key = CALL(add_key, "user", "test", "secret", 6, KEY_SPEC_PROCESS_KEYRING);
        NEED(key > 0, "keyrings");
        CHECK(CALL(keyctl, KEYCTL_READ, key, fresh(50), 50) == 6 && bytes_written == 6); REGISTERS("4488--");
        CHECK(CALL(keyctl, KEYCTL_DESCRIBE, key, fresh(200), 200) == bytes_written);
    """,
        "linux/keyctl",
    )


def test_bpf_maps(check):
    check(
        """
        union bpf_attr *request = memset(NEW(union bpf_attr), 0, sizeof *request);
        request->map_type = BPF_MAP_TYPE_ARRAY; request->key_size = 4; request->value_size = 24;
        request->max_entries = 2;
        long map = CALL(bpf, BPF_MAP_CREATE, request, sizeof *request);
        NEED(map >= 0, "the right to make a BPF map");
        int *key = NEW(int); *key = 0;
        memset(request, 0, sizeof *request);
        request->map_fd = map; request->key = (long)key; request->value = (long)fresh(100);
        CHECK(CALL(bpf, BPF_MAP_LOOKUP_ELEM, request, sizeof *request) == 0 && bytes_written == 24 && known);
        READ(*key);
        CHECK(CALL(bpf, BPF_MAP_GET_NEXT_KEY, request, sizeof *request) == 0 && bytes_written == 4);
    """,
        "linux/bpf",
    )


def test_calls_that_only_give_information(check):
    check("""
        #define GIVES(...) CHECK(CALL(__VA_ARGS__) >= 0 && bytes_written)
        #define MAY_GIVE(...) CHECK(CALL(__VA_ARGS__) < 0 || bytes_written)
        #define ROOM fresh(512)
        int fd = open(".", O_RDONLY), *size = NEW(int);
        symlink("target", "link");
        GIVES(stat, ".", ROOM); GIVES(fstat, fd, ROOM); GIVES(newfstatat, fd, ".", ROOM, 0);
        GIVES(statx, fd, ".", 0, 0x7fffffff, ROOM); GIVES(statfs, ".", ROOM);
        GIVES(getdents64, fd, ROOM, 512);
        GIVES(readlink, "link", ROOM, 512); GIVES(uname, ROOM); GIVES(sysinfo, ROOM); GIVES(times, ROOM);
        GIVES(getrusage, 0, ROOM); GIVES(prlimit64, 0, 0, NULL, ROOM); GIVES(gettimeofday, ROOM, ROOM);
        GIVES(clock_gettime, 0, ROOM); GIVES(clock_getres, 0, ROOM); GIVES(time, ROOM);
        GIVES(getitimer, 0, ROOM);
        GIVES(getresuid, ROOM, ROOM, ROOM); GIVES(getrandom, ROOM, 77, 0); GIVES(getcpu, ROOM, ROOM);
        GIVES(sched_getaffinity, 0, 512, ROOM); GIVES(sched_getattr, 0, ROOM, 512, 0);
        GIVES(sched_getparam, 0, ROOM);
        GIVES(sched_rr_get_interval, 0, ROOM); GIVES(rt_sigprocmask, JUNK, NULL, ROOM, 8);
        GIVES(rt_sigpending, ROOM, 8);
        GIVES(get_robust_list, 0, ROOM, ROOM); GIVES(mincore, (long)size & -4096, 4097, ROOM);
        GIVES(prctl, 2, ROOM); GIVES(prctl, 37, ROOM);
        int *header = fresh(8); header[0] = header[1] = 0;
        GIVES(capget, header, NULL); GIVES(capget, header, ROOM);
        MAY_GIVE(get_mempolicy, ROOM, ROOM, 1025, NULL, 0); MAY_GIVE(seccomp, 3, 0, ROOM);
        MAY_GIVE(prctl, 0x41555856, ROOM, 512, 0, 0); MAY_GIVE(sysfs, 2, 0, ROOM);
        int *handle = ROOM; *handle = 0;
        CALL(name_to_handle_at, fd, ".", handle, ROOM, 0);
        MAY_GIVE(name_to_handle_at, fd, ".", handle, ROOM, 0);
        #define SYS_statmount 457
        #define SYS_listmount 458
        long *mounts = ROOM, request[] = {24, -1, 0};
        if (CALL(listmount, request, mounts, 4, 0) > 0) {
            request[1] = *mounts; request[2] = 0x3f;
            GIVES(statmount, request, fresh(8192), 8192, 0);
        }
    """)


def test_absurd_counts_end_at_unreadable_memory(check):
    check("""
        char *page = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        munmap(page + 4096, 4096); memset(page, 'x', 4096);
        CHECK(CALL(chdir, page + 4000) == -EFAULT && named("chdir(path)", page + 4000, 97));
        PRETEND(0, poll, page, -1, 0); CHECK(reports < 3000);
        PRETEND(0, writev, 1, page, -1); CHECK(reports == 0);
        PRETEND(0, io_submit, 0, -1UL >> 1, page); CHECK(reports < 10000);
        long control[8] = {0};
        PRETEND(0, sendmsg, 1, (&(struct msghdr){.msg_control = control, .msg_controllen = -1UL >> 1}), 0);
        CHECK(reports < 20);
    """)


def test_random_arguments_give_well_formed_reports(check):
    """The harness checks each range. The kernel is left out."""
    check("""
        uint64_t *words = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        mprotect(words + 512, 4096, PROT_NONE);
        #define ANY ((uint64_t[]){rand() % 4, rand() % 70, -(rand() % 40), 1UL << rand() % 64, \\
                                  (long)(words + rand() % 513), (long)(words + rand() % 513)}[rand() % 6])
        long total = 0;
        for (int round = 0; round < 30; round++) {
            for (int index = 0; index < 512; index++)
                words[index] = ANY;
            for (int number = 0; number < 480; number++, total += reports)
                call(__LINE__, number, (uint64_t[]){ANY, ANY, ANY, ANY, ANY, ANY}, &(long){ANY});
        }
        CHECK(total > 10000);
    """)
