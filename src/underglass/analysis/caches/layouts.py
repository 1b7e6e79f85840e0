"""What the simulator's probes, its helpers and the controller share."""

from ctypes import c_uint8, c_uint64
from typing import Annotated

from underglass.layout import SharedStruct, i32, u16, u32, u64

# The events. Each kind of reference is followed by its misses, level by level.
EVENTS = ("Ir", "I1mr", "ILmr", "Dr", "D1mr", "DLmr", "Dw", "D1mw", "DLmw", "Bc", "Bcm", "Bi", "Bim")
COST_FETCH, COST_READ, COST_WRITE, COST_BRANCH, COST_JUMP = map(EVENTS.index, ("Ir", "Dr", "Dw", "Bc", "Bi"))
COST_COUNT = len(EVENTS)

PREDICTOR_SIZE, PREDICTOR_HISTORY = 16384, 7  # two-bit counters; the branches whose outcomes help to pick one
PREDICTED_TARGETS = 512
USUAL_LINE_BITS = 6


class Line(SharedStruct):
    """One that is in a first-level cache."""

    address: u64  # or 0
    used: u64  # by Core.clock


class Level(SharedStruct):
    """The last level holds addresses: of each set's most recent line, then of its others in order.

    A set of a first level says where the Line of each way is. That is in a directory, where probes find it by
    its address alone, until another needs its place; then it is the way's spare. A table of hints would be
    smaller, but a store whose address waits for a load holds up the loads after it, and doubles the time.
    """

    sets: u64  # where they start: an offset in a thread's storage, or for the last level an address
    directory: u32  # two more offsets
    spares: u32
    directory_mask: u32
    line_bits: u32
    set_mask: u32
    ways: u32
    usual_ways: u32  # the same if its lines and the last level's are of the usual size, or else 0
    padding: u32


class Simulation(SharedStruct):
    """One for the process. With no cache simulation, the levels are zero."""

    instructions: Level
    data: Level
    last: Level
    is_running: u64


class Core(SharedStruct):
    """The start of a thread's storage. The tool's own part follows, and then the first-level caches."""

    is_running: u64
    weight: u64  # what one event adds to a counter: 1 or 0
    clock: u64  # orders the references to a cache. It moves on at a jump, and at each line of code
    sums: Annotated[list[int], c_uint64 * (2 * COST_COUNT)]  # two rows of running totals, for the tool to use
    history: u64
    targets: Annotated[list[int], c_uint64 * PREDICTED_TARGETS]
    predictor: Annotated[list[int], c_uint8 * PREDICTOR_SIZE]


class Reference(SharedStruct):
    """The data of a helper's site. For an irregular access, its description follows."""

    time: u32  # since the clock last moved
    start: i32  # from the input to the first byte
    size: u16
    sum: u16  # the index in Core.sums of the event that its first counter counts
    run: i32  # how many pops just before it have no probe; or pushes, negated
