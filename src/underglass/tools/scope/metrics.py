"""The periodic figures of one process."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from underglass.tools.scope._native import Descriptor
from underglass.tools.scope.events import Source, members
from underglass.tools.scope.sockets import Socket

_UNITS = {
    **dict.fromkeys(("fs.read", "fs.write", "net.rx", "net.tx"), "byte"),
    **dict.fromkeys(("net.open", "net.close"), "connection"),
    "dns.req": "request",
    "proc.start": "process",
}
# Positions in /proc/PID/stat, counted from the field after the name.
_USER_TIME, _SYSTEM_TIME, _THREADS, _RESIDENT_PAGES = 11, 12, 17, 21


class Metric(NamedTuple):
    name: str
    type: str
    value: float
    unit: str
    tags: str = ""

    def line(self, start: int, time: int, identity: str) -> str:
        figures = members(_metric=self.name, _metric_type=self.type, _value=self.value, unit=self.unit)
        times = f'"_start_time":{start / 1e9:.6f},"_time":{time / 1e9:.6f}'
        return f'{{"type":"metric","body":{{{figures},{identity}{self.tags},{times}}}}}\n'


class Meter:
    """Counters give what has happened since the last report, and are left out where that is nothing."""

    def __init__(self, source: Source, time: int) -> None:
        self._source = source
        self._time = time
        self._reported: dict[str, int] = {}
        self._processor_time = 0
        with suppress(OSError):  # a process that we attach to has used some already
            self._processor_time = _microseconds(self._status())

    def report(self, time: int, descriptors: Collection[Descriptor], is_running: bool) -> None:
        metrics = [*self._counters(descriptors), *self._requests()]
        if is_running:
            gauges = Counter(each.gauge for each in descriptors if isinstance(each, Socket))
            names = ("net.tcp", "net.udp", "net.other")
            metrics += [Metric(name, "gauge", gauges[name], "connection") for name in names]
            with suppress(OSError):  # it has just ended, or its descriptors are not ours to see
                metrics.extend(self._process(time))
        self._source.lines.add(
            "".join(metric.line(self._time, time, self._source.identity) for metric in metrics)
        )
        self._time = time

    def _counters(self, descriptors: Collection[Descriptor]) -> Iterator[Metric]:
        source = self._source
        counts = defaultdict(int, source.counts)
        counts |= {"fs.open": source.files_opened, "fs.close": source.files_closed}
        counts |= {"fs.read": source.bytes_read, "fs.write": source.bytes_written}
        for descriptor in descriptors:
            read, written = (
                ("net.rx", "net.tx") if isinstance(descriptor, Socket) else ("fs.read", "fs.write")
            )
            counts[read] += descriptor.bytes_read
            counts[written] += descriptor.bytes_written
        for name, count in sorted(counts.items()):
            if change := count - self._reported.get(name, 0):
                yield Metric(name, "counter", change, _UNITS.get(name, "operation"))
        self._reported = counts

    def _requests(self) -> Iterator[Metric]:
        for key, sums in self._source.responses.items():
            status, role = key // 2, "server" if key % 2 else "client"
            count, duration, sent, answered = memoryview(sums).cast("q")
            tags = "," + members(http_status_code=status, role=role)
            yield Metric("http.req", "counter", count, "request", tags)
            mean = round(duration / count / 1e6, 3)
            yield Metric(f"http.duration.{role}", "timer", mean, "millisecond", tags)
            yield Metric("http.req.content_length", "counter", sent, "byte", tags)
            yield Metric("http.resp.content_length", "counter", answered, "byte", tags)
        self._source.responses.clear()

    def _status(self) -> list[bytes]:
        with open(f"/proc/{self._source.pid}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2].split()

    def _process(self, time: int) -> Iterator[Metric]:
        status, folder = self._status(), f"/proc/{self._source.pid}"
        used = _microseconds(status) - self._processor_time
        self._processor_time += used
        yield Metric("proc.cpu", "counter", used, "microsecond")
        yield Metric("proc.cpu_perc", "gauge", round(used * 1e5 / max(time - self._time, 1), 2), "percent")
        resident = int(status[_RESIDENT_PAGES]) * os.sysconf("SC_PAGE_SIZE")
        yield Metric("proc.mem", "gauge", resident >> 10, "kibibyte")
        yield Metric("proc.thread", "gauge", int(status[_THREADS]), "thread")
        yield Metric("proc.fd", "gauge", len(os.listdir(f"{folder}/fd")), "file")
        children = 0
        for thread in os.listdir(f"{folder}/task"):
            with open(f"{folder}/task/{thread}/children", "rb") as file:
                children += len(file.read().split())
        yield Metric("proc.child", "gauge", children, "process")


def _microseconds(status: list[bytes]) -> int:
    return (int(status[_USER_TIME]) + int(status[_SYSTEM_TIME])) * 1_000_000 // os.sysconf("SC_CLK_TCK")
