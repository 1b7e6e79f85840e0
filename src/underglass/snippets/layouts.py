"""What snippets, their helpers in C and the controller share."""

from ctypes import c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, i64, u64
from underglass.runtime import layouts as runtime

ASK_STOP = runtime.ASK_FIRST_FREE - 1  # with the address of a snapshot of the registers
ASK_RETURNED = ASK_STOP - 1  # a function that the controller called has returned
EVENT_RECORD = 0x534E  # the kind of a record: its emitter's number follows, and then its fields

# What a helper gives when it cannot do its work.
BAD_ADDRESS, NO_CONTROLLER, TOO_LARGE, NO_KEY, MAP_FULL, MAP_BUSY, TOO_MANY_CALLERS = range(-1, -8, -1)

MOST_INTEGERS, MOST_FLOATS = 10, 8  # arguments of a call
FIELD_NUMBER, FIELD_STRING, FIELD_BYTES = range(3)
TABLE_GET, TABLE_SET, TABLE_ADD, TABLE_POP = range(4)
TABLE_MULTIPLIER = 0x61C8864680B583EB  # 2**64 over the golden ratio, negated
MOST_CALLERS = 1024

# A lock is most of the cost of counting. So in a process, counters and histograms have a copy, or lane, for
# each of the first few threads. Lane 0 is for all the rest. With an even number of lanes, those of one
# thread in successive counters would compete for a few cache sets.
LANES = 63
# A thread's lane is its thread pointer plus the word at the hash of that pointer.
LANE_TABLE_BITS, LANE_MULTIPLIER, LANE_SHIFT = 10, runtime.MAP_MULTIPLIER, 32


class EventField(SharedStruct):
    """In a record, a number is one word. A string or bytes is a length, then the data padded to words."""

    kind: u64
    value: u64
    limit: u64


class ForeignCall(SharedStruct):
    """A call to one of the target's functions. The results replace the first integer and the first float."""

    function: u64
    errno_location: u64  # libc's __errno_location, or 0
    integers: Annotated[list[int], c_uint64 * MOST_INTEGERS]
    floats: Annotated[list[int], c_uint64 * MOST_FLOATS]


CALL_INTEGERS = ForeignCall.offset("integers")
CALL_FLOATS = ForeignCall.offset("floats")


class TableSlot(SharedStruct):
    key: u64  # with its top bit flipped, so that 0 can mark an empty slot
    value: i64


class Table(SharedStruct):
    """A hash map. `1 << bits` slots follow, and then a 32-bit word for each; see table.c."""

    lowest: TableSlot  # for the one key that would look empty
    bits: u64
    capacity: u64
    padding: Annotated[list[int], c_uint64 * 4]
    count: u64  # on a cache line of its own
    count_padding: Annotated[list[int], c_uint64 * 7]
