"""Folded stacks, which flamegraph.pl, inferno and speedscope read: `main;parse;read 120` on each line."""

from collections import Counter
from collections.abc import Iterator

from underglass.errors import InputError, printable
from underglass.reports.digest.flames import ALL, cost_flame
from underglass.reports.digest.gather import Digest

_FINEST = 2e-5


def folded_stacks(digest: Digest) -> Iterator[str]:
    """Of the chosen event, or of the useful bytes at the heap's peak."""
    if len(digest.costs) + bool(digest.heap) != 1:
        raise InputError("folded stacks hold one kind of profile; give the files of one profiler, or traces")
    stacks: Counter[tuple[str, ...]] = Counter()
    if digest.heap:
        paths = [(path[::-1], size) for path, size in digest.heap.peaks.flame().paths()]
    else:
        [costs] = digest.costs.values()
        paths = list(cost_flame(costs, costs.chosen, _FINEST if costs.calls else 0).paths())
    exact, given = 0.0, 0
    for path, value in paths:  # Rounding the running sum keeps the total.
        exact += value
        stacks[path or (ALL,)] += (share := max(round(exact) - given, 0))
        given += share
    return (
        f"{';'.join(printable(name).replace(';', ':') for name in path)} {count}\n"
        for path, count in sorted(stacks.items())
        if count
    )
