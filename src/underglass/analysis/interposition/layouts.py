"""What hooks and the controller share."""

from underglass.layout import SharedStruct as SharedStruct
from underglass.layout import i64
from underglass.layout import u32 as u32
from underglass.layout import u64 as u64
from underglass.runtime.layouts import PAGE_SIZE, THREAD_SCRATCH_SIZE, Record

# Kinds of message.
MESSAGE_STARTED = 0  # after a fork or an exec: the parent's pid, uid << 32 | gid, and /proc/PID/cmdline
MESSAGE_ENDED = 1  # the exit status or minus a signal, and whether that is known
MESSAGE_MODULES = 2  # a preloaded library wants unwind tables; it has mapped the pool at this address
MESSAGE_EMITTED = 3  # from ug_emit
MESSAGE_FIRST_FREE = 8  # tools number their own from here

# The word of a hook beside a system call is the call's number, or one of these.
NUMBER_VARIES = -1
NUMBER_VARIES_IN_CALLEE = -2  # the hook runs one `ret` later

RING_SIZE = 1 << 21
MOST_DATA = 1 << 16  # bytes in one message

# Without ptrace, all processes map one file: a Pool, a block for each thread, and room for unwind tables.
POOL_SLOTS = 512
POOL_SLOT_SIZE = PAGE_SIZE + THREAD_SCRATCH_SIZE + RING_SIZE + 2 * MOST_DATA
POOL_HEAP = PAGE_SIZE + POOL_SLOTS * POOL_SLOT_SIZE
POOL_SIZE = POOL_HEAP + (1 << 28)


class MessageHead(SharedStruct):
    """The data follows."""

    record: Record
    first: i64
    second: i64
    length: u64


class Entry(SharedStruct):
    """A message in a Batch."""

    time: i64
    kind: u32
    pid: u32
    tid: u32
    size: u32
    first: i64
    second: i64
    start: u64  # of its data


class StackTables(SharedStruct):
    """A struct ug_unwind_directory follows."""

    layout: u64


class Pool(SharedStruct):
    token: u64  # also in the environment, so that no other file is taken for the pool
    controller: u32  # its pid; 0 once it has left
    bell: u32  # a futex that wakes it
    slots_used: u32  # none beyond these has been claimed
    births: u32  # children of fork that have yet to claim a slot
    unserved: u64  # calls for which no slot was free
    setting: u64  # for each Thread
