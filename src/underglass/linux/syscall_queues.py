"""Requests that a program queues for the kernel to carry out later: io_uring and Linux AIO.

A program can learn that one is done without any system call, so its buffers count as written AHEAD.
"""

from underglass.linux.syscall_arguments import (
    NOTHING,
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
    Out,
    Record,
    Short,
    Spare,
    String,
    Struct,
    Term,
    UInt,
    ULong,
    Value,
    Words,
)
from underglass.linux.syscall_structures import (
    EPOLL_EVENT,
    RECEIVED,
    SENT,
    WAITER,
    AddressIn,
    Gather,
    Scatter,
)

_AIO_COMMANDS: dict[str, Term] = {
    "IOCB_CMD_PREAD=0": Out("aio_buf", "char", "aio_nbytes"),
    "IOCB_CMD_PWRITE=1": In("aio_buf", "char", "aio_nbytes"),
    "IOCB_CMD_FSYNC=2 IOCB_CMD_FDSYNC=3 IOCB_CMD_POLL=5 IOCB_CMD_NOOP=6": NOTHING,
    "IOCB_CMD_PREADV=7": Scatter("aio_buf", "aio_nbytes"),
    "IOCB_CMD_PWRITEV=8": Gather("aio_buf", "aio_nbytes"),
}
_IOCB = Struct(
    "iocb",
    64,
    {
        8: Inline(Out("aio_key", "uint")),
        16: Short("aio_lio_opcode"),
        20: UInt("aio_fildes"),
        24: Cases("aio_lio_opcode", _AIO_COMMANDS, NOTHING),
        32: ULong("aio_nbytes"),
        40: Long("aio_offset"),
        48: ULong("aio_reserved2"),
        56: UInt("aio_flags"),
    },
)
IOCBS = Exactly(Address("iocbpp"), Ahead(In("iocbpp", Struct("", 8, {0: In("[...]", _IOCB)}), "nr")))

# Offsets in an entry: addr2 is at 8, addr at 16, len at 24 and addr3 at 48.
_OWN_BUFFER = "not flags & IOSQE_BUFFER_SELECT"
_PATH = String("*")
_SET_ATTRIBUTE: dict[int, Term] = {8: In("*", "char", "len"), 16: _PATH}
_GET_ATTRIBUTE: dict[int, Term] = {8: Out("*", "char", "len"), 16: _PATH}
_OPERATIONS: dict[str, Term] = {
    "IORING_OP_READV=1 IORING_OP_READV_FIXED=60": {16: If(_OWN_BUFFER, Scatter("*", "len"))},
    "IORING_OP_WRITEV=2 IORING_OP_WRITEV_FIXED=61": {16: Gather("*", "len")},
    "IORING_OP_READ_FIXED=4 IORING_OP_READ=22 IORING_OP_RECV=27": {
        16: If(_OWN_BUFFER, Out("*", "char", "len"))
    },
    # An earlier request of a chain may be what fills the buffer; it has been marked by then.
    "IORING_OP_WRITE_FIXED=5 IORING_OP_WRITE=23": {16: In("*", "char", "len")},
    "IORING_OP_SEND=26 IORING_OP_SEND_ZC=47": {
        16: If(f"{_OWN_BUFFER} and not ioprio & 32", In("*", "char", "len"))  # IORING_SEND_VECTORIZED
    },
    "IORING_OP_SENDMSG=9 IORING_OP_SENDMSG_ZC=48": {16: If(_OWN_BUFFER, In("*", SENT))},
    "IORING_OP_RECVMSG=10": {
        16: If(
            _OWN_BUFFER,
            In("*", RECEIVED),
            Record(
                "*",
                {
                    0: Changes("", "char", "u32(here + 8)"),
                    32: Changes("", "char", "u64(here + 8)"),
                    48: Inline(Changes("", "int")),
                },
            ),
        )
    },
    "IORING_OP_TIMEOUT=11 IORING_OP_LINK_TIMEOUT=15": {
        16: If("not u32(here + 12) & 0x80", In("*", "timespec"))  # IORING_TIMEOUT_IMMEDIATE_ARG
    },
    "IORING_OP_ACCEPT=13": {8: InOut("*", "int"), 16: Out("*", "char", "i32(addr2)")},
    "IORING_OP_CONNECT=16 IORING_OP_BIND=56": {16: AddressIn("*", "addr2")},
    "IORING_OP_OPENAT=18 IORING_OP_UNLINKAT=36 IORING_OP_MKDIRAT=37": {16: _PATH},
    "IORING_OP_FILES_UPDATE=20": {16: InOut("*", "int", "len")},
    "IORING_OP_STATX=21": {8: Out("*", "statx"), 16: _PATH},
    "IORING_OP_OPENAT2=28": {8: In("*", "char", "len"), 16: _PATH},
    "IORING_OP_EPOLL_CTL=29": {16: If("len != EPOLL_CTL_DEL", In("*", EPOLL_EVENT))},
    "IORING_OP_PROVIDE_BUFFERS=31": {16: Out("*", "char", "len * fd")},
    "IORING_OP_RENAMEAT=35 IORING_OP_SYMLINKAT=38 IORING_OP_LINKAT=39": {8: _PATH, 16: _PATH},
    "IORING_OP_FSETXATTR=41": _SET_ATTRIBUTE,
    "IORING_OP_SETXATTR=42": {**_SET_ATTRIBUTE, 48: _PATH},
    "IORING_OP_FGETXATTR=43": _GET_ATTRIBUTE,
    "IORING_OP_GETXATTR=44": {**_GET_ATTRIBUTE, 48: _PATH},
    "IORING_OP_WAITID=50": {8: Out("*", "siginfo_t")},
    "IORING_OP_FUTEX_WAIT=51": {16: In("*", "uint")},
    "IORING_OP_FUTEX_WAITV=53": {16: In("*", WAITER, "len")},
    "IORING_OP_EPOLL_WAIT=59": {16: Out("*", "epoll_event", "len")},
    "IORING_OP_PIPE=62": {16: Out("*", "int", 2)},
}
_ENTRY: dict[int, Term] = {
    0: Cases("u8(here)", _OPERATIONS, NOTHING),
    1: Spare(Value("flags", "char")),
    2: Spare(Short("ioprio")),
    4: Spare(Int("fd")),
    8: Spare("addr2"),
    24: Spare(UInt("len")),
}
SUBMISSION = Ahead(Record("sqe", _ENTRY))  # a pointer to one struct io_uring_sqe

# A kernel thread takes the entries of a polled ring, with no call at which to read them. The flags from
# bit 19 on change how entries are laid out.
RING_PARAMETERS = Exactly(
    InOut("params", "io_uring_params"),
    Record(
        "params",
        {
            8: Each(UInt("flags"), If("not flags & IORING_SETUP_SQPOLL and not flags >> 19", NOTHING, None)),
            28: Inline(In("resv", "uint", 3)),
            0: Inline(Out("", "io_uring_params")),
        },
    ),
)
_EXTENDED = Record(
    "", {0: In("sigmask", "ulong"), 8: If("sigmask", UInt("sigmask_sz")), 16: In("ts", "timespec")}
)
WAIT_ARGUMENT = Exactly(
    Address("arg"),
    If(
        "flags & IORING_ENTER_GETEVENTS and not flags & IORING_ENTER_EXT_ARG_REG",
        If(
            "flags & IORING_ENTER_EXT_ARG",
            Words(_EXTENDED, ULong("")),
            Words(In("", "ulong"), If("arg", ULong(""))),
        ),
    ),
)

_RING_DESCRIPTOR = Struct(
    "io_uring_rsrc_update", 16, {0: Inline(InOut("offset", "uint")), 4: UInt("resv"), 8: ULong("data")}
)
REGISTRATIONS: dict[str, Term] = {
    """IORING_UNREGISTER_BUFFERS=1 IORING_UNREGISTER_FILES=3 IORING_UNREGISTER_EVENTFD=5
    IORING_REGISTER_PERSONALITY=9 IORING_UNREGISTER_PERSONALITY=10 IORING_REGISTER_ENABLE_RINGS=12
    IORING_UNREGISTER_IOWQ_AFF=18""": Address(""),
    "IORING_REGISTER_BUFFERS=0": In("", "iovec", "nr_args"),
    "IORING_REGISTER_FILES=2 IORING_REGISTER_EVENTFD=4 IORING_REGISTER_EVENTFD_ASYNC=7": In(
        "", "int", "nr_args"
    ),
    "IORING_REGISTER_FILES_UPDATE=6": Record("", {0: UInt("offset"), 8: In("fds", "int", "nr_args")}),
    "IORING_REGISTER_PROBE=8": InOut("", "ulong", "2 + min(nr_args, 256)"),
    "IORING_REGISTER_RESTRICTIONS=11": In(
        "", Struct("io_uring_restriction", 16, {0: Short("opcode")}), "nr_args"
    ),
    """IORING_REGISTER_FILES2=13 IORING_REGISTER_FILES_UPDATE2=14 IORING_REGISTER_BUFFERS2=15
    IORING_REGISTER_BUFFERS_UPDATE=16 IORING_REGISTER_IOWQ_AFF=17""": In("", "char", "nr_args"),
    "IORING_REGISTER_IOWQ_MAX_WORKERS=19": InOut("", "uint", 2),
    "IORING_REGISTER_RING_FDS=20": In("", _RING_DESCRIPTOR, "nr_args"),
    "IORING_UNREGISTER_RING_FDS=21": In("", "ulong", "2 * nr_args"),
    "IORING_REGISTER_PBUF_RING=22 IORING_UNREGISTER_PBUF_RING=23": In("", "char", 40),
    "IORING_REGISTER_SYNC_CANCEL=24 IORING_REGISTER_SEND_MSG_RING=31": In("", "char", 32),
    "IORING_REGISTER_FILE_ALLOC_RANGE=25 IORING_REGISTER_CLOCK=29": In("", "char", 16),
    "IORING_REGISTER_PBUF_STATUS=26": Record("", {0: UInt("buf_group"), 4: Inline(Out("head", "uint"))}),
    "IORING_REGISTER_NAPI=27 IORING_UNREGISTER_NAPI=28": Out("", "char", 16),
    "IORING_REGISTER_CLONE_BUFFERS=30": In("", "char", 32),
    "IORING_REGISTER_RESIZE_RINGS=33": Out("", "io_uring_params"),
}
