"""The distinct errors of one process, and how often each has happened."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from underglass.reports.findings import Finding
    from underglass.reports.suppressions import Suppression


class Context:
    """One distinct error, the suppression that hides it if there is one, and what is to be done with it."""

    def __init__(self, finding: Finding, suppression: Suppression | None, shown: bool, counted: bool) -> None:
        self.finding, self.suppression, self.shown, self.counted = finding, suppression, shown, counted


class Tally:
    """A handle is an index into `contexts`. A child knows its parent's, but `counts` has only its own."""

    def __init__(self, parent: Tally | None = None) -> None:
        self.contexts: list[Context] = list(parent.contexts) if parent else []
        self.counts: dict[int, int] = {}

    def findings(self, suppressed: bool = False) -> list[Finding]:
        """Those that are shown or counted, in order, with their counts."""
        return [
            context.finding._replace(count=count)
            for context, count in self._seen()
            if (context.shown or context.counted) and bool(context.suppression) == suppressed
        ]

    def totals(self, suppressed: bool = False) -> tuple[int, int]:
        """How many errors count, and from how many contexts."""
        counts = [count for it, count in self._seen() if it.counted and bool(it.suppression) == suppressed]
        return sum(counts), len(counts)

    def used_suppressions(self) -> dict[Suppression, int]:
        used: dict[Suppression, int] = {}
        for context, count in self._seen():
            if context.suppression:
                used[context.suppression] = used.get(context.suppression, 0) + count
        return used

    def _seen(self) -> list[tuple[Context, int]]:
        return [(self.contexts[handle], count) for handle, count in self.counts.items()]
