"""Files and directories of them, read one at a time into a digest."""

import os
from collections.abc import Sequence

from underglass.errors import InputError, warn
from underglass.reports.activity import Activity
from underglass.reports.digest.costs import CostSum
from underglass.reports.digest.findings import FindingSum
from underglass.reports.digest.heaps import HeapSum
from underglass.reports.digest.ranks import declared_rank, natural_order, ranks_by_name
from underglass.reports.massif import HeapProfile
from underglass.reports.readers.checks import Check
from underglass.reports.readers.files import ForeignFile
from underglass.reports.readers.formats import read

_FOREIGN_NAMED = 5


class Digest:
    """`costs` has a sum for each tool and set of events. `left_out` says why each damaged file was."""

    def __init__(self, event: str | None) -> None:
        self.costs: dict[tuple[str, tuple[str, ...]], CostSum] = {}
        self.heap: HeapSum | None = None
        self.activity: Activity | None = None
        self.findings = FindingSum()
        self.paths: list[str] = []
        self.traces: list[str] = []
        self.left_out: list[str] = []
        self._event = event

    def add(self, path: str, rank: str) -> None:
        """All of the file, or with an InputError none of it."""
        for run in read(path):
            if isinstance(run, Check):
                self.findings.add(run, declared_rank(run.variables) or rank)
            elif isinstance(run, Activity):
                self.activity = self.activity.merged(run) if self.activity else run
            elif isinstance(run, HeapProfile):
                self.heap = self.heap or HeapSum(run)
                self.heap.add(run, rank)
            else:
                key = run.tool, run.events
                if key not in self.costs:
                    self.costs[key] = CostSum(run, self._event)
                self.costs[key].add(run, rank)
                if run.tool == "trace":
                    self.traces.append(path)
        self.paths.append(path)


def gather(paths: Sequence[str], event: str | None = None) -> Digest:
    """A bad file is an InputError if it is named, and a warning if it is found in a directory."""
    digest, ranks = Digest(event), ranks_by_name(paths)
    for path in paths:
        if os.path.isdir(path):
            _add_directory(digest, path)
        else:
            digest.add(path, ranks[path])
    for costs in digest.costs.values():
        costs.finish()
    known = dict.fromkeys(name for costs in digest.costs.values() for name in costs.events)
    if event and event not in known:
        remedy = f"choose one of {', '.join(known)}" if known else "leave --event out"
        raise InputError(f"no profile counts the event '{event}'; {remedy}")
    return digest


def _add_directory(digest: Digest, directory: str) -> None:
    try:
        names = sorted((it.name for it in os.scandir(directory) if it.is_file()), key=natural_order)
    except OSError as error:
        raise InputError(f"cannot list {directory}: {error.strerror}; name its files instead") from None
    before, foreign, ranks = len(digest.paths), [], ranks_by_name(names)
    for name in names:
        try:
            digest.add(os.path.join(directory, name), ranks[name])
        except ForeignFile:
            foreign.append(name)
        except InputError as error:
            digest.left_out.append(str(error))
            warn(f"left out {error}")
    if foreign:
        more = f" and {len(foreign) - _FOREIGN_NAMED:,} more" * (len(foreign) > _FOREIGN_NAMED)
        warn(
            f"{directory}: left out what no report is made from: {', '.join(foreign[:_FOREIGN_NAMED])}{more}"
        )
    if len(digest.paths) == before:
        raise InputError(
            f"{directory} holds no whole output of a tool; name the directory that a run wrote to"
        )
