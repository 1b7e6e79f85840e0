"""The mechanism that needs no ptrace: LD_PRELOAD, and a pool of rings that every process maps."""

import os
import signal
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from underglass.analysis.interposition import layouts
from underglass.analysis.interposition.hooks import Hooks
from underglass.analysis.interposition.inbox import Batch, Inbox
from underglass.analysis.interposition.layouts import POOL_SLOT_SIZE, Pool, StackTables
from underglass.errors import InputError, ProcessError, warn
from underglass.linux import _native, proc
from underglass.process import starting
from underglass.process.loader import Loader
from underglass.process.rings import Ring
from underglass.process.space import Shared
from underglass.process.starting import Command
from underglass.runtime.layouts import PAGE_SIZE, Thread
from underglass.symbols.module import ModuleFile, ModuleFinder

_PRELOAD, _POOL = b"LD_PRELOAD=", b"UNDERGLASS_POOL="
_SEPARATORS = frozenset(" :")
_SWEEP_INTERVAL = 0.02  # seconds
_LONGEST_BIRTH = 2  # seconds; a fork that failed is counted as a birth too


class Preloading:
    missing: list[str] = []  # noqa: RUF012

    def __init__(self, command: Command, hooks: Hooks, inbox: Inbox) -> None:
        self._inbox = inbox
        self._stacks = hooks.stacks
        self._file = open(_native.memory_file(b"underglass"), "r+b", buffering=0)  # noqa: SIM115
        self._file.truncate(layouts.POOL_SIZE)
        self._memory = _native.map_shared(self._file.fileno(), 0, layouts.POOL_SIZE)
        self._pool = Pool.from_buffer(self._memory)
        self._pool.token = int.from_bytes(os.urandom(8))
        self._pool.controller, self._pool.setting = os.getpid(), hooks.setting
        self._next_table = layouts.POOL_HEAP  # its offset in the pool
        self._stored: dict[bytes, int] = {}
        self._finder = ModuleFinder()
        self._has_hooks = hooks.has_hooks
        self._running: set[int] = set()
        self._swept = self._last_alive = time.monotonic()
        self._spent_reentries = 0
        self._hear_of_stop: Callable[[int], None] = lambda number: None
        self.status: int | None = None
        self.pid = self._start(command, self._name_for_linker(hooks.library or ""))

    def _name_for_linker(self, library: str) -> str:
        """LD_PRELOAD splits at a space or a colon, so a folder that has one goes by a descriptor of ours."""
        folder, name = os.path.split(library)
        if _SEPARATORS & set(name):
            raise InputError(f"{library}: LD_PRELOAD cannot hold a space or a colon; rename the file")
        if _SEPARATORS.isdisjoint(folder):
            return library
        descriptor = os.open(folder, os.O_PATH)
        weakref.finalize(self, os.close, descriptor)
        return f"/proc/{os.getpid()}/fd/{descriptor}/{name}"

    def _start(self, command: Command, library: str) -> int:
        given = starting.environment_block(os.environ) if command.environment is None else command.environment
        others = [each.removeprefix(_PRELOAD) for each in given if each.startswith(_PRELOAD)]
        environment = [
            *(each for each in given if not each.startswith((_PRELOAD, _POOL))),
            _PRELOAD + b":".join([os.fsencode(library), *others]),
            _POOL + b"%016x/proc/%d/fd/%d" % (self._pool.token, os.getpid(), self._file.fileno()),
        ]
        mask = sum(1 << number - 1 for number in signal.pthread_sigmask(signal.SIG_BLOCK, ()))
        with starting.spawned(command._replace(environment=environment), mask) as child:
            child.release()
            self._name = child.path
            return child.pid

    @property
    def missed_calls(self) -> int:
        reentries = sum(ring.header.reentries for ring in self._inbox.rings)
        return self._pool.unserved + self._spent_reentries + reentries

    def when_stopped(self, hear: Callable[[int], None]) -> None:
        self._hear_of_stop = hear

    def is_over(self) -> bool:
        self._find_rings()
        if not self._pool.controller:
            return True
        self._wait_for_program()
        now = time.monotonic()
        if self.status is None and now < self._swept + _SWEEP_INTERVAL:
            return False
        # In this order, a child is either among the births or has its ring.
        self._swept, births = now, self._pool.births
        self._find_rings()
        if self._sweep() or self.status is None:
            self._last_alive = now
            return False
        if births and now < self._last_alive + _LONGEST_BIRTH:
            return False
        if self._has_hooks and not self._pool.slots_used:
            warn(f"{self._name} did not load the hooks, so it may be static or setuid; use patch")
        return True

    def _find_rings(self) -> None:
        for index in range(len(self._inbox.rings), min(self._pool.slots_used, layouts.POOL_SLOTS)):
            offset = PAGE_SIZE + index * POOL_SLOT_SIZE
            block = Shared(offset, self._memory[offset : offset + POOL_SLOT_SIZE])
            self._inbox.rings.append(Ring(block, layouts.RING_SIZE))

    def _wait_for_program(self) -> None:
        if self.status is not None:
            return
        try:
            pid, status = os.waitpid(self.pid, os.WNOHANG | os.WUNTRACED)
        except ChildProcessError:
            raise ProcessError(f"the end of process {self.pid} was lost; do not ignore SIGCHLD") from None
        if pid and os.WIFSTOPPED(status):
            self._hear_of_stop(os.WSTOPSIG(status))
        elif pid:
            self.status = os.waitstatus_to_exitcode(status)
            self._inbox.note(layouts.MESSAGE_ENDED, self.pid, self.status, True)

    def _sweep(self) -> bool:
        """Free the rings of threads that have ended, and say whether any has yet to be freed."""
        running, claimed = set(), [ring for ring in self._inbox.rings if ring.header.pid]
        for ring in claimed:
            pid = ring.header.pid
            if _is_running(pid, ring.header.tid) or not ring.is_empty:
                running.add(pid)
                continue
            self._spent_reentries += ring.header.reentries
            _native.discard(ring.memory[PAGE_SIZE:])
            ring.memory[: Thread.SIZE] = bytes(Thread(tid=ring.header.tid))
            ring.header.tid = 0  # only now may it be claimed
            self._running.add(pid)
        running.update(pid for pid in self._running - running if _is_running(pid, pid))
        for pid in self._running - running - {self.pid}:
            self._inbox.note(layouts.MESSAGE_ENDED, pid, 0, False)
        self._running = running
        return bool(running or claimed)  # one that has just ended may have started another

    def serve(self, messages: Batch) -> None:
        for _, kind, pid, _, base, offset, _ in messages if self._stacks else ():
            if kind == layouts.MESSAGE_MODULES:
                for ring in [ring for ring in self._inbox.rings if ring.address == offset]:
                    with suppress(OSError):  # it has ended, or is not dumpable
                        ring.header.answer = self._stack_tables(pid, base)

    def _stack_tables(self, pid: int, base: int) -> int:
        assert self._stacks

        def store(data: bytes) -> int:
            if data not in self._stored:
                start, end = self._next_table, self._next_table + len(data)
                if end > layouts.POOL_SIZE:
                    warn("there is no room for more unwind tables, so some stacks end early; use patch")
                    raise OSError
                self._memory[start:end] = data
                self._stored[data], self._next_table = start, end + -end % 16
            return base + self._stored[data]

        loader = Loader(self._finder, proc.auxiliary_vector(pid))
        loader.scan(pid, proc.mappings(pid))
        layout = self._stacks.new_layout(loader.modules)
        tables: dict[ModuleFile, int] = {}
        return store(bytes(StackTables(layout)) + self._stacks.directory(layout, store, tables))

    def nap(self, seconds: float) -> None:
        _native.wait_futex(self._memory, Pool.offset("bell"), 0, max(round(seconds * 1000), 1))
        self._pool.bell = 0

    def detach(self) -> None:
        """The library stays loaded, and sends nothing more."""
        self._pool.controller = 0
        self._file.close()
        for ring in self._inbox.rings.copy():
            ring.wake_writer()


def _is_running(pid: int, tid: int) -> bool:
    """One that is older than we are is no descendant: the program has written over its ring's ids."""
    try:
        state, start = _state_and_start(pid, tid)
    except ProcessLookupError:
        return False
    return state not in b"ZX" and start >= _own_start()


def _state_and_start(pid: int, tid: int) -> tuple[bytes, int]:
    fields = proc.thread_stat(pid, tid)
    return fields[0], int(fields[19])


@cache
def _own_start() -> int:
    return _state_and_start(os.getpid(), os.getpid())[1]
