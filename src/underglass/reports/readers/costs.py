"""Callgrind's files, and Cachegrind's, whose format is a part of theirs. The parts of a file add up."""

import re
from array import array
from typing import NamedTuple, TextIO

from underglass.reports.profile import Costs, column_sums
from underglass.reports.readers import _native
from underglass.reports.readers.files import CUT_SHORT, DamagedFile, last_line
from underglass.reports.readers.packed import CostRun, PackedProfile

_BREAK = re.compile(r"\n(?=[a-z]++:)")
_HEADER = re.compile(r"([a-z]+):(.*)")
_WORD, _ESCAPED = re.compile(r"(?:\\.|\S)+"), re.compile(r"\\([ <>\\])")
_FORMULA = re.compile(r"(\w+)\s*=([^:]*)")
_TERM = re.compile(r"\s*(\d*)\s*\*?\s*(\w+)\s*")
# The closing line is optional, but Valgrind's tools and ours write it, so without it their file is cut.
_CLOSES = re.compile(r"callgrind|underglass")
_LONGEST_NUMBER = 21  # 64 bits in decimal, and a sign


class _Layout(NamedTuple):
    """Of cost lines. `weights` has, for each event that is a sum of the others, an int for each of those."""

    events: int = 0
    positions: int = 1
    line_at: int = 0  # among the positions, or -1
    address_at: int = -1
    weights: bytes = b""
    has_homes: bool = True  # Cachegrind's `fl=` is a line's file, which need not be its function's


class _BadLine(Exception):
    """`offset` counts lines from the first of the piece, which is 0."""

    def __init__(self, offset: int, cause: str) -> None:
        self.offset, self.cause = offset, cause


def _number(word: str) -> int:
    if len(word) > _LONGEST_NUMBER:
        raise ValueError
    return int(word, 16) if "x" in word else 0 if word == "." else int(word)


def read_costs(path: str, file: TextIO) -> list[CostRun]:
    """More than one if the file's parts count different events."""
    text = file.read()
    reader = _Reader("callgrind" if "\ncalls=" in text or "# callgrind format" in text[:80] else "cachegrind")
    pieces = _BREAK.split(text)
    for index, piece in enumerate(pieces):
        try:
            reader.take(piece)
        except _BadLine as bad:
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
        self._names = PackedProfile(()).names
        self._aliases: dict[int, int] = {}
        self._context, self._entries = b"", bytearray()
        self._layout = _Layout(has_homes=tool == "callgrind")
        self._part: list[Costs] = []

    def take(self, piece: str) -> None:
        """A header, and all up to the next."""
        if header := _HEADER.match(piece):
            try:
                self._header(header[1], header[2].strip())
            except (ValueError, OverflowError):
                raise _BadLine(0, f"cannot understand {header[0][:40]!r}") from None
            piece = piece[header.end() :]
        before = len(self._entries)
        try:
            functions, self._context = _native.read_body(
                piece, self._context, self._entries, self._names, self._aliases, self._layout
            )
        except ValueError as error:
            raise _BadLine(*error.args) from None
        if len(self._entries) > before:
            names = list(self._names)
            self.runs[-1].own.extend([((names[a], names[b], names[c]), own) for a, b, c, own in functions])
            self._part.append(column_sums([row[-1] for row in functions]))
            self.is_closed = False

    def _header(self, key: str, value: str) -> None:
        self.is_closed = False
        match key:
            case "version" if _number(value) > 1:
                raise _BadLine(0, f"version {value} of the format is not known")
            case "creator":
                self.must_close = bool(_CLOSES.match(value))
            case "cmd":
                self._command = tuple(_ESCAPED.sub(r"\1", word) for word in _WORD.findall(value))
                self.must_close |= self._tool == "cachegrind"
            case "positions":
                words = value.split()
                line, address = (words.index(it) if it in words else -1 for it in ("line", "instr"))
                self._layout = self._layout._replace(positions=len(words), line_at=line, address_at=address)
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
                self._check(tuple(map(_number, value.split())))
            case "summary":
                self.is_closed = self._tool == "cachegrind"

    def _count_events(self) -> None:
        if not self._events:
            return
        weights = array("i", [it for formula in self._formulas.values() for it in self._weights(formula)])
        self._layout = self._layout._replace(events=len(self._events), weights=weights.tobytes())
        events = (*self._events, *self._formulas)
        if not self.runs or self.runs[-1].events != events:
            if not self._entries:
                del self.runs[-1:]
            packed = PackedProfile(events, self._names)
            self.runs.append(CostRun(self._tool, self._command, events, [], packed))
            self._entries = packed.entries

    def _weights(self, formula: str) -> tuple[int, ...]:
        """Of each event, in a formula such as `Ir + 10 I1mr`."""
        terms = [term.groups() for term in map(_TERM.fullmatch, formula.split("+")) if term]
        return tuple(sum(int(n or 1) for n, name in terms if name == event) for event in self._events)

    def _check(self, stated: Costs) -> None:
        zeros = (0,) * len(self._events)
        found = column_sums([zeros, *self._part])[: len(zeros)]
        if found != column_sums([zeros, stated]):
            raise _BadLine(
                0, f"the costs above add up to {' '.join(map(str, found))}, which is not this total"
            )
        self._part, self.is_closed = [], True
