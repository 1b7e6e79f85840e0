"""What the engine's runtime and its controller share. Addresses are the target's."""

from ctypes import c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, u32, u64

MOST_SLOTS = 16384  # processes that come from one exec and are alive at once
MOST_ARENAS = 4096
MOST_OWN_RANGES = 1 << 18
COUNTER_SPACE = 1 << 30  # bytes of address space for each thread, if the tool counts

# The shadow of a byte is at (address ^ SHADOW_BIT) + SHADOW_OFFSET. Without the odd offset, data and shadow
# would fall in the same cache sets.
SHADOW_BIT = 1 << 46
SHADOW_OFFSET = 0x15840
SHADOW_START, SHADOW_END = 0x0200_0000_0000, 0x5000_0000_0000  # the program lives below and above

# The runtime's image, and then what it allocates. The kernel puts nothing of the program's here, so a hole
# that the program has made stays one. This is a little below a position-independent program.
HOME_START, HOME_END = 0x5490_0000_0000, 0x5550_0000_0000

TURN_OF_TARGET, TURN_OF_CONTROLLER = range(2)
SEALED = 0x7567_7365_616C_6564

# What a thread asks, with its arguments.
(
    ASK_HELLO,  # the thread is the first of its process
    ASK_TRANSLATION,  # address, variant, whether its page is known to hold runnable code that may change
    ASK_MAPPED,  # address, size: a file was mapped executable
    ASK_UNMAPPED,  # address, size, whether the memory is still there: the arenas for that were retired
    ASK_FORKED,  # the child's id, its slot
    ASK_EXEC,  # path, argument vector, directory descriptor; the answer is whether the controller follows
    ASK_END,  # exit status, or the signal and then its code and address; the answer is the status
    ASK_EVENT,  # the address of an Event
    ASK_CALLBACK,  # a Site, its input
    ASK_UNWIND_TABLES,
    ASK_PROBLEM,  # one of those below, and two numbers
    ASK_TOOL,  # three numbers, for Tool.on_message
    ASK_WRAPPER,  # the name of a method, a WrappedCall
    ASK_SNIPPETS,  # see area_layouts.py
    ASK_CALL,  # a system call that has returned: its number, its result, the address of its arguments
    ASK_LOCK,  # the flags of mlockall; the answer is an errno
    ASK_DETACHING,  # the address that shmdt is about to be given
    RETURNED,  # not a question: the result of a function that the controller asked for
) = range(18)

(
    PROBLEM_MEMORY,
    PROBLEM_CRASH,
    PROBLEM_INSTRUCTION,
    PROBLEM_SYSTEM_CALL,
    PROBLEM_GS,
    PROBLEM_BORROWER,
    PROBLEM_OVERLAP,
    PROBLEM_PROCESSES,
) = range(8)

# An answer to ASK_TRANSLATION.
TRANSLATED, NOT_MAPPED, NOT_EXECUTABLE = range(3)

# Event.kind. engine/events.py says what each means.
(
    EVENT_THREAD_START,
    EVENT_THREAD_CREATE,
    EVENT_THREAD_EXIT,
    EVENT_FORKING,
    EVENT_FORKED,
    EVENT_EXIT,
    EVENT_SIGNAL,
    EVENT_SIGNAL_RETURN,
    EVENT_MAP,
    EVENT_UNMAP,
    EVENT_PROTECT,
    EVENT_REMAP,
    EVENT_CALL,
    EVENT_CALL_ARGUMENT,
    EVENT_CALL_READS,
    EVENT_CALL_MAY_WRITE,
    EVENT_CALL_WROTE,
    EVENT_CALL_RETURN,
    EVENT_REQUEST,
    EVENT_FAULT,
) = range(20)


class Settings(SharedStruct):
    """Written before the runtime starts."""

    pc: u64
    image_size: u64
    mask: u64  # of signals
    local_size: u64
    counter_space: u64
    channel: u32  # a descriptor, which the runtime maps and closes
    controller: u32
    wants_shadow: u32
    slot_count: u32
    events_for_helpers: u32  # sets of kinds
    events_for_python: u32
    watched_calls: Annotated[list[int], c_uint64 * 8]  # a set, for ASK_CALL


class OwnRange(SharedStruct):
    """Memory of the runtime's or of a helper's. `start` is 0 in a place that is free."""

    start: u64
    end: u64


class Slot(SharedStruct):
    """The mailbox of one process. The two sides take turns."""

    turn: u32  # a futex
    server: u32  # a robust futex that the controller's thread holds, so that its death shows
    used: u32
    cpu: u32  # where the asking thread runs
    kind: u64  # of a question; or from the controller, 1 if this is the answer
    guest: u64
    function: u64  # from the controller: the address of one to call first, with the Guest and the arguments
    arguments: Annotated[list[int], c_uint64 * 3]
    answer: u64
    child: u64  # the slot of a fork that the controller has not yet heard of, or 0
    seal: u64  # makes a question's kind, guest and arguments add up to SEALED, unless one is written over
    padding: Annotated[list[int], c_uint64 * 5]


class Arena(SharedStruct):
    """Translations of one stretch of code, or of all code that may change. Their Places follow them."""

    code: u64
    size: u64
    start: u64  # of the program's code; start and end are 0 for code that may change
    end: u64
    bias: u64
    counters: u64  # their offset from a Guest
    counter_bytes: u64
    place_count: u64


class Parcel(SharedStruct):
    """Follows new code in its arena. After it come the new places, entries, relocations and links."""

    arena: Arena  # as it is with this parcel
    index: u32
    places: u32
    entries: u32
    relocations: u32
    links: u32
    padding: u32


class Event(SharedStruct):
    kind: u64
    address: u64
    size: u64
    detail: u64
    name: u64  # a C string, or 0
