"""Where a source line is reached from another. Addresses are link addresses."""

from collections.abc import Iterator

from underglass.dwarf.info import DebugInfo
from underglass.patch.routines import Routine, Routines
from underglass.x86.flow import CALLS, Flow


def line_starts(info: DebugInfo, routines: Routines, path: str, line: int) -> Iterator[int]:
    """Of a line's statements, the first in each block, unless only the same line leads to it."""
    starts = [each for each in info.line_addresses(path, line) if routines.is_code(each)]
    for address in starts:
        routine = routines.at(address)
        if (index := routine.index(address)) is None:
            continue
        first = _block_start(routine, index)
        if any(routine.starts[first] <= each < address for each in starts):
            continue
        before = routine.sources.get(index, []) + [index - 1] * routine.is_reached_from_above(index)
        places = (info.frames(routine.starts[each]) for each in before)
        is_inside = all(frames and frames[0].line == line for frames in places)
        # A branch from further on repeats the line, as when it is the whole body of a loop.
        if not (before and is_inside and max(before) < index) or routines.references.is_taken(address):
            yield address


def _block_start(routine: Routine, index: int) -> int:
    while index and index not in routine.sources and routine.flows[index - 1] in (Flow.NEXT, *CALLS):
        if routine.flows[index - 1] == Flow.NEXT and routine.is_pinned(index):
            break
        index -= 1
    return index
