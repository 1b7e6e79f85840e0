"""From the counters of blocks to the costs of instructions."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

from underglass import Count, GuestProcess
from underglass.analysis.caches.functions import function_starts
from underglass.analysis.caches.sites import add_costs, new_row
from underglass.reports.profile import SourcePlace, source_places
from underglass.symbols.module import Module

Rows = dict[int, list[int]]  # a count of each event, by link address


def costs_by_address(
    process: GuestProcess, counts: Iterable[Count], by_instruction: bool = False
) -> dict[Module | None, Rows]:
    """Unless `by_instruction`, where there are no source lines a function has one row, at its start."""
    found: dict[Module | None, Rows] = {}
    current: object = ()
    for address, module, label, counters in counts:
        if module is not current:
            current, bias = module, module.bias if module else 0
            rows = found.setdefault(module, defaultdict(new_row))
            is_coarse = module and not by_instruction and not process.symbolizer(module).info
            starts = function_starts(module.file) if module and is_coarse else None
        address, lengths = address - bias, label[0]
        addresses = accumulate(lengths[:-1], initial=address)
        if not starts:
            add_costs(label, counters, [rows[each] for each in addresses])
        elif address + sum(lengths) <= starts[following := bisect_right(starts, address)]:
            add_costs(label, counters, [rows[starts[following - 1]]] * len(lengths))
        else:
            add_costs(label, counters, [rows[starts[bisect_right(starts, each) - 1]] for each in addresses])
    return found


def places_of(
    process: GuestProcess, module: Module | None, addresses: Iterable[int]
) -> dict[int, SourcePlace]:
    if not module:
        return dict.fromkeys(addresses, SourcePlace())
    return source_places(process.symbolizer(module), addresses, process.report.log.options.demangle)
