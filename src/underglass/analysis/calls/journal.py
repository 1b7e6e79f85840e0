"""Where the records of all processes come together, and leave as text, JSON or counts.

Supervisors write to it from their threads. One other thread reads.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from underglass.analysis.calls import _reader
from underglass.analysis.calls.layouts import EventRecord
from underglass.errors import warn
from underglass.layout import SharedStruct
from underglass.process.rings import Ring
from underglass.runtime.layouts import Record

Output = Literal["text", "json", "counts"]
Stamp = Literal["none", "seconds", "microseconds", "epoch", "relative"]
_OUTPUTS = ("text", "json", "counts")
_STAMPS = ("none", "seconds", "microseconds", "epoch", "relative")
_SHORTEST_NAP, _LONGEST_NAP = 0.0002, 0.02  # seconds
_BUSY = 2000  # a pass with this many records is followed by the next at once
_MOST_UNREAD = 1 << 22  # bytes of the controller's own records


class Style(NamedTuple):
    output: Output = "text"
    stamp: Stamp = "none"
    durations: bool = False
    addresses: bool = False
    indent: int = 0  # spaces for each level of nesting
    column: int = 50  # of the = before a result
    all_ids: bool = False  # even the first thread's lines start with its id
    bare_ids: bool = False  # "N " and not "[pid N] "
    stack_depth: int = 0  # how many frames to show with each call


class Heading(NamedTuple):
    """How a callee is named."""

    name: str  # in the counts
    opening: str  # in text, before the arguments; in JSON, the first members
    resuming: str  # in text, at a return whose call was interrupted


class Total(NamedTuple):
    name: str
    calls: int
    seconds: float


class Journal:
    def __init__(self, style: Style, describe_frame: Callable[[int, int], bytes] | None = None) -> None:
        """`describe_frame` gives the lines for a layout and a frame, and is needed with a stack depth."""
        self.style = style
        self._reader = _reader.Reader(
            _OUTPUTS.index(style.output), _STAMPS.index(style.stamp), *style[2:], describe_frame
        )
        self._changed = threading.Condition()
        self._callees: dict[tuple[Heading, bytes], int] = {}
        self._undefined: list[tuple[Heading, bytes]] = []
        self._rings: list[Ring] = []
        self._notes = bytearray()
        self._passes = 0
        self._closed = False

    def callee(self, heading: Heading, program: bytes) -> int:
        with self._changed:
            if (heading, program) not in self._callees:
                self._callees[heading, program] = len(self._callees)
                self._undefined.append((heading, program))
            return self._callees[heading, program]

    def add_ring(self, ring: Ring) -> None:
        with self._changed:
            self._rings.append(ring)

    def note(self, tid: int, kind: int, record: SharedStruct, rest: bytes = b"") -> None:
        """Add a record of the controller's own, for this moment. Like a full ring, a backlog waits."""
        rest += bytes(-len(rest) % 8)
        with self._changed:
            while len(self._notes) > _MOST_UNREAD and not self._closed:
                self._changed.notify_all()
                self._changed.wait()
            head = Record(record.SIZE + len(rest), kind, _reader.ticks())
            self._notes += bytes(head) + bytes(record)[Record.SIZE :] + rest + tid.to_bytes(8, "little")

    def event(self, tid: int, kind: int, text: str, pc: int = 2**64 - 1) -> None:
        words = text.encode()
        self.note(tid, kind, EventRecord(pc=pc, text_size=len(words)), words)

    def catch_up(self) -> None:
        """Wait until all that has been recorded so far is read."""
        with self._changed:
            goal = self._passes + 2  # the one under way may have begun too soon
            while self._passes < goal and not self._closed:
                self._changed.notify_all()
                self._changed.wait()

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def close(self) -> None:
        """Say that reading may have stopped, so that no writer waits for it."""
        self._closed = True
        self.wake()

    def read(self, is_over: Callable[[], bool]) -> Iterator[bytes]:
        """The output, in pieces, until `is_over` and nothing is left. Call `wake` when that changes."""
        nap, over = _SHORTEST_NAP, False
        while not over:
            with self._changed:
                over, until = is_over(), _reader.ticks()
                notes, self._notes = bytes(self._notes), bytearray()
                undefined, self._undefined = self._undefined, []
                self._passes += 1
                self._drop_spent_rings()
                rings = tuple(ring.memory for ring in self._rings)
                self._changed.notify_all()
            for heading, program in undefined:
                self._reader.define(heading.opening.encode(), heading.resuming.encode(), program)
            count, output = self._reader.read(rings, notes, 2**64 - 1 if over else until)
            if output:
                yield output
            nap = _SHORTEST_NAP if count > _BUSY // 20 else min(2 * nap, _LONGEST_NAP)
            with self._changed:
                if count < _BUSY and not is_over():
                    self._changed.wait(nap)
        with self._changed:
            self._drop_spent_rings()
        damaged, output = self._reader.finish()
        if damaged:
            warn(f"the program wrote over its trace in {damaged} places, so calls are missing there")
        yield output

    def _drop_spent_rings(self) -> None:
        for ring in [ring for ring in self._rings if ring.retired and ring.is_empty]:
            self._rings.remove(ring)
            ring.discard()

    def totals(self) -> list[Total]:
        """For each name that was called, once reading is over."""
        sums: dict[str, Total] = {}
        for (heading, _), callee in self._callees.items():
            calls, seconds = self._reader.total(callee)
            before = sums.get(heading.name, Total("", 0, 0))
            sums[heading.name] = Total(heading.name, before.calls + calls, before.seconds + seconds)
        return [total for total in sums.values() if total.calls]
