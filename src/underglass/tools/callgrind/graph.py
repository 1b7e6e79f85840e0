"""Makes a call profile from the counters of blocks and the arcs that helpers kept."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from underglass import Count, GuestProcess, GuestThread
from underglass.analysis.caches.atlas import Atlas, Atlases
from underglass.analysis.caches.costs import by_module, costs_by_position, picker
from underglass.reports.callgrind import CallProfile, Function, Position, Style
from underglass.tools.callgrind.layouts import Arc, Key

_SITE, _TARGET, _CALLS = Key.offset("site") // 8, Key.offset("target") // 8, Arc.offset("calls") // 8
_COSTS = Arc.SIZE // 8


class Taken(NamedTuple):
    """What threads have counted since the last time. An arc is the words of an Arc and its rows."""

    counts: Iterable[Count]
    arcs: list[Sequence[int]]


def take(process: GuestProcess, thread: GuestThread | None, width: int) -> Taken:
    """Of one thread or of all. They start again from zero."""
    start, length = process.call("ug_take_arcs", thread.local if thread else 0), _COSTS + 2 * width
    count = int.from_bytes(process.read(start, 8), "little")
    words = array("Q", process.read(start + 8, 8 * length * count))
    arcs: list[Sequence[int]] = [words[at : at + length] for at in range(0, len(words), length)]
    return Taken(process.counts(thread, reset=True), arcs)


def _functions(atlas: Atlas, starts: Iterable[int]) -> dict[int, Function]:
    """Of one module, by where they start. One with no name goes by that address."""
    path = atlas.module.path if atlas.module else "???"
    return {
        start: Function(atlas.name(start) or f"{start:#018x}", file, path)
        for start, (_, file, _, _) in atlas.positions(starts).items()
    }


def fill(profile: CallProfile, atlases: Atlases, taken: Taken, width: int, style: Style) -> None:
    pick, counts = picker(profile.events), by_module(taken.counts)
    targets = {arc[_TARGET] for arc in taken.arcs}
    ends = defaultdict(list)
    for address in targets.union(arc[_SITE] for arc in taken.arcs):
        ends[atlases.module_at(address)].append(address)
    located: dict[int, tuple[Function, Position]] = {}
    passed = set()  # targets that are no function's start
    for module in {*counts, *ends}:
        atlas = atlases[module]
        bias, is_stub = atlas.bias, atlas.functions.is_stub
        entries = [address - bias for address in ends[module] if address in targets]
        atlas = atlas.refined(entries, by_instruction=style.instructions)
        rows = costs_by_position(atlas, counts[module], width)
        positions = atlas.positions(address - bias for address in ends[module])
        functions = _functions(atlas, {position[0] for position in (*rows, *positions.values())})
        stubs = set(filter(is_stub, functions))  # Their costs are with the arcs.
        for (start, file, line, address), row in rows.items():
            if start not in stubs:
                profile.add(functions[start], (file, line * style.lines, address), pick(row))
        for own, (start, file, line, address) in positions.items():
            located[own + bias] = functions[start], (file, line * style.lines, address)
        passed |= {entry + bias for entry in entries if entry in stubs or atlas.is_detached(entry)}
    for arc in taken.arcs:
        (caller, site), (callee, target) = located[arc[_SITE]], located[arc[_TARGET]]
        if arc[_COSTS + width]:
            profile.add(caller, site, pick(arc[_COSTS + width :]))
        if arc[_TARGET] not in passed and (arc[_CALLS] or arc[_COSTS]):
            profile.add_call(caller, (site, callee, target), arc[_CALLS], pick(arc[_COSTS:]))
