"""What the runtime and the controller share. Addresses are the target's."""

from ctypes import c_uint8, c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, i64, u32, u64
from underglass.x86.registers import RED_ZONE_SIZE

PAGE_SIZE = 4096
PAGE_CACHE_SIZE = 256
UNHEARD_SIZE = 256

# A request for the controller travels as this signal, which does nothing by default.
ASK_SIGNAL = 28  # SIGWINCH
ASK_MARK = 0x7567  # its si_errno, which tells it from the program's own
ASK_ROOM, ASK_THREAD, ASK_NOTIFY = range(3)
ASK_FIRST_FREE = 8  # tools number their own requests from here

# Values in the map of threads, beside the address of a Thread.
THREAD_MUTED = 1  # records nothing
THREAD_BY_ID = 2  # several threads have this thread pointer: look again, with the thread's id

# A hook is called with rsp this far below the program's, less its word and its return address.
# That is the red zone and two words for the gate.
HOOK_DEPTH = RED_ZONE_SIZE + 16

# A record's time that is further ahead, by about a second, is wrong. Waiting for it would block its ring.
MOST_TICKS_AHEAD = 1 << 32

MAP_MULTIPLIER = 0x61C88647
THREAD_SCRATCH_SIZE = 17 * PAGE_SIZE


class MapEntry(SharedStruct):
    key: u64
    tag: u64  # the rest of the key; 0 marks an empty entry
    value: u64  # 0 if the entry was removed


class Map(SharedStruct):
    """An open-addressing table that only the controller writes. The entries follow."""

    mask: u64


class Process(SharedStruct):
    """All zero where there is no controller. The kernel wipes the first page in a forked child."""

    threads: u64  # the Map from (thread pointer, 1) or (id, 2) to a Thread; 0 once the controller has left
    own_id: u64  # of this process, if it is in the controller's pid namespace; else 0
    controller_id: u32
    supervisor_id: u32  # the thread that answers
    unheard: Annotated[list[int], c_uint64 * UNHEARD_SIZE]  # by a hash of it, the id of a thread that asks
    rest_of_page: Annotated[list[int], c_uint8 * (PAGE_SIZE - 24 - 8 * UNHEARD_SIZE)]
    traps: u64  # the Map from (address of an int3, 1) to where its thread goes on
    errno_offset: i64  # from the thread pointer; 0 if unknown
    readable: Annotated[list[int], c_uint64 * PAGE_CACHE_SIZE]  # the last addresses of pages, by page number
    writable: Annotated[list[int], c_uint64 * PAGE_CACHE_SIZE]


class Question(SharedStruct):
    """On the stack of a thread that asks."""

    request: u64
    first: u64
    second: u64
    answer: u64
    answered: u64
    unheard: u64  # the address of a word that the controller clears at once, or 0


class Thread(SharedStruct):
    """The first page of a thread's shared block. A tool's scratch space follows, and then the ring.

    Positions count bytes from the start of the run. A record starts at `position % ring_size` and
    is never split: one that passes the end runs on into spare memory, and the next starts a new lap.
    """

    head: u64  # the end of the last whole record
    limit: u64  # the writer need not look at `tail` before this position
    ring_size: u64  # a power of two; the largest record is half of it
    tid: u32  # as the controller knows it
    busy: u32  # for a tool's guard against re-entry
    reentries: u32  # how often that guard has held
    pid: u32  # as the controller knows it
    setting: u64  # a word from the tool
    answer: u64  # the controller's, to a record that asks for one
    writer_padding: Annotated[list[int], c_uint8 * 72]
    tail: u64  # the start of the first unread record
    waiting: u32  # a futex: the writer waits for room while it is 1
    reader_padding: u32


class Record(SharedStruct):
    """The start of every record."""

    size: u32  # of the whole record; a multiple of 8
    kind: u32
    time: u64  # of the processor's counter
