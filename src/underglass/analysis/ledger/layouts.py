"""What the ledger's hooks, its reader and the controller share."""

from ctypes import c_uint8, c_uint32, c_uint64
from typing import Annotated

from underglass.analysis.interposition import layouts as _interposition
from underglass.layout import SharedStruct, u32, u64

MESSAGE_ENDING = _interposition.MESSAGE_FIRST_FREE  # a thread is about to end its process, and waits

# An entry is the id of a stack above eight bits of size. With a top byte of 0, it marks a freed block.
ENTRY_SIZE_BITS = 8
ENTRY_MORE = 254  # in place of a size: this entry holds 24 bits of an earlier one's
ENTRY_LONG = 255  # in place of a size: the next two entries hold it
STACK_UNKNOWN = 1 << 16  # the lowest id
STACK_UNIT = 16  # an id is an offset in the area of stacks, in these
STACK_UNITS = 1 << 32 - ENTRY_SIZE_BITS
MOST_FRAMES = 64

LEAF_BITS = 26
LEAF_PAGES = 1 << LEAF_BITS - 12
PLANE_ENTRIES = (1 << LEAF_BITS - 4) + 1024  # a page more, for the size of a block at the very end

AREA_LEAF, AREA_STACKS, AREA_WALKER = range(3)
PAGE_UNKNOWN, PAGE_ALLOCATORS, PAGE_PROGRAMS = range(3)

REGION_BINS = 16  # beside those of the leak check: glibc's lists of free chunks may start here
REGION_CHANGING = 32  # it must be copied before the process may go on
PARKING_SIGNAL = 32  # glibc keeps it for pthread_cancel, and so lets no thread block it
MOST_PARKED = 4096


class Area(SharedStruct):
    """The start of each mapping that the hooks make."""

    older: u64
    size: u64
    kind: u32
    is_moving: u32  # in a thread's: it is in realloc, so the contents of a block may be in neither place
    base: u64  # in a leaf: the first address that it describes


class Leaf(SharedStruct):
    """An entry for each address at which a block can start. Few allocators need the second plane."""

    area: Area
    rest_of_page: Annotated[list[int], c_uint8 * (4096 - Area.SIZE)]
    pages: Annotated[list[int], c_uint8 * LEAF_PAGES]  # who has mapped each
    entries: Annotated[
        list[list[int]], c_uint32 * PLANE_ENTRIES * 2
    ]  # by bit 3 of the address, then the rest


class KeptStack(SharedStruct):
    """The frames follow."""

    older: u32  # in the same bucket
    depth: u32
    function: u64  # the address of the allocating function's name
    layout: u64  # the list of modules, as StackTables numbers it


class Standing(SharedStruct):
    """Where a thread stands. It may still need these registers, and its stack from `sp` up."""

    tid: u64
    sp: u64
    thread_pointer: u64
    registers: Annotated[list[int], c_uint64 * 6]


class Ledger(SharedStruct):
    newest_area: u64
    stacks: u64  # their area
    floor: u32  # ids up to this are unknown, or from before the last fork
    gaps: u32  # blocks for which there was no room
    break_start: u64  # around all that the program itself has taken with sbrk
    break_end: u64
    inner_start: u64  # around the stacks for coroutines and handlers that lie in a thread's own
    inner_end: u64
    nothrow: Annotated[list[int], c_uint64 * 4]  # for each form of the allocator's operator new, or 0
    exiting: Standing  # as exit was called
    parked: u64  # the address of a Standing for each thread that has taken PARKING_SIGNAL
    parked_count: u64


class Stacks(SharedStruct):
    """The start of the area of stacks."""

    area: Area
    used: u64  # units
    own_page: u64  # its first byte is set once this process has allocated, and wiped by a fork


class ScanSettings(SharedStruct):
    stacks: u64
    floor: u64
    linker_start: u64  # what the dynamic linker asks for is its own affair
    linker_end: u64
    allocator_start: u64  # and so is what an allocator's library asks for
    allocator_end: u64
    heuristics: u64
    room: u64  # the most bytes of the process to keep a copy of
    copies_first: u64  # whether to copy all that may change, and let the process go on
    skips_freed: u64  # whether a block that is marked as freed is surely still free
