"""Metrics as StatsD datagrams, with tags as AppScope and DogStatsD write them."""

import json
import re
import socket

from underglass.tools.scope.transports import raise_pending_error

_TYPES = {"counter": "c", "gauge": "g", "timer": "ms"}
_LARGEST_PACKET = 512
_NOT_IN_TAGS = re.compile(r"[^\w./-]", re.ASCII)


class Statsd:
    takes_events = False

    def __init__(self, host: str, port: int) -> None:
        self._address = host, port
        self._socket: socket.socket | None = None

    def send(self, lines: memoryview) -> int:
        if not self._socket:
            family, kind, _, _, address = socket.getaddrinfo(*self._address, type=socket.SOCK_DGRAM)[0]
            connected = socket.socket(family, kind)
            connected.connect(address)
            self._socket = connected
        packet, count = b"", 0
        for line in re.finditer(rb".*\n", lines):
            text = _line(json.loads(line[0])["body"]).encode()
            if packet and len(packet + text) > _LARGEST_PACKET:
                break
            packet, count = packet + text, line.end()
        self._socket.send(packet)
        raise_pending_error(self._socket)  # a host close by has said at once that nothing listens
        return count


def _line(metric: dict[str, object]) -> str:
    tags = (
        f"{key}:{_NOT_IN_TAGS.sub('_', str(it))}" for key, it in metric.items() if not key.startswith("_")
    )
    value = f"{metric['_value']:.2f}" if isinstance(metric["_value"], float) else metric["_value"]
    return f"{metric['_metric']}:{value}|{_TYPES[str(metric['_metric_type'])]}|#{','.join(tags)}\n"
