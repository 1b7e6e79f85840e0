"""Tells whether a stream holds HTTP, which version, and which way the requests go."""

import re
from typing import Protocol

from underglass.tools.scope.exchanges import Link, NotHttp

_START = re.compile(rb"[A-Z-]{3,11} |HTTP/")
_TOO_SHORT_TO_TELL = re.compile(rb"[A-Z-]{1,11}")
_ZEROS = bytes(1 << 16)


class Conversation(Protocol):
    def feed(self, time: int, is_read: bool, data: bytes, /) -> "Conversation | None":
        """Gives the one that takes its place, after an upgrade. Raises NotHttp."""

    def close(self, time: int) -> None:
        """Report the responses that have begun."""


class Listener:
    """After bytes that make no sense, it waits for a transfer that starts a request."""

    __slots__ = ("_conversation", "_held", "_link", "_scheme")

    def __init__(self, link: Link, scheme: str) -> None:
        self._link = link
        self._scheme = scheme
        self._conversation: Conversation | None = None
        self._held = b""

    def feed(self, time: int, is_read: bool, size: int, data: bytes) -> None:
        """With no data, the bytes went by sendfile or the like: a body, of which only the size matters."""
        if not (conversation := self._conversation):
            data, self._held = self._held + data, b""
            if not (data and (conversation := self._begin(is_read, data))):
                return
        try:
            if data:
                self._conversation = conversation.feed(time, is_read, data) or conversation
                return
            while size > 0:
                conversation.feed(time, is_read, _ZEROS[:size])
                size -= len(_ZEROS)
        except NotHttp:
            conversation.close(time)
            self._conversation = None

    def _begin(self, is_read: bool, data: bytes) -> Conversation | None:
        if not (start := _START.match(data)):
            self._held = data if _TOO_SHORT_TO_TELL.fullmatch(data) else b""
            return None
        if start[0] == b"PRI ":
            from underglass.tools.scope.http2 import Http2

            return Http2(self._link, self._scheme, is_server=is_read)
        # One thread may read a response before another has told of writing the request.
        is_response = start[0] == b"HTTP/"
        if is_response and not (is_read and self._link.is_outgoing and not self._link.has_http):
            return None
        from underglass.tools.scope.http1 import Http1

        return Http1(self._link, self._scheme, is_server=is_read and not is_response)

    def close(self, time: int) -> None:
        if self._conversation:
            self._conversation.close(time)
            self._conversation = None
