"""The loops of a graph. A loop is a strongly connected component, and its headers are where it is entered.

The loops inside it are those that remain without the edges to its headers. This is Steensgaard's nesting
forest, which needs no special case for a loop with several ways in.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple


class Cycle(NamedTuple):
    headers: list[int]
    nodes: frozenset[int]
    depth: int  # 1 for an outermost loop


def cycles(successors: Mapping[int, Collection[int]], entry: int) -> list[Cycle]:
    """Each comes before those inside it."""
    predecessors: dict[int, set[int]] = {node: set() for node in successors}
    for node, targets in successors.items():
        for target in targets:
            predecessors[target].add(node)
    found, waiting = [], [Cycle([], frozenset(successors), 0)]
    while waiting:
        found.append(outer := waiting.pop())
        body = outer.nodes.difference(outer.headers)
        for nodes in sorted(_components(body, successors, predecessors), key=min, reverse=True):
            if len(nodes) > 1 or min(nodes) in successors[min(nodes)]:
                headers = sorted(node for node in nodes if node == entry or not predecessors[node] <= nodes)
                waiting.append(Cycle(headers or [min(nodes)], nodes, outer.depth + 1))
    return found[1:]


def _components(
    nodes: frozenset[int], forward: Mapping[int, Iterable[int]], backward: Mapping[int, Iterable[int]]
) -> Iterator[frozenset[int]]:
    """Kosaraju's algorithm."""
    unseen = set(nodes)
    finished = [each for node in nodes for each in _postorder(node, forward, unseen)]
    unseen = set(nodes)
    for node in reversed(finished):
        if component := frozenset(_postorder(node, backward, unseen)):
            yield component


def _postorder(root: int, edges: Mapping[int, Iterable[int]], unseen: set[int]) -> Iterator[int]:
    stack = [(root, iter(edges[root]))] if root in unseen else []
    unseen.discard(root)
    while stack:
        node = next((each for each in stack[-1][1] if each in unseen), None)
        if node is None:
            yield stack.pop()[0]
        else:
            unseen.remove(node)
            stack.append((node, iter(edges[node])))
