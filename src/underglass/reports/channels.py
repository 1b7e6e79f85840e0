"""The open descriptors that a run's output goes to.

Processes that name the same place share one channel, so a file is emptied once and, since the
controller writes under one lock, messages stay whole. No descriptor here survives an exec.
"""

import errno
import fcntl
import os

from underglass.errors import InputError, warn
from underglass.progress import progress

Place = tuple[str, str]  # ("fd", "2"), ("file", "log.%p") or ("socket", "127.0.0.1:1500")

_FIRST_FREE = 3  # a closed standard stream must not come to mean a log
_CONNECT_SECONDS = 10


class Channel:
    """Output that is written at once. What cannot be written is dropped, with one warning."""

    def __init__(self, place: Place, descriptor: int | None) -> None:
        self.place = place
        self.descriptor = descriptor
        self.users = 0
        self._has_failed = False

    @property
    def is_terminal(self) -> bool:
        return self.descriptor is not None and os.isatty(self.descriptor)

    def write(self, text: str) -> None:
        progress.erase()
        rest = memoryview(text.encode(errors="backslashreplace"))
        while rest and self.descriptor is not None:
            try:
                rest = rest[os.write(self.descriptor, rest) :]
            except BlockingIOError:  # The target shares the open file, and has made it non-blocking.
                import select

                poller = select.poll()
                poller.register(self.descriptor, select.POLLOUT)
                poller.poll()
            except OSError as error:
                self._failed(error)
                return

    def _failed(self, error: OSError) -> None:
        from contextlib import suppress

        if not self._has_failed and error.errno != errno.EPIPE:
            with suppress(OSError):  # the warning may be bound for the same place
                warn(f"output to {' '.join(self.place)} is being lost: {error.strerror}; send it elsewhere")
        self._has_failed = True


class Channels:
    """All those of one run."""

    def __init__(self) -> None:
        self._open: dict[Place, Channel] = {}
        self._emptied: set[str] = set()

    def acquire(self, place: Place) -> Channel:
        """A file's name must be expanded already. InputError if the place cannot be opened."""
        if place not in self._open:
            self._open[place] = Channel(place, self._descriptor(*place))
        self._open[place].users += 1
        return self._open[place]

    def release(self, channel: Channel) -> None:
        channel.users -= 1
        if not channel.users:
            del self._open[channel.place]
            descriptor, channel.descriptor = channel.descriptor, None
            if descriptor is not None:
                os.closerange(descriptor, descriptor + 1)  # unlike close, deaf to a late write error

    def descriptors(self) -> set[int]:
        return {channel.descriptor for channel in self._open.values() if channel.descriptor is not None}

    def _descriptor(self, kind: str, name: str) -> int | None:
        opener, failure, remedy = {
            "fd": (self._copy, "write to descriptor", "open it for writing first, or name a file"),
            "file": (self._create, "create", "name a file in a directory that you can write to"),
            "socket": (self._connect, "connect to", "start the listener first, or name a file"),
        }[kind]
        try:
            return opener(name)
        except OSError as error:
            if (kind, name) in (("fd", "2"), ("fd", "-1")):  # a closed stderr, or a wish for silence
                return None
            raise InputError(f"cannot {failure} {name}: {error.strerror or error}; {remedy}") from None

    def _copy(self, name: str) -> int:
        given = int(name)
        was_closed = given < 0 or given in self.descriptors()  # one of ours may have taken its number
        if was_closed or fcntl.fcntl(given, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        return fcntl.fcntl(given, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)

    def _create(self, path: str) -> int:
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
        descriptor = os.open(path, flags if path in self._emptied else flags | os.O_TRUNC, 0o666)
        self._emptied.add(path)
        return _moved_up(descriptor)

    def _connect(self, address: str) -> int:
        import socket

        host, _, port = address.partition(":")
        connection = socket.create_connection((host, int(port)), _CONNECT_SECONDS)
        connection.setblocking(True)
        return _moved_up(connection.detach())


def _moved_up(descriptor: int) -> int:
    try:
        return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)
    finally:
        os.close(descriptor)
