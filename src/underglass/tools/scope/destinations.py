"""Where lines go. Each destination has its own thread and a bounded queue, so none can hold up another."""

import os
import re
import socket
import stat
import threading
from collections import deque
from contextlib import suppress
from typing import Protocol
from urllib.parse import urlsplit

from underglass.errors import InputError, warn

QUEUE_SIZE = 32 << 20  # bytes
TIMEOUT = 2  # seconds for a connection to be made, and at the end for one that makes no progress
_FIRST_RETRY, _LONGEST_RETRY = 0.05, 2.0  # seconds
_LARGE = 1 << 22  # bytes
_FORMS = "a file, tcp://HOST:PORT, unix://PATH, statsd://HOST:PORT or otlp://HOST:PORT"


class Transport(Protocol):
    takes_events: bool  # as well as metrics

    def send(self, lines: memoryview) -> int:
        """Gives how many of the bytes it has dealt with. After an OSError, the next call starts afresh."""


class Refused(Exception):
    """A receiver will never take these bytes: their number, and the cause."""


class _File:
    """It keeps its contents until there is something to replace them."""

    takes_events = True

    def __init__(self, path: str) -> None:
        try:
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY, 0o600)
            os.set_blocking(self._descriptor, True)
            self._is_stale = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
            if self._is_stale:
                os.fchmod(self._descriptor, 0o600)
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}; give -o a file of your own that can be written"
            ) from None

    def send(self, lines: memoryview) -> int:
        if self._is_stale:
            os.ftruncate(self._descriptor, 0)
            self._is_stale = False
        return os.write(self._descriptor, lines)


class _Stream:
    takes_events = True

    def __init__(self, address: tuple[str, int] | str) -> None:
        self._address = address
        self._socket: socket.socket | None = None

    def send(self, lines: memoryview) -> int:
        try:
            if not self._socket:
                self._connect()
            assert self._socket
            # The kernel would accept one more write for a peer that has gone, and lose it.
            with suppress(BlockingIOError):
                if not self._socket.recv(1 << 16, socket.MSG_DONTWAIT):
                    raise ConnectionResetError("the receiver closed the connection")
            return self._socket.send(lines[:_LARGE])
        except OSError:
            if self._socket:
                self._socket.close()
            self._socket = None
            raise

    def _connect(self) -> None:
        if isinstance(self._address, str):
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.connect(self._address)
        else:
            self._socket = socket.create_connection(self._address, TIMEOUT)
            self._socket.settimeout(None)


def _transport(name: str) -> Transport:
    scheme, rest = (
        found.groups() if (found := re.fullmatch(r"(\w+)://(.*)", name, re.DOTALL)) else ("file", name)
    )
    if scheme == "file":
        return _File(rest)
    if scheme == "unix" and rest:
        return _Stream(re.sub("^@", "\0", rest))
    try:
        parts = urlsplit(name)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        host, port = "", None
    if host and port and scheme == "tcp":
        return _Stream((host, port))
    if host and port and scheme == "statsd":
        from underglass.tools.scope.statsd import Statsd

        return Statsd(host, port)
    if host and port and scheme in ("otlp", "otlps"):
        from underglass.tools.scope.otlp import Otlp

        return Otlp(host, port, parts.path.rstrip("/"), is_secure=scheme == "otlps")
    raise InputError(f"{name} is not a destination; give -o {_FORMS}")


class Destination:
    def __init__(self, name: str) -> None:
        self.name = name
        self.dropped = 0  # lines
        self._transport = _transport(name)
        self.takes_events = self._transport.takes_events
        self._queue: deque[bytes] = deque()
        self._queued = 0
        self._sent = 0  # of the first in the queue
        self._steps = 0
        self._cause = "it was too slow"
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._deliver, daemon=True)

    def put(self, lines: bytes) -> None:
        with self._changed:
            if not self._thread.ident:
                self._thread.start()
            if self._queued > QUEUE_SIZE:
                self.dropped += lines.count(b"\n")
                return
            self._queue.append(lines)
            self._queued += len(lines)
            self._changed.notify_all()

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
                count, self._cause = refusal.args
                lost = lines.count(b"\n", self._sent, self._sent + count)
            except OSError as error:
                self._cause = error.strerror or str(error)
                if not isinstance(self._transport, _File):  # a new connection starts with a whole line
                    self._sent = lines.rfind(b"\n", 0, self._sent) + 1
                threading.Event().wait(delay)
                delay = min(2 * delay, _LONGEST_RETRY)
                continue
            with self._changed:
                delay = _FIRST_RETRY
                self.dropped += lost
                self._sent += count
                self._steps += 1
                if self._sent == len(lines):
                    self._queued -= len(self._queue.popleft())
                    self._sent = 0
                self._changed.notify_all()

    def close(self) -> None:
        """Wait for as long as the queue shrinks, and say what was lost."""
        with self._changed:
            while self._queue:
                steps = self._steps
                if not self._changed.wait_for(lambda: self._steps != steps, _LONGEST_RETRY + TIMEOUT):  # noqa: B023
                    break
            self.dropped += b"".join(self._queue).count(b"\n", self._sent)
        if self.dropped:
            warn(f"{self.name}: {self.dropped} events and metrics were dropped: {self._cause}")
