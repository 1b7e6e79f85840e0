"""Reports as text for a person: no prefixes or addresses, the line of source, and colour."""

import os
from collections.abc import Sequence
from typing import Self

from underglass.reports.findings import (
    Finding,
    HeapSummary,
    LeakDetails,
    LeakSummary,
    Stack,
    StackFrame,
    is_system_path,
)
from underglass.reports.log import NORMAL, Log
from underglass.reports.tally import Tally
from underglass.reports.terminal import BOLD, FAINT, RED, Styled, render, source_line
from underglass.reports.text import TextWriter
from underglass.reports.writer import Heading


class FriendlyWriter(TextWriter):
    """A child names itself in each error, and has no summary unless it had one."""

    def __init__(self, log: Log, heading: Heading, parent: Self | None = None) -> None:
        super().__init__(log, heading)
        self._is_child = parent is not None

    def start(self) -> None:
        pass

    def program_ended(self) -> None:
        pass

    def heap_summary(self, summary: HeapSummary) -> None:
        pass

    def leak_summary(self, summary: LeakSummary, advice: Sequence[str], details: LeakDetails | None) -> None:
        possible = summary.possible.blocks and (not details or details.minds_possible)
        if summary.definite.blocks or summary.indirect.blocks or possible:
            super().leak_summary(summary, advice, details)

    def error_summary(self, tally: Tally) -> None:
        if not self._is_child or tally.totals()[0]:
            super().error_summary(tally)

    def _totals(self, tally: Tally) -> str:
        (errors, contexts), (suppressed, _) = tally.totals(), tally.totals(suppressed=True)
        text = f"{errors:,} error{'s' * (errors > 1)}" if errors else "no errors"
        text += f" in {contexts:,} place{'s' * (contexts > 1)}" * (contexts < errors)
        text += f", {suppressed:,} suppressed" * bool(suppressed)
        return Styled.of(f"{self.log.options.tool}: {text}{self._process()}", RED if errors else BOLD)

    def _say(self, lines: Sequence[str], level: int = NORMAL) -> None:
        if self.log.shows(level):
            self.log.write(render(list(lines), self.log.channels["text"].is_terminal))

    def _process(self) -> str:
        return f" [process {self.log.pid}, {os.path.basename(self.heading.command[0])}]" * self._is_child

    def _headline(self, finding: Finding) -> str:
        return Styled.of(finding.headline + self._process(), RED)

    def _stack(self, stack: Stack) -> list[str]:
        lines: list[str] = []
        has_source = False
        for depth, frame in enumerate(stack):
            text = f"   {'by' if depth else 'at'} {frame.function or hex(frame.address)}{self._place(frame)}"
            is_own = frame.path and not is_system_path(frame.path)
            source = source_line(frame.path, frame.line) if is_own else ""
            lines.append(text if source else Styled.of(text, FAINT))
            if source and not has_source:
                lines.append(Styled.of(f"{frame.line:>10} | {source}", BOLD))
                has_source = True
        return lines

    def _place(self, frame: StackFrame) -> str:
        """A path that the user's editor can open from where the run started."""
        if not frame.path or not os.path.isfile(frame.path) or self.log.options.fullpath_after:
            return super()._place(frame)
        return f" ({frame.path.removeprefix(self.log.names.directory + '/')}:{frame.line})"
