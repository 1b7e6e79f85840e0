"""What callgrind's probes, its helpers and the controller share."""

from ctypes import c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, i32, u32, u64

RECENT_COUNT, RECENT_GRAIN = 8192, 4  # addresses that are closer than the second share a place
ROW_TOTALS, ROW_STUBS = 0, 1  # of Core.sums. What the PLT costs waits in the second until the call is known.

# Callee.traits
TRAIT_KNOWN, TRAIT_STARTS_FUNCTION = 1, 2
TRAIT_TOGGLES, TRAIT_ZERO_BEFORE, TRAIT_DUMP_BEFORE, TRAIT_DUMP_AFTER = 4, 8, 16, 32

# What a helper tells the tool, with one number.
(
    TELL_CALLEE,  # its address; the answer is its traits
    TELL_ZERO,
    TELL_DUMP,  # the address of the program's reason, or 0
    TELL_DUMP_BEFORE,  # the function's address
    TELL_DUMP_AFTER,
    TELL_THREAD_ENDS,  # its number
) = range(6)


class Choices(SharedStruct):
    width: u32  # how many events each row of costs has
    collects_at_start: u32
    has_patterns: u32  # so every callee's traits must be asked for
    separates_threads: u32


class Key(SharedStruct):
    site: u64  # 0 for a Callee
    target: u64


class Callee(SharedStruct):
    key: Key
    is_on_stack: u64
    traits: u64


class Arc(SharedStruct):
    """Two rows follow: the calls' inclusive costs, and what their way through the PLT cost.

    The running totals are subtracted from the first row when a call starts, and added when it ends.
    """

    key: Key
    callee: u64
    calls: u64


class Activation(SharedStruct):
    """A frame. Only a function's outermost call has one. One with no arc is a mark, left to the helpers."""

    sp: u64  # where the return address is
    arc: u64
    floor: u64  # in the mark for a signal: the start of the alternate stack that its handler runs on, or 0
    site: u64  # and Calls.site, as the signal found it
    has_toggled: u64  # and whether counting was toggled for the handler


class Recent(SharedStruct):
    """Where probes find an arc."""

    key: Key
    arc: u64
    padding: u64


class Calls(SharedStruct):
    """A thread's own, after its Core."""

    site: u64  # of the latest call or jump whose probe cannot see both ends
    target: u64  # or, for an indirect jump, the start of its function
    top: u64  # the innermost Activation
    private: Annotated[list[int], c_uint64 * 13]  # for the helpers
    recent: Annotated[list[Recent], Recent * RECENT_COUNT]


class Transfer(SharedStruct):
    """The data of the site of a call or jump."""

    distance: i32  # if `is_direct`, from the input to the target
    is_direct: u32
    push: u32  # the bytes that it will put on the stack
