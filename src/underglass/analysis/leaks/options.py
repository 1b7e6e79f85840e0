"""Options of the leak check, for a tool's table to inherit."""

from __future__ import annotations

from underglass.analysis.heap.options import CheckedHeapOptions
from underglass.analysis.leaks.layouts import HEURISTICS, KINDS
from underglass.reports.options import YES_OR_NO, Row, choice, pick, subset

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import ClassVar

    from underglass.reports.core_options import CoreOptions

_EXTENTS = {"no": "no", "summary": "summary", "yes": "full", "full": "full"}


def _show_reachable(kinds: frozenset[str], text: str) -> frozenset[str]:
    return frozenset(KINDS) if pick(YES_OR_NO, text) else kinds - {"reachable", "indirect"}


def _show_possible(kinds: frozenset[str], text: str) -> frozenset[str]:
    return kinds | {"possible"} if pick(YES_OR_NO, text) else kinds - {"possible"}


class LeakOptions(CheckedHeapOptions):
    """With those of the heap. A table that has its own `settle` or REFUSED must keep these."""

    leak_check = choice("summary", _EXTENTS, "look for leaks at exit")
    leak_resolution = choice("high", {"low": 2, "med": 4, "high": None}, "merge leaks by 2, 4 or all frames")
    show_leak_kinds = subset("definite,possible", KINDS, "the leaks to show")
    errors_for_leak_kinds = subset("definite,possible", KINDS, "those that count as errors")
    leak_check_heuristics = subset("all", HEURISTICS, "the pointers into a block that keep it reachable")
    show_reachable = Row(_show_reachable, "no|yes", "show all kinds of leak", setting="show_leak_kinds")
    show_possibly_lost = Row(_show_possible, "no|yes", "show possible leaks", setting="show_leak_kinds")

    IGNORED: ClassVar[Sequence[str]] = ("--xtree-leak=no", "--xtree-leak-file")
    REFUSED: ClassVar[Mapping[str, str]] = {"--xtree-leak": "execution trees are not written; leave it out"}

    def settle(self, core: CoreOptions) -> None:
        if core.xml:
            self.leak_check = "full"
