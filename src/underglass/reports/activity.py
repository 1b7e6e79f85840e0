"""What the events of `underglass scope` add up to: files, peers, names and requests."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from underglass.errors import printable

_MOST_KEYS = 100_000  # in one table; further ones share a row
_OTHERS = "(others)"
_STEPS_IN_A_DOUBLING = 32  # of a latency, which is thus known to about 1%
_SUMMED = {b"fs.close", b"fs.error", b"fs.delete", b"net.close", b"net.error", b"dns.resp", b"http.resp"}


class Table(NamedTuple):
    """The last column names each row, and the others are figures."""

    title: str
    columns: tuple[str, ...]
    rows: list[tuple[Any, ...]]


class _Sums(dict[str, list[int]]):
    def add(self, key: str, *figures: int) -> None:
        if not (sums := self.get(key)):
            sums = self.setdefault(key if len(self) < _MOST_KEYS else _OTHERS, [0] * len(figures))
        for index, figure in enumerate(figures):
            sums[index] += int(figure)

    def rows(self, weighed: int) -> list[tuple[Any, ...]]:
        """Those with the largest sum of the first figures come first."""
        return sorted(((*sums, key) for key, sums in self.items()), key=lambda row: -sum(row[:weighed]))


class Activity:
    def __init__(self) -> None:
        self.command = ""  # of the first process
        self._all_sums = [_Sums() for _ in range(7)]
        self._files, self._absent, self._deleted = self._all_sums[:3]
        self._peers, self._unreached, self._names, self._targets = self._all_sums[3:]
        self._latencies: defaultdict[str, Counter[int]] = defaultdict(Counter)

    def add(self, record: Any) -> None:
        """One line of the output, parsed. What is no event, or of another source, is passed over."""
        if record.get("type") != "evt":
            return
        self.command = self.command or str(record["body"]["cmd"])
        self._add_event(record["body"]["source"], record["body"]["data"])

    def add_lines(self, lines: bytes) -> None:
        """As scope has just made them. It is several times quicker than `add`, and leaves `command` alone."""
        found: Counter[tuple[bytes, bytes]] = Counter()
        source_key, data_key = b'"source":"', b'"data":'  # in a string, these quotes would have backslashes
        for line in lines.split(b"\n"):
            start = line.find(source_key) + len(source_key)
            if (source := line[start : line.find(b'"', start)]) in _SUMMED:
                found[source, line[line.find(data_key, start) + len(data_key) : -2]] += 1
        all_data = json.loads(b"[%b]" % b",".join(data for _, data in found))
        for ((source, _), times), data in zip(found.items(), all_data, strict=True):
            for _ in range(times):
                self._add_event(source.decode(), data)

    def _add_event(self, source: str, data: Any) -> None:
        if source == "fs.close":
            self._files.add(str(data["file"]), data["file_read_bytes"], data["file_write_bytes"], 1)
        elif source == "fs.error" and data["error"] == "ENOENT":
            self._absent.add(str(data["file"]), 1)
        elif source == "fs.delete":
            self._deleted.add(str(data["file"]), 1)
        elif source == "net.close":
            self._peers.add(_peer(data), data["net_bytes_recv"], data["net_bytes_sent"], 1)
        elif source == "net.error":
            self._unreached.add(f"{_peer(data)}: {data['error']}", 1)
        elif source == "dns.resp":
            self._names.add(f"{data['domain']}: {' '.join(data.get('addrs', ())) or 'no address'}", 1)
        elif source == "http.resp":
            self._add_response(data)

    def _add_response(self, data: Any) -> None:
        role = "server" if "http_server_duration" in data else "client"
        status, milliseconds = int(data["http_status_code"]), max(float(data[f"http_{role}_duration"]), 1e-3)
        self._latencies[f"{status} as {role}"][round(math.log2(milliseconds) * _STEPS_IN_A_DOUBLING)] += 1
        target = f"{data.get('http_host', '')}{str(data['http_target']).partition('?')[0]}"
        self._targets.add(
            f"{status} {data['http_method']} {target}", 1, data.get("http_response_content_length", 0)
        )

    def merged(self, other: Self) -> Self:
        """Itself, with the other added."""
        for ours, theirs in zip(self._all_sums, other._all_sums, strict=True):
            for key, figures in theirs.items():
                ours.add(key, *figures)
        for key, steps in other._latencies.items():
            self._latencies[key] += steps
        return self

    def tables(self) -> list[Table]:
        statuses = [
            (steps.total(), *(_quantile(steps, share) for share in (0.5, 0.99, 1)), key)
            for key, steps in sorted(self._latencies.items())
        ]
        tables = [
            Table("Files", ("bytes read", "written", "opens", "file"), self._files.rows(2)),
            Table("Looked for and not found", ("times", "file"), self._absent.rows(1)),
            Table("Deleted", ("times", "file"), self._deleted.rows(1)),
            Table("Names looked up", ("times", "name"), self._names.rows(1)),
            Table("Peers", ("bytes received", "sent", "sockets", "peer"), self._peers.rows(2)),
            Table("Failed connections", ("times", "peer"), self._unreached.rows(1)),
            Table("Requests by status", ("requests", "median ms", "99% ms", "most ms", "status"), statuses),
            Table("Requests", ("times", "body bytes", "request"), self._targets.rows(1)),
        ]
        return [table for table in tables if table.rows]

    def lines(self, most_rows: int) -> Iterator[str]:
        if not (tables := self.tables()):
            yield "No files, sockets or requests were seen."
        for index, (title, columns, rows) in enumerate(tables):
            cells = [columns, *([*(f"{it:,}" for it in row[:-1]), row[-1]] for row in rows[:most_rows])]
            widths = [max(len(row[at]) for row in cells) for at in range(len(columns) - 1)]
            yield from [""] * bool(index) + [title]
            for row in cells:
                figures = "  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=False))
                yield f"  {figures}  {printable(row[-1])}"
            if len(rows) > most_rows:
                yield f"  and {len(rows) - most_rows:,} more"


def _peer(data: Any) -> str:
    """The port of one that has connected to the program is left out, as it differs each time."""
    transport = str(data["net_transport"])
    if "net_peer_ip" not in data:
        return f"{transport} {data.get('unix_path') or '(unnamed)'}"
    host = f"[{data['net_peer_ip']}]" if ":" in data["net_peer_ip"] else data["net_peer_ip"]
    if data.get("net_accepted"):
        return f"{transport} {host}, to port {data['net_host_port']}"
    return f"{transport} {host}:{data['net_peer_port']}"


def _quantile(steps: Counter[int], share: float) -> float:
    wanted = share * steps.total()
    for step in sorted(steps):
        if (wanted := wanted - steps[step]) <= 0:
            break
    return float(f"{2 ** (step / _STEPS_IN_A_DOUBLING):.3g}")
