"""Turns stacks into trees of call paths. Only the frames that will be shown get names."""

from collections import defaultdict
from functools import cache

from underglass import GuestProcess
from underglass.analysis.errors.stacks import Stacks
from underglass.reports.findings import BELOW_MAIN, Stack, StackFrame
from underglass.reports.frames import ends_stack, plain_name
from underglass.reports.massif import HeapNode, below_threshold, label_of
from underglass.reports.wildcards import matches
from underglass.tools.massif.options import Settings

Entry = tuple[int, int, list[int]]  # bytes, a stack's id, and its addresses outside the allocator

_OPERATORS = ("_Znwm", "_Znam")  # new and new[]
_ROOTS = {
    False: "(heap allocation functions) malloc/new/new[], --alloc-fns, etc.",
    True: "(page allocation syscalls) mmap/mremap/brk, --alloc-fns, etc.",
}


class CallPaths:
    def __init__(self, process: GuestProcess, stacks: Stacks, settings: Settings) -> None:
        self._stacks, self._settings = stacks, settings
        self._shows_below_main = process.report.log.options.show_below_main
        self._addresses = cache(self._outside_allocator)
        self._allocators: dict[int, bool] = {}

    def is_ignored(self, stack: int) -> bool:
        addresses = self._outside_allocator(stack)
        frames = self._top_frames(stack, addresses[0]) if addresses else ()
        return any(_is_named(frame, self._settings.ignore_fn) for frame in frames)

    def tree(self, shares: list[tuple[int, int]], total: int) -> HeapNode:
        """From stacks' ids with their bytes. `total` is what the threshold is a percentage of."""
        entries = [(size, stack, self._addresses(stack)) for stack, size in shares]
        children = self._callers(entries, 0, 0, total * self._settings.threshold / 100)
        return HeapNode(sum(size for _, size in shares), _ROOTS[self._settings.pages_as_heap], children)

    def _outside_allocator(self, stack: int) -> list[int]:
        addresses = self._stacks.addresses(stack)
        start = 0 if self._settings.pages_as_heap else 1
        while start + 1 < len(addresses) and self._is_allocator(stack, addresses[start]):
            start += 1
        return addresses[start:]

    def _is_allocator(self, stack: int, address: int) -> bool:
        if address not in self._allocators:
            patterns = self._settings.alloc_fn
            found = self._stacks.symbol_at(stack, address).startswith(_OPERATORS)
            if patterns and not found:
                found = _is_named(self._stacks.frames_at(stack, address)[-1], patterns)
            self._allocators[address] = found
        return self._allocators[address]

    def _top_frames(self, stack: int, address: int) -> Stack:
        frames = self._stacks.frames_at(stack, address)
        while len(frames) > 1 and _is_named(frames[0], self._settings.alloc_fn):
            frames = frames[1:]
        return frames

    def _callers(self, entries: list[Entry], index: int, depth: int, least: float) -> tuple[HeapNode, ...]:
        """The nodes for the entries' addresses at `index`, below `depth` frames."""
        groups: dict[int, list[Entry]] = defaultdict(list)
        for entry in entries:
            _, _, addresses = entry
            groups[addresses[index] if index < len(addresses) else 0].append(entry)  # 0 past its end
        if depth >= self._settings.depth or (index and list(groups) == [0]):
            return ()
        sizes = sorted(((sum(it[0] for it in group), at) for at, group in groups.items()), reverse=True)
        nodes = [self._node(groups[at], size, at, index, depth, least) for size, at in sizes if size >= least]
        if small := [size for size, _ in sizes if size < least]:
            nodes.append(below_threshold(sum(small), len(small), self._settings.threshold))
        return tuple(nodes)

    def _node(
        self, group: list[Entry], size: int, address: int, index: int, depth: int, least: float
    ) -> HeapNode:
        name = self._stacks.frames_at if index else self._top_frames
        frames = name(group[0][1], address)[: self._settings.depth - depth]
        is_last = not address or (ends_stack(frames[-1]) and not self._shows_below_main)
        if address and is_last and plain_name(frames[-1].mangled or "") != "main":
            frames = (*frames[:-1], frames[-1]._replace(function=BELOW_MAIN))
        children = () if is_last else self._callers(group, index + 1, depth + len(frames), least)
        for frame in reversed(frames):
            children = (HeapNode(size, label_of(frame), children),)
        return children[0]


def _is_named(frame: StackFrame, patterns: tuple[str, ...]) -> bool:
    names = frame.function or "", plain_name(frame.mangled or "")
    return any(matches(pattern, name) for pattern in patterns for name in names)
