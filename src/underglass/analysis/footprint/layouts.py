"""What footprint.h and its Python side share."""

from ctypes import c_uint64
from typing import Annotated

from underglass.analysis.errors import layouts as _errors
from underglass.layout import SharedStruct, i64, u32, u64

# As in errors/layouts.py.
ACCOUNT_ZONE = 0x5070_0000_0000
PAGE_ZONE = 0x5080_0000_0000

FOOTPRINT_LOCAL = _errors.LOCAL_SIZE  # where a FootprintThread is in a thread's storage
CLOCK_LANES = 8
MOST_SNAPSHOTS = 1000

TIME_IN_INSTRUCTIONS, TIME_IN_TICKS, TIME_IN_BYTES = range(3)

MESSAGE_IS_IGNORED = _errors.FIRST_SHARED + 32  # about a stack's id


class FootprintSettings(SharedStruct):
    unit: u32
    most_snapshots: u32
    detailed_period: u32
    asks_about_stacks: u32
    largest_frame: u64  # a larger move of the stack pointer is a switch of stacks
    follows_stacks: u64


class FootprintThread(SharedStruct):
    # Instructions not yet on the clock. Blocks add to different lanes, lest each wait for the one before.
    lanes: Annotated[list[int], c_uint64 * CLOCK_LANES]
    counted: u64  # their sum when the clock last took it
    window_start: u64  # the stack pointer needs attention outside this window
    window_size: u64
    sp: u64
    stack_size: i64


class Share(SharedStruct):
    stack: u64
    bytes: u64


class Sample(SharedStruct):
    """A snapshot. `shares` is the address of `share_count` of them, or 0 if it is not detailed."""

    time: u64
    heap: u64
    extra: u64
    stacks: u64
    shares: u64
    share_count: u64


class Samples(SharedStruct):
    peak: Sample
    ticks: u64  # from the start to the end
    before_peak: u64  # how many of the others
    count: u64  # type: ignore[assignment,unused-ignore]
    others: u64  # their address
