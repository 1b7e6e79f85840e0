"""Conversations that real programs seldom have, fed in pieces of every size."""

import json
import random

import hpack
import pytest
from hyperframe.frame import ContinuationFrame, DataFrame, HeadersFrame, RstStreamFrame

from underglass.tools.scope._native import Lines
from underglass.tools.scope.events import Detail, Source
from underglass.tools.scope.exchanges import Link
from underglass.tools.scope.http import Listener

WRITE, READ = False, True
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n"
H2C = b"Connection: upgrade\r\nUpgrade: h2c\r\n"
NOT_FOUND = HeadersFrame(1, hpack.Encoder().encode({":status": "404"}), flags=["END_HEADERS", "END_STREAM"])


def request(method, target, more=b""):
    return b"%b %b HTTP/1.1\r\nHost: a\r\n%b\r\n" % (method, target, more)


def http2():
    client, server = hpack.Encoder(), hpack.Encoder()
    blocks = [client.encode({":method": "GET", ":path": path}) for path in ("/a", "/b", "/c")]
    whole = ["END_HEADERS", "END_STREAM"]
    asked = [HeadersFrame(1, blocks[0][:1]), ContinuationFrame(1, blocks[0][1:], flags=["END_HEADERS"])]
    asked += [HeadersFrame(3, blocks[1], flags=whole), HeadersFrame(5, blocks[2], flags=whole)]
    answered = [
        HeadersFrame(1, server.encode({":status": "103"}), flags=["END_HEADERS"]),
        HeadersFrame(1, server.encode({":status": "200"}), flags=["END_HEADERS"]),
        DataFrame(1, b"abc", pad_length=4, flags=["PADDED"]),
        RstStreamFrame(5),
        HeadersFrame(3, server.encode({":status": "404"}), flags=whole),
        HeadersFrame(1, server.encode({"trailer": "1"}), flags=whole),
    ]
    sent, received = (b"".join(frame.serialize() for frame in frames) for frames in (asked, answered))
    return [(WRITE, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + sent), (READ, received)]


CASES = {
    "pipelined, with HEAD": (
        [
            (WRITE, request(b"GET", b"/a") + request(b"HEAD", b"/b") + request(b"GET", b"/c")),
            (READ, OK + b"ab" + OK + OK + b"cd"),
        ],
        [("/a", 200, 2), ("/b", 200, 0), ("/c", 200, 2)],
    ),
    "an interim response": (
        [
            (WRITE, request(b"PUT", b"/a", b"Content-Length: 1\r\n")),
            (READ, b"HTTP/1.1 100 Continue\r\n\r\n"),
            (WRITE, b"x"),
            (READ, OK + b"ab"),
        ],
        [("/a", 200, 2)],
    ),
    "a body that ends with the connection": (
        [(WRITE, request(b"GET", b"/a")), (READ, b"HTTP/1.0 200 OK\r\n\r\nabc")],
        [("/a", 200, 3)],
    ),
    "a response that is told before its request": (
        [(READ, OK + b"ab"), (WRITE, request(b"GET", b"/a"))],
        [("/a", 200, 2)],
    ),
    "a tunnel": (
        [(WRITE, request(b"CONNECT", b"a:1")), (READ, b"HTTP/1.1 200 OK\r\n\r\n\x16\x03"), (WRITE, b"\x16")],
        [("a:1", 200, 0)],
    ),
    "an upgrade": (
        [
            (WRITE, request(b"GET", b"/a", b"Connection: upgrade\r\nUpgrade: websocket\r\n")),
            (READ, b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n\x81\x00"),
            (WRITE, b"\x81\x00"),
        ],
        [("/a", 101, 0)],
    ),
    "an upgrade that is refused": (
        [
            (WRITE, request(b"GET", b"/a", H2C)),
            (READ, OK + b"ab"),
            (WRITE, request(b"GET", b"http://user:word@a/b")),
            (READ, OK + b"ab"),
        ],
        [("/a", 200, 2), ("http://(hidden)@a/b", 200, 2)],
    ),
    "an offer to upgrade that has a body": (
        [
            (WRITE, request(b"PUT", b"/a", H2C + b"Content-Length: 3\r\n") + b"abc"),
            (READ, OK + b"ab"),
            (WRITE, request(b"PUT", b"/b", H2C + b"Transfer-Encoding: chunked\r\n") + b"1\r\na\r\n0\r\n\r\n"),
            (READ, OK + b"ab"),
        ],
        [("/a", 200, 2), ("/b", 200, 2)],
    ),
    "an upgrade to HTTP/2, after HEAD": (
        [
            (WRITE, request(b"HEAD", b"/a") + request(b"GET", b"/b", H2C)),
            (READ, OK + b"HTTP/1.1 101 Switching\r\n%b\r\n%b" % (H2C, NOT_FOUND.serialize())),
        ],
        [("/a", 200, 0), ("/b", 101, 0), ("/b", 404, 0)],
    ),
    "lines with no carriage return": (
        [
            (WRITE, b"HEAD /a HTTP/1.1\nA: b\n\nGET /b HTTP/1.1\nA: b\n\n"),
            (READ, OK.replace(b"\r", b"") * 2 + b"ab"),
        ],
        [("/a", 200, 0), ("/b", 200, 2)],
    ),
    "HTTP/1.0 that is kept alive unasked": (
        [(WRITE, b"GET /a HTTP/1.0\r\n\r\n" * 2), (READ, (OK + b"ab") * 2)],
        [("/a", 200, 2)] * 2,
    ),
    "HTTP/2 streams that overlap": (http2(), [("/b", 404, 0), ("/a", 200, 3)]),
}


@pytest.mark.parametrize("case", CASES)
def test_conversation(case):
    transfers, expected = CASES[case]
    for size in range(1, 200):
        lines = Lines()
        listener = Listener(Link(Source(lines, Detail(), 0, b"", ""), 1, 3, '"a":1', True), "http")
        for is_read, data in transfers:
            for start in range(0, len(data), size):
                listener.feed(1, is_read, data[start : start + size])
        listener.close(2)
        events = [json.loads(line)["body"] for line in lines.take().splitlines()]
        fields = "http_target", "http_status_code", "http_response_content_length"
        assert [
            tuple(map(it["data"].get, fields)) for it in events if it["source"] == "http.resp"
        ] == expected


def test_damaged_conversations_give_valid_json():
    chance, lines = random.Random(9), Lines()
    source = Source(lines, Detail(headers=True, body_size=9), 0, b"", "")
    for transfers, _ in [*CASES.values()] * 300:
        listener = Listener(Link(source, 1, 3, '"a":1', True), "http")
        for is_read, data in chance.choices(transfers, k=2) * chance.randrange(2) + transfers:
            start = chance.randrange(len(data))
            data = data[:start] + chance.randbytes(chance.randrange(2)) + data[start + chance.randrange(2) :]
            listener.feed(1, is_read != (chance.random() < 0.05), data)
        listener.close(2)
    sources = {json.loads(line)["body"]["source"] for line in lines.take().splitlines()}
    assert sources == {"net.app", "http.req", "http.resp"}
