"""A profile of the heap over time, and the file that ms_print reads."""

from collections.abc import Iterator
from typing import NamedTuple

from underglass.errors import printable
from underglass.reports.findings import StackFrame
from underglass.reports.saving import save

_RULE = "#-----------"


class HeapNode(NamedTuple):
    """A frame, the bytes allocated through it, and its callers. The root stands for the allocator."""

    bytes: int
    label: str
    children: tuple["HeapNode", ...] = ()


class Snapshot(NamedTuple):
    """`heap` is the bytes asked for, and `extra` their overhead. Only a detailed one has a tree."""

    time: int
    heap: int
    extra: int
    stacks: int
    tree: HeapNode | None = None
    is_peak: bool = False

    @property
    def size(self) -> int:
        return self.heap + self.extra + self.stacks


class HeapProfile(NamedTuple):
    """`time_unit` is "i" for instructions, "ms", or "B" for bytes allocated and freed."""

    command: str
    time_unit: str
    snapshots: list[Snapshot]

    @property
    def marked_peak(self) -> Snapshot | None:
        return next((each for each in self.snapshots if each.is_peak), None)


def label_of(frame: StackFrame) -> str:
    return f"0x{frame.address:X}: {frame.function or '???'}{frame.place}"


def below_threshold(size: int, places: int, threshold: float) -> HeapNode:
    count = "1 place," if places == 1 else f"{places} places, all"
    return HeapNode(size, f"in {count} below massif's threshold ({threshold:.2f}%)")


def write_heap_profile(profile: HeapProfile, options: str, path: str) -> None:
    save(path, (f"{printable(line)}\n" for line in _lines(profile, options)), "--massif-out-file")


def _lines(profile: HeapProfile, options: str) -> Iterator[str]:
    yield from (f"desc: {options or '(none)'}", f"cmd: {profile.command}", f"time_unit: {profile.time_unit}")
    for number, (time, heap, extra, stacks, tree, is_peak) in enumerate(profile.snapshots):
        yield from (_RULE, f"snapshot={number}", _RULE, f"time={time}", f"mem_heap_B={heap}")
        yield from (f"mem_heap_extra_B={extra}", f"mem_stacks_B={stacks}")
        yield f"heap_tree={'peak' if is_peak else 'detailed' if tree else 'empty'}"
        waiting = [(0, tree)] if tree else []
        while waiting:
            depth, node = waiting.pop()
            yield f"{' ' * depth}n{len(node.children)}: {node.bytes} {node.label}"
            waiting += [(depth + 1, child) for child in reversed(node.children)]
