"""What a checker's probes must know of an instruction, worked out once for all that look alike."""

from functools import lru_cache
from typing import NamedTuple

from underglass.analysis.definedness.layouts import DIRTY_VECTORS
from underglass.analysis.definedness.registers import touched
from underglass.ir.operations import wrap
from underglass.x86.accesses import MASKED, PACKED, REPEATED, accesses
from underglass.x86.codegen.registers import RBP, RSP
from underglass.x86.dataflow import CONSTANT, Flow, Rule, flows
from underglass.x86.dataflow.register_file import general
from underglass.x86.registers import RED_ZONE_SIZE as RED_ZONE_SIZE

STACK_POINTER, FRAME_POINTER = RSP, RBP
_SP, _FRAME_POINTER = general(RSP), general(RBP)
_SUMS = {Rule.ADD: 1, Rule.SCALED_SUM: 1, Rule.COPY: 1, Rule.SUBTRACT: -1}


class Facts(NamedTuple):
    """Sets of registers are as in the dirty mask."""

    read: int  # or partly written
    written: int
    stack_move: int | None  # how far the stack pointer moves; None if that is computed
    keeps_stack: bool  # a computed stack pointer is sure to be in the same stack
    uses_red_zone: bool  # it reaches below the stack pointer, or makes a pointer to there
    copies_stack_pointer: bool
    sets_frame_pointer: bool
    is_regular: bool  # no access touches more than the `size` bytes at its address
    has_vectors: bool


def _from_stack_pointer(flow: Flow) -> int | None:
    """The constant that the flow adds to the stack pointer, if that is all that it does."""
    if (
        flow.rule not in _SUMS
        or flow.sources[0] != _SP
        or any(it.space != CONSTANT for it in flow.sources[1:])
    ):
        return None
    return _SUMS[flow.rule] * wrap(sum(each.offset for each in flow.sources[1:]))


@lru_cache(maxsize=1 << 17)
def facts_of(code: bytes) -> Facts:
    read, overwritten, updated = touched(code)
    move: int | None = 0
    keeps_stack = uses_red_zone = copies = sets_frame_pointer = False
    for flow in flows(code) if (read | overwritten | updated) >> RSP & 1 else ():
        distance = None if flow.status else _from_stack_pointer(flow)
        if flow.destination.overlaps(_SP):
            move = None if move is None or distance is None else move + distance
            keeps_stack = flow.sources[:1] in ((_SP,), (_FRAME_POINTER,))
        elif distance is not None:
            copies = True
            uses_red_zone |= distance < 0
            sets_frame_pointer |= flow.destination == _FRAME_POINTER
    is_regular = True
    for access in accesses(code):
        uses_red_zone |= access.base == RSP and access.displacement < min(move or 0, 0)
        is_regular &= access.size <= 64 and (
            not access.lanes or access.lanes.kind in (MASKED, PACKED, REPEATED)
        )
    written = overwritten | updated
    has_vectors = bool((read | written) >> DIRTY_VECTORS)
    return Facts(
        read | updated,
        written,
        move,
        keeps_stack,
        uses_red_zone,
        copies,
        sets_frame_pointer,
        is_regular,
        has_vectors,
    )
