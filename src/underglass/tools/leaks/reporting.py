"""What is told of one process, from scan to scan."""

import copy
import os
from collections.abc import Callable, Sequence

from underglass.analysis.leaks.checks import Check, Scan
from underglass.analysis.ledger.names import Calls
from underglass.errors import printable
from underglass.reports.findings import Amount, Leak, Stack
from underglass.reports.log import NORMAL
from underglass.reports.report import Report
from underglass.tools.leaks.options import Settings

_SHOWN_IF_GROWING = frozenset({"possible", "reachable"})
_MOST_GROWING = 10  # records in one scan, unless their kind was asked for


class _Check(Check[Calls]):
    """A service's records rise and fall. One is news when it is larger than in any scan before."""

    peaks: dict[tuple[str, Calls], Leak]
    passed_over: set[tuple[str, Calls]]

    def is_news(self, changes: str, key: tuple[str, Calls], old: Leak) -> bool:
        return key not in self.passed_over and super().is_news(changes, key, self.peaks.get(key, old))

    def advice(self, is_full: bool) -> list[str]:
        return ["To list all blocks, rerun with --show-leak-kinds=all"] if super().advice(is_full) else []


class Account:
    """A scan shows what has been lost since the last one, and what else has grown."""

    def __init__(self, report: Report, command: Sequence[str], settings: Settings, is_first: bool) -> None:
        self.report, self._command, self._settings, self._is_first = report, command, settings, is_first
        self.has_ended = False
        self._scans = 0
        self._last: _Check | None = None

    def fork(self, pid: int, command: Sequence[str]) -> "Account":
        """With `command` empty, the child is taken to run the same program."""
        child = Account(self.report.fork(pid), self._command, self._settings, is_first=False)
        child.become(command)
        return child

    def become(self, command: Sequence[str]) -> None:
        self._last = None
        if command and command != self._command:
            self._command = command
            self.report.executed(command)

    def add(self, scan: Scan[Calls], named: Callable[[Calls], Stack], is_final: bool) -> None:
        self._scans += 1
        settings = copy.copy(self._settings)
        if self._last:
            settings.show_leak_kinds |= _SHOWN_IF_GROWING
        if self._last or not is_final:
            name = printable(os.path.basename(self._command[0]))
            moment = (
                "at its end" if is_final else f"after {self.report.log.elapsed()[:-4].removeprefix('00:')}"
            )
            self._say(f"Scan {self._scans} of process {self.report.log.pid} ({name}), {moment}")
        if is_final:
            self.report.program_ended()
        check = _Check(scan, named, self.report, settings)
        check.peaks = self._last.peaks if self._last else {}
        check.passed_over = self._lesser_growths(scan, check.peaks) if self._last else set()
        check.report(True, "added" if self._last else None, self._last)
        for key, leak in scan.records.items():
            check.peaks[key] = Leak(leak.kind, *map(max, leak[1:], check.peaks.get(key, leak)[1:]))
        if check.passed_over:
            self._say(f"{len(check.passed_over):,} more records have grown, each by less than those")
        if self._is_first or self._last or not is_final:
            self._sum_up(check.totals)
        self._last = check

    def _lesser_growths(
        self, scan: Scan[Calls], peaks: dict[tuple[str, Calls], Leak]
    ) -> set[tuple[str, Calls]]:
        kinds = _SHOWN_IF_GROWING - self._settings.show_leak_kinds - self._settings.errors_for_leak_kinds
        earlier = {key: peaks.get(key, Leak(key[0], 0, 0)) for key in scan.records if key[0] in kinds}
        growths = {key: scan.records[key].bytes - peak.bytes for key, peak in earlier.items()}
        grown = [
            key for key, peak in earlier.items() if growths[key] > 0 or scan.records[key].blocks > peak.blocks
        ]
        return set(sorted(grown, key=growths.__getitem__)[:-_MOST_GROWING])

    def _sum_up(self, totals: dict[str, Amount]) -> None:
        """In one line, where nothing is lost and so there is no LEAK SUMMARY."""
        lost = {"definite", "indirect", *({"possible"} & self._settings.errors_for_leak_kinds)}
        if not any(totals[kind].blocks for kind in lost):
            size, blocks = map(sum, zip(totals["reachable"], totals["possible"], strict=True))
            inner = totals["possible"].blocks
            remark = f", {inner:,} of them by way of a pointer into a block's middle" * bool(inner)
            self._say(f"{size:,} bytes in {blocks:,} blocks are still reachable{remark}")

    def _say(self, line: str) -> None:
        if self.report.log.shows(NORMAL):
            self.report.log.write(line + "\n")

    def close(self) -> None:
        """A process that was never scanned gets no verdict."""
        if self._scans:
            self.report.error_summary()
        self.report.close()
