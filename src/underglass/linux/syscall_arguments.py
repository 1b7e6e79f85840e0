"""How a system call uses each argument: the terms in which `syscalls` states its table."""

from typing import Literal, NamedTuple

Direction = Literal["in", "out", "inout"]  # as the kernel sees it: it reads "in" and writes "out"

# In bytes, as the x86-64 kernel has them. "char" is text or raw bytes; "string" is a pointer to a C string.
SIZES = {
    "char": 1,
    "ushort": 2,
    "int": 4,
    "uint": 4,
    "long": 8,
    "ulong": 8,
    "addr": 8,
    "string": 8,
    "epoll_event": 12,
    "futex_waitv": 24,
    "io_event": 32,
    "io_uring_params": 120,
    "iocb": 64,
    "iovec": 16,
    "itimerspec": 32,
    "itimerval": 32,
    "kexec_segment": 32,
    "mmsghdr": 64,
    "mq_attr": 64,
    "msghdr": 56,
    "pollfd": 8,
    "rlimit": 16,
    "rusage": 144,
    "sembuf": 6,
    "sigevent": 64,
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


class Count(NamedTuple):
    """A number of elements that is known only at the call: `ceil(source / per) + extra`."""

    source: Literal[
        "argument",
        "result",
        "pointee",  # the 32-bit integer that the argument points to
        "terminator",  # up to and including the first element that is zero
    ]
    argument: str = ""
    per: int = 1
    extra: int = 0


RESULT = Count("result")
TERMINATED = Count("terminator")


class Value(NamedTuple):
    """A number, or an address that the call does not follow."""

    name: str
    type: str  # a key of SIZES
    meaning: str = ""  # the kind of constant that it holds, such as "open_flags"


class Memory(NamedTuple):
    """A pointer to `capacity` elements. If it is null, the call touches none of them.

    A call that succeeds writes the first `filled` of them but no more than `capacity`; None means all.
    """

    name: str
    direction: Direction
    type: str
    capacity: int | Count
    filled: Count | None = None


class Scattered(NamedTuple):
    """A pointer to iovecs, msghdrs or mmsghdrs. The direction is that of the buffers that they lead to."""

    name: str
    direction: Direction
    type: str
    length: int | Count


class Irregular(NamedTuple):
    """A word whose use no rule here states. It depends on the argument `decided_by`, which is a command,
    a set of flags, or the pointer itself if the memory gives its own size or holds further pointers."""

    name: str
    decided_by: str


Argument = Value | Memory | Scattered | Irregular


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


def String(name: str) -> Memory:
    return Memory(name, "in", "char", TERMINATED)


def In(name: str, type: str, count: int | str | Count = 1) -> Memory:
    return Memory(name, "in", type, _count(count))


def Out(name: str, type: str, capacity: int | str | Count = 1, filled: Count | None = None) -> Memory:
    return Memory(name, "out", type, _count(capacity), filled)


def InOut(name: str, type: str, count: int | str | Count = 1) -> Memory:
    return Memory(name, "inout", type, _count(count))


def Gather(name: str, type: str, count: int | str = 1) -> Scattered:
    return Scattered(name, "in", type, _count(count))


def Scatter(name: str, type: str, count: int | str = 1) -> Scattered:
    return Scattered(name, "out", type, _count(count))


def _count(count: int | str | Count) -> int | Count:
    return Count("argument", count) if isinstance(count, str) else count
