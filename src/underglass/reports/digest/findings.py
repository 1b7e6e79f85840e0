"""Each distinct finding once, with the ranks that saw it."""

import re
from collections.abc import Iterator

from underglass.reports.digest.ranks import rank_list
from underglass.reports.findings import LEAK_KINDS, Finding, Stack, StackFrame, is_system_path
from underglass.reports.readers.checks import Check

_CALLS_COMPARED = 4
_FIGURES = re.compile(r"0x[0-9A-Fa-f]+|(?<!size )(?<!signal )\b\d[\d,]*")
_PAGE = 4096  # a module moves by whole pages


class Group:
    """`first` stands for all. `count` and the leaked `bytes` and `blocks` are sums."""

    def __init__(self, tool: str, first: Finding) -> None:
        self.tool, self.first = tool, first
        self.count = self.bytes = self.blocks = 0
        self.seen_by = 0  # a bit for each run

    @property
    def headline(self) -> str:
        if leak := self.first.leak:
            state = LEAK_KINDS.get(leak.kind, leak.kind)
            return f"{self.bytes:,} bytes in {self.blocks:,} blocks are {state}"
        return self.first.headline

    @property
    def is_error(self) -> bool:
        """Memory that can still be reached is no error."""
        return not self.first.leak or self.first.leak.kind != "reachable"

    @property
    def culprit(self) -> StackFrame:
        """The innermost frame in the user's own source, or the nearest thing to it."""
        stack = self.first.stack or (StackFrame(0),)
        return max(stack, key=lambda it: (is_users(it), bool(it.path), bool(it.function)))


class FindingSum:
    def __init__(self) -> None:
        self.ranks: list[str] = []
        self.commands: dict[str, str] = {}  # the first of each tool
        self._groups: dict[object, Group] = {}

    def add(self, check: Check, rank: str) -> None:
        self.commands.setdefault(check.tool, check.command)
        for finding in check.findings:
            key = (check.tool, *identity(finding))
            group = self._groups.get(key) or self._groups.setdefault(key, Group(check.tool, finding))
            group.count += finding.count
            group.seen_by |= 1 << len(self.ranks)
            if finding.leak:
                group.bytes += finding.leak.all_bytes
                group.blocks += finding.leak.blocks
        self.ranks.append(rank)

    def groups(self) -> list[Group]:
        """Errors in the order that they came, then leaks from the largest."""
        return sorted(self._groups.values(), key=lambda it: (not it.is_error, bool(it.first.leak), -it.bytes))

    def ranks_of(self, group: Group) -> list[str]:
        bits = f"{group.seen_by:b}"[::-1]
        return [self.ranks[found.start()] for found in re.finditer("1", bits)]

    def occurrence(self, group: Group) -> str:
        """Such as "6 times, in 2 of 4 ranks: 0, 3". Empty if it was once, in the only run."""
        parts = [f"{group.count:,} times"] * (group.count > 1 and not group.first.leak)
        if len(self.ranks) > 1:
            ranks = self.ranks_of(group)
            parts.append(f"in {len(ranks):,} of {len(self.ranks):,} ranks: {rank_list(ranks)}")
        return ", ".join(parts)


def identity(finding: Finding, with_lines: bool = True) -> tuple[str, ...]:
    """The same wherever the modules were loaded. Without lines, also after most edits of the source."""
    calls = [frame for frame in finding.stack if not frame.inlined]
    wording = "" if finding.leak else _FIGURES.sub("", finding.headline)
    places = (_place(it, with_lines) for it in (calls if finding.leak else calls[:_CALLS_COMPARED]))
    return (finding.kind, wording, *places)


def _place(frame: StackFrame, with_lines: bool) -> str:
    module = (frame.object or "").rpartition("/")[2]
    if not with_lines:
        return frame.function or module
    if frame.line:
        return f"{frame.function} {frame.file}:{frame.line}"
    return f"{module} {frame.address % _PAGE}"


def is_users(frame: StackFrame) -> bool:
    return bool(frame.path and not is_system_path(frame.path) and not is_system_path(frame.object or ""))


def frame_text(frame: StackFrame) -> str:
    return f"{frame.function or hex(frame.address)}{frame.place}"


def stacks_of(finding: Finding) -> Iterator[tuple[str, Stack]]:
    """Each stack with the text that leads to it. Either may be empty."""
    yield finding.remark or "", finding.stack
    yield from ((note.text, note.stack) for note in finding.notes)
