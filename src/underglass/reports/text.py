"""Reports as text, in the shapes that Valgrind's clients parse."""

from __future__ import annotations

from underglass.reports.log import ALWAYS, NORMAL, VERBOSE
from underglass.reports.writer import Writer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from underglass.reports.findings import (
        Announcement,
        FatalSignal,
        Finding,
        HeapSummary,
        LeakDetails,
        LeakSummary,
        Stack,
        StackFrame,
    )
    from underglass.reports.suppressions import Suppression
    from underglass.reports.tally import Tally


class TextWriter(Writer):
    _last_thread = 1

    def start(self) -> None:
        parent = [] if self.log.options.log == ("fd", "2") else [f"Parent PID: {self.heading.parent_pid}"]
        self._say([*self.heading.preamble(), *parent, ""])

    def error(self, handle: int, finding: Finding, generated: Suppression | None) -> None:
        begin, end = ([marker] if marker else [] for marker in self.log.options.error_markers)
        self._say([*begin, *self._thread(finding), *self._finding(finding), "", *end], ALWAYS)
        if generated:
            from underglass.reports.suppressions import as_text

            self.log.write(as_text(generated))

    def announce(self, thread: Announcement) -> None:
        origin = "was created" if thread.stack else "is the program's root thread"
        self._say([f"Thread #{thread.number} {origin}", *self._stack(thread.stack), ""], ALWAYS)

    def message(self, text: str, thread: int, stack: Stack) -> None:
        self.log.relay(text)
        self._say(self._stack(stack), ALWAYS)

    def fatal_signal(self, signal: FatalSignal) -> None:
        from underglass.reports.signals import event, signal_lines

        level = ALWAYS if event(signal) else NORMAL
        self._say(["", *signal_lines(signal), *self._stack(signal.stack)], level)

    def program_ended(self) -> None:
        self._say([""])

    def heap_summary(self, summary: HeapSummary) -> None:
        (size, blocks), allocations, frees, allocated = summary
        lines = [
            "HEAP SUMMARY:",
            f"    in use at exit: {size:,} bytes in {blocks:,} blocks",
            f"  total heap usage: {allocations:,} allocs, {frees:,} frees, {allocated:,} bytes allocated",
        ]
        self._say([*lines, ""])

    def leak_summary(self, summary: LeakSummary, advice: Sequence[str], details: LeakDetails | None) -> None:
        from underglass.reports.findings import LEAK_KINDS, Amount, with_change

        heuristics, earlier, _ = details or ({}, None, True)

        def figures(name: str, now: Amount) -> str:
            size, blocks = (None, None) if earlier is None else earlier.get(name, Amount())
            return f"{with_change(now.bytes, size)} bytes in {with_change(now.blocks, blocks)} blocks"

        lines = ["All heap blocks were freed -- no leaks are possible"]
        if any(amount.blocks for amount in summary):
            lines = ["LEAK SUMMARY:"]
            for kind, amount in summary._asdict().items():
                lines.append(f"{LEAK_KINDS.get(kind, kind):>18}: {figures(kind, amount)}")
                if kind == "reachable" and heuristics:
                    lines.append(f"{'':22}of which reachable via heuristic:")
                    lines += [f"{'':24}{name:19}: {figures(name, it)}" for name, it in heuristics.items()]
            lines += advice
        self._say([*lines, ""])

    def error_summary(self, tally: Tally) -> None:
        wanted = self.log.options.show_error_list
        lists = wanted != "no" or self.log.shows(VERBOSE)
        if lists:
            findings = tally.findings() + (tally.findings(suppressed=True) if wanted == "all" else [])
            for number, finding in enumerate(findings, 1):
                if not finding.leak:
                    context = f"{finding.count} errors in context {number} of {len(findings)}:"
                    self._say([context, *self._finding(finding), ""], ALWAYS)
            used = tally.used_suppressions().items()
            self.log.detail(
                *(f"used_suppression: {n:6} {it.name} {it.source}" for it, n in used), level=ALWAYS
            )
        self._say([self._totals(tally)], ALWAYS if lists else NORMAL)

    def _totals(self, tally: Tally) -> str:
        shape = "ERROR SUMMARY: {} errors from {} contexts (suppressed: {} from {})"
        return shape.format(*tally.totals(), *tally.totals(suppressed=True))

    def _say(self, lines: Sequence[str], level: int = NORMAL) -> None:
        self.log.say(*lines, level=level)

    def _thread(self, finding: Finding) -> list[str]:
        """A line that names the thread, when it changes and the headline does not name it."""
        if finding.thread == self._last_thread or finding.cites or finding.leak:
            return []
        self._last_thread = finding.thread
        return [f"Thread {finding.thread} {finding.thread_name or ''}".rstrip() + ":"]

    def _finding(self, finding: Finding) -> list[str]:
        lines = [self._headline(finding), *filter(None, [finding.remark]), *self._stack(finding.stack)]
        for note in finding.notes:
            lines += [f" {note.text}", *self._stack(note.stack)]
        return lines

    def _headline(self, finding: Finding) -> str:
        return finding.headline

    def _stack(self, stack: Stack) -> list[str]:
        return [
            f"   {'by' if depth else 'at'} 0x{frame.address:X}: {frame.function or '???'}{self._place(frame)}"
            for depth, frame in enumerate(stack)
        ]

    def _place(self, frame: StackFrame) -> str:
        starts = self.log.options.fullpath_after
        if not (frame.path and starts):
            return frame.place
        cut = next((frame.path.partition(it)[2] for it in starts if it and it in frame.path), frame.path)
        return f" ({cut}:{frame.line})"
