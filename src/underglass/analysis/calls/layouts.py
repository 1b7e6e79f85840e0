"""The records of calls, and what the hooks that write them are told."""

from underglass.layout import SharedStruct, i32, u32, u64
from underglass.runtime import layouts
from underglass.runtime.layouts import Record

ASK_CALL, ASK_RESULT = layouts.ASK_FIRST_FREE, layouts.ASK_FIRST_FREE + 1

CALL_IGNORED = 1  # in the map of call sites, in place of a Callee
MOST_TAIL_CALLS = 3  # how many calls that end at one return can each have their results captured

# Callee.flags
CAPTURES_RETURN = 1  # showing the return takes more than rax, rdx and errno
REPORTS_RESULT = 2  # the thread asks ASK_RESULT when it returns
THROUGH_SLOT = 4
COUNTED_ONLY = 8  # no values are wanted

# Record.kind. The first three come from hooks, or from the controller for a system call.
RECORD_CALL, RECORD_RETURN, RECORD_STALL, RECORD_BIRTH, RECORD_SIGNAL, RECORD_END = range(1, 7)


class Callee(SharedStruct):
    """The program that captures its values follows."""

    id: u32
    flags: u32


class CallRecord(SharedStruct):
    """The captured arguments follow. Then come the frames of its stack, a word each, and their layout's."""

    record: Record
    stack: u64  # the address of the return address, which pairs a return with its call
    return_address: u64
    callee: u32
    stack_words: u32


class StackRequest(SharedStruct):
    """Asks for the stack of each call. The directory of unwind tables follows."""

    layout: u64  # names the process's present list of modules
    depth: u64


class ReturnRecord(SharedStruct):
    """A CaptureHead follows for each callee with CAPTURES_RETURN that ends here."""

    record: Record
    stack: u64
    rax: u64
    rdx: u64
    site: u32  # the low half of the return address
    error: i32


class CaptureHead(SharedStruct):
    callee: u32
    size: u32  # of the values that follow


class StallRecord(SharedStruct):
    """The thread waited for the controller, which the durations of its open calls leave out."""

    record: Record
    ticks: u64


class EventRecord(SharedStruct):
    """A line of text follows, or members of a JSON object. RECORD_END drops the thread's open calls."""

    record: Record
    pc: u64
    pid: u32  # at a birth
    parent: u32  # at a birth, the thread whose open calls go on in this one; or 0
    text_size: u64
