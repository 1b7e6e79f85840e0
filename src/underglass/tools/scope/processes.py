"""Follows one program in one process, message by message."""

import errno
import ipaddress
import os
import signal
from collections.abc import Callable

from underglass.tools.scope import layouts
from underglass.tools.scope._native import Descriptor, File, release
from underglass.tools.scope.dns import Question
from underglass.tools.scope.events import Source, members, text
from underglass.tools.scope.layouts import Address, SocketFacts
from underglass.tools.scope.metrics import Meter
from underglass.tools.scope.sockets import Socket, host_and_port, unreached

_STREAMS = {1: "stdout", 2: "stderr"}


def _error_name(number: int) -> str:
    return errno.errorcode.get(number, str(number))


class Process:
    """Each handler takes a message's time, thread, two numbers and data, as layouts.py describes them."""

    def __init__(self, source: Source, time: int) -> None:
        self.source = source
        self.descriptors: dict[int, Descriptor] = {}
        self._meter = Meter(source, time)
        self._sessions: dict[int, Socket] = {}
        self._questions: dict[int, Question] = {}  # by thread

    def report(self, time: int) -> None:
        self._meter.report(time, set(self.descriptors.values()), is_running=True)

    def end(self, time: int) -> None:
        self.closed_range(time, 0, 0, 2**32, b"")
        self._meter.report(time, (), is_running=False)

    def exited(self, time: int, status: int | None) -> None:
        self.end(time)
        if status is None or status >= 0:
            data = members(exit_status=status)
        else:
            data = members(signal=next((it.name for it in signal.Signals if it == -status), str(-status)))
        self.source.emit(time, 0, "proc", "proc.end", data)

    def path(self, directory: int, path: bytes) -> bytes:
        base = self.descriptors.get(directory)
        return os.path.join(base.path, path) if isinstance(base, File) else path

    def closed_range(self, time: int, thread: int, first: int, last: int, data: bytes) -> None:
        for number in [each for each in self.descriptors if first <= each <= last]:
            release(self.descriptors, number, time)

    def socket(self, time: int, thread: int, number: int, origin: int, data: bytes) -> None:
        if origin != layouts.ORIGIN_FOUND or number not in self.descriptors:
            release(self.descriptors, number, time)
            self.descriptors[number] = Socket(
                self.source, time, number, origin, SocketFacts.from_buffer_copy(data)
            )

    def duplicated(self, time: int, thread: int, old: int, new: int, data: bytes) -> None:
        release(self.descriptors, new, time)
        if descriptor := self.descriptors.get(old):
            self.descriptors[new] = descriptor
            descriptor.users += 1

    def _failed(self, time: int, operation: str, path: bytes, error: int) -> None:
        self.source.counts["fs.error"] += 1
        data = members(file=text(path), op=operation, error=_error_name(error))
        self.source.emit(time, 0, "fs", "fs.error", data)

    def open_failed(self, time: int, thread: int, directory: int, error: int, path: bytes) -> None:
        self._failed(time, "open", self.path(directory, path), error)

    def stat_failed(self, time: int, thread: int, directory: int, error: int, path: bytes) -> None:
        self._failed(time, "stat", self.path(directory, path), error)

    def deleted(self, time: int, thread: int, directory: int, _: int, path: bytes) -> None:
        self.source.emit(
            time, 0, "fs", "fs.delete", members(file=text(self.path(directory, path)), op="unlink")
        )

    def socket_failed(self, time: int, thread: int, number: int, error: int, peer: bytes) -> None:
        known = self.descriptors.get(number)
        if isinstance(known, Socket):
            channel, ends = known.channel, known.members
        elif peer:
            channel, ends = 0, unreached(Address.from_buffer_copy(peer))
        else:
            return
        self.source.counts["net.error"] += 1
        self.source.emit(time, channel, "net", "net.error", f"{ends},{members(error=_error_name(error))}")

    def tls_began(self, time: int, thread: int, number: int, session: int, data: bytes) -> None:
        if isinstance(found := self.descriptors.get(number), Socket):
            if len(self._sessions) > 2 * len(self.descriptors):
                self._sessions = {key: each for key, each in self._sessions.items() if each.users}
            self._sessions[session] = found

    def _decrypted(self, time: int, is_read: bool, number: int, session: int, data: bytes) -> None:
        known = self._sessions.get(session)
        if not (known and known.users and (number < 0 or known is self.descriptors.get(number))):
            self.tls_began(time, 0, number if number >= 0 else -2 - number, session, b"")
            known = self._sessions.get(session)
        if known and known.users:
            known.decrypted(session).feed(time, is_read, data)

    def tls_read(self, time: int, thread: int, number: int, session: int, data: bytes) -> None:
        self._decrypted(time, True, number, session, data)

    def tls_wrote(self, time: int, thread: int, number: int, session: int, data: bytes) -> None:
        self._decrypted(time, False, number, session, data)

    def looking_up(self, time: int, thread: int, _: int, __: int, name: bytes) -> None:
        domain = text(name.rstrip(b"\0"))
        try:
            ipaddress.ip_address(domain)
        except ValueError:
            self._questions[thread] = Question(self.source, 0, time, domain)

    def looked_up(self, time: int, thread: int, _: int, __: int, data: bytes) -> None:
        if question := self._questions.pop(thread, None):
            found = (Address.from_buffer_copy(data, offset) for offset in range(0, len(data), Address.SIZE))
            question.answer(time, [host_and_port(address)[0] for address in found])

    def console(self, time: int, thread: int, number: int, _: int, data: bytes) -> None:
        message = text(self.source.detail.shown(data))
        self.source.emit(time, 0, "console", _STREAMS[number], members(message=message))

    def ids(self, time: int, thread: int, uid: int, gid: int, data: bytes) -> None:
        self.source.set_ids(uid, gid)


HANDLERS: dict[int, Callable[[Process, int, int, int, int, bytes], None]] = {
    layouts.SCOPE_CLOSED_RANGE: Process.closed_range,
    layouts.SCOPE_SOCKET: Process.socket,
    layouts.SCOPE_DUPLICATED: Process.duplicated,
    layouts.SCOPE_OPEN_FAILED: Process.open_failed,
    layouts.SCOPE_STAT_FAILED: Process.stat_failed,
    layouts.SCOPE_DELETED: Process.deleted,
    layouts.SCOPE_SOCKET_FAILED: Process.socket_failed,
    layouts.SCOPE_TLS_BEGAN: Process.tls_began,
    layouts.SCOPE_TLS_READ: Process.tls_read,
    layouts.SCOPE_TLS_WROTE: Process.tls_wrote,
    layouts.SCOPE_LOOKING_UP: Process.looking_up,
    layouts.SCOPE_LOOKED_UP: Process.looked_up,
    layouts.SCOPE_CONSOLE: Process.console,
    layouts.SCOPE_IDS: Process.ids,
}
