"""What heap.h and its Python side share."""

from ctypes import c_char
from typing import Annotated

from underglass.analysis.errors import layouts as _errors
from underglass.layout import SharedStruct, i32, u8, u32, u64

# As in errors/layouts.py. Only HEAP_ZONE holds memory of the program's.
SPAN_ZONE = 0x5040_0000_0000
BATCH_ZONE = 0x5050_0000_0000
CUSTOM_ZONE = 0x5060_0000_0000
RECORD_ZONE = 0x5100_0000_0000
HEAP_ZONE = 0x5340_0000_0000
HEAP_ZONE_SIZE = 1 << 41

# Who made a block. FAMILY_ANY goes with each of the first three, where one function serves several.
FAMILY_MALLOC, FAMILY_NEW, FAMILY_NEW_ARRAY, FAMILY_ANY, FAMILY_CUSTOM, FAMILY_POOLED = range(6)

KEEP_ALLOCATION, KEEP_RELEASE, KEEP_LATEST = 1, 2, 4  # which stacks

# Kinds of Error.
(
    MISUSE_FREE,
    MISUSE_FAMILY,
    MISUSE_SIZE,  # values: the size given, the family
    MISUSE_ALIGNMENT,  # values: those at allocation and at release, the family
    MISUSE_FISHY,  # values: the argument; `size` is 1 for a count
    MISUSE_BAD_ALIGNMENT,  # values: the alignment, the function's rules
    MISUSE_NO_SIZE,
    MISUSE_REALLOC_ZERO,
    MISUSE_POOL,
) = range(_errors.FIRST_SHARED, _errors.FIRST_SHARED + 9)

# What a function does.
(
    DOES_ALLOCATE,
    DOES_RESIZE,
    DOES_RELEASE,
    DOES_DUPLICATE,  # a string
    DOES_MEASURE,
    DOES_ROUND,  # gives the size that a request would get
    DOES_NOT_EXPAND,
    DOES_INFORM,  # mallinfo
    DOES_INFORM_WIDELY,  # mallinfo2
    DOES_OWN_NEW,  # it is the program's own operator, and runs
    DOES_OWN_BLOCKS,  # it runs, and makes blocks that are not ours
) = range(11)

RULE_ZEROES = 1
RULE_STORES_RESULT = 2  # as posix_memalign
RULE_ROUNDS_ALIGNMENT = 4  # up to a power of 2, where others fail
RULE_PAGE_ALIGNED = 8
RULE_WHOLE_PAGES = 16
RULE_OPERATOR = 32
RULE_FORWARDS = 64  # it would call the program's own operator, if there is one
RULE_FREES_ON_FAILURE = 128

NO_ARGUMENT = 255

CXX_LIBRARIES = ("libstdc++.", "libc++.", "libc++abi.")  # how their names start


class HeapFunction(SharedStruct):
    """The data of a site. From `pointer` on, the fields are indexes of arguments."""

    does: u8
    family: u8
    rules: u8
    arguments: u8
    pointer: u8
    size: u8
    count: u8
    alignment: u8
    flags: u8  # as mallocx takes them
    name: Annotated[bytes, c_char * 23]


class HeapSettings(SharedStruct):
    alignment: u64
    redzone: u64  # a multiple of 16
    quarantine: u64
    big_block: u64
    malloc_fill: i32  # or -1
    free_fill: i32
    stacks: u8
    checks: u8
    checks_families: u8
    checks_realloc_zero: u8
    realloc_zero_frees: u8
    has_own_new: u8
    has_own_blocks: u8
    padding: u8


class HeapBlock(SharedStruct):
    """A copy of what is known of a block. The stacks are ids, or 0."""

    address: u64
    size: u64
    stack: u32
    release_stack: u32
    thread: u32  # the number of the one that allocated it
    redzone: u32  # on each side
    family: u8
    is_live: u8
    is_zeroed: u8  # only as it is allocated
    is_moving: u8  # it is being allocated or released by a realloc
    padding: u32


class HeapTotals(SharedStruct):
    allocations: u64
    releases: u64
    bytes_allocated: u64
    bytes_released: u64
