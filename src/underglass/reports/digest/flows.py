"""A call graph as flows of cost, in which all that enters a function is spent there or goes to a callee.

Valgrind's profiles are so already. In ours a recursive call has no cost, so the function that makes it
receives more than it passes on, and those called again spend more than they receive. That difference is
sent along the calls that lead from the one to the others.
"""

from collections import defaultdict, deque

from underglass.reports.callgrind import Function
from underglass.reports.digest.costs import CostSum

_MOST_STEPS = 3_000_000


class Flows:
    """Of one event. `sources` is what each function spends without having been called."""

    def __init__(self, costs: CostSum, event: int) -> None:
        self.own = {function: it[event] for function, it in costs.own.items() if it[event] > 0}
        self.callees: defaultdict[Function, dict[Function, int]] = defaultdict(dict)
        self._unpaid = defaultdict(int, self.own)
        self._steps = 0
        for (caller, callee), figures in costs.calls.items():
            if caller != callee:
                self._send(caller, callee, max(figures[1 + event], 0))
        for function in sorted(self._unpaid, key=self._unpaid.__getitem__):
            if self._unpaid[function] >= 0 or self._steps > _MOST_STEPS:
                break
            self._pass_on(function)
        self.sources = {function: cost for function, cost in self._unpaid.items() if cost > 0}
        self._drop_jumps()

    def _drop_jumps(self) -> None:
        """Code that is entered by a jump into its middle was paid for by a call to another function."""
        excess = sum(self.sources.values()) - sum(self.own.values())
        called = {callee for callees in self.callees.values() for callee in callees}
        for function in sorted(called & self.sources.keys(), key=lambda it: (self.sources[it], it)):
            paid = min(self.sources[function], excess)
            self.sources[function] -= paid
            excess -= paid

    def _send(self, caller: Function, callee: Function, cost: int) -> None:
        self.callees[caller][callee] = self.callees[caller].get(callee, 0) + cost
        self._unpaid[caller] += cost
        self._unpaid[callee] -= cost

    def _pass_on(self, start: Function) -> None:
        """To the nearest functions that lack any."""
        caller_of, waiting = {start: start}, deque([start])
        while waiting and self._unpaid[start] < 0:
            reached = waiting.popleft()
            if (cost := min(self._unpaid[reached], -self._unpaid[start])) > 0:
                callee = reached
                while callee != start:
                    self._send(caller_of[callee], callee, cost)
                    callee = caller_of[callee]
            new = [it for it in self.callees[reached] if it not in caller_of]
            caller_of.update(dict.fromkeys(new, reached))
            waiting += new
            self._steps += 1 + len(self.callees[reached])
