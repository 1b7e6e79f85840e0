"""The shapes of caches: as options give them, or as the processor has them."""

import os
from contextlib import suppress
from typing import NamedTuple

from underglass.reports.options import integer

_DESCRIPTIONS = "/sys/devices/system/cpu/cpu0/cache"
_SHORTEST_LINE, _LONGEST_LINE = 16, 4096
_MOST_LINES = 1 << 24


class Cache(NamedTuple):
    """Sizes are in bytes. The line size and the number of sets are powers of two."""

    size: int
    ways: int
    line_size: int

    @property
    def sets(self) -> int:
        return self.size // (self.ways * self.line_size)


class Caches(NamedTuple):
    instructions: Cache
    data: Cache
    last: Cache


USUAL = Caches(Cache(32 << 10, 8, 64), Cache(32 << 10, 8, 64), Cache(8 << 20, 16, 64))


def parse(text: str) -> Cache:
    """From SIZE,WAYS,LINE. ValueError gives the remedy."""
    if text.count(",") != 2:
        raise ValueError("give the size, the associativity and the line size, as in 32768,8,64")
    size, ways, line_size = cache = Cache(*(integer(part, 1, 2**31 - 1) for part in text.split(",")))
    if line_size.bit_count() != 1 or not _SHORTEST_LINE <= line_size <= _LONGEST_LINE:
        raise ValueError(f"make the line size a power of two from {_SHORTEST_LINE} to {_LONGEST_LINE}")
    if size % (ways * line_size) or cache.sets.bit_count() != 1:
        raise ValueError("make the number of sets, which is size / associativity / line size, a power of two")
    if size // line_size > _MOST_LINES:
        raise ValueError(f"keep to {_MOST_LINES:,} lines")
    return cache


def detect(folder: str = _DESCRIPTIONS) -> Caches:
    """What the kernel does not describe is as in USUAL."""
    found: dict[tuple[str, int], Cache] = {}
    with suppress(OSError):
        for name in os.listdir(folder):
            with suppress(OSError, ValueError, ZeroDivisionError):
                kind, level, cache = _described(os.path.join(folder, name))
                found[kind, level] = cache
    return Caches(
        found.get(("Instruction", 1), USUAL.instructions),
        found.get(("Data", 1), USUAL.data),
        found.get(("Unified", max((level for _, level in found), default=0)), USUAL.last),
    )


def _described(folder: str) -> tuple[str, int, Cache]:
    """Sets beyond a power of two become more ways."""

    def read(name: str) -> str:
        with open(os.path.join(folder, name), "rb", buffering=0) as file:
            return file.read().decode().strip()

    line_size = int(read("coherency_line_size"))
    lines = int(read("size").removesuffix("K")) * 1024 // line_size
    sets = 1 << (lines // int(read("ways_of_associativity"))).bit_length() - 1
    ways = round(lines / sets)
    return read("type"), int(read("level")), parse(f"{sets * ways * line_size},{ways},{line_size}")
