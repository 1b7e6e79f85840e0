"""Hooks system calls where they are made, so that none costs a stop.

A `syscall` instruction stays where it is: the code that cancels a thread, and the unwinder after it, look at
the address at which the thread is blocked. So the hooks go on its neighbours.
"""

import json
from functools import cache as remember

from underglass import cache
from underglass.analysis.interposition.hooks import SystemCalls
from underglass.analysis.interposition.layouts import NUMBER_VARIES, NUMBER_VARIES_IN_CALLEE
from underglass.errors import PatchError, warn
from underglass.patch.callers import Callers
from underglass.patch.live import Library, LiveTarget
from underglass.patch.patcher import Point, When
from underglass.patch.survey import Survey
from underglass.symbols.module import Module, ModuleFile
from underglass.x86 import system_calls
from underglass.x86.flow import Flow
from underglass.x86.registers import SYSTEM_CALL_SIZE
from underglass.x86.trampoline import Hook

Sites = list[tuple[int, list[int] | None]]  # a link address, and the calls made there if they are known


@remember
def sites(library: Library, file: ModuleFile) -> Sites:
    """Telling instructions from chance bytes is slow, so what is found is kept on disk."""
    key = cache.key(b"system call sites 1", *map(file.elf.segment_data, file.code))
    if stored := cache.load("system-calls", key):
        return [(address, numbers) for address, numbers in json.loads(bytes(stored))]
    found: Sites = []
    for segment in file.code:
        for offset in system_calls.candidates(file.elf.segment_data(segment)):
            address, routines = segment.link_address + offset, library.routines(file)
            if routines.is_code(address) and (index := (routine := routines.at(address)).index(address)):
                found.append((address, system_calls.numbers(routine, routine.sources, index)))
    cache.store("system-calls", key, json.dumps(found).encode())
    return found


@remember
def _roomier_returns(library: Library, file: ModuleFile, site: int) -> list[int]:
    """Where its function returns to, for musl's cancellable call, after which no jump fits.

    That is a `syscall` and a `ret`. Its addresses are taken only so that a handler can compare them.
    """
    routines, end = library.routines(file), site + SYSTEM_CALL_SIZE
    routine = routines.at(site)
    index = routine.index(end)
    if not (index and routine.flows[index] == Flow.RETURN and routines.references.is_taken(end)):
        return []
    return Callers(Survey(routines, dict)).direct_returns(routine.start)


def hook_system_calls(target: LiveTarget, module: Module, found: Sites, wanted: SystemCalls) -> None:
    patcher = target.patchers[module]
    before, after = (target.runtime.address(f"ug_{when}_system_call_hook") for when in ("before", "after"))
    points: dict[Point, tuple[Hook, ...]] = {}
    for link_address, numbers in found:
        if numbers and wanted.before.isdisjoint(numbers) and wanted.after.isdisjoint(numbers):
            continue
        address = module.bias + link_address
        word = numbers[0] if numbers and len(numbers) == 1 else NUMBER_VARIES
        hooks = {}
        try:
            routine, index = patcher.locate(address)
            if word == NUMBER_VARIES or word in wanted.before:
                has_one_way_in = routine.flows[index - 1] == Flow.NEXT and index not in routine.sources
                previous = Point(module.bias + routine.starts[index - 1], When.AFTER)
                hooks[previous if has_one_way_in else Point(address, When.BEFORE)] = Hook(before, word)
            if word == NUMBER_VARIES or word in wanted.after:
                following = Point(address + SYSTEM_CALL_SIZE, When.ARRIVAL)
                varies = word == NUMBER_VARIES
                if varies and (returns := _roomier_returns(target.library, module.file, link_address)):
                    following_calls = (Point(module.bias + each, When.ARRIVAL) for each in returns)
                    hooks |= dict.fromkeys(following_calls, Hook(after, NUMBER_VARIES_IN_CALLEE))
                elif index + 1 < len(routine) and routine.flows[index + 1] != Flow.HALT:
                    hooks[following] = Hook(after, word)
            for point in hooks:
                patcher.check(point)
        except PatchError as error:
            warn(f"some system calls are not seen: {error}")
            continue
        points.update({point: (*patcher.hooks_at(point), hook) for point, hook in hooks.items()})
    if points:
        patcher.commit(patcher.prepare(points))
