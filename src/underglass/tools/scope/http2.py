"""HTTP/2 (RFC 9113), through hyperframe and hpack."""

from typing import NoReturn

from hpack import Decoder, HPACKError
from hyperframe.exceptions import HyperframeError
from hyperframe.frame import (
    ContinuationFrame,
    DataFrame,
    Frame,
    HeadersFrame,
    PushPromiseFrame,
    RstStreamFrame,
)

from underglass.tools.scope._native import Exchange
from underglass.tools.scope.exchanges import Headers, Link, NotHttp

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_FRAME_HEADER_SIZE = 9
_MOST_OPEN = 4096  # streams
_LARGEST_BLOCK = 1 << 20


class _Side:
    """What one end has sent, and has not been dealt with yet."""

    def __init__(self, preface: bytes) -> None:
        self.preface = preface
        self.buffer = bytearray()
        self.block = b""
        self.opening: HeadersFrame | PushPromiseFrame | None = None  # of that block
        self.decoder = Decoder(_LARGEST_BLOCK)
        self.decoder.max_allowed_table_size = _LARGEST_BLOCK


class Http2:
    def __init__(self, link: Link, scheme: str, is_server: bool, upgraded: Exchange | None = None) -> None:
        """The request that has upgraded the connection is answered on stream 1 (RFC 7540, 3.2)."""
        self._link = link
        self._scheme = scheme
        self._is_server = is_server
        self._sides = _Side(_PREFACE), _Side(b"")
        self._streams: dict[int, Exchange] = {}
        if upgraded:
            upgraded.status, upgraded.ended, upgraded.reason = 0, 0, b""
            self._streams[1] = upgraded

    def feed(self, time: int, is_read: bool, data: bytes) -> None:
        is_response = is_read != self._is_server
        side = self._sides[is_response]
        if side.preface:
            common = min(len(side.preface), len(data))
            if data[:common] != side.preface[:common]:
                raise NotHttp
            side.preface, data = side.preface[common:], data[common:]
        side.buffer += data
        while len(side.buffer) >= _FRAME_HEADER_SIZE:
            frame, size = Frame.parse_frame_header(memoryview(side.buffer[:_FRAME_HEADER_SIZE]))
            if len(side.buffer) < (end := _FRAME_HEADER_SIZE + size):
                break
            frame.parse_body(memoryview(side.buffer[_FRAME_HEADER_SIZE:end]))
            del side.buffer[:end]
            self._take(time, is_response, frame)

    def recover(self, is_read: bool, data: bytes, error: Exception) -> NoReturn:
        raise NotHttp if isinstance(error, HyperframeError | HPACKError) else error

    def _take(self, time: int, is_response: bool, frame: Frame) -> None:
        side = self._sides[is_response]
        if isinstance(frame, HeadersFrame | PushPromiseFrame | ContinuationFrame):
            if not isinstance(frame, ContinuationFrame):
                side.opening, side.block = frame, b""
            side.block += frame.data
            if not side.opening or len(side.block) > _LARGEST_BLOCK:
                raise NotHttp
            if "END_HEADERS" in frame.flags:
                headers = side.decoder.decode(side.block, raw=True)
                self._take_headers(time, side.opening, [(bytes(it[0]), bytes(it[1])) for it in headers])
                self._end_if_marked(time, is_response, side.opening)
        elif isinstance(frame, DataFrame) and (exchange := self._streams.get(frame.stream_id)):
            exchange.add_body(is_response, frame.data)
            self._end_if_marked(time, is_response, frame)
        elif isinstance(frame, RstStreamFrame):
            self._end(time, frame.stream_id)
            self._streams.pop(frame.stream_id, None)

    def _take_headers(self, time: int, frame: HeadersFrame | PushPromiseFrame, headers: Headers) -> None:
        stream = frame.promised_stream_id if isinstance(frame, PushPromiseFrame) else frame.stream_id
        values = dict(headers)
        method, status = values.get(b":method"), values.get(b":status", b"")
        is_final = len(status) == 3 and status.isdigit() and not status.startswith(b"1")
        if not (method or is_final):
            return
        if stream not in self._streams:
            if len(self._streams) == _MOST_OPEN:
                del self._streams[next(iter(self._streams))]
            self._streams[stream] = Exchange(self._link, self._is_server)
        exchange = self._streams[stream]
        if method:
            target = values.get(b":path", values.get(b":authority", b""))
            exchange.request(time, method, target, "2.0", self._scheme, headers)
            if exchange.ended:
                self._end(exchange.ended, stream)
        else:
            exchange.status, exchange.headers = int(status), headers

    def _end_if_marked(self, time: int, is_response: bool, frame: Frame) -> None:
        if is_response and "END_STREAM" in frame.flags:
            self._end(time, frame.stream_id)

    def _end(self, time: int, stream: int) -> None:
        if (exchange := self._streams.get(stream)) and exchange.status:
            exchange.ended = time
            if exchange.method:
                self._streams.pop(stream).respond()

    def close(self, time: int) -> None:
        for stream in list(self._streams):
            self._end(time, stream)
