"""A heap profile for a terminal: a chart, and the call paths that hold the peak."""

import os
import re
from collections.abc import Iterator

from underglass.reports.digest.names import is_standard
from underglass.reports.massif import HeapNode, HeapProfile
from underglass.reports.terminal import BOLD, FAINT, Styled

_WIDTH, _HEIGHT = 68, 10
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_TIME_UNITS = {"i": "instructions", "ms": "ms", "B": "bytes allocated and freed"}
_LEAST_SHARE = 0.03  # of the peak, for a call path to be shown
_MOST_CALLERS = 5  # that are shown for a path before it divides again
_WIDEST_LABEL = 110


def _size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, 4)
    return f"{count / 1024**power:.1f} {' KMGT'[power]}iB" if power else f"{count:.0f} B"


def peak_line(profile: HeapProfile) -> str:
    peak = profile.marked_peak
    if not peak:
        return "Nothing was allocated. If the program has an allocator of its own, try --pages-as-heap=yes."
    parts = {"asked for": peak.heap, "of overhead": peak.extra, "of stacks": peak.stacks}
    shares = ", ".join(f"{size:,} bytes {name}" for name, size in parts.items() if size)
    return f"Peak: {_size(peak.size)} ({shares})"


def overview(profile: HeapProfile) -> list[str]:
    peak = profile.marked_peak
    if not (peak and peak.tree):
        return [peak_line(profile)]
    paths = _paths(peak.tree, max(peak.heap, 1), "", _MOST_CALLERS + 1)
    return [*_chart(profile, peak.size), "", Styled.of(peak_line(profile), BOLD), *paths]


def _chart(profile: HeapProfile, peak: int) -> Iterator[str]:
    """A column has the most that its snapshots hold, or failing any, what the one before them holds."""
    end = profile.snapshots[-1].time
    columns: list[list[int]] = [[] for _ in range(_WIDTH)]
    for snapshot in profile.snapshots:
        columns[min(snapshot.time * _WIDTH // (end or 1), _WIDTH - 1)].append(snapshot.size)
    heights, last = [], 0
    for column in columns:
        heights.append(-(-max(column or [last]) * 8 * _HEIGHT // peak))
        last = column[-1] if column else last
    for row in reversed(range(_HEIGHT)):
        label = _size(peak * (row + 1) / _HEIGHT) if (row + 1) % (_HEIGHT // 2) == 0 else ""
        bars = "".join(_EIGHTHS[min(max(height - 8 * row, 0), 8)] for height in heights)
        yield f"{label:>10} {'┤' if label else '│'}{bars}".rstrip()
    yield f"{0:>10} └{'─' * _WIDTH}"
    yield Styled.of(f"{end:,} {_TIME_UNITS[profile.time_unit]}".rjust(12 + _WIDTH), FAINT)


def _paths(node: HeapNode, whole: int, indent: str, callers_left: int) -> Iterator[str]:
    """Figures stand only where a path divides. Between those places, the standard library is passed over."""
    shown = [it for it in node.children if it.label.startswith("0x") and it.bytes >= whole * _LEAST_SHARE]
    for child in shown if callers_left or len(shown) > 1 else ():
        is_all = bool(indent) and child.bytes == node.bytes
        if is_all and child.children and is_standard(child.label.partition(" ")[2]):
            yield from _paths(child, whole, indent, callers_left)
            continue
        figures = "" if is_all else f"{child.bytes / whole:.1%}  {_size(child.bytes):>10}"
        yield f"{figures:>18}  {indent}{'by ' * bool(indent)}{_short(child.label)}"
        deeper = indent + "  " * (not is_all)
        yield from _paths(child, whole, deeper, callers_left - 1 if len(shown) == 1 else _MOST_CALLERS)
    if not indent and (rest := node.bytes - sum(it.bytes for it in shown)):
        yield Styled.of(f"{rest / whole:6.1%}  {_size(rest):>10}  in smaller places", FAINT)


def _short(label: str) -> str:
    """Without the address, an object's directory, or the middle of a long name."""
    text = re.sub(r"\(in (/.*)\)$", lambda it: f"(in {os.path.basename(it[1])})", label.partition(" ")[2])
    half = _WIDEST_LABEL // 2
    return text if len(text) <= _WIDEST_LABEL else f"{text[: half - 3]}...{text[-half:]}"
