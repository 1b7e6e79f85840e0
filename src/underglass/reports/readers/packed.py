"""A profile's lines, packed so that C can read and add up those of thousands of ranks."""

from array import array
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from underglass.reports.callgrind import CallProfile, Function
from underglass.reports.profile import Costs
from underglass.reports.readers import _native

_Three = tuple[int, int, int]
OwnCosts = list[tuple[tuple[str, str, str], Costs]]


class PackedProfile:
    """Entries, which refer to `names` by number. Each has a count of calls, and a cost for each event."""

    def __init__(self, events: Sequence[str], names: dict[str, int] | None = None) -> None:
        self.names = names or {"???": 0}
        self.entries = bytearray()
        self._index = bytearray()
        self._width = 1 + len(events)

    def add(self, other: "PackedProfile") -> None:
        """Those with equal keys become one. This one must have got all of its own in this way."""
        numbers = array("I", [self.names.setdefault(name, len(self.names)) for name in other.names])
        _native.add_entries(self.entries, self._index, other.entries, numbers.tobytes(), self._width)

    def add_to(self, profile: CallProfile) -> None:
        names = list(self.names)

        @cache
        def function(numbers: _Three) -> Function:
            return Function(*(names[it] for it in numbers))

        def take(owner: _Three, here: _Three, call: tuple[_Three, _Three] | None, figures: Costs) -> None:
            position = (names[here[0]], *here[1:])
            if call:
                callee, (file, *target) = call
                key = (position, function(callee), (names[file], target[0], target[1]))
                profile.add_call(function(owner), key, figures[0], figures[1:])
            else:
                profile.add(function(owner), position, figures[1:])

        _native.unpack_entries(self.entries, self._width, take)


class CostRun(NamedTuple):
    """One process's profile. `tool` is "cachegrind", "callgrind" or "trace".

    `own` has each function's own costs, perhaps in pieces, under the fields of its Function.
    """

    tool: str
    command: tuple[str, ...]
    events: tuple[str, ...]
    own: OwnCosts
    lines: PackedProfile | CallProfile
