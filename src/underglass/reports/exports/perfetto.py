"""Traces in the Trace Event Format, which Perfetto and chrome://tracing open."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from underglass.errors import InputError
from underglass.reports.digest.gather import Digest
from underglass.reports.readers.files import members, opened
from underglass.reports.readers.trace import call_name, trace_records

_DAY = 86_400  # seconds
_MICROSECOND = 1000  # nanoseconds
_IN_THE_EVENT = {"type", "name", "pid", "tid", "time", "duration", "depth"}


def trace_events(digest: Digest) -> Iterator[str]:
    """The files are read again as this goes, so that a trace of any length fits in memory."""
    if not digest.traces:
        raise InputError("only traces can go to Perfetto; make one with `underglass trace --json -o FILE`")
    return _document(digest.traces)


def _document(paths: list[str]) -> Iterator[str]:
    yield '{"displayTimeUnit": "ns", "traceEvents": ['
    separator, timeline = "\n", _Timeline()
    for path in paths:
        with opened(path) as file:
            for line, record in trace_records(path, file):
                if "time" in record:
                    with members(path, line):
                        event = _event(record, timeline)
                    yield separator + json.dumps(event)
                    separator = ",\n"
    yield "\n]}\n"


class _Timeline:
    """Perfetto drops slices that overlap without nesting.

    A trace gives starts only to the microsecond, so a call is moved by up to that much to follow the one
    before it. Durations leave out the tracer's pauses, so a call is lengthened to hold those inside it.
    """

    def __init__(self) -> None:
        self._origin: int | None = None
        # By thread, the end of the last call at each depth.
        self._ends: defaultdict[object, dict[int, int]] = defaultdict(dict)

    def start(self, record: Any) -> int:
        """In nanoseconds since a recent midnight: times since the epoch leave a double no room for them."""
        if self._origin is None:
            self._origin = (int(record["time"]) // _DAY - 1) * _DAY
        microseconds: int = round((record["time"] - self._origin) * 1e6)
        return microseconds * _MICROSECOND

    def span(self, record: Any) -> tuple[int, int]:
        ends, depth, start = self._ends[record["tid"]], record["depth"], self.start(record)
        before = [end for level, end in ends.items() if level <= depth and end <= start + _MICROSECOND]
        start = max([start, *before])
        inside = [end for level, end in ends.items() if level > depth]
        ends[depth] = max([start + round(record["duration"] * 1e9), *inside])
        return start, ends[depth]


def _event(record: Any, timeline: _Timeline) -> dict[str, object]:
    """What has no duration is an instant: a signal, an exit, a call that did not return."""
    shape: dict[str, object] = {"ph": "i", "s": "t", "ts": timeline.start(record) / _MICROSECOND}
    if "duration" in record:
        start, end = timeline.span(record)
        shape = {"ph": "X", "ts": start / _MICROSECOND, "dur": (end - start) / _MICROSECOND}
    return {
        "name": call_name(record) if "name" in record else record["type"],
        "cat": record["type"],
        **shape,
        "pid": record["pid"],
        "tid": record["tid"],
        "args": {key: value for key, value in record.items() if key not in _IN_THE_EVENT},
    }
