"""The events of a request and its response, whichever version of HTTP has carried them."""

from underglass.tools.scope.events import (
    CREDENTIALS,
    HIDDEN,
    Source,
    members,
    text,
    without_credentials,
)

Headers = list[tuple[bytes, bytes]]
_AT = ord("@")
MOST_OPEN = 4096  # requests that wait for a response, on one connection
_SHOWN = {b"host": ',"http_host":', b":authority": ',"http_host":', b"user-agent": ',"http_user_agent":'}
_DURATIONS = {role: f',"http_{role}_duration":' for role in ("client", "server")}


class NotHttp(Exception):
    """The bytes have stopped making sense, or belong to another protocol from here on."""


class Link:
    """A connection, as its exchanges know it."""

    __slots__ = ("channel", "has_http", "is_outgoing", "members", "number", "source")

    def __init__(self, source: Source, channel: int, number: int, members: str, is_outgoing: bool) -> None:
        self.source = source
        self.channel = channel
        self.number = number
        self.members = members
        self.is_outgoing = is_outgoing  # it was seen to connect
        self.has_http = False


class Exchange:
    """`role` is the program's: client or server. The response may be read before its request is seen."""

    __slots__ = (
        "_link", "_members", "_role", "_started", "bodies", "ended", "headers", "method", "reason",
        "request_size", "response_size", "status",
    )  # fmt: skip

    def __init__(self, link: Link, role: str) -> None:
        self._link = link
        self._role = role
        self.method = self.reason = b""  # empty until the request is seen
        self.status = self.ended = self.request_size = self.response_size = 0
        self.headers: Headers = []  # of the response
        self.bodies = [b"", b""]

    def request(self, time: int, method: bytes, target: bytes, version: str, headers: Headers) -> None:
        """`version` is the members for the flavor and the scheme."""
        link = self._link
        source = link.source
        if not link.has_http:
            link.has_http = True
            source.emit(time, link.channel, "net", "net.app", members(fd=link.number, protocol="HTTP"))
        if _AT in target and not source.detail.credentials:
            target = without_credentials(target)
        self.method, self._started = method, time
        data: tuple[str | bytes, ...] = (
            '"http_method":',
            method,
            ',"http_target":',
            target,
            version,
            link.members,
        )
        for name, value in headers:
            if member := _SHOWN.get(name.lower()):
                data += member, value
        self._members = data
        more = self._header_members(headers) if source.detail.headers else ""
        source.emit(time, link.channel, "http", "http.req", data, more)

    def keep_body(self, is_response: bool, data: bytes) -> None:
        kept = self.bodies[is_response]
        self.bodies[is_response] = kept + data[: self._link.source.detail.body_size - len(kept)]

    def respond(self) -> None:
        """Call this once it has both a `method` and the time that it `ended`."""
        source = self._link.source
        duration = self.ended - self._started if self.ended > self._started else 0
        totals = source.responses[self._role, self.status]
        totals[0] += 1
        totals[1] += duration
        totals[2] += self.request_size
        totals[3] += self.response_size
        more = self._header_members(self.headers) if source.detail.headers else ""
        if source.detail.body_size:
            sent, answered = map(text, self.bodies)
            more += "," + members(http_request_body=sent, http_response_body=answered)
        source.emit(
            self.ended, self._link.channel, "http", "http.resp", self._members,
            ',"http_status_code":', self.status,
            ',"http_status_text":', self.reason,
            _DURATIONS[self._role], duration / 1e6,
            ',"http_request_content_length":', self.request_size,
            ',"http_response_content_length":', self.response_size,
            more,
        )  # fmt: skip

    def _header_members(self, headers: Headers) -> str:
        hidden = () if self._link.source.detail.credentials else CREDENTIALS
        values: dict[str, list[str]] = {}
        for name, value in headers:
            if not name.startswith(b":"):
                shown = HIDDEN if name.lower() in hidden else text(value)
                values.setdefault(text(name.lower()), []).append(shown)
        return "," + members(http_headers={name: ", ".join(each) for name, each in values.items()})
