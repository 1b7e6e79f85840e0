"""What errors.h and its Python side share."""

from ctypes import c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, u32, u64

LOCAL_SIZE = 64  # the first bytes of a thread's storage are ours; the tool's own follow

# Tables that grow have addresses to themselves, between the shadow and where the kernel puts programs.
# So they never move, and no overrun of the program's memory reaches them.
STACK_ZONE = 0x5010_0000_0000
ERROR_ZONE = 0x5020_0000_0000
REGISTERED_ZONE = 0x5030_0000_0000

MOST_FRAMES = 512
FRAMES_COMPARED = 4

# A tool numbers its own messages, and its own kinds of error, from 0 up to this.
FIRST_SHARED = 1 << 16
MESSAGE_ERROR, MESSAGE_COUNT = range(FIRST_SHARED, FIRST_SHARED + 2)


class Zone(SharedStruct):
    """In bytes."""

    used: u64
    mapped: u64


class StackTable(SharedStruct):
    zone: Zone
    depth: u32
    floor: u32  # stacks with lower ids are not found again, as their addresses now mean other code


class StoredStack(SharedStruct):
    """At STACK_ZONE + 8 * id. Its frames follow."""

    next: u32
    hash: u32
    count: u32
    word: u32  # the tool's own, zero at first


class Error(SharedStruct):
    """Two are the same if they agree in `kind`, `size`, the text of `name` and their top frames."""

    kind: u64
    size: u64
    name: u64  # a C string, or 0
    address: u64
    values: Annotated[list[int], c_uint64 * 4]
    stack: u64  # an id, or 0 for the thread's stack as it is


class ErrorRow(SharedStruct):
    """ERROR_ZONE is an array of these."""

    count: u64  # type: ignore[assignment,unused-ignore]
    next: u64
    key: Annotated[list[int], c_uint64 * (3 + FRAMES_COMPARED)]


class RegisteredStack(SharedStruct):
    """REGISTERED_ZONE is an array of these. `end` is 0 in one that is not in use."""

    start: u64
    end: u64


class StackPlace(SharedStruct):
    """A thread, and the frame of its stack that holds some address. `pc` is 0 if none does."""

    thread: u64  # its number
    top: u64  # its first stack pointer
    thread_sp: u64
    depth: u64
    pc: u64  # inside the frame's current instruction
    sp: u64
    bp: u64
    cfa: u64
