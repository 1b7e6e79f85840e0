"""Tells whether a stream holds HTTP, which version, and which way the requests go."""

import re
from typing import Protocol

from underglass.tools.scope._native import Tap
from underglass.tools.scope.exchanges import Link, NotHttp

_START = re.compile(rb"[A-Z-]{3,11} |HTTP/")
_TOO_SHORT_TO_TELL = re.compile(rb"[A-Z-]{1,11}")


class Conversation(Protocol):
    def feed(self, time: int, is_read: bool, data: bytes, /) -> None: ...

    def recover(self, is_read: bool, data: bytes, error: Exception) -> "tuple[Conversation, bytes]":
        """From an error in `feed`. Gives the one that goes on and the bytes for it, or raises NotHttp."""

    def close(self, time: int) -> None:
        """Report the responses that have begun."""


class Listener(Tap):
    """After bytes that make no sense, it waits for a transfer that starts a request."""

    __slots__ = ("_conversation", "_held", "_link", "_scheme")

    def __init__(self, link: Link, scheme: str) -> None:
        super().__init__(link, True)  # what goes by sendfile is a body, of which only the size matters
        self._link = link
        self._scheme = scheme
        self._conversation: Conversation | None = None
        self._held = b""

    def begin(self, is_read: bool, data: bytes) -> bytes:
        data, self._held = self._held + data, b""
        if not (start := _START.match(data)):
            self._held = data if _TOO_SHORT_TO_TELL.fullmatch(data) else b""
            return b""
        if start[0] == b"PRI ":
            from underglass.tools.scope.http2 import Http2

            return self._follow(Http2(self._link, self._scheme, is_server=is_read), data)
        # One thread may read a response before another has told of writing the request.
        is_response = start[0] == b"HTTP/"
        if is_response and not (is_read and self._link.is_outgoing and not self._link.has_http):
            return b""
        from underglass.tools.scope.http1 import Http1

        return self._follow(Http1(self._link, self._scheme, is_server=is_read and not is_response), data)

    def _follow(self, conversation: Conversation, data: bytes) -> bytes:
        self._conversation, self.sink = conversation, conversation.feed
        return data

    def recover(self, time: int, is_read: bool, data: bytes, error: Exception) -> bytes:
        assert self._conversation
        try:
            return self._follow(*self._conversation.recover(is_read, data, error))
        except NotHttp:
            self.close(time)
            return b""

    def close(self, time: int) -> None:
        if self._conversation:
            self._conversation.close(time)
            self._conversation = None
            del self.sink
