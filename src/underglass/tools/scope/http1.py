"""HTTP/1.0 and 1.1, through httptools, which calls the methods whose names start with on_."""

from collections import deque
from typing import TYPE_CHECKING

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, HttpResponseParser

from underglass.tools.scope.exchanges import MOST_OPEN, Exchange, Headers, Link, NotHttp

if TYPE_CHECKING:
    from underglass.tools.scope.http2 import Http2

_LARGEST_HEAD = 1 << 20
_END_OF_HEAD = b"\r\n\r\n"
_BODILESS = {b"HEAD", b"CONNECT"}
_SWITCHING_PROTOCOLS = 101


class _Requests:
    def __init__(self, link: Link, scheme: str, role: str, exchanges: deque[Exchange]) -> None:
        self._link = link
        self._role = role
        self._scheme = scheme
        self._keeps_bodies = link.source.detail.body_size
        self._exchanges = exchanges
        self._exchange = Exchange(link, role)
        self._target = b""
        self._headers: Headers = []
        self.may_be_bodiless = False  # a response on this connection
        self.parser = HttpRequestParser(self)
        self.time = self.head_size = 0

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        exchanges = self._exchanges
        if exchanges and not exchanges[0].method:
            exchange = exchanges[0]
        else:
            exchanges.append(exchange := Exchange(self._link, self._role))
        version = f',"http_flavor":"{self.parser.get_http_version()}","http_scheme":"{self._scheme}",'
        if (method := self.parser.get_method()) in _BODILESS:
            self.may_be_bodiless = True
        exchange.request(self.time, method, self._target, version, self._headers)
        self._exchange, self._target, self.head_size = exchange, b"", 0

    def on_body(self, data: bytes) -> None:
        self._exchange.request_size += len(data)
        self.head_size = 0
        if self._keeps_bodies:
            self._exchange.keep_body(False, data)

    def on_message_complete(self) -> None:
        self._headers = []
        if self._exchange.ended and self._exchanges and self._exchanges[0] is self._exchange:
            self._exchanges.popleft().respond()


class _Responses:
    def __init__(self, link: Link, role: str, exchanges: deque[Exchange]) -> None:
        self._link = link
        self._role = role
        self._keeps_bodies = link.source.detail.body_size
        self._exchanges = exchanges
        self._reason = b""
        self._headers: Headers = []
        if link.source.detail.headers:
            self.on_header = lambda name, value: self._headers.append((name, value))
        self.exchange: Exchange | None = None  # whose response has begun and not ended
        self.parser = HttpResponseParser(self)
        self.time = self.head_size = 0

    def on_status(self, part: bytes) -> None:
        self._reason += part

    def on_headers_complete(self) -> None:
        status = self.parser.get_status_code()
        if status >= 200 or status == _SWITCHING_PROTOCOLS:
            if not self._exchanges:
                self._exchanges.append(Exchange(self._link, self._role))
            exchange = self.exchange = self._exchanges[0]
            exchange.status, exchange.reason, exchange.headers = status, self._reason, self._headers
        self._reason, self._headers, self.head_size = b"", [], 0

    def on_body(self, data: bytes) -> None:
        self.head_size = 0
        if exchange := self.exchange:
            exchange.response_size += len(data)
            if self._keeps_bodies:
                exchange.keep_body(True, data)

    def on_message_complete(self) -> None:
        if exchange := self.exchange:
            exchange.ended, self.exchange = self.time, None
            if exchange.method:
                self._exchanges.popleft().respond()
            elif self._role == "server":  # to a request that made no sense, and will never be seen
                self._exchanges.popleft()


class Http1:
    def __init__(self, link: Link, scheme: str, is_server: bool) -> None:
        role = "server" if is_server else "client"
        self._link = link
        self._scheme = scheme
        self._is_server = is_server
        self._exchanges: deque[Exchange] = deque(maxlen=MOST_OPEN)
        self._requests = _Requests(link, scheme, role, self._exchanges)
        self._responses = _Responses(link, role, self._exchanges)
        self._last_bytes = b""

    def feed(self, time: int, is_read: bool, data: bytes) -> "Http2 | None":
        side = self._requests if is_read == self._is_server else self._responses
        side.time = time
        side.head_size += len(data)
        try:
            if side is self._responses and self._requests.may_be_bodiless:
                self._feed_by_heads(data)
            else:
                side.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            rest = data[upgrade.args[0] :]
            if side is self._responses:
                return self._upgrade(time, rest)
            return self.feed(time, is_read, rest) if 0 < len(rest) < len(data) else None
        except HttpParserError:
            raise NotHttp from None
        if side.head_size > _LARGEST_HEAD:
            raise NotHttp
        return None

    def _feed_by_heads(self, data: bytes) -> None:
        """Only the request shows that no body follows these heads, and the parser cannot be told."""
        responses = self._responses
        joined = self._last_bytes + data
        start, searched = len(self._last_bytes), 0
        while start < len(joined):
            found = joined.find(_END_OF_HEAD, searched)
            end = searched = len(joined) if found < 0 else found + len(_END_OF_HEAD)
            responses.parser.feed_data(joined[start:end])
            start = end
            if (exchange := responses.exchange) and exchange.method == b"HEAD":
                responses.on_message_complete()
                responses.parser = HttpResponseParser(responses)
            elif exchange and exchange.method == b"CONNECT" and exchange.status < 300:
                raise NotHttp
        self._last_bytes = joined[1 - len(_END_OF_HEAD) :]

    def _upgrade(self, time: int, rest: bytes) -> "Http2":
        """The next protocol may be HTTP/2, which soon finds out if it is not."""
        from underglass.tools.scope.http2 import Http2

        successor = Http2(self._link, self._scheme, self._is_server)
        successor.feed(time, not self._is_server, rest)
        return successor

    def close(self, time: int) -> None:
        self._responses.time = time
        self._responses.on_message_complete()
