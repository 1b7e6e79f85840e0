"""A connection as its requests know it, and what is shown of them only on request."""

from underglass.tools.scope._native import Connection, Exchange
from underglass.tools.scope.credentials import HIDDEN, is_credential
from underglass.tools.scope.events import Source, members, text

Headers = list[tuple[bytes, bytes]]


class NotHttp(Exception):
    """The bytes have stopped making sense, or belong to another protocol from here on."""


class Link(Connection):
    """An Exchange calls these methods. Those that give members start them with a comma."""

    def __init__(self, source: Source, channel: int, number: int, ends: str, is_outgoing: bool) -> None:
        super().__init__(source, channel, ends, bool(source.detail.headers or source.detail.body_size))
        self._source = source
        self._detail = source.detail
        self._channel = channel
        self._number = number
        self.is_outgoing = is_outgoing  # it was seen to connect

    def found_http(self, time: int) -> None:
        self._source.emit(time, self._channel, "net", "net.app", f'"fd":{self._number},"protocol":"HTTP"')

    def shown_target(self, target: bytes) -> bytes:
        return self._detail.shown(target)

    def keep_body(self, exchange: Exchange, side: int, data: bytes) -> None:
        bodies = exchange.bodies = exchange.bodies or [b"", b""]
        bodies[side] += data[: self._detail.body_size - len(bodies[side])]

    def details(self, headers: Headers) -> str:
        if not self._detail.headers:
            return ""
        values: dict[str, list[str]] = {}
        for name, value in headers:
            if not name.startswith(b":"):
                is_hidden = is_credential(name) and not self._detail.credentials
                shown = HIDDEN if is_hidden else text(self._detail.shown(value))
                values.setdefault(text(name.lower()), []).append(shown)
        return "," + members(http_headers={name: ", ".join(each) for name, each in values.items()})

    def response_details(self, exchange: Exchange) -> str:
        sent, answered = map(text, exchange.bodies or [b"", b""])
        bodies = "," + members(http_request_body=sent, http_response_body=answered)
        return self.details(exchange.headers or []) + bodies * bool(self._detail.body_size)
