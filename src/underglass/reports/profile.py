"""Counts of events by file, function and line, as data."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import zip_longest
from operator import add
from typing import NamedTuple, TypeVar

Costs = tuple[int, ...]  # one for each event
Key = TypeVar("Key", bound=Hashable)


class SourcePlace(NamedTuple):
    """What is not known is "???" or 0. Inlined code has its own file and line, and its host's function."""

    file: str = "???"
    function: str = "???"
    line: int = 0


class Profile:
    """`events` are named as in Valgrind, such as "Ir". `descriptions` say how they were counted."""

    def __init__(
        self, events: Sequence[str], command: Sequence[str], descriptions: Sequence[str] = ()
    ) -> None:
        self.events = tuple(events)
        self.command = tuple(command)
        self.descriptions = tuple(descriptions)
        self.costs: dict[SourcePlace, Costs] = {}

    def add(self, place: SourcePlace, costs: Sequence[int]) -> None:
        if len(costs) != len(self.events):
            raise ValueError(f"{len(costs)} costs for the {len(self.events)} events {' '.join(self.events)}")
        if any(costs):
            accumulate(self.costs, place, costs)

    def totals(self) -> dict[str, int]:
        columns = zip([0] * len(self.events), *self.costs.values(), strict=True)
        return dict(zip(self.events, map(sum, columns), strict=True))

    def grouped(self, key: Callable[[SourcePlace], Key]) -> dict[Key, Costs]:
        """The sums of places with equal keys, such as `lambda place: place.function`."""
        groups: dict[Key, Costs] = {}
        for place, costs in self.costs.items():
            accumulate(groups, key(place), costs)
        return groups


def accumulate(sums: dict[Key, Costs], key: Key, costs: Sequence[int]) -> None:
    sums[key] = tuple(map(add, sums[key], costs) if key in sums else costs)


def column_sums(rows: Iterable[Sequence[int]]) -> Costs:
    """Missing costs are 0."""
    return tuple(map(sum, zip_longest(*rows, fillvalue=0)))
