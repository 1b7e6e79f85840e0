"""From the counters of blocks to the costs of source lines."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate, chain, groupby
from operator import attrgetter, itemgetter

from underglass import Count
from underglass.analysis.caches.atlas import Atlas, Position
from underglass.analysis.caches.layouts import EVENTS
from underglass.analysis.caches.sites import add_costs
from underglass.symbols.module import Module


def by_module(counts: Iterable[Count]) -> dict[Module | None, list[Count]]:
    found: dict[Module | None, list[Count]] = defaultdict(list)
    for module, own in groupby(counts, attrgetter("module")):
        found[module] += own
    return found


def costs_by_position(atlas: Atlas, counts: Sequence[Count], width: int) -> dict[Position, list[int]]:
    """For the counts of the atlas's module. A row has the first `width` of EVENTS, and may be all zero."""
    bias, starts = atlas.bias, atlas.starts

    def addresses(count: Count) -> list[int]:
        """Of each instruction, or of something at the same position."""
        start, lengths = count.address - bias, count.label[0]
        if atlas.is_coarse and start + sum(lengths) <= starts[following := bisect_right(starts, start)]:
            return [starts[following - 1]] * len(lengths)
        return list(accumulate(lengths[:-1], initial=start))

    blocks = list(map(addresses, counts))
    positions = atlas.positions(chain.from_iterable(blocks))
    rows = {position: [0] * width for position in dict.fromkeys(positions.values())}
    row_at = dict(zip(positions, map(rows.__getitem__, positions.values()), strict=True)).__getitem__
    for count, block in zip(counts, blocks, strict=True):
        add_costs(count.label, count.values, list(map(row_at, block)))
    return rows


def picker(events: Sequence[str]) -> Callable[[Sequence[int]], Sequence[int]]:
    """What takes those events from a row. The first is "Ir"."""
    return itemgetter(*map(EVENTS.index, events)) if len(events) > 1 else itemgetter(slice(1))
