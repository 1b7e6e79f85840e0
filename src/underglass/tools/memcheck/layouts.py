"""What memcheck's helpers, its probes and its Python share."""

from underglass.layout import SharedStruct, i32, u32, u64

# A byte of shadow has a 1 for each undefined bit, so 0 lets the fast variant of a block go on. One pattern
# stands for a byte that may not be touched; a value that would have that pattern gets one more defined bit.
UNDEFINED, UNADDRESSABLE = 0xFF, 0xB5
RED_ZONE = 128  # bytes below the stack pointer that a function may use (System V x86-64 ABI, 3.2.2)

FAST, CAREFUL = range(2)  # the variants of a block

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
ABOUT_UNDEFINED = (
    UNDEFINED_CONDITION,
    UNDEFINED_ADDRESS,
    UNDEFINED_ARGUMENT,
    CALL_UNDEFINED,
    CHECK_UNDEFINED,
)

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


class Checking(SharedStruct):
    """In a thread's storage, after the heap's."""

    dirty: u64  # the registers that may hold undefined bits
    old_sp: u64  # from before an instruction that computes a new one
    suspended_sp: u64  # the lowest from which the thread has leapt up its stack; frames there may live on
    lowest: u64  # from here up to `highest` is surely the thread's own stack
    highest: u64
    used_red_zone: u32  # so the next return must make it undefined
    unused: u32


class MemcheckSettings(SharedStruct):
    largest_frame: u64
    allows_partial_loads: u64


class Run(SharedStruct):
    """Bytes at a distance from a probe's input."""

    start: i32
    size: u32
