"""The terms in which `syscalls` says what a call does with its arguments, and with what they lead to.

A term describes a *place*: a register, or an offset in a structure. Counts and conditions are expressions, in
Python's syntax, over the names of the terms around them; docs/system-calls.md lists what they may use.
"""

from typing import Literal, NamedTuple, TypeAlias

# As the kernel sees it: it reads "in" and writes "out". It may write "changes", which need not all be there.
Direction = Literal["in", "out", "inout", "changes"]

# In bytes, as the x86-64 kernel has them. "char" is text or raw bytes;
SIZES = {
    "char": 1,
    "ushort": 2,
    "int": 4,
    "uint": 4,
    "long": 8,
    "ulong": 8,
    "addr": 8,
    "epoll_event": 12,
    "io_event": 32,
    "io_uring_params": 120,
    "iovec": 16,
    "itimerspec": 32,
    "itimerval": 32,
    "kexec_segment": 32,
    "mq_attr": 64,
    "rlimit": 16,
    "rusage": 144,
    "sembuf": 6,
    "siginfo_t": 128,
    "stack_t": 24,
    "stat": 144,
    "statfs": 120,
    "statx": 256,
    "sysinfo": 112,
    "timespec": 16,
    "timeval": 16,
    "timex": 208,
    "timezone": 8,
    "tms": 32,
    "user_desc": 16,
    "utimbuf": 16,
    "utsname": 390,
}


# The constants that expressions may name, spelt as in the headers.
CONSTANTS = """
    ADJ_ESTERROR=8 ADJ_FREQUENCY=2 ADJ_MAXERROR=4 ADJ_OFFSET=1 ADJ_SETOFFSET=0x100 ADJ_STATUS=0x10
    ADJ_TAI=0x80 ADJ_TICK=0x4000 ADJ_TIMECONST=0x20 AT_HANDLE_MNT_ID_UNIQUE=1 CLONE_CHILD_CLEARTID=0x200000
    CLONE_CHILD_SETTID=0x1000000 CLONE_PARENT_SETTID=0x100000 CLONE_PIDFD=0x1000 CLONE_SETTLS=0x80000 E2BIG=7
    EINTR=4 EINVAL=22 EOVERFLOW=75 EPOLL_CTL_DEL=2 FD_SETSIZE=1024 IORING_ENTER_EXT_ARG=8
    IORING_ENTER_EXT_ARG_REG=0x40 IORING_ENTER_GETEVENTS=1 IORING_SETUP_SQPOLL=2 IOSQE_BUFFER_SELECT=0x20
    IOV_MAX=1024 MAP_ANONYMOUS=0x20 MEMBARRIER_CMD_FLAG_CPU=1 MPOL_F_ADDR=2 MREMAP_DONTUNMAP=4 MREMAP_FIXED=2
    O_ACCMODE=3 O_CREAT=0x40 O_DIRECTORY=0x10000 O_RDONLY=0 O_TMPFILE=0x410000 SA_RESTORER=0x4000000
    SECCOMP_MODE_FILTER=2 SIGEV_NONE=1 SIGEV_THREAD_ID=4 SS_DISABLE=2 S_IFBLK=0x6000 S_IFCHR=0x2000
    S_IFMT=0xf000 TIMER_ABSTIME=1 UTIME_NOW=0x3fffffff UTIME_OMIT=0x3ffffffe
"""

RESULT = "result"
TERMINATED = "terminated"  # a capacity: up to and including the first element that is zero
SHARE = "share"  # as `filled`: what the buffers before this one have left of the `total`

SUCCESS, ALWAYS, INTERRUPTED = "result >= 0", "1", "result == -EINTR"
AHEAD = "ahead"  # as `when`: others may see the write first, so all of it counts as made when the call starts


class Value(NamedTuple):
    """A number that the kernel reads, or an address that it does not follow."""

    name: str
    type: str  # a key of SIZES
    meaning: str = ""  # the kind of constant that it holds, such as "open_flags"


class Struct(NamedTuple):
    """The members that the kernel uses, by offset. It ignores the other bytes.

    With a `stride` the records vary in length, `size` is the least, and a capacity counts bytes.
    """

    name: str  # its tag in the headers, if it has one
    size: int
    members: "dict[int, Term]"
    stride: str = ""


class Memory(NamedTuple):
    """A pointer to `capacity` elements. Unless it is `required` it may be null, and then leads to nothing.

    The call writes the first `filled` of them but no more than `capacity`; by default all. A Struct is read
    as its members say, and written as they say too unless the direction has all of it written.
    """

    name: str
    direction: Direction
    type: str | Struct
    capacity: int | str = 1
    filled: str = ""
    when: str = ""  # it is written; by default when the memory around it is, and at the top on SUCCESS
    at: str = ""  # its address, if its place does not hold that
    total: str = ""  # the bytes that the buffers within it SHARE
    required: bool = False


class Cases(NamedTuple):
    """The term whose key, such as "F_GETFD=1 F_GETFL=3", has the selector's value.

    With no `default` the table does not know other values. A term named "*" takes its constant's name.
    """

    selector: str
    branches: "dict[str, Term]"
    default: "Term | None" = None
    shown: "Value | Memory | None" = None  # gives the place a name, and a trace a type


class All(NamedTuple):
    """Several terms for one place. The first is shown."""

    terms: "tuple[Term, ...]"


# A dictionary holds terms by their distance from its own place. Registers are eight bytes apart.
Term: TypeAlias = Value | Memory | Cases | All | dict[int, "Term"]
NOTHING: Term = {}


def constants(text: str) -> dict[str, int]:
    return {name: int(value, 0) for name, _, value in (item.partition("=") for item in text.split())}


def shown(term: "Term | None") -> Value | Memory | None:
    """What stands for a term where there is room for only one name and type."""
    if isinstance(term, All):
        return shown(term.terms[0])
    if isinstance(term, Cases):
        return term.shown
    return None if isinstance(term, dict) else term


def Short(name: str) -> Value:
    return Value(name, "ushort")


def Int(name: str, meaning: str = "") -> Value:
    return Value(name, "int", meaning)


def UInt(name: str, meaning: str = "") -> Value:
    return Value(name, "uint", meaning)


def Long(name: str) -> Value:
    return Value(name, "long")


def ULong(name: str, meaning: str = "") -> Value:
    return Value(name, "ulong", meaning)


def Address(name: str) -> Value:
    return Value(name, "addr")


def In(name: str, type: str | Struct, count: int | str = 1) -> Memory:
    return Memory(name, "in", type, count)


def Out(name: str, type: str, capacity: int | str = 1, filled: str = "", when: str = "") -> Memory:
    return Memory(name, "out", type, capacity, filled, when)


def InOut(name: str, type: str | Struct, count: int | str = 1, when: str = "") -> Memory:
    return Memory(name, "inout", type, count, when=when)


def Changes(name: str, type: str, count: int | str = 1, when: str = "") -> Memory:
    return Memory(name, "changes", type, count, when=when)


def String(name: str, limit: int | str = "") -> Memory:
    """Text up to and including its zero byte, but no more than `limit` bytes."""
    return In(name, "char", f"string(address, {limit})" if limit else TERMINATED)


def Record(name: str, members: dict[int, Term], when: str = "") -> Memory:
    """A pointer to one structure, which needs neither name nor size."""
    return Memory(name, "in", Struct("", 0, members), when=when)


def Inline(memory: Memory) -> Memory:
    """Memory that lies at its place in a structure, with no pointer between."""
    return memory._replace(at="here")


def Required(memory: Memory) -> Memory:
    return memory._replace(required=True)


def Ahead(memory: Memory) -> Memory:
    return memory._replace(when=AHEAD)


def Each(*terms: Term) -> All:
    return All(terms)


def Words(*terms: Term) -> dict[int, Term]:
    """Terms for this register and the next ones, or for consecutive words of memory."""
    return {8 * index: term for index, term in enumerate(terms)}


def If(condition: str, then: Term, otherwise: "Term | None" = NOTHING) -> Cases:
    """`otherwise` is None if the table does not know what happens then."""
    return Cases(f"not ({condition})", {"false=0": then}, otherwise, shown(then))


def Varies(name: str, selector: str, branches: dict[str, Term], default: "Term | None" = None) -> Cases:
    """An argument whose use depends on a command. A branch may describe the later arguments too."""
    return Cases(selector, branches, default, Address(name))


def Exactly(simple: Value | Memory, exact: Term) -> Cases:
    """Shown as `simple`, but used as `exact` says."""
    return Cases("0", {}, exact, simple)


def Spare(value: Value | str) -> Cases:
    """A place that the kernel reads only if another term says so."""
    return Exactly(Address(value) if isinstance(value, str) else value, NOTHING)
