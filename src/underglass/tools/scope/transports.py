"""The ways in which lines leave: a file or a stream. statsd.py and otlp.py have the others."""

import os
import select
import socket
import stat
from contextlib import suppress
from typing import Protocol

from underglass.errors import InputError

_CONNECTING = 2  # seconds
_RESETTING = 500  # milliseconds, for a peer that has gone to refuse what is sent
_STANDARD = {"file://stdout": 1, "/dev/stdout": 1, "file://stderr": 2, "/dev/stderr": 2}


class Transport(Protocol):
    takes_events: bool  # as well as metrics

    def send(self, lines: memoryview) -> int:
        """Gives how many of the bytes it has dealt with. After an OSError, the next call starts afresh."""


class Refused(Exception):
    """So many bytes are not to be sent again. With no `lost_lines`, all of their lines are lost."""

    def __init__(self, size: int, cause: str, lost_lines: int | None = None) -> None:
        self.size, self.cause, self.lost_lines = size, cause, lost_lines


def raise_pending_error(link: socket.socket) -> None:
    if error := link.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise OSError(error, os.strerror(error))


class File:
    takes_events = True

    def __init__(self, name: str) -> None:
        path, self._is_ours = name.removeprefix("file://"), False
        try:
            if name in _STANDARD:
                self._descriptor = os.dup(_STANDARD[name])
                return
            self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NONBLOCK | os.O_NOCTTY, 0o600)
            os.set_blocking(self._descriptor, True)
            self._is_ours = stat.S_ISREG(os.fstat(self._descriptor).st_mode)
            if self._is_ours:
                os.fchmod(self._descriptor, 0o600)
        except OSError as error:
            raise InputError(
                f"{path}: {error.strerror}; give -o a file of your own that can be written"
            ) from None

    def empty(self) -> None:
        if self._is_ours:
            os.ftruncate(self._descriptor, 0)

    def send(self, lines: memoryview) -> int:
        return os.write(self._descriptor, lines)


class Stream:
    takes_events = True

    def __init__(self, address: tuple[str, int] | str) -> None:
        self._address = address
        self._socket: socket.socket | None = None
        self._only_reads = False  # the receiver has shut down its half

    def send(self, lines: memoryview) -> int:
        try:
            link = self._socket or self._connect()
            _wait(link, select.POLLOUT, None)
            has_ended = False
            with suppress(BlockingIOError):
                has_ended = not self._only_reads and not link.recv(1 << 16)
            count = link.send(lines)
            if has_ended:  # the kernel accepts one more write for a peer that has gone, and loses it
                _wait(link, select.POLLERR, _RESETTING)
                raise_pending_error(link)
                self._only_reads = True
            return count
        except BlockingIOError:
            return 0
        except OSError:
            if self._socket:
                self._socket.close()
            self._socket = None
            raise

    def _connect(self) -> socket.socket:
        if isinstance(self._address, str):
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.connect(self._address)
        else:
            self._socket = socket.create_connection(self._address, _CONNECTING)
        self._socket.setblocking(False)
        self._only_reads = False
        return self._socket


def _wait(link: socket.socket, events: int, milliseconds: int | None) -> None:
    poller = select.poll()
    poller.register(link, events)
    poller.poll(milliseconds)
