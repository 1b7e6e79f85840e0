"""Trees for flame graphs, and the one that a call graph implies.

A profile says what each caller's calls to each callee cost, but nothing of longer paths. So a box is
shared among a function's own cost and its callees in the proportions of the whole run. What would go
to a function that is already on the path is shared out again from that function's box, which folds a
recursion of any depth into one turn and keeps each function's own cost right.
"""

from collections.abc import Iterator
from typing import NamedTuple

from underglass.reports.callgrind import Function
from underglass.reports.digest.costs import CostSum
from underglass.reports.digest.flows import Flows
from underglass.reports.digest.names import without_level

ALL, OTHERS = "all", "(smaller ones)"
_DEEPEST = 200
_MOST_BOXES = 300_000
_MOST_ROUNDS = 30


class Flame(NamedTuple):
    """`value` includes the children's. `subject` is a function, or a label."""

    subject: Function | str
    value: float
    children: list["Flame"]

    @property
    def name(self) -> str:
        return self.subject if isinstance(self.subject, str) else self.subject.name

    def paths(self, above: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], float]]:
        """The names below this root down to each box, and what is that box's alone."""
        yield above, self.value - sum(child.value for child in self.children)
        for child in self.children:
            yield from child.paths((*above, child.name))


def cost_flame(costs: CostSum, event: int, finest: float) -> Flame:
    """Boxes below the share `finest` of the whole are gathered."""
    flows = Flows(costs, event)
    total = sum(flows.own.values())
    graph: dict[Function | str, _Vertex] = {ALL: _Vertex(0, flows.sources)}
    graph |= {caller: _Vertex(flows.own.get(caller, 0), it) for caller, it in flows.callees.items() if it}
    return _Unfolding(graph, total * finest).flame(total)


class _Vertex:
    def __init__(self, own: int, callees: dict[Function, int]) -> None:
        whole = own + sum(callees.values()) or 1
        self.own = own / whole
        self.shares: dict[Function | str, float] = {it: cost / whole for it, cost in callees.items()}
        self.order = sorted(callees, key=callees.__getitem__, reverse=True)


class _Box:
    """All shares are of what enters this box."""

    __slots__ = ("back", "children", "gain", "kept", "looked_at", "subject", "vertex")

    def __init__(self, subject: Function | str, vertex: _Vertex, path: set[Function | str]) -> None:
        self.subject, self.vertex = subject, vertex
        self.back = {it: vertex.shares[it] for it in path & vertex.shares.keys()}
        self.children: list[_Box] = []
        self.looked_at = 0  # of `vertex.order`
        self.gain = 1.0  # for what comes back here
        self.kept = 1.0  # what goes back to no box above


class _Unfolding:
    """A box's width is known only once those below it are, so the tree grows in rounds until it is still."""

    def __init__(self, graph: dict[Function | str, _Vertex], narrowest: float) -> None:
        self._graph, self._narrowest = graph, narrowest
        self._leaf = _Vertex(1, {})
        self._boxes = 0

    def flame(self, total: int) -> Flame:
        root = _Box(ALL, self._graph[ALL], set())
        for _ in range(_MOST_ROUNDS):
            before = self._boxes
            self._grow(root, total, set())
            if self._boxes == before:
                break
        return self._flame(root, total)._replace(value=total)

    def _grow(self, box: _Box, entering: float, path: set[Function | str]) -> dict[Function | str, float]:
        """Gives the shares that go back to each function above."""
        vertex, flow = box.vertex, entering * box.gain
        path.add(box.subject)
        while box.looked_at < len(vertex.order) and len(path) < _DEEPEST and self._boxes < _MOST_BOXES:
            callee = vertex.order[box.looked_at]
            if flow * vertex.shares[callee] <= self._narrowest:
                break
            box.looked_at += 1
            if callee not in path:
                box.children.append(_Box(callee, self._graph.get(callee, self._leaf), path))
                self._boxes += 1
        back = dict(box.back)
        for child in box.children:
            share = vertex.shares[child.subject]
            for function, part in self._grow(child, flow * share, path).items():
                back[function] = back.get(function, 0) + share * part
        path.remove(box.subject)
        box.gain = 1 / max(1 - back.pop(box.subject, 0), 1e-12)
        back = {function: part * box.gain for function, part in back.items()}
        box.kept = 1 - sum(back.values())
        return back

    def _flame(self, box: _Box, entering: float) -> Flame:
        vertex, flow = box.vertex, entering * box.gain
        children = [self._flame(it, flow * vertex.shares[it.subject]) for it in box.children]
        value = entering * box.kept
        rest = value - flow * vertex.own - sum(it.value for it in children)
        if rest >= 0.5 and box.looked_at < len(vertex.order):
            children.append(Flame(OTHERS, rest, []))
        subject = box.subject if isinstance(box.subject, str) else without_level(box.subject)
        return Flame(subject, value, [it for it in children if it.value >= 0.5])
