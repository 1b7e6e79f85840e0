"""Where lines go. Each destination has its own thread and a bounded queue, so none can hold up another."""

import re
import threading
import time
from collections import deque
from urllib.parse import urlsplit

from underglass.errors import InputError, warn
from underglass.tools.scope.transports import File, Refused, Stream, Transport

QUEUE_SIZE = 32 << 20  # bytes
PATIENCE, LONGEST_END = 4, 30  # seconds at the end: for one that takes nothing, and for all of them
_FIRST_RETRY, _LONGEST_RETRY = 0.05, 2.0  # seconds
_LARGE = 1 << 22  # bytes; a piece this large is worth a turn of its own
FORMS = "a file, tcp://HOST:PORT, unix://PATH, statsd://HOST:PORT or otlp://HOST:PORT"


def _transport(name: str) -> Transport:
    found = re.fullmatch(r"(\w+)://(.*)", name, re.DOTALL)
    if not found or found[1] == "file":
        return File(name)
    scheme, rest = found.groups()
    if scheme == "unix" and rest:
        return Stream(re.sub("^@", "\0", rest))
    try:
        parts = urlsplit(name)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        host, port = "", None
    if host and port and scheme == "tcp":
        return Stream((host, port))
    if host and port and scheme == "statsd":
        from underglass.tools.scope.statsd import Statsd

        return Statsd(host, port)
    if host and port and scheme in ("otlp", "otlps"):
        from underglass.tools.scope.otlp import Otlp

        return Otlp(host, port, parts.path.rstrip("/"), is_secure=scheme == "otlps")
    raise InputError(f"{name} is not a destination; give -o {FORMS}")


class Destination:
    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped = 0  # lines
        self._transport = _transport(name)
        self.takes_events = self._transport.takes_events
        self._queue: deque[bytes] = deque()
        self._queued = 0
        self._sent = 0  # of the first in the queue
        self._last_step = 0.0
        self._cause = "it was too slow"
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._deliver, daemon=True)

    def begin(self) -> None:
        """A file keeps its contents until the program is known to run."""
        if isinstance(self._transport, File):
            self._transport.empty()

    def put(self, lines: bytes) -> bool:
        """False if there is no room."""
        with self._changed:
            if not self._thread.ident:
                self._thread.start()
            if self._queued > QUEUE_SIZE:
                self.dropped += lines.count(b"\n")
                return False
            self._queue.append(lines)
            self._queued += len(lines)
            self._changed.notify_all()
            return True

    def _deliver(self) -> None:
        delay = _FIRST_RETRY
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                # A busy reader lets this thread run only every few milliseconds, so each turn must count.
                if not self._sent and len(self._queue) > 1 and len(self._queue[0]) < _LARGE:
                    self._queue = deque([b"".join(self._queue)])
                lines = self._queue[0]
            lost = 0
            try:
                count = self._transport.send(memoryview(lines)[self._sent :])
            except Refused as refusal:
                count, self._cause = refusal.size, refusal.cause
                lost = refusal.lost_lines or lines.count(b"\n", self._sent, self._sent + count)
            except OSError as error:
                self._cause = error.strerror or str(error)
                if not isinstance(self._transport, File):  # a new connection starts with a whole line
                    self._sent = lines.rfind(b"\n", 0, self._sent) + 1
                time.sleep(delay)
                delay = min(2 * delay, _LONGEST_RETRY)
                continue
            with self._changed:
                delay = _FIRST_RETRY
                self.dropped += lost
                self._sent += count
                self._last_step = time.monotonic()
                if self._sent == len(lines):
                    self._queued -= len(self._queue.popleft())
                    self._sent = 0
                self._changed.notify_all()

    def close(self, ended: float) -> None:
        """Wait while the queue shrinks, and say what was lost. `ended` is the run's, by time.monotonic."""
        with self._changed:
            while self._queue and time.monotonic() < ended + LONGEST_END:
                limit = min(max(ended, self._last_step) + PATIENCE, ended + LONGEST_END)
                if not self._changed.wait(limit - time.monotonic()):
                    break
            self.dropped += b"".join(self._queue).count(b"\n", self._sent)
        if self.dropped:
            warn(f"{self.name}: {self.dropped} events and metrics were dropped: {self._cause}")
