"""The index from names to entries.

Units are indexed in batches. Each batch gives a sorted run of words, with a hash of the name above the
entry's offset. The runs are never merged, so indexing has no serial step, and a look-up searches each.
"""

import os
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, pairwise
from operator import attrgetter

from underglass.dwarf._native import hash_name
from underglass.dwarf.damage import skipping
from underglass.dwarf.entries import Entry, Part, Unit, packed
from underglass.dwarf.threads import parallel_map
from underglass.errors import DwarfError

FUNCTION, VARIABLE, TYPE, ENUMERATOR = range(4)  # enum ug_name_kind

_FORMAT = b"names 2"  # Change it with the hash, the layout, or the choice of entries.
_OFFSET_BITS = 40
_SMALLEST_BATCH = 1 << 17  # bytes of entries
_MOST_BATCHES = 256
_WORTH_CACHING = 1 << 22
_PIECE = 1 << 21  # bytes that one thread hashes at a time


class NameIndex:
    def __init__(self, parts: list[Part], jobs: int) -> None:
        keys = {part: _cache_key(part, jobs) for part in parts if part.size >= _WORTH_CACHING}
        runs = {part: found for part, key in keys.items() if (found := _load(key)) is not None}
        pending = {part: _batches(part) for part in parts if part not in runs}
        batches = [batch for listed in pending.values() for batch in listed]
        batches.sort(key=lambda batch: batch[0].offset - batch[-1].end)  # the largest first
        done = dict(zip(batches, parallel_map(_index, batches, jobs), strict=True))
        for part, listed in pending.items():
            runs[part] = [run for batch in listed for run in done[batch][0]]
            # An index that lacks a unit is made anew each time, so that the warning is given again.
            if part in keys and all(done[batch][1] for batch in listed):
                _store(keys[part], runs[part])
        self._runs = [(part, run) for part in parts for run in runs[part]]

    def candidates(self, kind: int, name: str) -> Iterator[Entry]:
        """Every entry with this name or linkage name, in the order stored, among a few others."""
        low = hash_name(kind, os.fsencode(name)) << _OFFSET_BITS
        high = low + (1 << _OFFSET_BITS)
        for part, run in self._runs:
            position = bisect_left(run, low)
            while position < len(run) and run[position] < high:
                if not position or run[position] != run[position - 1]:
                    with skipping(f"a candidate for {name}"):
                        yield part.entry(run[position] - low)
                position += 1

    def find(self, kind: int, name: str) -> Iterator[Entry]:
        """The entries whose symbol or qualified name this is."""
        # Entries hold only the last component, and template arguments hide where that starts.
        components = name.split("::")
        for start in range(len(components)):
            own_name = "::".join(components[start:])
            for entry in self.candidates(kind, own_name):
                with skipping(f"a candidate for {name}"):
                    is_symbol = not start and entry.linkage_name == name
                    if is_symbol or (entry.name == own_name and entry.qualified_name == name):
                        yield entry


def _batches(part: Part) -> list[tuple[Unit, ...]]:
    size = max(_SMALLEST_BATCH, part.size // _MOST_BATCHES)
    units, offset_of = part.units, attrgetter("offset")
    cuts = [bisect_left(units, offset, key=offset_of) for offset in range(0, part.size + size, size)]
    return [tuple(units[start:end]) for start, end in pairwise(cuts) if start < end]


def _index(units: tuple[Unit, ...]) -> tuple[list[memoryview], bool]:
    """The runs, and whether they cover every unit."""

    def run(*chosen: Unit) -> memoryview:
        return memoryview(units[0].part.reader.names(0, packed([unit.offset for unit in chosen]))).cast("Q")

    try:
        return [run(*units)], True
    except DwarfError:
        runs = []
        for unit in units:
            with skipping(str(unit)):
                runs.append(run(unit))
        return runs, False


def _cache_key(part: Part, jobs: int) -> str:
    from underglass import cache

    sources = [part, part.supplement] if part.supplement else [part]
    names = ("info", "abbrev", "str", "line_str", "str_offsets")
    contents = [source.sections[name].content for source in sources for name in names]
    pieces = [each[start : start + _PIECE] for each in contents for start in range(0, len(each) + 1, _PIECE)]
    return cache.key(_FORMAT, "".join(parallel_map(cache.key, pieces, jobs)).encode())


def _store(key: str, runs: list[memoryview]) -> None:
    from underglass import cache

    bounds = list(accumulate(map(len, runs), initial=len(runs) + 1))
    cache.store("names", key, packed(bounds), *runs)


def _load(key: str) -> list[memoryview] | None:
    from underglass import cache

    if (stored := cache.load("names", key)) is None:
        return None
    words = memoryview(stored).cast("Q")
    return [words[start:end] for start, end in pairwise(words[: words[0]])]
