"""Stops all threads of a process for a scan: by ptrace, or at the end of a preloaded one by a signal."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import cast

from underglass.analysis.interposition.hooks import Hooks
from underglass.analysis.ledger import layouts
from underglass.analysis.ledger.layouts import Standing
from underglass.analysis.ledger.roots import Thread
from underglass.analysis.ledger.scanning import Halted, is_moving, read_ledger
from underglass.analysis.ledger.target import LedgerTarget
from underglass.errors import ProcessError
from underglass.linux import _native, proc
from underglass.linux.proc import Memory
from underglass.process.loader import Loader
from underglass.process.supervisor import Supervisor
from underglass.symbols.module import ModuleFinder

_ATTEMPTS = 50  # to find a moment at which no thread is in realloc or vfork
_PARKING_SECONDS = 10
_NAP = 0.001
_IO_WORKER = 0x10  # PF_IO_WORKER, among the flags in /proc/PID/stat


def _thread(standing: Standing) -> Thread:
    return Thread(standing.sp, standing.thread_pointer, bytes(standing)[Standing.offset("sp") :])


@contextmanager
def held(target: LedgerTarget, hooks: Hooks, ending: tuple[int, Standing] | None) -> Iterator[Halted]:
    """`ending` is the id of a thread that waits in _exit, and where it counts as standing."""
    supervisor = cast(Supervisor, target.host)
    if target.lacks_hooks:
        raise ProcessError("a function of its allocator is not hooked; use --via preload, or memcheck")

    def resume() -> None:
        with suppress(ProcessError):
            supervisor.call(lambda: setattr(target, "held", False))

    def hold(insists: bool) -> Halted | None:
        supervisor.hold(target)
        if not target.tasks:
            raise ProcessLookupError(target.pid)
        is_busy = any(task.in_vfork for task in target.tasks) or is_moving(
            target.memory, read_ledger(target.memory, target.ledger)
        )
        if is_busy and not (insists or target.is_dying):
            target.held = False
            return None
        threads = target.threads() | ({ending[0]: _thread(ending[1])} if ending else {})
        image = range(target.runtime.base, target.runtime.base + target.runtime.image.size)
        mappings, modules = target.mappings(), target.loader.modules
        # Our own descriptor, since the target's is closed if the process is killed.
        memory = Memory(target.tid, writable=False)
        return Halted(
            memory,
            mappings,
            modules,
            [*threads.values()],
            target.ledger,
            image,
            hooks.functions,
            target.is_ours,
            resume,
            target.attached,
        )

    def attempt(insists: bool) -> Halted | None:
        try:
            return supervisor.call(lambda: hold(insists))
        except ProcessError:
            raise ProcessLookupError(target.pid) from None

    try:
        left = _ATTEMPTS
        while not (process := attempt(not left)):
            left -= 1
            time.sleep(_NAP)
        with closing(process.memory):
            yield process
    finally:
        resume()


@contextmanager
def parked(pid: int, finder: ModuleFinder, ending: Standing) -> Iterator[Halted]:
    """The threads stay parked, as the process is about to end."""
    tid = ending.tid
    with closing(Memory(tid, writable=False)) as memory:
        loader = Loader(finder, proc.auxiliary_vector(tid))
        loader.scan(tid, proc.mappings(tid))
        library = next((each for each in loader.modules if each.file.dynamic_symbols.find("ug_ledger")), None)
        if not library or not (symbol := library.file.symbol("ug_ledger")):
            raise ProcessError("the preloaded library was replaced while it ran; run it again")
        ledger = library.bias + symbol.link_address
        threads = [_thread(ending), *map(_thread, _park_others(pid, tid, memory, ledger))]
        image = range(library.start, library.end)
        yield Halted(
            memory,
            proc.mappings(tid),
            loader.modules,
            threads,
            ledger,
            image,
            library.file.exports,
            image.__contains__,
            is_preloaded=True,
        )


def _park_others(pid: int, ending: int, memory: Memory, address: int) -> list[Standing]:
    deadline, nap = time.monotonic() + _PARKING_SECONDS, _NAP
    while time.monotonic() < deadline:
        ledger = read_ledger(memory, address)
        count = min(ledger.parked_count, layouts.MOST_PARKED)
        found = (Standing * count).from_buffer_copy(memory.read(ledger.parked, count * Standing.SIZE))
        others = set(proc.threads(pid)) - {ending, *(each.tid for each in found)}
        if not (running := [tid for tid in others if _is_running(pid, tid)]):
            return [each for each in found if each.tid]
        for tid in running:
            with suppress(ProcessLookupError):
                _native.tgkill(pid, tid, layouts.PARKING_SIGNAL)
        time.sleep(nap := min(nap * 1.2, 0.1))
    raise ProcessError("one of its threads did not stop; use --via patch")


def _is_running(pid: int, tid: int) -> bool:
    """Threads that the kernel makes for io_uring take no signal, and run none of the program."""
    try:
        fields = proc.thread_stat(pid, tid)
    except ProcessLookupError:
        return False
    return fields[0] not in b"ZX" and not int(fields[6]) & _IO_WORKER
