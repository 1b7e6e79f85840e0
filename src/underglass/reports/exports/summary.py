"""A digest, or the changes between two, as text for a terminal."""

import os
from collections.abc import Iterator, Sequence
from heapq import nlargest

from underglass.errors import printable
from underglass.reports.digest.changes import Comparison
from underglass.reports.digest.costs import CostSum
from underglass.reports.digest.findings import FindingSum, Group, frame_text, is_users, stacks_of
from underglass.reports.digest.gather import Digest
from underglass.reports.digest.heaps import HeapSum, peak_of, whole_size
from underglass.reports.digest.names import short_name
from underglass.reports.digest.ranks import Spread
from underglass.reports.digest.sources import Sources
from underglass.reports.massif_chart import overview
from underglass.reports.terminal import BOLD, FAINT, RED, Styled, source_line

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
        shown = [it for it in changes[:rows] if it.growth > 0] + [
            it for it in changes[-rows:] if it.growth < 0
        ]
        table = [
            [f"{it.growth:+,}", it.percent, f"{it.old:,}", f"{it.new:,}", _name(it.name)] for it in shown
        ]
        lines += ["", Styled.of(text, RED if total.growth > 0 else BOLD)]
        lines += _table(["change", "", "old", "new", subject], table)
    return lines[1:]


def finding_lines(group: Group, sources: Sources) -> Iterator[str]:
    """Its stacks, each with the first line that is the user's own."""
    for text, stack in stacks_of(group.first):
        yield from [f" {text}"] * bool(text)
        has_source = False
        for depth, frame in enumerate(stack):
            line = f"   {'by' if depth else 'at'} {frame_text(frame)}"
            yield line if is_users(frame) else Styled.of(line, FAINT)
            if (
                not has_source
                and is_users(frame)
                and (code := source_line(sources.find(frame.path), frame.line))
            ):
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
    table = [
        figures(row.own[at])
        + [f"{row.inclusive[at]:,}", f"{row.calls:,}"] * has_calls
        + [
            f"{it:,}" if isinstance(it, int) else it
            for it in costs.spreads[row.function].figures(costs.ranks)
        ]
        * has_ranks
        + [_name(row.function.name)]
        for row in costs.rows()[:rows]
    ]
    heading = ["share", costs.event, *["inclusive", "calls"] * has_calls, *_SPREAD * has_ranks, "function"]
    yield from _table(heading, table)
    lines = nlargest(rows, (it for it in costs.lines.items() if it[0][1]), key=lambda it: it[1][at])
    table = [
        [
            *figures(it[at]),
            f"{os.path.basename(file)}:{line}  {source_line(sources.find(file), line)}".rstrip(),
        ]
        for (file, line), it in lines
    ]
    yield from _table(["share", costs.event, "line"], table)


def _heap(heap: HeapSum, rows: int) -> Iterator[str]:
    yield _title("massif", heap.highest.command, heap.ranks)
    if heap.ranks > 1:
        yield from _spread("peak bytes", heap.spread, heap.ranks)
        held = heap.by_function().most_common(rows)
        table = [[f"{size / (heap.peaks.bytes or 1):.1%}", f"{size:,}", _name(name)] for name, size in held]
        yield from _table(["share", "bytes", "function, with its callees, at the peaks"], table)
        yield from ("", Styled.of(f"rank {heap.spread.rank}", BOLD))
    peak = peak_of(heap.highest)
    marked = [it._replace(is_peak=it is peak and whole_size(it) > 0) for it in heap.highest.snapshots]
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
    return Styled.of(
        tool + f": {command}" * bool(command) + f" (the sum of {ranks:,} ranks)" * (ranks > 1), BOLD
    )


def _spread(what: str, spread: Spread, ranks: int) -> list[str]:
    return [
        "{} in a rank: least {:,}, mean {:,}, most {:,} in rank {}".format(what, *spread.figures(ranks))
    ] * (ranks > 1)


def _name(name: str) -> str:
    """A long one loses its middle, since a call site ends with its line."""
    name = short_name(printable(name))
    return name if len(name) <= _WIDEST_NAME else f"{name[: _WIDEST_NAME - 31]}…{name[-30:]}"


def _table(heading: list[str], rows: list[list[str]]) -> list[str]:
    """All columns but the last are set to the right."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    first, *body = ("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in (heading, *rows))
    return ["", Styled.of(first, BOLD), *body] if body else []
