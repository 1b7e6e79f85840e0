"""Open files and sockets: what has passed through each, and the events of its opening and closing."""

import socket
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from itertools import count

from underglass.tools.scope._native import Counted
from underglass.tools.scope.dns import Packets
from underglass.tools.scope.events import Source, members, text
from underglass.tools.scope.exchanges import Link
from underglass.tools.scope.http import Listener
from underglass.tools.scope.layouts import ORIGIN_ACCEPTED, ORIGIN_CONNECTED, Address, FileFacts, SocketFacts

_CHANNELS = count(1)
_FAMILIES: dict[int, str] = {socket.AF_INET: "IP", socket.AF_INET6: "IP", socket.AF_UNIX: "Unix"}
_TYPES: dict[int, str] = {socket.SOCK_STREAM: "TCP", socket.SOCK_DGRAM: "UDP", socket.SOCK_RAW: "RAW"}
_TYPES |= {socket.SOCK_SEQPACKET: "SEQPACKET"}
_HOSTS: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}  # in a sockaddr


class Descriptor(Counted):
    """Several numbers may stand for one, after dup. They are its `users`."""

    __slots__ = ("channel", "listen", "opened", "source", "users")
    channel: int
    listen: Callable[[int, bool, int, bytes], None] | None  # takes the time, is_read, the size and any data
    opened: int
    source: Source
    users: int

    def tally(self, counts: defaultdict[str, int]) -> None:
        """Add its bytes so far to those of the metrics."""

    def close(self, time: int) -> None:
        """Its last number has gone."""


@lru_cache(256)
def _ownership(facts: bytes) -> str:
    found = FileFacts.from_buffer_copy(facts)
    perms = int(f"{found.mode & 0o7777:o}")  # AppScope's number has the digits of the octal one
    return "," + members(file_perms=perms, file_owner=found.owner, file_group=found.group)


class File(Descriptor):
    __slots__ = ("_members", "path")

    def __init__(self, source: Source, time: int, facts: bytes, path: bytes, operation: str) -> None:
        self.source, self.opened, self.users = source, time, 1
        self.channel, self.listen, self.path = next(_CHANNELS), None, path
        self._members = '"file":', path, _ownership(facts), source.ids
        source.counts["fs.open"] += 1
        source.emit(time, self.channel, "fs", "fs.open", self._members, ',"op":"', operation, '"')

    def tally(self, counts: defaultdict[str, int]) -> None:
        counts["fs.read"] += self.bytes_read
        counts["fs.write"] += self.bytes_written

    def close(self, time: int) -> None:
        source = self.source
        self.tally(source.counts)
        source.counts["fs.close"] += 1
        source.emit(
            time, self.channel, "fs", "fs.close", self._members,
            ',"op":"close","file_read_bytes":', self.bytes_read,
            ',"file_read_ops":', self.reads,
            ',"file_write_bytes":', self.bytes_written,
            ',"file_write_ops":', self.writes,
            ',"duration":', (time - self.opened) // 1_000_000,
        )  # fmt: skip


def host_and_port(address: Address) -> tuple[str, int]:
    """For a Unix socket, its name and 0. Empty if there is none."""
    content = bytes(address.content)[: address.size]
    family = int.from_bytes(content[:2], "little")
    if family == socket.AF_UNIX:
        name = content[2:]
        return text(b"@" + name[1:] if name[:1] == b"\0" else name.partition(b"\0")[0]), 0
    if family in _HOSTS and len(content) >= _HOSTS[family].stop:
        return socket.inet_ntop(family, content[_HOSTS[family]]), int.from_bytes(content[2:4])
    return "", 0


class Socket(Descriptor):
    __slots__ = ("_listener", "_members", "_origin", "_secure", "gauge", "link")

    def __init__(self, source: Source, time: int, number: int, origin: int, facts: SocketFacts) -> None:
        self.source, self.opened, self.users, self.channel = source, time, 1, next(_CHANNELS)
        family, kind = _FAMILIES.get(facts.local.content[0], "Other"), _TYPES.get(facts.type, "Other")
        (host, host_port), (peer, peer_port) = host_and_port(facts.local), host_and_port(facts.peer)
        ends = (
            members(net_peer_ip=peer, net_peer_port=peer_port, net_host_ip=host, net_host_port=host_port)
            if family == "IP"
            else members(unix_local_inode=facts.inode, unix_path=peer or host)
        )
        self._members = f'"net_transport":"{family}.{kind}",{ends}'
        self.gauge = f"net.{kind.lower()}" if family == "IP" and kind in ("TCP", "UDP") else "net.other"
        self.link = Link(source, self.channel, number, self._members, origin == ORIGIN_CONNECTED)
        self._listener = Listener(self.link, "http") if kind == "TCP" else Packets(source, self.channel)
        self._secure: Listener | None = None
        self.listen = self._listener.feed
        self._origin = ',"net_accepted":true' * (origin == ORIGIN_ACCEPTED)
        source.counts["net.open"] += 1
        source.emit(time, self.channel, "net", "net.open", self._members + self._origin)

    def decrypted(self, time: int, is_read: bool, data: bytes) -> None:
        self._secure = self._secure or Listener(self.link, "https")
        self._secure.feed(time, is_read, len(data), data)

    def tally(self, counts: defaultdict[str, int]) -> None:
        counts["net.rx"] += self.bytes_read
        counts["net.tx"] += self.bytes_written

    def close(self, time: int) -> None:
        for listener in filter(None, (self._listener, self._secure)):
            listener.close(time)
        source = self.source
        self.tally(source.counts)
        source.counts["net.close"] += 1
        protocol = ',"net_protocol":"http"' * self.link.has_http
        data = (
            f'{self._members}{self._origin}{protocol},"net_bytes_sent":{self.bytes_written},'
            f'"net_bytes_recv":{self.bytes_read},"duration":{(time - self.opened) // 1_000_000},'
            f'"net_close_reason":"{"remote" if self.has_ended and self.gauge != "net.udp" else "local"}"'
        )
        source.emit(time, self.channel, "net", "net.close", data)
