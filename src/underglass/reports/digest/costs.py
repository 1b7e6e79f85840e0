"""The sum of profiles that count the same events."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from underglass.reports.call_graph import CostRun, Function, Line, Stretch
from underglass.reports.digest.names import is_recursive, without_level
from underglass.reports.digest.ranks import Spread
from underglass.reports.digest.sources import is_systems
from underglass.reports.profile import Costs, Key, accumulate, column_sums

_MOST_WAITING = 20_000


class Row(NamedTuple):
    """A function, with all its levels of recursion."""

    function: Function
    own: Costs
    inclusive: Costs
    calls: int


class CostSum:
    """`chosen` is the index of the event that orders tables, and whose spread is kept.

    Call `settle` after the last `add`. `calls` holds, by caller and callee, a count and then costs,
    and `call_lines` the costs of the calls that each line makes.
    """

    def __init__(self, first: CostRun, event: str | None) -> None:
        self.tool, self.command, self.events = first.tool, first.command, first.events
        self.chosen = self.events.index(event) if event in self.events else 0
        self.ranks = 0
        self.spread = Spread()
        self.spreads: defaultdict[Function, Spread] = defaultdict(Spread)
        self.own: dict[Function, Costs] = {}
        self.lines: dict[Line, Costs] = {}
        self.calls: dict[tuple[Function, Function], Costs] = {}
        self.call_lines: dict[Line, Costs] = {}
        self._hottest: defaultdict[Function, dict[str, tuple[int, int]]] = defaultdict(dict)
        self._waiting: Counter[Stretch] = Counter()

    @property
    def event(self) -> str:
        return self.events[self.chosen]

    @property
    def totals(self) -> Costs:
        return column_sums([(0,) * len(self.events), *self.own.values()])

    def add(self, run: CostRun, rank: str) -> None:
        self.ranks += 1
        figures: dict[Function, int] = {}
        for stretch in run.stretches:
            if stretch.total:
                function = without_level(stretch.function)
                figures[function] = figures.get(function, 0) + stretch.total[self.chosen]
        for function, figure in figures.items():
            self.spreads[function].add(figure, rank)
        self.spread.add(sum(figures.values()), rank)
        self._waiting.update(run.stretches)
        if len(self._waiting) > _MOST_WAITING:
            self.settle()

    def settle(self) -> None:
        for stretch, times in self._waiting.items():
            function = stretch.function
            _add(self.own, [(function, stretch.total or (0,) * len(self.events))], times)
            _add(self.lines, stretch.own.items(), times)
            calls = stretch.calls.items()
            _add(self.calls, (((function, callee), it) for (callee, _), it in calls), times)
            outermost = ((line, it[1:]) for (to, line), it in calls if not is_recursive(function, to))
            _add(self.call_lines, outermost, times)
            hottest = self._hottest[without_level(function)]
            weights = [(line, it[1 + self.chosen]) for (_, line), it in calls]
            for (file, line), cost in [
                *((line, it[self.chosen]) for line, it in stretch.own.items()),
                *weights,
            ]:
                if line:
                    hottest[file] = max(hottest.get(file, (cost, line)), (cost, line))
        self._waiting.clear()

    def places(self, function: Function) -> list[Line]:
        """Its costliest line in each file. Its own file is first, and those of the system are last."""
        hottest = self._hottest[function]
        files = sorted(hottest, key=lambda it: (it != function.file, is_systems(it), -hottest[it][0]))
        return [(file, hottest[file][1]) for file in files]

    def rows(self) -> list[Row]:
        """The costliest first."""
        totals = self.totals
        zeros = (0,) * len(totals)
        own: dict[Function, Costs] = {}
        _add(own, ((without_level(function), costs) for function, costs in self.own.items()))
        spent, received = dict(self.own), dict[Function, Costs]()
        calls: Counter[Function] = Counter()
        for (caller, callee), (count, *costs) in self.calls.items():
            calls[without_level(callee)] += count
            own.setdefault(without_level(callee), zeros)
            if caller != callee:
                accumulate(spent, caller, costs)
                accumulate(received, callee, costs)
        inclusive = spent | {function: costs for function, costs in received.items() if any(costs)}
        rows = [
            Row(
                function,
                costs,
                tuple(map(max, costs, map(min, inclusive.get(function, costs), totals))),
                calls[function],
            )
            for function, costs in own.items()
        ]
        return sorted(rows, key=lambda row: -row.own[self.chosen])


def _add(sums: dict[Key, Costs], items: Iterable[tuple[Key, Costs]], times: int = 1) -> None:
    for key, costs in items:
        accumulate(sums, key, costs if times == 1 else [it * times for it in costs])
