"""Open files and sockets: what has passed through each, and the events of its opening and closing."""

import socket
from collections import defaultdict
from functools import lru_cache
from itertools import count

from underglass.tools.scope.dns import Packets
from underglass.tools.scope.events import Source, members, quoted, text
from underglass.tools.scope.exchanges import Link
from underglass.tools.scope.http import Listener
from underglass.tools.scope.layouts import ORIGIN_ACCEPTED, ORIGIN_CONNECTED, Address, FileFacts, SocketFacts

_CHANNELS = count(1)
_FAMILIES: dict[int, str] = {socket.AF_INET: "IP", socket.AF_INET6: "IP", socket.AF_UNIX: "Unix"}
_TYPES: dict[int, str] = {socket.SOCK_STREAM: "TCP", socket.SOCK_DGRAM: "UDP", socket.SOCK_RAW: "RAW"}
_TYPES |= {socket.SOCK_SEQPACKET: "SEQPACKET"}
_HOSTS: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}  # in a sockaddr


class Descriptor:
    """Several numbers may stand for one, after dup."""

    __slots__ = ("bytes_read", "bytes_written", "channel", "opened", "reads", "source", "users", "writes")

    def __init__(self, source: Source, time: int) -> None:
        self.source = source
        self.opened = time
        self.channel = next(_CHANNELS)
        self.users = 1
        self.reads = self.bytes_read = self.writes = self.bytes_written = 0

    def read(self, time: int, size: int, data: bytes) -> None:
        self.reads += 1
        self.bytes_read += size

    def wrote(self, time: int, size: int, data: bytes) -> None:
        self.writes += 1
        self.bytes_written += size

    def tally(self, counts: defaultdict[str, int]) -> None:
        """Add its bytes so far to those of the metrics."""

    def close(self, time: int) -> None:
        """Its last number has gone."""


@lru_cache(4096)
def _file_members(facts: bytes, path: bytes) -> str:
    found = FileFacts.from_buffer_copy(facts)
    perms = f"{found.mode & 0o7777:o}"  # AppScope's number has the digits of the octal one
    return f'"file":{quoted(path)},"file_perms":{perms},"file_owner":{found.owner},"file_group":{found.group}'


class File(Descriptor):
    __slots__ = ("_members", "path")

    def __init__(self, source: Source, time: int, facts: bytes, path: bytes, operation: str) -> None:
        Descriptor.__init__(self, source, time)
        self.path = path
        self._members = f"{_file_members(facts, path)},{source.ids}"
        source.counts["fs.open"] += 1
        source.emit(time, self.channel, "fs", "fs.open", f'{self._members},"op":"{operation}"')

    def tally(self, counts: defaultdict[str, int]) -> None:
        counts["fs.read"] += self.bytes_read
        counts["fs.write"] += self.bytes_written

    def close(self, time: int) -> None:
        source = self.source
        self.tally(source.counts)
        source.counts["fs.close"] += 1
        data = (
            f'{self._members},"op":"close","file_read_bytes":{self.bytes_read},"file_read_ops":{self.reads},'
            f'"file_write_bytes":{self.bytes_written},"file_write_ops":{self.writes},'
            f'"duration":{(time - self.opened) // 1_000_000}'
        )
        source.emit(time, self.channel, "fs", "fs.close", data)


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
    __slots__ = ("_has_ended", "_listener", "_members", "_origin", "_secure", "gauge", "link")

    def __init__(self, source: Source, time: int, number: int, origin: int, facts: SocketFacts) -> None:
        Descriptor.__init__(self, source, time)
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
        self._has_ended = False
        self._origin = ',"net_accepted":true' * (origin == ORIGIN_ACCEPTED)
        source.counts["net.open"] += 1
        source.emit(time, self.channel, "net", "net.open", self._members + self._origin)

    def read(self, time: int, size: int, data: bytes) -> None:
        self.bytes_read += size
        if size:
            self._listener.feed(time, True, size, data)
        else:
            self._has_ended = self.gauge != "net.udp"

    def wrote(self, time: int, size: int, data: bytes) -> None:
        self.bytes_written += size
        self._listener.feed(time, False, size, data)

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
            f'"net_close_reason":"{"remote" if self._has_ended else "local"}"'
        )
        source.emit(time, self.channel, "net", "net.close", data)
