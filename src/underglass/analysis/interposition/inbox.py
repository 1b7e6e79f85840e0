"""Where the messages of all threads and processes come together, in the order of their sending."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from underglass.analysis.interposition import _reader
from underglass.analysis.interposition.layouts import Entry
from underglass.errors import warn
from underglass.process.rings import Ring

# Nanoseconds since the epoch, kind, pid, tid, two numbers and data. A tuple, as there are millions.
Message = tuple[int, int, int, int, int, int, bytes]


class Batch:
    """Messages, packed so that a tool's C can go through them with no object for each."""

    def __init__(self) -> None:
        self.entries = bytearray()
        self.data = bytearray()

    def __len__(self) -> int:
        return len(self.entries) // Entry.SIZE

    def __iter__(self) -> Iterator[Message]:
        return iter(_reader.unpack(self.entries, self.data))

    def add(self, time: int, kind: int, pid: int, tid: int, first: int, second: int, data: bytes) -> None:
        self.entries += bytes(Entry(time, kind, pid, tid, len(data), first, second, len(self.data)))
        self.data += data


class Inbox:
    """Any thread may add to it, and one reads."""

    def __init__(self) -> None:
        self.rings: list[Ring] = []
        self._notes: deque[Message] = deque()  # timed in ticks
        self._first_tick, self._start = _reader.ticks(), time.monotonic_ns()
        self._epoch = time.time_ns() - time.monotonic_ns()

    def note(self, kind: int, pid: int, first: int, second: int, data: bytes = b"") -> None:
        """Add a message of the controller's own, for this moment."""
        self._notes.append((_reader.ticks(), kind, pid, pid, first, second, data))

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        """All that has been sent so far. Their senders count them as unread until the block ends."""
        until, now = _reader.ticks(), time.monotonic_ns()
        period = (now - self._start) / (until - self._first_tick)  # nanoseconds in a tick
        now += self._epoch
        messages = Batch()
        tails = []
        for ring in [ring for ring in self.rings.copy() if not ring.is_empty]:
            tail, is_damaged = _reader.take(ring.memory, messages.entries, messages.data, until, now, period)
            tails.append((ring, tail))
            if is_damaged:
                warn(f"process {ring.header.pid} wrote over its messages, so some are missing")
        sources = len(tails)
        while self._notes and self._notes[0][0] <= until:
            note = self._notes.popleft()
            messages.add(now - int((until - note[0]) * period), *note[1:])
            sources += 1
        if sources > 1:
            _reader.sort(messages.entries)
        yield messages
        for ring, tail in tails:
            ring.header.tail = tail
            ring.wake_writer()
