"""Which hooks a program has at each point, and in what order."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from underglass.api import points
from underglass.patch.patcher import Patcher, Point
from underglass.snippets.compiler.context import StateSymbol
from underglass.snippets.hook import SnippetHook
from underglass.x86.trampoline import Hook


class Link(NamedTuple):
    owner: object
    point: points.Point
    where: tuple[Patcher, Point]
    code: SnippetHook
    tag: int
    first: bool
    rank: int  # comes before the order of insertion


Chain = tuple[Link, ...]
Changes = dict[tuple[Patcher, Point], Chain]


class Chains:
    def __init__(self) -> None:
        self.at: Changes = {}
        self._owned: dict[object, list[Link]] = {}

    def after(self, added: Iterable[Link], removed: set[object]) -> Changes:
        """The chains that would change."""
        changes: Changes = {}
        for owner in removed:
            for link in self._owned.get(owner, ()):
                chain = changes.get(link.where, self.at[link.where])
                changes[link.where] = tuple(each for each in chain if each.owner is not owner)
        for link in added:
            if link.owner not in removed:
                chain = changes.get(link.where, self.at.get(link.where, ()))
                chain = (link, *chain) if link.first else (*chain, link)
                changes[link.where] = tuple(sorted(chain, key=lambda each: each.rank))
        return changes

    def record(self, changes: Changes, added: Iterable[Link], removed: set[object]) -> None:
        for link in added:
            self._owned.setdefault(link.owner, []).append(link)
        for owner in removed:
            self._owned.pop(owner, None)
        self.at.update(changes)
        for where in [where for where, chain in changes.items() if not chain]:
            del self.at[where]


class Placed:
    """The address of each hook's code. Equal code is placed once, however often it is inserted."""

    def __init__(self, place: Callable[[SnippetHook], int]) -> None:
        self._place = place
        # A key holds the id of state, which the hook keeps from being used again.
        self._by_content: dict[Hashable, tuple[SnippetHook, int]] = {}

    def hook(self, link: Link) -> Hook:
        code = link.code.machine_code
        symbols = (
            (end, "state", id(symbol.state)) if isinstance(symbol, StateSymbol) else (end, symbol)
            for end, symbol in code.references
        )
        key = (code.code, *symbols)
        if key not in self._by_content:
            self._by_content[key] = link.code, self._place(link.code)
        return Hook(self._by_content[key][1], link.tag)


def install(changes: Changes, before: Changes, placed: Placed) -> None:
    """All or nothing. Hooks that others gave a patcher stay, ahead of ours."""
    wanted: dict[Patcher, dict[Point, tuple[Hook, ...]]] = {}
    for (patcher, point), chain in changes.items():
        ours = set(map(placed.hook, before.get((patcher, point), ())))
        others = (each for each in patcher.hooks_at(point) if each not in ours)
        wanted.setdefault(patcher, {})[point] = (*others, *map(placed.hook, chain))
    for patcher, prepared in [(patcher, patcher.prepare(hooks)) for patcher, hooks in wanted.items()]:
        patcher.commit(prepared)
