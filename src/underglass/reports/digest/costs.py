"""The sum of profiles that count the same events."""

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

from underglass.reports.callgrind import CallProfile, Function
from underglass.reports.digest.names import is_recursive, without_level
from underglass.reports.digest.ranks import Spread
from underglass.reports.digest.sources import Line
from underglass.reports.findings import is_system_path
from underglass.reports.profile import Costs, accumulate, column_sums
from underglass.reports.readers.packed import CostRun, PackedProfile
from underglass.reports.writer import command_line


class Row(NamedTuple):
    """A function, with all its levels of recursion."""

    function: Function
    own: Costs
    inclusive: Costs
    calls: int


class CostSum:
    """`chosen` is the index of the event that orders tables, and whose spread is kept.

    After the last `add`, `finish` completes `profile` and makes the tables from it. `calls` holds, by
    caller and callee, a count and then costs, and `call_lines` the costs of the calls that each line makes.
    """

    def __init__(self, first: CostRun, event: str | None) -> None:
        self.tool, self.command, self.events = first.tool, command_line(first.command), first.events
        self.profile = CallProfile(first.events, first.command)
        self.chosen = self.events.index(event) if event in self.events else 0
        self.ranks = 0
        self.spread = Spread()
        self.spreads: defaultdict[Function, Spread] = defaultdict(Spread)
        self.own: dict[Function, Costs] = {}
        self.lines: dict[Line, Costs] = {}
        self.calls: dict[tuple[Function, Function], Costs] = {}
        self.call_lines: dict[Line, Costs] = {}
        self._weights: defaultdict[Function, defaultdict[Line, int]] = defaultdict(lambda: defaultdict(int))
        self._packed = PackedProfile(first.events)
        self._spread_of = cache(lambda fields: self.spreads[without_level(Function(*fields))])

    @property
    def event(self) -> str:
        return self.events[self.chosen]

    @property
    def totals(self) -> Costs:
        return column_sums([(0,) * len(self.events), *self.own.values()])

    def add(self, run: CostRun, rank: str) -> None:
        self.ranks += 1
        figures: defaultdict[Spread, int] = defaultdict(int)
        for function, costs in run.own:
            figures[self._spread_of(function)] += costs[self.chosen]
        for spread, figure in figures.items():
            spread.add(figure, rank)
        self.spread.add(sum(figures.values()), rank)
        if isinstance(run.lines, PackedProfile):
            self._packed.add(run.lines)
        else:
            run.lines.add_to(self.profile)

    def finish(self) -> None:
        self._packed.add_to(self.profile)
        for function, own in self.profile.costs.items():
            self.own[function] = column_sums(own.values())
            for (file, line, _), costs in own.items():
                accumulate(self.lines, (file, line), costs)
                self._weigh(function, file, line, costs[self.chosen])
        for caller, calls in self.profile.calls.items():
            self.own.setdefault(caller, (0,) * len(self.events))
            for ((file, line, _), callee, _), figures in calls.items():
                accumulate(self.calls, (caller, callee), figures)
                if not is_recursive(caller, callee):
                    accumulate(self.call_lines, (file, line), figures[1:])
                    self._weigh(caller, file, line, figures[1 + self.chosen])

    def _weigh(self, function: Function, file: str, line: int, cost: int) -> None:
        if line:
            self._weights[without_level(function)][file, line] += cost

    def places(self, function: Function) -> list[Line]:
        """Its costliest line in each file. Its own file is first, and those of the system are last."""
        weights = self._weights[function]
        hottest = {place[0]: place for place in sorted(weights, key=weights.__getitem__)}.values()
        return sorted(hottest, key=lambda it: (it[0] != function.file, is_system_path(it[0]), -weights[it]))

    def rows(self) -> list[Row]:
        """The costliest first."""
        totals = self.totals
        zeros = (0,) * len(totals)
        own: dict[Function, Costs] = {}
        for function, level in self.own.items():
            accumulate(own, without_level(function), level)
        spent, received = dict(self.own), dict[Function, Costs]()
        calls: Counter[Function] = Counter()
        for (caller, callee), (count, *costs) in self.calls.items():
            calls[without_level(callee)] += count
            own.setdefault(without_level(callee), zeros)
            if caller != callee:
                accumulate(spent, caller, costs)
                accumulate(received, callee, costs)
        inclusive = spent | {function: costs for function, costs in received.items() if any(costs)}

        def within_bounds(function: Function) -> Costs:
            """At least its own cost and at most the total, which a mutual recursion would pass."""
            return tuple(map(max, own[function], map(min, inclusive.get(function, own[function]), totals)))

        rows = [Row(function, own[function], within_bounds(function), calls[function]) for function in own]
        return sorted(rows, key=lambda row: -row.own[self.chosen])
