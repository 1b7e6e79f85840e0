"""The report of one process: it merges repeats, applies suppressions and feeds the writers.

A clean run imports nothing that only an error needs. The caller holds one lock for all reports of a run.
"""

from __future__ import annotations

import os

from underglass.reports.log import ALWAYS, Log
from underglass.reports.suppressions import Suppression, read_suppressions, suppression_for
from underglass.reports.tally import Context, Tally
from underglass.reports.writer import Heading, Writer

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
    )

_MOST_SHOWN = 1000  # different errors, under --error-limit=yes
_FRAMES_COMPARED = 4


class Report:
    """Make the first with `open`, and the others with `fork`. End each with `close`."""

    def __init__(self, log: Log, heading: Heading, suppressions: list[Suppression], tally: Tally) -> None:
        self.log = log
        self._heading = heading
        self._suppressions = suppressions
        self._tally = tally
        self._writers: list[Writer] = []
        self._handles: dict[object, int] = {}
        self._threads: dict[int, Announcement] = {}  # known, and so ready to be announced
        self._announced: set[int] = set()
        self._shown = 0
        self._has_ended = False

    @classmethod
    def open(
        cls,
        log: Log,
        title: str,
        command: Sequence[str],
        *,
        launcher: Sequence[str] = ("underglass",),
        parent_pid: int | None = None,
        default_suppressions: Sequence[str] = (),
        friendly: bool = False,
    ) -> Report:
        """Read the suppression files, which may raise InputError, and write the preamble.

        `title` is its first line. `launcher` is the command line that precedes `command`.
        `parent_pid` is by default that of the caller's parent.
        """
        options = log.options
        paths = [*options.suppressions, *(default_suppressions if options.default_suppressions else ())]
        suppressions = [entry for path in paths for entry in read_suppressions(path, options.tool)]
        heading = Heading(title, launcher, command, os.getppid() if parent_pid is None else parent_pid)
        report = cls(log, heading, suppressions, Tally())
        report._writers = [kind(log, heading) for kind in _formats(log, friendly)]
        for writer in report._writers:
            writer.start()
        return report

    def fork(self, pid: int) -> Report:
        """The report of a new child, with its own log. It starts with no errors, but handles hold in it."""
        heading = Heading(self._heading.title, self._heading.launcher, self._heading.command, self.log.pid)
        child = Report(self.log.fork(pid), heading, self._suppressions, Tally(self._tally))
        child._writers = [type(writer)(child.log, heading, writer) for writer in self._writers]
        child._handles, child._threads = dict(self._handles), dict(self._threads)
        return child

    def executed(self, command: Sequence[str]) -> None:
        """The process has become another program. The report goes on, and keeps the errors so far."""
        self._heading.command = command
        self._handles, self._threads, self._announced = {}, {}, set()
        self.log.executed()
        for writer in self._writers:
            writer.start()

    def add(self, finding: Finding, *, shown: bool = True, counted: bool = True) -> int:
        """Take an error, `finding.count` times, and give its handle.

        It repeats an earlier one if they agree in kind, in the top four calls, and in the headline but
        for its numbers. A leak never does. A leak may be `shown` or `counted` as an error, or both, or
        neither, in which case `is_suppressed` can still be asked.
        """
        contexts = self._tally.contexts
        handle = (
            len(contexts) if finding.leak else self._handles.setdefault(_identity(finding), len(contexts))
        )
        if handle == len(contexts):
            contexts.append(Context(finding, self._suppression(finding), shown, counted))
        self.repeat(handle, finding.count)
        return handle

    def repeat(self, handle: int, times: int = 1) -> None:
        """An error has happened so many more times."""
        if times:
            is_new = handle not in self._tally.counts
            self._tally.counts[handle] = self._tally.counts.get(handle, 0) + times
            context = self._tally.contexts[handle]
            if is_new and context.shown and not context.suppression:
                self._show(handle, context.finding)

    def is_suppressed(self, handle: int) -> bool:
        return self._tally.contexts[handle].suppression is not None

    def may_suppress(self, kind: str, extra: str) -> bool:
        """Whether a finding with these lines could be hidden, if its stack were right."""
        from underglass.reports.wildcards import matches

        return any(
            it.kind == kind and matches(each, extra) for it in self._suppressions for each in it.extras
        )

    @property
    def findings(self) -> list[Finding]:
        """Those that are not suppressed, in order, with their counts."""
        return self._tally.findings()

    @property
    def errors(self) -> int:
        """How many count so far, repeats included."""
        return self._tally.totals()[0]

    @property
    def must_exit(self) -> bool:
        """Whether --exit-on-first-error ends the process now."""
        return self.log.options.exit_on_first_error and self.errors > 0

    def exit_status(self, own: int) -> int:
        """What the process should exit with, given what the program asked for."""
        chosen = self.log.options.error_exitcode
        return chosen & 0xFF if chosen and self.errors else own

    def introduce(self, thread: Announcement) -> None:
        """It is announced just before the first error that cites it, if one is ever shown."""
        self._threads[thread.number] = thread

    def message(self, text: str, thread: int = 1, stack: Stack = ()) -> None:
        """From the program, by a client request."""
        for writer in self._heard():
            writer.message(text, thread, stack)

    def fatal_signal(self, signal: FatalSignal) -> None:
        for writer in self._heard():
            writer.fatal_signal(signal)
        if signal.overflowed_stack:  # cargo-valgrind looks for the second line, even beside XML
            self.log.say(
                f" This looks like an overflow of the stack's {signal.overflowed_stack:,} bytes. Enlarge the",
                " main thread stack using the --main-stacksize= flag.",
                level=ALWAYS,
            )

    def program_ended(self) -> None:
        """Call it after any fatal signal, and before the summaries and the leaks found at exit."""
        if not self._has_ended:
            self._has_ended = True
            for writer in self._heard():
                writer.program_ended()

    def heap_summary(self, summary: HeapSummary) -> None:
        for writer in self._heard():
            writer.heap_summary(summary)

    def leak_summary(
        self, summary: LeakSummary, advice: Sequence[str] = (), details: LeakDetails | None = None
    ) -> None:
        """`advice` is lines of text to follow it, if any blocks remain."""
        for writer in self._heard():
            writer.leak_summary(summary, advice, details)

    def error_summary(self) -> None:
        """ERROR SUMMARY, which tools that find no errors leave out."""
        for writer in self._heard():
            writer.error_summary(self._tally)

    def close(self) -> None:
        """Complete the XML and JSON, and close the log. It adds no text, so it serves an exec too."""
        if self.log.options.xml:
            self.program_ended()
        writers, self._writers = self._writers, []
        for writer in writers:
            writer.close(self._tally)
        self.log.close()

    def _heard(self) -> list[Writer]:
        return [] if self.log.is_silent else self._writers

    def _suppression(self, finding: Finding) -> Suppression | None:
        from underglass.reports.matching import hides

        return next((each for each in self._suppressions if hides(each, finding)), None)

    def _show(self, handle: int, finding: Finding) -> None:
        options = self.log.options
        if options.error_limit and not options.xml and not finding.leak:
            self._shown += 1
            if self._shown == _MOST_SHOWN + 1:
                self.log.say(
                    f"More than {_MOST_SHOWN} different errors: the rest are counted, but not shown.",
                    "To see them, rerun with --error-limit=no",
                    "",
                    level=ALWAYS,
                )
            if self._shown > _MOST_SHOWN:
                return
        for number in (finding.cites, *(note.cites for note in finding.notes)):
            if number in self._threads and number not in self._announced:
                self._announced.add(number)
                for writer in self._heard():
                    writer.announce(self._threads[number])
        generated = suppression_for(finding, options.tool) if options.gen_suppressions else None
        for writer in self._heard():
            writer.error(handle, finding, generated)


def _formats(log: Log, friendly: bool) -> list[type[Writer]]:
    """XML takes the place of Valgrind's text, as it does there. All else adds up."""
    formats: list[type[Writer]] = []
    if "xml" in log.channels:
        from underglass.reports.xml_writer import XmlWriter

        formats.append(XmlWriter)
    if friendly:
        from underglass.reports.friendly import FriendlyWriter

        formats.append(FriendlyWriter)
    elif not formats:
        from underglass.reports.text import TextWriter

        formats.append(TextWriter)
    if "json" in log.channels:
        from underglass.reports.json_writer import JsonWriter

        formats.append(JsonWriter)
    return formats


def _identity(finding: Finding) -> object:
    import re

    calls = [(frame.address, frame.object) for frame in finding.stack if not frame.inlined]
    wording = re.sub(r"0x[0-9A-Fa-f]+|-?\d+", "", finding.headline)
    return (
        finding.kind,
        finding.suppression_kind,
        finding.suppression_extra,
        wording,
        *calls[:_FRAMES_COMPARED],
    )
