"""Massif's files."""

import re
from typing import TextIO

from underglass.reports.massif import HeapNode, HeapProfile, Snapshot
from underglass.reports.readers.files import CUT_SHORT, DamagedFile

_COUNT = r"(\d{1,20})"  # as many digits as 64 bits have
_FIGURES = ("time", "mem_heap_B", "mem_heap_extra_B", "mem_stacks_B")
_SHAPES = {
    "desc": re.compile(r"desc:\s*(.*)"),
    "cmd": re.compile(r"cmd:\s*(.*)"),
    "time_unit": re.compile(r"time_unit:\s*(i|ms|B)"),
    **{key: re.compile(rf"{key}={_COUNT}") for key in ("snapshot", *_FIGURES)},
    "heap_tree": re.compile(r"heap_tree=(empty|detailed|peak)"),
    "node": re.compile(rf"n{_COUNT}:\s*{_COUNT}\s+(.*)"),
}
_DEEPEST = 250  # Massif's --depth goes up to 200


def read_massif(path: str, file: TextIO) -> list[HeapProfile]:
    lines = _Lines(path, file.read())
    while lines.starts_with("desc:"):
        lines.take("desc")
    command, unit = lines.take("cmd")[1], lines.take("time_unit")[1]
    snapshots = [_snapshot(lines)]
    while lines.starts_with(""):
        snapshots.append(_snapshot(lines))
    if not lines.is_whole:
        raise DamagedFile(path, lines.end, CUT_SHORT)
    return [HeapProfile(command, unit, snapshots)]


class _Lines:
    """Those that are neither blank nor comments."""

    def __init__(self, path: str, text: str) -> None:
        rows = list(map(str.strip, text.rstrip().split("\n")))
        self.path, self.number, self.end = path, 0, len(rows)
        self.is_whole = not rows[-1].startswith("#")  # a comment comes only before or in a snapshot
        self._left = [(number, row) for number, row in enumerate(rows, 1) if row and row[0] != "#"][::-1]

    def starts_with(self, prefix: str) -> bool:
        return bool(self._left) and self._left[-1][1].startswith(prefix)

    def take(self, shape: str) -> re.Match[str]:
        self.number, row = self._left.pop() if self._left else (self.end, "")
        if match := _SHAPES[shape].fullmatch(row):
            return match
        cause = f"{row[:40]!r} stands where a {shape} line should"
        raise DamagedFile(self.path, self.number, cause if self._left else CUT_SHORT)


def _snapshot(lines: _Lines) -> Snapshot:
    lines.take("snapshot")
    time, heap, extra, stacks = (int(lines.take(key)[1]) for key in _FIGURES)
    kind = lines.take("heap_tree")[1]
    return Snapshot(time, heap, extra, stacks, None if kind == "empty" else _tree(lines, 0), kind == "peak")


def _tree(lines: _Lines, depth: int) -> HeapNode:
    children, size, label = lines.take("node").groups()
    if depth > _DEEPEST:
        raise DamagedFile(lines.path, lines.number, f"a tree is more than {_DEEPEST} calls deep")
    return HeapNode(int(size), label, tuple([_tree(lines, depth + 1) for _ in range(int(children))]))
