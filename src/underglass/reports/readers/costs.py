"""Callgrind's files, and Cachegrind's, whose format is a part of theirs. The parts of a file add up."""

import re
from typing import TextIO

from underglass.reports.profile import Costs, column_sums
from underglass.reports.readers.files import CUT_SHORT, DamagedFile, last_line
from underglass.reports.readers.stretches import BadLine, Context, CostRun, Layout, Names, number, parse

_BREAK = re.compile(r"\n(?=fn=|[a-z]+:)")
_HEADER = re.compile(r"([a-z]+):(.*)")
_WORD, _ESCAPED = re.compile(r"(?:\\.|\S)+"), re.compile(r"\\([ <>\\])")
_FORMULA = re.compile(r"(\w+)\s*=([^:]*)")
_TERM = re.compile(r"\s*(\d*)\s*\*?\s*(\w+)\s*")
# The closing line is optional, but Valgrind's tools and ours write it, so without it their file is cut.
_CLOSES = re.compile(r"callgrind|underglass")


def read_costs(path: str, file: TextIO) -> list[CostRun]:
    """More than one if the file's parts count different events."""
    text = file.read()
    reader = _Reader("callgrind" if "\ncalls=" in text or "# callgrind format" in text[:80] else "cachegrind")
    pieces = _BREAK.split(text)
    for index, piece in enumerate(pieces):
        try:
            reader.take(piece)
        except BadLine as bad:
            line = 1 + index + sum(it.count("\n") for it in pieces[:index]) + bad.offset
            end = last_line(text)
            is_cut = line > end or (line == end and not text.endswith("\n"))
            raise DamagedFile(path, min(line, end), CUT_SHORT if is_cut else bad.cause) from None
    if not reader.runs or (reader.must_close and not reader.is_closed):
        raise DamagedFile(path, last_line(text), CUT_SHORT)
    return reader.runs


class _Reader:
    def __init__(self, tool: str) -> None:
        self.runs: list[CostRun] = []
        self.must_close = self.is_closed = False
        self._tool = tool
        self._command: tuple[str, ...] = ()
        self._events: tuple[str, ...] = ()
        self._formulas: dict[str, str] = {}
        self._names: Names = {}
        self._context = Context(Layout(has_homes=tool == "callgrind"))
        self._part: list[Costs] = []

    def take(self, piece: str) -> None:
        """A line that starts with `fn=` or a header's key, and all up to the next such line."""
        if not piece.startswith("fn=") and (header := _HEADER.match(piece)):
            try:
                self._header(header[1], header[2].strip())
            except ValueError:
                raise BadLine(0, f"cannot understand {header[0][:40]!r}") from None
            piece = piece[header.end() :]
        stretch, self._context = parse(piece, self._context, self._names)
        if stretch.own or stretch.calls:
            if not self.runs:
                raise BadLine(0, "no 'events:' line comes before the costs")
            self.runs[-1].stretches.append(stretch)
            self._part.append(stretch.total)
            self.is_closed = False

    def _header(self, key: str, value: str) -> None:
        self.is_closed = False
        match key:
            case "version" if number(value) > 1:
                raise BadLine(0, f"version {value} of the format is not known")
            case "creator":
                self.must_close = bool(_CLOSES.match(value))
            case "cmd":
                self._command = tuple(_ESCAPED.sub(r"\1", word) for word in _WORD.findall(value))
                self.must_close |= self._tool == "cachegrind"
            case "positions":
                self._lay_out(self._context.layout._replace(positions=tuple(value.split())))
            case "event" if formula := _FORMULA.match(value):
                self._formulas[formula[1]] = formula[2]
                self._count_events()
            case "events":
                self._events, self._part = tuple(value.split()), []
                if not self._events:
                    raise ValueError
                self._count_events()
            # Callgrind's `summary:` may count what no line does.
            case "totals" | "summary" if key == "totals" or (self._part and self._tool == "cachegrind"):
                self._check(tuple(map(number, value.split())))
            case "summary":
                self.is_closed = self._tool == "cachegrind"

    def _lay_out(self, layout: Layout) -> None:
        self._context = self._context._replace(layout=layout)

    def _count_events(self) -> None:
        if not self._events:
            return
        derived = tuple(map(self._weights, self._formulas.values()))
        self._lay_out(self._context.layout._replace(events=len(self._events), derived=derived))
        events = (*self._events, *self._formulas)
        if not self.runs or self.runs[-1].events != events:
            self.runs = [run for run in self.runs if run.stretches]
            self.runs.append(CostRun(self._tool, self._command, events, []))

    def _weights(self, formula: str) -> tuple[int, ...]:
        """Of each event, in a formula such as `Ir + 10 I1mr`."""
        terms = [term.groups() for term in map(_TERM.fullmatch, formula.split("+")) if term]
        return tuple(sum(int(n or 1) for n, name in terms if name == event) for event in self._events)

    def _check(self, stated: Costs) -> None:
        zeros = (0,) * len(self._events)
        found = column_sums([zeros, *self._part])[: len(zeros)]
        if found != column_sums([zeros, stated]):
            raise BadLine(
                0, f"the costs above add up to {' '.join(map(str, found))}, which is not this total"
            )
        self._part, self.is_closed = [], True
