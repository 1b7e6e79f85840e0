"""The options of every tool that simulates."""

from underglass.analysis.caches.geometry import Cache, Caches, detect, parse
from underglass.reports.options import Options, option, switch


def _cache(name: str, help: str) -> Cache | None:
    return option(None, parse, "SIZE,WAYS,LINE", f"{help}, in bytes [the processor's]", name)


class SimulationOptions(Options):
    cache_sim = switch(False, "simulate the caches")
    branch_sim = switch(False, "simulate branch prediction")
    instruction_cache = _cache("--I1", "the first-level instruction cache")
    data_cache = _cache("--D1", "the first-level data cache")
    last_cache = _cache("--LL", "the last-level cache")

    def caches(self) -> Caches | None:
        if not self.cache_sim:
            return None
        given = self.instruction_cache, self.data_cache, self.last_cache
        return Caches(*(own or found for own, found in zip(given, detect(), strict=True)))
