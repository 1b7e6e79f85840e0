"""Takes the events of `ug.emit` from the threads' rings to their callbacks, in the order of time.

It has a thread of its own, so that a full ring never waits on whatever else the user's code is doing.
"""

import struct
import threading
from collections.abc import Callable
from operator import itemgetter

from underglass.process.bell import Bell
from underglass.process.rings import RING_OFFSET, Ring
from underglass.snippets import events
from underglass.snippets.layouts import EVENT_RECORD

_HEAD = struct.Struct("<IIQ")  # runtime.layouts.Record
_SHORTEST_NAP, _LONGEST_NAP = 0.0002, 0.01  # seconds

_Event = tuple[int, bytes]  # its time and its body


class Deliveries:
    def __init__(self, failed: Callable[[BaseException], None]) -> None:
        """`failed` is given what a callback raises."""
        self._failed = failed
        self._rings: list[Ring] = []
        self._early: list[_Event] = []  # read, but what led to them may not have been
        self._lock = threading.Lock()
        self._changed = Bell()
        self._is_urgent = False
        self._thread: threading.Thread | None = None
        self._wanted = self._done = 0  # flushes
        self._closed = False

    def add(self, ring: Ring) -> None:
        with self._lock:
            self._rings.append(ring)
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="underglass events", daemon=True)
                self._thread.start()

    def wake(self) -> None:
        self._is_urgent = True
        self._changed.ring()

    @property
    def in_callback(self) -> bool:
        return threading.current_thread() is self._thread

    def flush(self, last: bool = False) -> None:
        """Return when all that has been emitted is delivered. A callback cannot wait for that."""
        with self._lock:
            if not self._closed:
                self._wanted += 1
            self._closed |= last
            wanted, thread = self._wanted, self._thread
        self.wake()
        if thread and not self.in_callback:
            self._changed.wait_for(lambda: self._done >= wanted)

    def _run(self) -> None:
        nap, closed = _SHORTEST_NAP, False
        while not closed:
            with self._lock:
                wanted, closed, self._is_urgent = self._wanted, self._closed, False
            count = self._deliver()
            nap = _SHORTEST_NAP if count else min(2 * nap, _LONGEST_NAP)
            self._done = wanted
            self._changed.ring()
            if not count and not closed:
                self._changed.wait_for(lambda: self._is_urgent, nap)

    def _deliver(self) -> int:
        """Whatever led to an event of the first reading is in the rings by the second."""
        due = self._early + self._read()
        if not due:
            return 0
        latest, later = max(map(itemgetter(0), due)), self._read()
        due += [event for event in later if event[0] <= latest]
        self._early = [event for event in later if event[0] > latest]
        due.sort(key=itemgetter(0))
        for _, body in due:
            try:
                events.deliver(body)
            except BaseException as error:
                self._failed(error)
        return len(due)

    def _read(self) -> list[_Event]:
        with self._lock:
            self._rings = [ring for ring in self._rings if not (ring.retired and ring.is_empty)]
            rings = [ring for ring in self._rings if not ring.is_empty]
        return [event for ring in rings for event in _empty(ring)]


def _empty(ring: Ring) -> list[_Event]:
    found = []
    memory, last, position, end = ring.memory, ring.size - 1, ring.header.tail, ring.header.head
    while position < end:
        start = RING_OFFSET + (position & last)
        size, kind, time = _HEAD.unpack_from(memory, start)
        if kind != EVENT_RECORD or not _HEAD.size < size <= ring.size // 2 or end - position > 2 * ring.size:
            events.warn_of_damage()
            break
        found.append((time, bytes(memory[start + _HEAD.size : start + size])))
        position = min(position + size, (position | last) + 1)
    ring.header.tail = end
    ring.wake_writer()
    return found
