"""A profile of the heap over time, and the file that ms_print reads."""

from collections.abc import Iterator
from typing import NamedTuple

from underglass.errors import UnderglassError, printable
from underglass.reports.findings import StackFrame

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


class HeapProfile(NamedTuple):
    """`time_unit` is "i" for instructions, "ms", or "B" for bytes allocated and freed."""

    command: str
    time_unit: str
    snapshots: list[Snapshot]


def label_of(frame: StackFrame) -> str:
    place = f" ({frame.file}:{frame.line})" if frame.file else f" (in {frame.object})" * bool(frame.object)
    return f"0x{frame.address:X}: {frame.function or '???'}{place}"


def below_threshold(size: int, places: int, threshold: float) -> HeapNode:
    count = "1 place," if places == 1 else f"{places} places, all"
    return HeapNode(size, f"in {count} below massif's threshold ({threshold:.2f}%)")


def write_heap_profile(profile: HeapProfile, options: str, path: str) -> None:
    """UnderglassError if the file cannot be written."""
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(f"{printable(line)}\n" for line in _lines(profile, options))
    except OSError as error:
        raise UnderglassError(
            f"cannot write {path}: {error.strerror}; name another file with --massif-out-file"
        ) from None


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
