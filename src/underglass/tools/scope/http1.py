"""HTTP/1.0 and 1.1, through httptools. native/http1.c pairs the messages, and the odd cases are here."""

import re
from typing import TYPE_CHECKING, TypeVar

from httptools import (
    HttpParserCallbackError,
    HttpParserError,
    HttpParserUpgrade,
    HttpRequestParser,
    HttpResponseParser,
)

from underglass.tools.scope._native import Pipeline
from underglass.tools.scope.exchanges import Link, NotHttp

if TYPE_CHECKING:
    from underglass.tools.scope.http import Conversation

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_FRAMING = (b"content-length", b"transfer-encoding")
_Parser = TypeVar("_Parser", HttpRequestParser, HttpResponseParser)


def _lenient(parser: _Parser) -> _Parser:
    """What the two ends put up with has happened, whatever the standard says."""
    parser.set_dangerous_leniencies(
        lenient_headers=True,
        lenient_chunked_length=True,
        lenient_keep_alive=True,
        lenient_transfer_encoding=True,
        lenient_optional_cr_before_lf=True,
        lenient_optional_lf_after_cr=True,  # llhttp wants both for a request line that ends in LF
        lenient_spaces_after_chunk_size=True,
    )
    return parser


class Http1(Pipeline):
    def __init__(self, link: Link, scheme: str, is_server: bool) -> None:
        super().__init__(link, scheme, is_server)
        self._link = link
        self._scheme = scheme
        self._is_server = is_server
        self._last_bytes = b""
        self.requests.parser = _lenient(HttpRequestParser(self.requests))
        self.responses.parser = _lenient(HttpResponseParser(self.responses))

    def feed_by_heads(self, data: bytes) -> None:
        """After HEAD or CONNECT, only the request shows that no body follows, and a parser cannot be told."""
        responses, joined = self.responses, self._last_bytes + data
        start, searched = len(self._last_bytes), 0
        while start < len(joined):
            found = _END_OF_HEAD.search(joined, searched)
            end = searched = found.end() if found else len(joined)
            try:
                responses.parser.feed_data(joined[start:end])
            except HttpParserUpgrade as upgrade:
                raise HttpParserUpgrade(upgrade.args[0] + start - len(self._last_bytes)) from None
            start = end
            if (exchange := responses.exchange) and exchange.method == b"HEAD":
                responses.on_message_complete()
                responses.parser = _lenient(HttpResponseParser(responses))
            elif exchange and exchange.method == b"CONNECT" and exchange.status < 300:
                raise NotHttp
        self._last_bytes = joined[-2:]

    def recover(self, is_read: bool, data: bytes, error: Exception) -> "tuple[Conversation, bytes]":
        is_from_bytes = isinstance(error, HttpParserError | HttpParserUpgrade | OverflowError)
        if isinstance(error, HttpParserCallbackError) or not is_from_bytes:  # a fault of ours
            raise error
        if not isinstance(error, HttpParserUpgrade) or not error.args[0]:
            raise NotHttp
        rest, requests = data[error.args[0] :], self.requests
        headers = {name.lower(): value for name, value in getattr(requests, "last_headers", ())}
        if is_read == self._is_server:  # it may yet be refused
            self._expect_body(b"".join(b"%b: %b\r\n" % (it, headers[it]) for it in _FRAMING if it in headers))
            return self, rest
        if headers.get(b"upgrade") != b"h2c":
            raise NotHttp
        from underglass.tools.scope.http2 import Http2

        return Http2(self._link, self._scheme, self._is_server, requests.last_exchange), rest

    def _expect_body(self, framing: bytes) -> None:
        """httptools passes over the body of a request that offers an upgrade, but not after this head."""
        if framing:
            self.requests.exchange = self.requests.last_exchange
            try:
                self.requests.parser.feed_data(b"PUT / HTTP/1.1\r\n%b\r\n" % framing)
            except HttpParserError:
                raise NotHttp from None

    def close(self, time: int) -> None:
        self.time = time
        self.responses.on_message_complete()
