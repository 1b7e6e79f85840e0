"""The base of the tools that simulate. Their images are linked with simulator.c."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from underglass import Tool
from underglass.analysis.caches.layouts import COST_COUNT, USUAL_LINE_BITS, Core, Level, Line, Simulation

if TYPE_CHECKING:
    from underglass import GuestProcess
    from underglass.analysis.caches.geometry import Cache
    from underglass.analysis.caches.options import SimulationOptions
    from underglass.analysis.caches.probes import Instrumenter

_LINE_SIZE, _OFFSET_SIZE = 64, 4
_PLACES_FOR_A_LINE, _MOST_PLACES = 32, 1 << 20  # in a directory, so that few lines want the same


class SimulatingTool(Tool):
    """`own_size` is that of the tool's part of a thread's storage, which follows the Core."""

    fixed_addresses = True
    changes_are_writes = False

    def __init__(self, options: SimulationOptions, is_running: bool, own_size: int = 0) -> None:
        self.caches, self.predicts = options.caches(), options.branch_sim
        self.simulation = Simulation(is_running=is_running)
        self.width = COST_COUNT if self.caches or self.predicts else 1  # of a row of costs
        self.local_size = Core.SIZE + own_size
        if self.caches:
            self.simulation.instructions = self._in_thread(self.caches.instructions, self.caches.last)
            self.simulation.data = self._in_thread(self.caches.data, self.caches.last)
            self.simulation.last = _level(self.caches.last)

    def _in_thread(self, cache: Cache, last: Cache) -> Level:
        level = _level(cache)
        level.usual_ways = cache.ways * (cache.line_size == last.line_size == 1 << USUAL_LINE_BITS)
        places = cache.sets * (1 << (cache.ways - 1).bit_length()) * _PLACES_FOR_A_LINE
        level.directory_mask = max(min(places, _MOST_PLACES), cache.sets) - 1
        level.directory = self.local_size + -self.local_size % _LINE_SIZE
        level.spares = level.directory + (level.directory_mask + 1) * Line.SIZE
        level.sets = level.spares + cache.sets * cache.ways * Line.SIZE
        self.local_size = level.sets + cache.sets * (1 + cache.ways) * _OFFSET_SIZE
        return level

    @property
    def cache_key(self) -> object:
        return bytes(self.simulation), self.predicts

    @cached_property
    def instrumenter(self) -> Instrumenter:
        from underglass.analysis.caches.probes import Instrumenter

        return Instrumenter(self.simulation, self.predicts, self.changes_are_writes)

    def start(self, process: GuestProcess, parent: GuestProcess | None) -> None:
        if not parent:
            process.write(process.symbol("ug_simulation"), bytes(self.simulation))

    def has_ended(self, process: GuestProcess) -> bool:
        """For `finish`. A program that executes another, or is killed outright, leaves no profile."""
        if process.status is None:
            process.report.log.detail("No profile: the program executed another, or got SIGKILL.")
        return process.status is not None

    def descriptions(self) -> list[str]:
        """Of the caches, for a profile."""
        from underglass.reports.cachegrind import describe_cache

        return [
            describe_cache(name, *cache)
            for name, cache in zip(("I1", "D1", "LL"), self.caches or (), strict=False)
        ]


def _level(cache: Cache) -> Level:
    return Level(line_bits=cache.line_size.bit_length() - 1, set_mask=cache.sets - 1, ways=cache.ways)
