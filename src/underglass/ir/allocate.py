"""Register allocation by linear scan (Poletto and Sarkar, 1999). A temporary keeps one place for life."""

from collections.abc import Sequence
from typing import NamedTuple

from underglass.ir.code import Code, Temp
from underglass.ir.liveness import Liveness


class Allocation(NamedTuple):
    """A result may share its place with an argument that is read for the last time."""

    places: dict[int, int]  # by a temporary's number: a register, or `~n` for stack slot n
    slots: int


def allocate(code: Code, live: Liveness, registers: Sequence[int]) -> Allocation:
    """Give out `registers`, the earlier ones first."""
    first, last = _intervals(code, live)
    places: dict[int, int] = {}
    holders = dict.fromkeys(registers, -1)  # the latest temporary in each register
    last[-1] = -1
    slot_ends: list[int] = []

    def spill(number: int) -> None:
        slot = next((slot for slot, end in enumerate(slot_ends) if end < first[number]), len(slot_ends))
        slot_ends[slot : slot + 1] = [last[number]]
        places[number] = ~slot

    for number, start in first.items():
        for register, holder in holders.items():  # noqa: B007
            if last[holder] <= start:
                break
        else:
            register = max(holders, key=lambda register: last[holders[register]])
            if last[holders[register]] <= last[number]:
                spill(number)
                continue
            spill(holders[register])
        holders[register] = number
        places[number] = register
    return Allocation(places, len(slot_ends))


def _intervals(code: Code, live: Liveness) -> tuple[dict[int, int], dict[int, int]]:
    """The first and last instruction at which each temporary matters, in order of the first."""
    first: dict[int, int] = {}
    last: dict[int, int] = {}
    for index, (_, result, arguments, _, label) in enumerate(code):
        for argument in arguments:
            if type(argument) is Temp:
                last[argument.number] = index
        crossing = live.at_label[label] if label else 0
        while crossing:
            number = crossing.bit_length() - 1
            crossing ^= 1 << number
            first.setdefault(number, index)
            last[number] = index
        if result is not None:
            first.setdefault(result.number, index)
            last[result.number] = index
    return first, last
