"""Costs by function and line, with the calls between functions, as data."""

from typing import NamedTuple

from underglass.reports.profile import Costs

Line = tuple[str, int]  # a source file, and a number in it or 0


class Function(NamedTuple):
    """`object` is the path of its program or library. The second level of a recursion is named `f'2`."""

    name: str = "???"
    file: str = "???"
    object: str = "???"


class Stretch:
    """What a function cost: `own` by line, and `calls` by callee and line, as a count and then costs."""

    def __init__(self, function: Function) -> None:
        self.function = function
        self.own: dict[Line, Costs] = {}
        self.calls: dict[tuple[Function, Line], Costs] = {}
        self.total: Costs = ()  # of `own`; empty if that is


class CostRun(NamedTuple):
    """One process's profile. `tool` is "cachegrind", "callgrind" or "trace". Stretches add up."""

    tool: str
    command: str
    events: tuple[str, ...]
    stretches: list[Stretch]
