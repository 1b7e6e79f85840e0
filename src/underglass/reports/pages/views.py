"""A digest as the data of a page. Each view is drawn by the script that its `kind` names.

What comes in thousands is a list, not an object, and the script that takes it apart names its items.
"""

import os
from collections import defaultdict
from collections.abc import Sequence

from underglass.errors import printable
from underglass.reports.activity import Activity
from underglass.reports.callgrind import Function
from underglass.reports.digest.changes import Comparison
from underglass.reports.digest.costs import CostSum
from underglass.reports.digest.findings import FindingSum, is_users, stacks_of
from underglass.reports.digest.flames import Flame, cost_flame
from underglass.reports.digest.gather import Digest
from underglass.reports.digest.heaps import HeapSum, SiteTree, peak_of, split_site
from underglass.reports.digest.names import is_recursive, short_name, without_level
from underglass.reports.digest.sources import Sources
from underglass.reports.findings import StackFrame
from underglass.reports.pages.excerpts import Excerpts
from underglass.reports.profile import Costs, accumulate

_FINEST = 1e-4
_Json = dict[str, object]


def page_data(digest: Digest, changes: Sequence[Comparison], sources: Sources) -> _Json:
    excerpts = Excerpts(sources)
    views = [_changes(changes)] if changes else []
    views += [_findings(digest.findings, excerpts)] if digest.findings.ranks else []
    views += [_heap(digest.heap, excerpts)] if digest.heap else []
    views += [_costs(costs, excerpts) for costs in digest.costs.values()]
    views += [_activity(digest.activity)] if digest.activity else []
    return {"views": views, "files": excerpts.files(), "leftOut": digest.left_out}


def _names(name: str) -> tuple[str, str]:
    """In full, and shorter if it can be."""
    name = printable(name)
    short = short_name(name)
    return name, "" if short == name else short


def _activity(activity: Activity) -> _Json:
    tables = [
        (title, columns, [(*row[:-1], printable(row[-1])) for row in rows])
        for title, columns, rows in activity.tables()
    ]
    return {"kind": "activity", "title": "scope", "command": printable(activity.command), "tables": tables}


def _changes(changes: Sequence[Comparison]) -> _Json:
    comparisons = [
        {"total": total, "subject": subject, "rows": [(*_names(it.name), it.old, it.new) for it in rows]}
        for total, subject, rows in changes
    ]
    return {"kind": "changes", "title": "changes", "comparisons": comparisons}


def _findings(findings: FindingSum, excerpts: Excerpts) -> _Json:
    def frame(it: StackFrame) -> _Json:
        return {
            "names": _names(it.function or hex(it.address)),
            "file": excerpts.want(it.path or "???", it.line),
            "line": it.line,
            "object": it.object,
            "isUsers": is_users(it),
        }

    groups = [
        {
            "kind": group.first.kind,
            "headline": group.headline,
            "isError": group.is_error,
            "occurrence": findings.occurrence(group),
            "culprit": frame(group.culprit),
            "stacks": [(text, list(map(frame, stack))) for text, stack in stacks_of(group.first)],
        }
        for group in findings.groups()
    ]
    return {
        "kind": "findings",
        "title": ", ".join(findings.commands),
        "command": next(iter(findings.commands.values())),
        "ranks": len(findings.ranks),
        "groups": groups,
    }


def _heap(heap: HeapSum, excerpts: Excerpts) -> _Json:
    indices: dict[str, int] = {}

    def box(flame: Flame) -> object:
        return indices.setdefault(flame.name, len(indices)), flame.value, list(map(box, flame.children))

    def site(label: str) -> object:
        _, (file, line) = split_site(label)
        return *_names(label), excerpts.want(file, line), line

    profile = heap.highest
    snapshots = [
        {
            "time": it.time,
            "heap": it.heap,
            "extra": it.extra,
            "stacks": it.stacks,
            "tree": it.tree and box(SiteTree().add(it.tree).flame()),
        }
        for it in profile.snapshots
    ]
    return {
        "kind": "heap",
        "title": "massif",
        "command": profile.command,
        "unit": profile.time_unit,
        "ranks": heap.ranks,
        "spread": heap.spread.figures(heap.ranks),
        "snapshots": snapshots,
        "peak": profile.snapshots.index(peak_of(profile)),
        "peaks": box(heap.peaks.flame()),
        "sites": list(map(site, indices)),
    }


def _costs(costs: CostSum, excerpts: Excerpts) -> _Json:
    rows = costs.rows()
    indices: dict[Function | str, int] = {row.function: at for at, row in enumerate(rows)}
    functions = [
        (
            *_names(row.function.name),
            [(excerpts.want(file, line), line) for file, line in costs.places(row.function)],
            os.path.basename(row.function.object),
            row.calls,
            row.own,
            row.inclusive,
            costs.spreads[row.function].figures(costs.ranks) if costs.ranks > 1 else None,
        )
        for row in rows
    ]
    zeros = (0,) * len(costs.events)
    calls: dict[tuple[int, int], Costs] = {}
    for (caller, callee), figures in costs.calls.items():
        pair = indices[without_level(caller)], indices[without_level(callee)]
        accumulate(calls, pair, (figures[0], *zeros) if is_recursive(caller, callee) else figures)
    lines: defaultdict[int, dict[int, object]] = defaultdict(dict)
    for place in {**costs.lines, **costs.call_lines}:
        if place[1]:
            lines[excerpts.want(*place)][place[1]] = (
                costs.lines.get(place, ()),
                costs.call_lines.get(place, ()),
            )

    def box(flame: Flame) -> object:
        return indices.get(flame.subject, flame.subject), round(flame.value), list(map(box, flame.children))

    return {
        "kind": "costs",
        "title": costs.tool,
        "command": costs.command,
        "events": costs.events,
        "chosen": costs.chosen,
        "totals": costs.totals,
        "ranks": costs.ranks,
        "spread": costs.spread.figures(costs.ranks),
        "functions": functions,
        "calls": [(*pair, figures[0], figures[1:]) for pair, figures in calls.items()],
        "lines": lines,
        "flames": [box(cost_flame(costs, at, _FINEST)) for at in range(len(costs.events))],
    }
