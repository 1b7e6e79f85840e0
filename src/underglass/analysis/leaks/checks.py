"""One leak check: what to scan, the loss records and their report. It knows nothing of the engine."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Generic, TypeVar

from underglass.analysis.leaks import layouts
from underglass.analysis.leaks.layouts import HEURISTICS, KINDS, LeakRegion, LeakResult, LossRecord
from underglass.analysis.leaks.options import LeakOptions
from underglass.linux import proc
from underglass.reports.findings import Amount, Finding, Leak, LeakDetails, LeakSummary, Stack
from underglass.reports.report import Report

StackKey = TypeVar("StackKey")

_IS_NEWS: dict[str, Callable[[Leak, Leak], bool]] = {
    "added": lambda now, old: any(figure > earlier for figure, earlier in zip(now[1:], old[1:], strict=True)),
    "changed": lambda now, old: now != old,
    "new": lambda now, old: not old.blocks,
}


def regions_of(mappings: list[proc.Mapping]) -> Iterator[LeakRegion]:
    """To read a device can hang, or have effects."""
    # What is made read-only after start-up lies just below its file's data. A static libc has pointers there.
    sealed = {
        one.start
        for one, above in pairwise(mappings)
        if one.inode and (one.inode, one.end) == (above.inode, above.start)
        if (one.permissions, above.permissions) == ("r--p", "rw-p")
    }
    for below, mapping in pairwise([proc.Mapping(0, 0, "", 0, 0, "", False), *mappings]):
        path, permissions = mapping.path, mapping.permissions
        is_device = path.startswith("/dev/") and not path.startswith(("/dev/zero", "/dev/shm/"))
        is_guarded = below.end == mapping.start and below.permissions == "---p" and not mapping.inode
        flags = {
            layouts.REGION_ROOT: (permissions.startswith("rw") or mapping.start in sealed) and not is_device,
            layouts.REGION_STACK: path == "[stack]" or is_guarded,
            layouts.REGION_FILE: bool(mapping.inode) and permissions[0] == "r" and not is_device,
            layouts.REGION_CODE: "x" in permissions,
        }
        yield LeakRegion(mapping.start, mapping.end, sum(flag for flag, holds in flags.items() if holds))


def _plus(one: Amount, size: int, blocks: int) -> Amount:
    return Amount(one.bytes + size, one.blocks + blocks)


def heuristic_bits(options: LeakOptions) -> int:
    chosen = options.leak_check_heuristics
    return sum(1 << bit for bit, name in enumerate(HEURISTICS, layouts.BY_STRING) if name in chosen)


class Scan(Generic[StackKey]):
    """What classify.h has found. Each row comes with a key for its stack, and rows with equal keys merge."""

    def __init__(self, result: LeakResult, rows: Iterable[tuple[LossRecord, StackKey]]) -> None:
        found = zip(HEURISTICS, result.heuristic_bytes[1:], result.heuristic_blocks[1:], strict=True)
        self.heuristics = {name: Amount(size, blocks) for name, size, blocks in found if blocks}
        self.records: dict[tuple[str, StackKey], Leak] = {}
        for row, stack in rows:
            kind = KINDS[row.kind]
            _, size, blocks, indirect = self.records.get((kind, stack)) or Leak(kind, 0, 0)
            leak = Leak(kind, size + row.bytes, blocks + row.blocks, indirect + row.indirect_bytes)
            self.records[kind, stack] = leak


class Check(Generic[StackKey]):
    """`totals` has an Amount for each kind, once `report` has run."""

    def __init__(
        self,
        scan: Scan[StackKey],
        named: Callable[[StackKey], Stack],
        report: Report,
        options: LeakOptions,
        thread: int = 1,
    ) -> None:
        self._records, self._heuristics = scan.records, scan.heuristics
        self._named, self._report, self._options, self._thread = named, report, options, thread
        self.totals = dict.fromkeys(LeakSummary._fields, Amount())

    def report(self, is_full: bool, changes: str | None, last: "Check[StackKey] | None") -> None:
        """A summary alone, or with the records. `changes` is as for `Leaks.check`, since `last`."""
        earlier = last._records if last and changes else {}
        gone = {key: Leak(key[0], 0, 0) for key in earlier}
        records = sorted(
            (gone | self._records).items(),
            key=lambda it: (it[1].bytes + it[1].indirect_bytes, KINDS.index(it[0][0]), it[1].blocks),
        )
        hideable = {kind: self._report.may_suppress("Leak", f"match-leak-kinds: {kind}") for kind in KINDS}
        for number, (key, leak) in enumerate(records, 1):
            old = earlier.get(key, Leak(leak.kind, 0, 0)) if changes else None
            is_news = is_full and (not (changes and old) or self.is_news(changes, key, old))
            shown = is_news and leak.kind in self._options.show_leak_kinds
            counted = is_news and leak.kind in self._options.errors_for_leak_kinds
            kind = leak.kind
            if shown or counted or hideable[kind]:
                named = self._named(key[1])
                finding = Finding.of_leak(leak, named, number, len(records), self._thread, old)
                if self._report.is_suppressed(self._report.add(finding, shown=shown, counted=counted)):
                    kind = "suppressed"
            self.totals[kind] = _plus(self.totals[kind], leak.bytes, leak.blocks)
        before = (last.totals | last._heuristics if last else {}) if changes else None
        details = LeakDetails(self._heuristics, before, "possible" in self._options.errors_for_leak_kinds)
        self._report.leak_summary(LeakSummary(**self.totals), self.advice(is_full), details)

    def is_news(self, changes: str, key: tuple[str, StackKey], old: Leak) -> bool:
        return _IS_NEWS[changes](self._records.get(key, Leak(old.kind, 0, 0)), old)

    def advice(self, is_full: bool) -> list[str]:
        if not is_full:
            return ["Rerun with --leak-check=full to see details of leaked memory"]
        if self.totals["reachable"].blocks and "reachable" not in self._options.show_leak_kinds:
            return [
                "Reachable blocks (those to which a pointer was found) are not shown.",
                "To see them, rerun with: --leak-check=full --show-leak-kinds=all",
            ]
        return []
