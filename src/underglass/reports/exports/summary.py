"""A digest, or the changes between two, as text for a terminal."""

import os
from collections.abc import Iterator, Sequence
from heapq import nlargest

from underglass.errors import printable
from underglass.reports.digest.changes import Comparison
from underglass.reports.digest.costs import CostSum, Row
from underglass.reports.digest.findings import FindingSum, Group, frame_text, is_users, stacks_of
from underglass.reports.digest.gather import Digest
from underglass.reports.digest.heaps import HeapSum, peak_of
from underglass.reports.digest.names import short_name
from underglass.reports.digest.ranks import Spread
from underglass.reports.digest.sources import Sources
from underglass.reports.massif_chart import overview
from underglass.reports.terminal import BOLD, FAINT, RED, Styled, source_line, table

_WIDEST_NAME = 100
_SPREAD = ["least", "mean", "most", "in rank"]


def summary_lines(digest: Digest, sources: Sources, rows: int) -> list[str]:
    sections = [list(_costs(costs, sources, rows)) for costs in digest.costs.values()]
    if digest.heap:
        sections.append(list(_heap(digest.heap, rows)))
    if digest.findings.ranks:
        sections.append(list(_findings(digest.findings, sources)))
    if digest.activity:
        sections.append(list(digest.activity.lines(rows)))
    return [line for section in sections for line in ("", *section)][1:]


def change_lines(comparisons: Sequence[Comparison], rows: int) -> list[str]:
    """What grew most and what shrank most."""
    lines: list[str] = []
    for total, subject, changes in comparisons:
        text = f"{total.name}: {total.old:,} -> {total.new:,} ({total.growth:+,}, {total.percent})"
        shown = [it for it in changes[:rows] if it.growth > 0]
        shown += [it for it in changes[-rows:] if it.growth < 0]
        cells = [
            [f"{it.growth:+,}", it.percent, f"{it.old:,}", f"{it.new:,}", _name(it.name)] for it in shown
        ]
        lines += ["", Styled.of(text, RED if total.growth > 0 else BOLD)]
        lines += table(["change", "", "old", "new", subject], cells)
    return lines[1:]


def finding_lines(group: Group, sources: Sources) -> Iterator[str]:
    """Its stacks, each with the first line that is the user's own."""
    for text, stack in stacks_of(group.first):
        yield from [f" {text}"] * bool(text)
        has_source = False
        for depth, frame in enumerate(stack):
            line = f"   {'by' if depth else 'at'} {frame_text(frame)}"
            yield line if is_users(frame) else Styled.of(line, FAINT)
            wants_source = is_users(frame) and not has_source
            if wants_source and (code := source_line(sources.find(frame.path), frame.line)):
                has_source = True
                yield Styled.of(f"{frame.line:>10} | {code}", BOLD)


def _costs(costs: CostSum, sources: Sources, rows: int) -> Iterator[str]:
    at, totals = costs.chosen, costs.totals
    yield _title(costs.tool, costs.command, costs.ranks)
    yield ", ".join(f"{total:,} {event}" for event, total in zip(costs.events, totals, strict=True))
    yield from _spread(costs.event, costs.spread, costs.ranks)

    def figures(value: int) -> list[str]:
        return [f"{value / (totals[at] or 1):.1%}", f"{value:,}"]

    has_calls, has_ranks = bool(costs.calls), costs.ranks > 1

    def function_cells(row: Row) -> list[str]:
        cells = figures(row.own[at])
        if has_calls:
            cells += [f"{row.inclusive[at]:,}", f"{row.calls:,}"]
        if has_ranks:
            least, mean, most, rank = costs.spreads[row.function].figures(costs.ranks)
            cells += [f"{least:,}", f"{mean:,}", f"{most:,}", rank]
        return [*cells, _name(row.function.name)]

    def line_cells(file: str, line: int) -> list[str]:
        text = f"{os.path.basename(file)}:{line}  {source_line(sources.find(file), line)}"
        return [*figures(costs.lines[file, line][at]), text.rstrip()]

    heading = ["share", costs.event, *["inclusive", "calls"] * has_calls, *_SPREAD * has_ranks, "function"]
    yield from table(heading, [function_cells(row) for row in costs.rows()[:rows]])
    places = nlargest(rows, (it for it in costs.lines if it[1]), key=lambda it: costs.lines[it][at])
    yield from table(["share", costs.event, "line"], [line_cells(*place) for place in places])


def _heap(heap: HeapSum, rows: int) -> Iterator[str]:
    yield _title("massif", heap.highest.command, heap.ranks)
    if heap.ranks > 1:
        yield from _spread("peak bytes", heap.spread, heap.ranks)
        held = heap.by_function().most_common(rows)
        cells = [[f"{size / (heap.peaks.bytes or 1):.1%}", f"{size:,}", _name(name)] for name, size in held]
        yield from table(["share", "bytes", "function, with its callees, at the peaks"], cells)
        yield from ("", Styled.of(f"rank {heap.spread.rank}", BOLD))
    peak = peak_of(heap.highest)
    marked = [it._replace(is_peak=it is peak and it.size > 0) for it in heap.highest.snapshots]
    yield from overview(heap.highest._replace(snapshots=marked))


def _findings(findings: FindingSum, sources: Sources) -> Iterator[str]:
    groups = findings.groups()
    for group in groups:
        yield Styled.of(group.headline, RED if group.is_error else BOLD)
        yield from [f" {text}" for text in [findings.occurrence(group)] if text]
        yield from finding_lines(group, sources)
        yield ""
    count = f"{len(groups):,} distinct finding{'s' * (len(groups) > 1)}" if groups else "no findings"
    ranks = f" in {len(findings.ranks):,} ranks" * (len(findings.ranks) > 1)
    yield Styled.of(f"{', '.join(findings.commands)}: {count}{ranks}", BOLD)


def _title(tool: str, command: str, ranks: int) -> str:
    text = f"{tool}: {command}" if command else tool
    return Styled.of(f"{text} (the sum of {ranks:,} ranks)" if ranks > 1 else text, BOLD)


def _spread(what: str, spread: Spread, ranks: int) -> Iterator[str]:
    if ranks > 1:
        least, mean, most, rank = spread.figures(ranks)
        yield f"{what} in a rank: least {least:,}, mean {mean:,}, most {most:,} in rank {rank}"


def _name(name: str) -> str:
    """A long one loses its middle, since a call site ends with its line."""
    name = short_name(printable(name))
    return name if len(name) <= _WIDEST_NAME else f"{name[: _WIDEST_NAME - 31]}…{name[-30:]}"
