"""Reports in JSON: an object on one line for each process, written when it ends."""

import json
from collections.abc import Sequence
from typing import Self

from underglass.reports.findings import (
    Announcement,
    FatalSignal,
    HeapSummary,
    LeakDetails,
    LeakSummary,
    Stack,
)
from underglass.reports.log import Log
from underglass.reports.tally import Tally
from underglass.reports.writer import Heading, Writer

FORMAT, VERSION = "underglass-report", 1


class JsonWriter(Writer):
    def __init__(self, log: Log, heading: Heading, parent: Self | None = None) -> None:
        super().__init__(log, heading)
        self._threads: list[Announcement] = []
        self._messages: list[dict[str, object]] = []
        self._ending: dict[str, object] = dict.fromkeys(["fatal_signal", "heap", "leaks"])

    def announce(self, thread: Announcement) -> None:
        self._threads.append(thread)

    def message(self, text: str, thread: int, stack: Stack) -> None:
        self._messages.append({"text": text, "thread": thread, "stack": stack})

    def fatal_signal(self, signal: FatalSignal) -> None:
        self._ending["fatal_signal"] = signal

    def heap_summary(self, summary: HeapSummary) -> None:
        self._ending["heap"] = summary

    def leak_summary(self, summary: LeakSummary, advice: Sequence[str], details: LeakDetails | None) -> None:
        self._ending["leaks"] = summary

    def close(self, tally: Tally) -> None:
        if self.log.is_silent:
            return
        used = tally.used_suppressions().items()
        document = {
            "format": FORMAT,
            "version": VERSION,
            "tool": self.log.options.tool,
            "pid": self.log.pid,
            "parent_pid": self.heading.parent_pid,
            "command": list(self.heading.command),
            "variables": self.log.names.variables,
            "errors": tally.totals()[0],
            "findings": tally.findings(),
            "suppressions": [{"name": it.name, "source": it.source, "count": count} for it, count in used],
            "threads": self._threads,
            "messages": self._messages,
            **self._ending,
        }
        self.log.channels["json"].write(json.dumps(_plain(document)) + "\n")


def _plain(value: object, name: str = "") -> object:
    """Records become objects. Many readers take neither 64-bit numbers nor half a surrogate pair."""
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _plain(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    return hex(value) if name == "address" and isinstance(value, int) else value
