from collections.abc import Callable
from typing import TypeVar

from httptools import HttpRequestParser, HttpResponseParser

_Process = TypeVar("_Process")

class Lines:
    def add(self, text: str, /) -> None: ...
    def take(self) -> bytes: ...

class Emitter:
    lines: Lines
    ids: str  # members for the events of files, after a comma
    # By twice the status, plus one for a server: the count, nanoseconds, and the bytes of both bodies.
    responses: dict[int, bytearray]
    files_opened: int
    files_closed: int
    bytes_read: int  # from files that are closed
    bytes_written: int
    def __init__(self, lines: Lines, id_member: str, process_members: str, /) -> None: ...
    def emit(self, nanoseconds: int, channel: int, sourcetype: str, source: str, members: str, /) -> None: ...

class Descriptor:
    tap: Tap
    channel: int
    opened: int
    users: int  # how many numbers stand for it
    bytes_read: int
    bytes_written: int
    has_ended: bool  # a read has given nothing
    def __init__(self, source: Emitter, time: int, /) -> None: ...

class File(Descriptor):
    path: bytes

def release(descriptors: dict[int, Descriptor], number: int, time: int, /) -> None:
    """Take any such number out. A subclass's `close` is called when its last has gone."""

def dispatch(
    entries: bytearray,
    data: bytearray,
    processes: dict[int, _Process],
    handlers: dict[int, Callable[[_Process, int, int, int, int, bytes], None]],
    otherwise: Callable[[int, int, int, int, int, bytes], None],
    /,
) -> None:
    """Opens, transfers and closes need no handler, but the process's `descriptors`, `source` and `path`.

    `otherwise` gets the time, kind, pid, numbers and data of the messages that are not scope's own.
    """

class Connection:
    """An Exchange calls the methods of its subclass, Link."""

    has_http: bool
    def __init__(self, source: Emitter, channel: int, members: str, is_detailed: bool, /) -> None: ...

class Tap:
    """Without a sink, it calls `begin(is_read, data)`; if that fails, `recover(time, is_read, data, error)`.

    Each gives the bytes that are yet to be passed. With `pads`, zeros stand in for bytes that were not seen.
    """

    sink: Callable[[int, bool, bytes], None]
    def __init__(self, link: Connection, pads: bool, /) -> None: ...
    def feed(self, time: int, is_read: bool, data: bytes, /) -> None: ...

class Exchange:
    reason: bytes
    method: bytes | None  # None until the request is seen, which may be after its response
    status: int
    ended: int
    headers: list[tuple[bytes, bytes]] | None  # of the response
    bodies: list[bytes] | None
    def __init__(self, link: Connection, is_server: bool, /) -> None: ...
    def request(
        self,
        time: int,
        method: bytes,
        target: bytes,
        flavor: str,
        scheme: str,
        headers: list[tuple[bytes, bytes]],
        /,
    ) -> None: ...
    def add_body(self, is_response: bool, data: bytes, /) -> None: ...
    def respond(self) -> None: ...

class Side:
    parser: HttpRequestParser | HttpResponseParser
    exchange: Exchange | None  # whose body is passing
    last_exchange: Exchange
    last_headers: list[tuple[bytes, bytes]]
    def on_message_complete(self) -> None: ...

class Pipeline:
    """A subclass sets the parsers, and has feed_by_heads. An OverflowError is a head that does not end."""

    requests: Side
    responses: Side
    time: int
    def __init__(self, link: Connection, scheme: str, is_server: bool, /) -> None: ...
    def feed(self, time: int, is_read: bool, data: bytes, /) -> None: ...
