"""An open socket: who listens to its bytes, and the events of its opening and closing."""

import socket

from underglass.tools.scope._native import Descriptor
from underglass.tools.scope.dns import Packets
from underglass.tools.scope.events import Source, members, text
from underglass.tools.scope.exchanges import Link
from underglass.tools.scope.http import Listener
from underglass.tools.scope.layouts import ORIGIN_ACCEPTED, ORIGIN_CONNECTED, Address, SocketFacts

_FAMILIES: dict[int, str] = {socket.AF_INET: "IP", socket.AF_INET6: "IP", socket.AF_UNIX: "Unix"}
_TYPES: dict[int, str] = {socket.SOCK_STREAM: "TCP", socket.SOCK_DGRAM: "UDP", socket.SOCK_RAW: "RAW"}
_TYPES |= {socket.SOCK_SEQPACKET: "SEQPACKET"}
_HOSTS: dict[int, slice] = {socket.AF_INET: slice(4, 8), socket.AF_INET6: slice(8, 24)}  # in a sockaddr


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


def unreached(peer: Address) -> str:
    """The members for a stream that could not be connected."""
    family, (host, port) = _FAMILIES.get(peer.content[0], "Other"), host_and_port(peer)
    ends = members(net_peer_ip=host, net_peer_port=port) if family == "IP" else members(unix_path=host)
    return f'"net_transport":"{family}.TCP",{ends}'


class Socket(Descriptor):
    def __init__(self, source: Source, time: int, number: int, origin: int, facts: SocketFacts) -> None:
        super().__init__(source, time)
        self._source = source
        family, kind = _FAMILIES.get(facts.local.content[0], "Other"), _TYPES.get(facts.type, "Other")
        (host, host_port), (peer, peer_port) = host_and_port(facts.local), host_and_port(facts.peer)
        if facts.peer.content[0] == socket.AF_UNIX != facts.local.content[0]:  # the program's mistake
            peer = ""
        ends = (
            f'"net_peer_ip":"{peer}","net_peer_port":{peer_port},'
            f'"net_host_ip":"{host}","net_host_port":{host_port}'
            if family == "IP"
            else members(unix_local_inode=facts.inode, unix_path=peer or host)
        )
        self.members = f'"net_transport":"{family}.{kind}",{ends}'
        self.gauge = f"net.{kind.lower()}" if family == "IP" and kind in ("TCP", "UDP") else "net.other"
        self.link = Link(source, self.channel, number, self.members, origin == ORIGIN_CONNECTED)
        self._listener = (
            Listener(self.link, "http") if kind == "TCP" else Packets(source, self.channel, self.link)
        )
        self._secure: dict[int, Listener] = {}  # by session, as a proxy's may carry another
        self.tap = self._listener
        self._origin = ',"net_accepted":true' * (origin == ORIGIN_ACCEPTED)
        source.counts["net.open"] += 1
        source.emit(time, self.channel, "net", "net.open", self.members + self._origin)

    def decrypted(self, session: int) -> Listener:
        if session not in self._secure:
            self._secure[session] = Listener(self.link, "https")
        return self._secure[session]

    def close(self, time: int) -> None:
        for listener in (self._listener, *self._secure.values()):
            listener.close(time)
        source = self._source
        source.counts["net.rx"] += self.bytes_read
        source.counts["net.tx"] += self.bytes_written
        source.counts["net.close"] += 1
        protocol = ',"net_protocol":"http"' * self.link.has_http
        data = (
            f'{self.members}{self._origin}{protocol},"net_bytes_sent":{self.bytes_written},'
            f'"net_bytes_recv":{self.bytes_read},"duration":{(time - self.opened) // 1_000_000},'
            f'"net_close_reason":"{"remote" if self.has_ended and self.gauge != "net.udp" else "local"}"'
        )
        source.emit(time, self.channel, "net", "net.close", data)
