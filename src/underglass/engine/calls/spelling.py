"""The names that Valgrind's messages and suppression files give to arguments, where the table's differ."""

# A call, and its first arguments.
_REGISTERS = """
    accept4 s addr addrlen; accept s addr addrlen; access pathname; arch_prctl option arg2;
    bind sockfd my_addr; brk end_data_segment; chown path owner group; clock_getres clk_id;
    clock_gettime clk_id; clock_nanosleep clkid flags rqtp rmtp; clock_settime clk_id;
    clone flags child_stack parent_tidptr child_tidptr tlsinfo; connect sockfd serv_addr; creat pathname;
    dup2 oldfd; dup3 oldfd; dup oldfd; epoll_pwait epfd events maxevents timeout sigmask; execve filename;
    faccessat dfd pathname; fallocate fd mode offset len; fchmodat dfd; fchmod fildes;
    fchownat dfd path owner group; fchown fd owner group; flistxattr fd list; fstat fd buf;
    futex futex op val utime; getpeername s name namelen; getrandom buf count; getsockname s name namelen;
    getsockopt s; kill pid signal; lchown path owner group; linkat olddfd oldpath newdfd; listen s;
    listxattr path list; llistxattr path list; lstat file_name buf; madvise start; memfd_create uname;
    mincore start; mkdirat dfd pathname; mkdir pathname; mknod pathname; mmap start; mprotect addr len;
    mq_timedsend mqdes msg_ptr msg_len msg_prio abs_timeout; mremap old_addr old_size new_size flags new_addr;
    msync start; munmap start; nanosleep req; newfstatat dfd file_name buf flag; openat dfd filename;
    open filename; pipe2 filedes; pipe filedes; poll ufds; ppoll ufds nfds tsp sigmask;
    preadv2 fd vector count; preadv fd vector count; prlimit64 pid resource new_rlim old_rlim;
    process_vm_readv pid lvec liovcnt rvec; process_vm_writev pid lvec liovcnt rvec;
    pselect6 n readfds writefds exceptfds timeout sig; pwritev2 fd vector count; pwritev fd vector count;
    readlinkat dfd path buf bufsiz; readlink path buf bufsiz; readv fd vector count;
    recvfrom s buf len flags from fromlen; recvmmsg s mmsg vlen; recvmsg s; renameat2 olddfd oldpath newdfd;
    renameat olddfd oldpath newdfd; rmdir pathname; rt_sigaction signum; rt_sigqueueinfo pid sig uinfo;
    rt_sigsuspend mask size; rt_tgsigqueueinfo tgid pid sig uinfo; sched_getaffinity pid len;
    sched_setaffinity pid len; select n readfds writefds exceptfds; sendmmsg s mmsg vlen; sendmsg s;
    sendto s msg len flags to tolen; setitimer which value ovalue; setsockopt s; shutdown s;
    sigaltstack ss oss; socketpair d type protocol sv; statx dirfd filename flags mask buf;
    stat file_name buf; symlinkat oldpath newdfd newpath; symlink oldpath newpath; timer_create clockid evp;
    timer_settime timerid flags value ovalue; timerfd_settime ufd flags utmr otmr; time t;
    unlinkat dfd pathname; unlink pathname; utimensat dfd filename utimes; utimes filename tvp;
    utime filename buf; wait4 pid status; writev fd vector count
"""
_RENAMED = {call: names for call, *names in map(str.split, _REGISTERS.split(";"))}

# The memory of these is named after the one call through which 32-bit programs make them.
_SOCKET_CALLS = "accept bind connect getpeername getsockname getsockopt recvfrom sendto setsockopt socketpair"
_MEMORY = {
    "futex(utime)": "futex(timeout)",
    "futex(uaddr2)": "futex(futex2)",
    "epoll_ctl(event.events)": "epoll_ctl(event)",
    "newfstatat(buf)": "fstatat(buf)",
    "newfstatat(file_name)": "fstatat(file_name)",
    "socketcall.accept(addrlen)": "socketcall.accept(addrlen_in)",
    "socketcall.getpeername(namelen)": "socketcall.getpeername(namelen_in)",
    "socketcall.getsockname(namelen)": "socketcall.getsockname(namelen_in)",
    "socketcall.recvfrom(fromlen)": "socketcall.recvfrom(fromlen_in)",
    "msgsnd(msgp)": "msgsnd(msgp->mtext)",
    **{
        f"fcntl(lock.l_{name})": f"fcntl(lock->l_{name})"
        for name in ("type", "whence", "start", "len", "pid")
    },
    **{f"ioctl(TCSETS{ending})": "ioctl(TCSET{S,SW,SF})" for ending in ("", "W", "F")},
    **{f"ioctl(TCSETA{ending})": "ioctl(TCSET{A,AW,AF})" for ending in ("", "W", "F")},
    **{f"{call}(msg.msg_iov[...])": f"{call}(msg.msg_iov[0])" for call in ("sendmsg", "recvmsg")},
}


def registers(call: str, names: list[str]) -> list[str]:
    renamed = _RENAMED.get(call, [])
    return renamed + names[len(renamed) :]


def memory(call: str, path: str) -> str:
    name = f"{'socketcall.' * (call in _SOCKET_CALLS.split())}{call}({path})"
    return _MEMORY.get(name, name)
