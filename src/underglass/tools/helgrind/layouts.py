"""What helgrind's helpers, its probes and its Python share."""

from ctypes import c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, u16, u32, u64

# Each 8 bytes of the program's have a cell in each plane, and a cell remembers one access. A plane costs
# memory only on the pages that need so many. The planes take the place of the engine's shadow. An address
# is cut to 44 bits first, which keeps the program, its heap, its libraries and its stacks apart.
PLANES = 4
FOLD = (1 << 44) - 1
PLANE_STRIDE = (1 << 44) + 0x10340  # the odd part spreads a word and its cells over the cache's sets
FIRST_PLANE = 0x0400_0000_0000 + PLANE_STRIDE % (1 << 44)
DEPTHS = 0x0300_0000_0000  # a byte for each page: how many planes it uses

# A cell, from the top: the thread's slot, its clock, the bytes touched, whether written, and a context.
SLOT_SHIFT, CLOCK_SHIFT, BYTES_SHIFT = 54, 32, 24
WRITTEN = 1 << 23
SLOTS = 1 << 64 - SLOT_SHIFT
MOST_HELD = 1024
SHORTCUT_PLANES, SHORTCUT_SITES = 3, 12
LOCKS_SHOWN = 3
MOST_STEPS = 64  # that are shown of a cycle

HAPPENS_BEFORE, ERASER = range(2)

# What an access does.
WRITES = 1
MOVES = 2  # it only loads or stores a scalar, as an atomic access may
AT_ENTRY = 4  # it stands for a whole function of the C library

(
    RACE,  # values: a Race
    UNLOCK_FREE,
    UNLOCK_FOREIGN,  # values: the owner's number, where it took the lock
    DESTROY_HELD,
    EXIT_HOLDING,  # size: how many
    CALL_FAILED,  # size: the error
    WAIT_UNLOCKED,
    LOCK_ORDER,  # values: the lock that is held, where it was taken, some Steps, their count
    DEADLOCK,  # values: 0, 0, some Steps, their count
) = range(9)

ASK_VERDICT, TELL_LIMIT = range(2)
IS_RACE, IS_ATOMIC, IS_INTERNAL = range(1, 4)
LIMIT_THREADS, LIMIT_HELD, LIMIT_CONTEXTS = range(3)

# The tag of a function that takes a lock.
LOCK_SHARED, LOCK_MAY_FAIL, LOCK_MUTEX = 1, 2, 4

# The tag of a string function: what it does to each of its first two arguments, and how far.
FIRST_WRITTEN, SECOND_READ = 2, 4  # the first is read if it is not written
COUNTED = 8  # the third argument is a limit
ENDED = 16  # so is a zero
COMPARES = 32  # and so is a difference
SEARCHES = 64  # or the second argument
APPENDS = 128


class HelgrindSettings(SharedStruct):
    algorithm: u32
    tracks_order: u32
    ends_deadlock: u32
    mutex_kind: u32  # the offset in a mutex of the word that says whether it may be taken twice


class Shortcut(SharedStruct):
    """What an access last did to a word's cells. The next from its site does the same to equal ones."""

    tag: u64  # the sum of the Watch's `own`, `callers` and `loop`, or of a hash of the site for the last
    depth: u64  # of the page, if a probe can handle that
    target: u32  # the plane that gets the new cell
    dropped: u32  # a bit for each that is cleared
    before: Annotated[list[int], c_uint64 * PLANES]
    after: Annotated[list[int], c_uint64 * PLANES]


class Watch(SharedStruct):
    """In a thread's storage, after the heap's. All that probes need is here, as they have few registers."""

    is_on: u32  # there are other threads to race with
    callers: u32  # a stack whose outer frames are the present ones, or 0
    own: u64  # a cell of this thread and clock, with all bytes written
    fold: u64
    first_plane: u64
    plane_stride: u64
    depths: u64
    loop: u64  # stands for the address of the latest tight loop
    thread: u64
    # The bits in which a cell must agree with `own`, by writing, the size's logarithm and the offset.
    needed: Annotated[list[int], c_uint64 * 64]
    shortcuts: Annotated[list[Shortcut], Shortcut * (8 * SHORTCUT_SITES)]  # by the site and the offset


class Touch(SharedStruct):
    """The data of a site."""

    size: u32
    does: u16
    shortcut: u16  # counts the sites of a tight loop from 1


class Side(SharedStruct):
    """One of the two accesses of a race."""

    thread: u32
    stack: u32
    size: u32
    does: u32
    held: u64  # how many locks, or all ones if that is forgotten
    locks: Annotated[list[int], c_uint64 * LOCKS_SHOWN]


class Race(SharedStruct):
    address: u64
    now: Side
    earlier: Side


class Step(SharedStruct):
    """In a cycle of locks, `first` was held while `second` was taken.

    In a deadlock, thread `first` waits for thread `second`, which holds `lock` unless that is 0.
    """

    first: u64
    second: u64
    lock: u64
    first_stack: u32
    second_stack: u32
