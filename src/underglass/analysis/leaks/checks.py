"""One leak check: the scan, its loss records and their report."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from underglass import GuestProcess
from underglass.analysis.errors.stacks import Stacks
from underglass.analysis.leaks import layouts
from underglass.analysis.leaks.layouts import HEURISTICS, KINDS, LeakRegion, LeakResult, LossRecord
from underglass.analysis.leaks.options import LeakOptions
from underglass.linux import proc
from underglass.reports.findings import Amount, Finding, Leak, LeakDetails, LeakSummary

Key = tuple[str, object]  # a kind, and what tells its stack from others

_IS_NEWS: dict[str, Callable[[Leak, Leak], bool]] = {
    "added": lambda now, old: any(figure > earlier for figure, earlier in zip(now[1:], old[1:], strict=True)),
    "changed": lambda now, old: now != old,
    "new": lambda now, old: not old.blocks,
}


def _regions(mappings: list[proc.Mapping]) -> Iterator[LeakRegion]:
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


class Check:
    """Making one scans the process. `totals` has an Amount for each kind, once `report` has run."""

    def __init__(self, process: GuestProcess, stacks: Stacks, options: LeakOptions) -> None:
        self._report, self._stacks, self._options = process.report, stacks, options
        self._thread = thread.number if (thread := process.thread) else 1
        self.totals = dict.fromkeys(LeakSummary._fields, Amount())
        result, self._records = self._scan(process)
        found = zip(HEURISTICS, result.heuristic_bytes[1:], result.heuristic_blocks[1:], strict=True)
        self._heuristics = {name: Amount(size, blocks) for name, size, blocks in found if blocks}

    def _scan(self, process: GuestProcess) -> tuple[LeakResult, dict[Key, tuple[Leak, int]]]:
        regions = list(_regions(process.mappings()))
        process.write(process.call("ug_leaks_prepare", len(regions)), b"".join(map(bytes, regions)))
        chosen = self._options.leak_check_heuristics
        heuristics = sum(1 << bit for bit, name in enumerate(HEURISTICS, layouts.BY_STRING) if name in chosen)
        is_resident = proc.fields(process.pid).get("VmSwap", "").split()[:1] == ["0"]
        answer = process.call("ug_leaks_scan", heuristics, is_resident)
        result = LeakResult.from_buffer_copy(process.read(answer, LeakResult.SIZE))
        data = process.read(result.records, result.count * LossRecord.SIZE)
        process.call("ug_leaks_release")
        records: dict[Key, tuple[Leak, int]] = {}
        depth = self._options.leak_resolution
        for row in (LossRecord * result.count).from_buffer_copy(data):
            kind = KINDS[row.kind]
            key = kind, tuple(self._stacks.addresses(row.stack)[:depth]) if depth else row.stack
            (_, size, blocks, indirect), stack = records.get(key) or (Leak(kind, 0, 0), row.stack)
            leak = Leak(kind, size + row.bytes, blocks + row.blocks, indirect + row.indirect_bytes)
            records[key] = leak, stack
        return result, records

    def report(self, is_full: bool, changes: str | None, last: "Check | None") -> None:
        """A summary alone, or with the records. `changes` is as for `Leaks.check`, since `last`."""
        earlier = last._records if last and changes else {}
        gone = {key: (Leak(key[0], 0, 0), stack) for key, (_, stack) in earlier.items()}
        records = sorted(
            (gone | self._records).items(),
            key=lambda it: (it[1][0].bytes + it[1][0].indirect_bytes, KINDS.index(it[0][0]), it[1][0].blocks),
        )
        hideable = {kind: self._report.may_suppress("Leak", f"match-leak-kinds: {kind}") for kind in KINDS}
        for number, (key, (leak, stack)) in enumerate(records, 1):
            old = (earlier[key][0] if key in earlier else Leak(leak.kind, 0, 0)) if changes else None
            is_news = is_full and (not (changes and old) or _IS_NEWS[changes](leak, old))
            shown = is_news and leak.kind in self._options.show_leak_kinds
            counted = is_news and leak.kind in self._options.errors_for_leak_kinds
            kind = leak.kind
            if shown or counted or hideable[kind]:
                named = self._stacks.named(stack)
                finding = Finding.of_leak(leak, named, number, len(records), self._thread, old)
                if self._report.is_suppressed(self._report.add(finding, shown=shown, counted=counted)):
                    kind = "suppressed"
            self.totals[kind] = _plus(self.totals[kind], leak.bytes, leak.blocks)
        before = (last.totals | last._heuristics if last else {}) if changes else None
        details = LeakDetails(self._heuristics, before)
        self._report.leak_summary(LeakSummary(**self.totals), self._advice(is_full), details)

    def _advice(self, is_full: bool) -> list[str]:
        if not is_full:
            return ["Rerun with --leak-check=full to see details of leaked memory"]
        if self.totals["reachable"].blocks and "reachable" not in self._options.show_leak_kinds:
            return [
                "Reachable blocks (those to which a pointer was found) are not shown.",
                "To see them, rerun with: --leak-check=full --show-leak-kinds=all",
            ]
        return []
