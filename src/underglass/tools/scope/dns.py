"""Names that a program looks up: by getaddrinfo, or with packets of its own."""

from underglass.tools.scope._native import Tap
from underglass.tools.scope.events import Source, members
from underglass.tools.scope.exchanges import Link

_MOST_OPEN_QUESTIONS = 1024


class Question:
    def __init__(self, source: Source, channel: int, time: int, domain: str) -> None:
        self._source = source
        self._channel = channel
        self._time = time
        self._domain = domain
        source.counts["dns.req"] += 1
        source.emit(time, channel, "dns", "dns.req", members(domain=domain))

    def answer(self, time: int, addresses: list[str]) -> None:
        duration = round((time - self._time) / 1e6, 3)
        data = members(domain=self._domain, addrs=list(dict.fromkeys(addresses)), duration=duration)
        self._source.emit(time, self._channel, "dns", "dns.resp", data)


class Packets(Tap):
    """The datagrams of one socket, on any port. Only the program's own questions count, and their answers."""

    def __init__(self, source: Source, channel: int, link: Link) -> None:
        super().__init__(link, False)
        self.sink = self._take
        self._source = source
        self._channel = channel
        self._open: dict[int, Question] = {}

    def _take(self, time: int, is_read: bool, data: bytes) -> None:
        if is_read and not self._open:
            return
        from dnslib import QTYPE, DNSRecord

        packet = DNSRecord.parse(data)
        domain = str(packet.q.qname).removesuffix(".")
        addresses = [str(each.rdata) for each in packet.rr if each.rtype in (QTYPE.A, QTYPE.AAAA)]
        if not is_read and not packet.header.qr and domain:
            if len(self._open) == _MOST_OPEN_QUESTIONS:
                del self._open[next(iter(self._open))]
            self._open[packet.header.id] = Question(self._source, self._channel, time, domain)
        elif is_read and packet.header.qr and (question := self._open.pop(packet.header.id, None)):
            question.answer(time, addresses)

    def recover(self, time: int, is_read: bool, data: bytes, error: Exception) -> bytes:
        """It was no DNS. dnslib has no one exception for that."""
        return b""

    def close(self, time: int) -> None:
        del self.sink
