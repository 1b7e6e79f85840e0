"""What memcheck's helpers, its probes and its Python share."""

from ctypes import c_uint32, c_uint64
from typing import Annotated

from underglass.analysis.definedness import layouts as _definedness
from underglass.layout import SharedStruct, i32, u32, u64

# A byte of shadow has a 1 for each undefined bit, so 0 lets the fast variant of a block go on. One pattern
# stands for a byte that may not be touched; a value that would have that pattern gets one more defined bit.
UNDEFINED, UNADDRESSABLE = 0xFF, 0xB5

# The variants of a block. The last is careful too, and follows a branch that a guard has excused.
FAST, CAREFUL, GUARDING = range(3)

# As in analysis/errors/layouts.py.
IGNORED_ZONE = 0x5070_0000_0000
ORIGIN_ZONE = 0x5080_0000_0000

# An origin is the id of a stack, shifted left by ORIGIN_SHIFT, and one of these. 0 is one that is not known.
ORIGIN_HEAP, ORIGIN_STACK, ORIGIN_REQUEST = range(1, 4)
ORIGIN_SHIFT = 2

MESSAGE_NAME_BLOCK, MESSAGE_FORGET_BLOCK = range(2)

(
    INVALID_READ,
    INVALID_WRITE,
    INVALID_JUMP,
    UNDEFINED_CONDITION,
    UNDEFINED_ADDRESS,
    UNDEFINED_ARGUMENT,
    CALL_UNDEFINED,
    CALL_UNADDRESSABLE,
    CHECK_UNDEFINED,
    CHECK_UNADDRESSABLE,
    OVERLAP,
    FAULT,  # its size is the processor's error code
) = range(12)
ABOUT_UNDEFINED = (  # the first of their values is an origin
    UNDEFINED_CONDITION,
    UNDEFINED_ADDRESS,
    UNDEFINED_ARGUMENT,
    CALL_UNDEFINED,
    CHECK_UNDEFINED,
)

MOST_MPI_RANGES = 128

# The tag of a replaced string function. The low byte is the size of a character.
STRING_WIDTH = 0xFF
STRING_BOUNDED = 1 << 8  # takes a count
STRING_GIVES_END = 1 << 9
STRING_APPENDS = 1 << 10
STRING_CHECKED = 1 << 11  # takes the size of the destination last
STRING_MAY_OVERLAP = 1 << 12
STRING_BACKWARDS = 1 << 13
STRING_NOT_ENDED = 1 << 14  # a zero does not end it
STRING_INVERTED = 1 << 15


class Interrupted(SharedStruct):
    """The registers of a thread, while a signal's handler runs."""

    frame: u64  # 0 if this is not in use
    dirty: u64
    values: Annotated[list[int], c_uint64 * 16]
    origins: Annotated[list[int], c_uint32 * 64]
    shadows: Annotated[list[int], c_uint64 * (_definedness.SHADOW_VECTORS // 8 + 32 * 8)]


class Checking(SharedStruct):
    """In a thread's storage, after the heap's."""

    dirty: u64  # the registers that may hold undefined bits
    old_sp: u64  # from before an instruction that computes a new one
    suspended_sp: u64  # the lowest from which the thread has leapt up its stack; frames there may live on
    lowest: u64  # from here up to `highest` is surely the thread's own stack
    highest: u64
    used_red_zone: u32  # so the next return must make it undefined
    signals: u32  # how many have been kept in `interrupted`
    origins: Annotated[list[int], c_uint32 * 64]  # of the dirty registers
    differences: Annotated[list[int], c_uint64 * 16]  # what the last guard has found
    doubt: u64  # the origin of what it excused
    interrupted: Annotated[list[Interrupted], Interrupted * 4]


class MemcheckSettings(SharedStruct):
    largest_frame: u64
    allows_partial_loads: u64
    tracks_origins: u64
    answers_python: u64  # when it asks which allocator to use
    least_below_sp: u64  # accesses at these distances are not reported
    most_below_sp: u64


class MpiCode(SharedStruct):
    count: u64
    edges: Annotated[list[int], c_uint64 * (2 * MOST_MPI_RANGES)]  # the start and the end of each range


class Run(SharedStruct):
    """Bytes at a distance from a probe's input."""

    start: i32
    size: u32
