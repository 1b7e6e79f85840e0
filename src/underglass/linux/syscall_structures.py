"""The structures of which the kernel uses only parts, or that lead to more memory.

What it merely hands back, such as the data of an epoll event, does not count as read. In messages a member
whose name starts with an underscore goes by the name of its structure.
"""

from underglass.linux.syscall_arguments import (
    ALWAYS,
    INTERRUPTED,
    NOTHING,
    RESULT,
    SHARE,
    SUCCESS,
    Address,
    Ahead,
    Cases,
    Changes,
    Each,
    Exactly,
    If,
    In,
    Inline,
    InOut,
    Int,
    Long,
    Memory,
    Out,
    Record,
    Required,
    Short,
    Spare,
    String,
    Struct,
    Term,
    UInt,
    ULong,
    Words,
)

TIMEOUT = In("timeout", "timespec")
STRINGS = Struct("string", 8, {0: String("[...]")})


def _buffers(buffer: Memory) -> Struct:
    return Struct(
        "iovec",
        16,
        {
            0: If("_length", Each(Address("_base"), Required(buffer)._replace(at="_base"))),
            8: ULong("_length"),
        },
    )


GATHERED = _buffers(In("[...]", "char", "_length"))
SCATTERED = _buffers(Out("[...]", "char", "_length", SHARE))


def Gather(name: str, count: str) -> Term:
    return If(f"{count} <= IOV_MAX", In(name, GATHERED, count))


def Scatter(name: str, count: str, total: str = RESULT) -> Term:
    return If(f"{count} <= IOV_MAX", In(name, SCATTERED, count)._replace(total=total))


def socket_address(length: int | str) -> dict[int, Term]:
    """The members of an address that is `length` bytes long. The kernel refuses one that is too long."""

    def rest(offset: int, name: str = "") -> Memory:
        return Inline(In(name, "char", f"{length} - {offset}"))

    # An abstract name starts with a zero byte, and then every byte counts.
    path = If("u8(here)", Inline(String("sun_path", f"{length} - 2")), rest(2, "sun_path"))
    # Only link-local unicast, and interface-local or link-local multicast, addresses have a scope.
    scoped = "u16(here - 16) & 0xc0ff == 0x80fe or (u8(here - 16) == 0xff and u8(here - 15) & 15 <= 2)"
    internet6: Term = {
        2: Short("sin6_port"),
        8: Inline(In("sin6_addr", "char", 16)),
        24: If(f"{length} >= 28 and ({scoped})", UInt("sin6_scope_id")),
    }
    families: dict[str, Term] = {
        "AF_UNIX=1": If(f"{length} > 2", {2: path}),
        "AF_INET=2": If(f"{length} >= 16", {2: Short("sin_port"), 4: UInt("sin_addr")}),
        "AF_INET6=10": If(f"{length} >= 24", internet6),
        "AF_NETLINK=16": If(f"{length} >= 12", {4: UInt("nl_pid"), 8: UInt("nl_groups")}),
        "AF_PACKET=17": If(f"{length} >= 20", {2: Short("sll_protocol"), 4: Int("sll_ifindex")}),
        "AF_ALG=38": If(
            f"{length} >= 88",
            {2: Inline(String("salg_type", 14)), 24: Inline(String("salg_name", f"{length} - 24"))},
        ),
        "AF_VSOCK=40": If(f"{length} >= 16", {4: UInt("svm_port"), 8: UInt("svm_cid")}),
    }
    # Of any other family, which bytes are padding is not known.
    return {0: If(f"2 <= {length} <= 128", Each(Short("sa_family"), Cases("u16(here)", families, NOTHING)))}


def AddressIn(name: str, length: str) -> Term:
    return Exactly(In(name, "char", length), Record(name, socket_address(length)))


def Sized(name: str, length: str) -> Memory:
    """A buffer whose capacity the call replaces with the length of all that it had to give."""
    return Out(name, "char", f"before({length})", length)


_CONTROL_DATA = If(
    "_level == 0 and _type == 8",  # IP_PKTINFO, whose last member matters only on receipt
    Inline(In("", "char", 8)),
    Inline(In("", "char", "_length - 16")),
)
_CONTROL = Struct(
    "cmsghdr",
    16,
    {
        0: ULong("_length"),
        8: Int("_level"),
        12: Int("_type"),
        16: If("16 < _length <= msg_control + msg_controllen - here + 16", _CONTROL_DATA),
    },
    stride="(_length + 7) // 8 * 8",
)
SENT = Struct(
    "msghdr",
    56,
    {
        0: AddressIn("msg_name", "min(msg_namelen, 128)"),
        8: If("msg_name", Int("msg_namelen")),
        16: If("msg_iovlen", Gather("msg_iov", "msg_iovlen")),
        24: ULong("msg_iovlen"),
        32: If("msg_controllen", In("msg_control", _CONTROL, "msg_controllen")),
        40: ULong("msg_controllen"),
    },
)


def _received(total: str) -> dict[int, Term]:
    return {
        0: Sized("msg_name", "msg_namelen"),
        8: If("msg_name", Each(Int("msg_namelen"), Inline(Changes("", "int")))),
        16: If("msg_iovlen", Scatter("msg_iov", "msg_iovlen", total)),
        24: ULong("msg_iovlen"),
        32: If("msg_controllen", Out("msg_control", "char", "msg_controllen")),
        40: Each(If("msg_control", ULong("msg_controllen")), Inline(Changes("", "ulong"))),
        48: Inline(Out("msg_flags", "int")),
    }


_MESSAGE_LENGTH = Each(Spare(UInt("msg_len")), Inline(Out("msg_len", "uint")))
RECEIVED = Struct("msghdr", 56, _received(RESULT))
MANY_SENT = Struct("mmsghdr", 64, {0: SENT.members, 56: _MESSAGE_LENGTH})
MANY_RECEIVED = Struct("mmsghdr", 64, {0: _received("msg_len"), 56: _MESSAGE_LENGTH})

POLLFD = Struct(
    "pollfd", 8, {0: Int("fd"), 4: If("fd >= 0", Short("events")), 6: Inline(Out("revents", "ushort"))}
)
POLLED = In("fds", POLLFD, "nfds")._replace(when=f"{SUCCESS} or {INTERRUPTED}")


def DescriptorSet(name: str) -> Term:
    """Only whole bytes count as read. The kernel stops at the end of its table of descriptors, so programs
    pass any larger number with a set of the usual size."""
    checked = "min(nfds, FD_SETSIZE) // 8"
    written = Changes(name, "ulong", "(nfds + 63) // 64")
    return Exactly(
        Address(name),
        Each(
            Address(name),
            If(
                "nfds > 0",
                Each(*(part._replace(at=name) for part in (InOut(name, "char", checked), written))),
            ),
        ),
    )


EPOLL_EVENT = Struct("epoll_event", 12, {0: UInt("events")})
SIGACTION = Struct(
    "",
    32,
    Words(
        Address("->sa_handler"),
        ULong("->sa_flags"),
        If("u64(here - 8) & SA_RESTORER", Address("->sa_restorer")),
        ULong("->sa_mask"),
    ),
)
_ENABLED = "not ss_flags & SS_DISABLE"
STACK = Struct(
    "stack_t", 24, Words(If(_ENABLED, Address("ss_sp")), Int("ss_flags"), If(_ENABLED, ULong("ss_size")))
)
SIGEVENT = Struct(
    "sigevent",
    64,
    {
        8: If("sigev_notify != SIGEV_NONE", Int("sigev_signo")),
        12: Int("sigev_notify"),
        16: If("sigev_notify == SIGEV_THREAD_ID", Int("_thread")),
    },
)
QUEUED_SIGNAL = Struct("siginfo_t", 128, {8: Int("si_code")})
CHILD_STATE = Exactly(
    Out("info", "siginfo_t"),
    # si_signo, si_errno and si_code; si_pid, si_uid and si_status
    Record("info", {0: Inline(Out("", "int", 3)), 16: Inline(Out("", "int", 3))}, ALWAYS),
)
SIGSET_AND_SIZE = Record("sigmask", Words(In("->ss", "ulong"), If("u64(here - 8)", ULong("_size"))))
FILE_TIME = Struct(
    "timespec",
    16,
    Words(If("tv_nsec != UTIME_NOW and tv_nsec != UTIME_OMIT", Long("tv_sec")), Long("tv_nsec")),
)
TIMEX = Struct(
    "timex",
    208,
    {
        0: UInt("modes"),
        8: If("modes & ADJ_OFFSET", Long("offset")),
        16: If("modes & ADJ_FREQUENCY", Long("freq")),
        24: If("modes & ADJ_MAXERROR", Long("maxerror")),
        32: If("modes & ADJ_ESTERROR", Long("esterror")),
        40: If("modes & ADJ_STATUS", Int("status")),
        48: If("modes & (ADJ_TIMECONST | ADJ_TAI)", Long("constant")),
        72: If("modes & ADJ_SETOFFSET", Inline(In("time", "timeval"))),
        88: If("modes & ADJ_TICK", Long("tick")),
    },
)
QUEUE_LIMITS = Struct("mq_attr", 64, {8: Long("mq_maxmsg"), 16: Long("mq_msgsize")})
QUEUE_FLAGS = Struct("mq_attr", 64, {0: Long("mq_flags")})
FLOCK = Struct("flock", 32, {0: Short("l_type"), 2: Short("l_whence"), 8: Long("l_start"), 16: Long("l_len")})
OPEN_FILE_LOCK = FLOCK._replace(members={**FLOCK.members, 24: Int("l_pid")})
FILTER = Struct("sock_fprog", 16, {0: Short("len"), 8: In("filter", "ulong", "len")})
USER_DESC = Struct("user_desc", 16, {0: Inline(In("", "uint", 3))})  # the rest is bit fields and padding
WAITER = Struct(
    "futex_waitv", 24, {0: ULong("val"), 8: In("uaddr", "uint"), 16: UInt("flags"), 20: UInt("__reserved")}
)

# The parent's write races with the child, and the child's with the parent.
PARENT_TID, CHILD_TID = Ahead(Out("parent_tid", "int")), Ahead(Out("child_tid", "int"))
CHILD_TID_USE = If(
    "flags & CLONE_CHILD_SETTID", CHILD_TID, If("flags & CLONE_CHILD_CLEARTID", Address("child_tid"))
)
TLS = If("flags & CLONE_SETTLS", Address("tls"))
CLONE_ARGS = Struct(
    "clone_args",
    88,
    Words(
        ULong("flags"),
        If("flags & CLONE_PIDFD", Ahead(Out("pidfd", "int"))),
        CHILD_TID_USE,
        If("flags & CLONE_PARENT_SETTID", PARENT_TID),
        ULong("exit_signal"),
        Address("stack"),
        ULong("stack_size"),
        TLS,
        If("size >= 80", In("set_tid", "int", "set_tid_size")),
        If("size >= 80", ULong("set_tid_size")),
        If("size >= 88 and flags >> 33 & 1", ULong("cgroup")),  # CLONE_INTO_CGROUP
    ),
)

# Version 1 has one set of three words, and later ones two. With no data the call only learns the version.
CAPABILITY_WORDS = "3 if u32(header) == 0x19980330 else 6"
CAPABILITY_HEADER = Record("header", {0: Inline(InOut("version", "uint")), 4: If("data", Int("pid"))}, ALWAYS)
HANDLE_IN = Record(
    "handle",
    {0: UInt("handle_bytes"), 4: Int("handle_type"), 8: Inline(In("f_handle", "char", "handle_bytes"))},
)
HANDLE_WRITTEN = f"{SUCCESS} or result == -EOVERFLOW"
HANDLE_OUT = Record(
    "handle",
    {
        0: Inline(InOut("handle_bytes", "uint")),
        4: Inline(Out("handle_type", "int")),
        8: Inline(Out("f_handle", "char", "u32(here - 8)", when=SUCCESS)),
    },
    HANDLE_WRITTEN,
)


def SelfSized(name: str, offset: int, smallest: int) -> Term:
    """A structure that holds its own size, where zero means that of its first version. If it is too large
    for the kernel, the kernel stores its own."""
    size = Inline(Changes("", "uint", when="result == -E2BIG"))
    whole = Inline(In("", "char", f"min(u32(here + {offset}) or {smallest}, 4096)"))
    return Record(name, {0: Each(whole, {offset: size})}, ALWAYS)
