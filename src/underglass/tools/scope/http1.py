"""HTTP/1.0 and 1.1, through httptools. native/http1.c pairs the messages, and the odd cases are here."""

from typing import TYPE_CHECKING

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, HttpResponseParser

from underglass.tools.scope._native import Pipeline
from underglass.tools.scope.exchanges import Link, NotHttp

if TYPE_CHECKING:
    from underglass.tools.scope.http2 import Http2

_END_OF_HEAD = b"\r\n\r\n"


class Http1(Pipeline):
    def __init__(self, link: Link, scheme: str, is_server: bool) -> None:
        super().__init__(link, scheme, is_server)
        self._link = link
        self._scheme = scheme
        self._is_server = is_server
        self._last_bytes = b""
        self.requests.parser = HttpRequestParser(self.requests)
        self.responses.parser = HttpResponseParser(self.responses)

    def feed_by_heads(self, data: bytes) -> None:
        """After HEAD or CONNECT, only the request shows that no body follows, and a parser cannot be told."""
        responses, joined = self.responses, self._last_bytes + data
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

    def recover(self, is_read: bool, data: bytes, error: Exception) -> "Http2 | None":
        """From what `feed` has met. An OverflowError is a head that does not end."""
        if not isinstance(error, HttpParserUpgrade):
            raise NotHttp if isinstance(error, HttpParserError | OverflowError) else error
        rest = data[error.args[0] :]
        if is_read == self._is_server:  # it may yet be refused
            return self.feed(self.time, is_read, rest) if 0 < len(rest) < len(data) else None
        from underglass.tools.scope.http2 import Http2

        successor = Http2(self._link, self._scheme, self._is_server)  # which soon finds out if it is not that
        successor.feed(self.time, is_read, rest)
        return successor

    def close(self, time: int) -> None:
        self.time = time
        self.responses.on_message_complete()
