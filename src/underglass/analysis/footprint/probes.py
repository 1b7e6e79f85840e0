"""Counts instructions, and notices when a stack has grown or shrunk."""

from underglass import GuestBlock, ProbeCode, probe
from underglass.analysis.footprint.layouts import CLOCK_LANES, FOOTPRINT_LOCAL, FootprintThread


@probe
def _tick(code: ProbeCode, lane: int, instructions: int) -> None:
    code.add(code.local + (FOOTPRINT_LOCAL + FootprintThread.offset("lanes") + 8 * lane), instructions)


@probe
def _watch_stack(code: ProbeCode) -> None:
    start, size = (
        code.load(code.local + (FOOTPRINT_LOCAL + FootprintThread.offset(field)))
        for field in ("window_start", "window_size")
    )
    with code.when(code.register("rsp") - start >= size):
        code.call("stack_moved")


def instrument(block: GuestBlock, counts: bool, follows_stacks: bool) -> None:
    """A repeated instruction counts once."""
    first, last = block.instructions[0], block.instructions[-1]
    if first.kind == "repeated":
        first.run_whole()
    if counts:
        block.before(_tick((block.address * 0x9E37 >> 12) % CLOCK_LANES, len(block.instructions)))
    if follows_stacks:
        last.before(_watch_stack())
