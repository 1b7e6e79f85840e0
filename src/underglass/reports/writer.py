"""What a report tells its writers. Each format overrides the events that it shows."""

from __future__ import annotations

from underglass.reports.log import Log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Self

    from underglass.reports.findings import (
        Announcement,
        FatalSignal,
        Finding,
        HeapSummary,
        LeakDetails,
        LeakSummary,
        Stack,
    )
    from underglass.reports.suppressions import Suppression
    from underglass.reports.tally import Tally


class Heading:
    """What is being run. `launcher` is the command line before the program's, from its argv[0]."""

    def __init__(self, title: str, launcher: Sequence[str], command: Sequence[str], parent_pid: int) -> None:
        self.title, self.launcher, self.command, self.parent_pid = title, launcher, command, parent_pid

    def preamble(self) -> list[str]:
        return [
            self.title,
            "Using underglass; rerun with -h for the options",
            f"Command: {command_line(self.command)}",
        ]


def command_line(command: Sequence[str]) -> str:
    """As Valgrind quotes it."""
    escapes = {ord(it): "\\" + it for it in " <>\\"}
    return " ".join(word.translate(escapes) for word in command)


class Writer:
    """For one process."""

    def __init__(self, log: Log, heading: Heading, parent: Self | None = None) -> None:
        self.log = log
        self.heading = heading

    def start(self) -> None:
        """The first program has started, or an exec has changed `heading`. A fork alone is no start."""

    def error(self, handle: int, finding: Finding, generated: Suppression | None) -> None:
        """The first time that it is seen. `generated` would hide it, and is given if it is to be shown."""

    def announce(self, thread: Announcement) -> None:
        pass

    def message(self, text: str, thread: int, stack: Stack) -> None:
        """From the program."""

    def fatal_signal(self, signal: FatalSignal) -> None:
        pass

    def program_ended(self) -> None:
        pass

    def heap_summary(self, summary: HeapSummary) -> None:
        pass

    def leak_summary(self, summary: LeakSummary, advice: Sequence[str], details: LeakDetails | None) -> None:
        pass

    def error_summary(self, tally: Tally) -> None:
        pass

    def close(self, tally: Tally) -> None:
        """The last event, which always comes."""
