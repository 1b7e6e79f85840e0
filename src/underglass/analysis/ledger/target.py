"""A process under ptrace that keeps a ledger."""

import mmap
import signal
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from underglass.analysis.interposition.system_calls import sites
from underglass.analysis.interposition.target import Installation, InterposedTarget
from underglass.analysis.ledger import allocators
from underglass.analysis.ledger.layouts import MESSAGE_ENDING, Ledger
from underglass.analysis.ledger.roots import Thread, areas_of
from underglass.analysis.ledger.scanning import read_ledger
from underglass.errors import ProcessError, warn
from underglass.linux import proc, ptrace
from underglass.linux.signals import Signal
from underglass.process.space import Host
from underglass.process.task import Task
from underglass.symbols.module import Module
from underglass.x86.registers import RED_ZONE_SIZE, SYSTEM_CALLS

_NOTED = (
    "noted_"  # under got, a function that has such a hook has that at its definition, and its own at slots
)
_NOT_FATAL = {
    *(signal.SIGCHLD, signal.SIGCONT, signal.SIGURG, signal.SIGWINCH),
    *(signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU),
}
_EXIT_NOTICE = 1
_LARGEST_STATE = 1 << 12  # xsave has the vector registers within this


class LedgerTarget(InterposedTarget):
    """`targets` has the one of each process, by pid. None runs until `is_started` says so."""

    has_stack_arguments = False

    def __init__(
        self,
        targets: dict[int, "LedgerTarget"],
        is_started: Callable[[], bool],
        installation: Installation,
        host: Host,
        tasks: list[Task],
        attached: bool,
    ) -> None:
        self._targets, self._is_started = targets, is_started
        self.is_dying = False  # a signal or Go is about to end it, and waits for the last scan
        self.lacks_hooks = False
        self._has_operators = False
        functions = installation.hooks.functions
        self._by_slot = {name.removeprefix(_NOTED) for name in functions if name.startswith(_NOTED)}
        super().__init__(installation, host, tasks, attached)
        self.ledger = self.runtime.address("ug_ledger")
        targets[self.pid] = self

    def fork(self, child: Task) -> Self:
        twin = self._targets[child.pid] = super().fork(child)
        twin.is_dying = False
        return twin

    def close(self) -> None:
        if self._targets.get(self.pid) is self:
            del self._targets[self.pid]
        super().close()

    def may_run(self, task: Task) -> bool:
        return super().may_run(task) and not self.is_dying and self._is_started()

    def entry(self, name: str, by_slot: bool) -> int:
        is_noted = self._installation.via == "got" and not by_slot and name in self._by_slot
        return super().entry(_NOTED * is_noted + name, by_slot)

    def hook(self, module: Module) -> None:
        """Definitions are patched even under got, since a call that is missed could make a false leak."""
        if self._installation.via == "got":
            self.hook_slots(module, self._by_slot)
        if not module.file.symbol("malloc"):
            return
        # Of several names for one function, the first is shown.
        names = sorted(self._hooks.functions, key=lambda name: (name[0] == "_", name[2:3] == "_", len(name)))
        is_allocator = not self._has_operators and allocators.is_allocator(module.file)
        originals = self.hook_code(
            module, [name for name in names if is_allocator or not name.startswith("_Z")]
        )
        self.lacks_hooks |= any(module.bias + address == original for address, original in originals.items())
        if is_allocator:
            self._has_operators = True
            symbols = map(module.file.symbol, allocators.NOTHROW_FORMS)
            forms = [originals.get(each.link_address, 0) if each else 0 for each in symbols]
            self.memory.write(self.ledger + Ledger.offset("nothrow"), struct.pack("<4Q", *forms))
        if (main := self.loader.modules[0]).file.has_go:
            self._hook_gos_exit(main)

    def on_settled(self) -> None:
        modules, is_by_slot = self.loader.modules, self._installation.via == "got"
        if not any(each.file.symbol("malloc") for each in modules):
            warn(f"{modules[0].name} is not checked: no malloc was found; if it is static, keep its symbols")
        elif is_by_slot and modules[0].file.is_static_program:
            warn(f"{modules[0].name} is static, so got does not see its malloc; use --via patch")

    def on_signal(self, task: Task, arriving: Signal) -> None:
        if arriving.number in _NOT_FATAL or task.pid != self.pid or self.is_dying:
            return
        status = proc.fields(task.tid)
        if not (int(status["SigCgt"], 16) | int(status["SigIgn"], 16)) >> arriving.number - 1 & 1:
            self._await_last_scan()

    def _hook_gos_exit(self, module: Module) -> None:
        """Go ends a process by a system call of its own."""
        for address, numbers in sites(self.library, module.file):
            if numbers == [SYSTEM_CALLS["exit_group"]] and module.file.is_go(address):
                routine, _ = self.patchers[module].locate(module.bias + address)
                self._set_hooks(module, module.bias + routine.start, self.notice_hook(_EXIT_NOTICE))

    def on_notice(self, task: Task, word: int, frame: int) -> None:
        if task.pid == self.pid and not self.is_dying:
            self._await_last_scan()

    def _await_last_scan(self) -> None:
        self.is_dying = True
        self._installation.inbox.note(MESSAGE_ENDING, self.pid, 0, 0)
        self._installation.wake()

    def threads(self) -> dict[int, Thread]:
        """Those that are stopped, by id."""
        return {
            task.tid: Thread(
                task.registers.sp - RED_ZONE_SIZE,
                task.registers.thread_pointer,
                bytes(task.registers) + ptrace.extended_state(task.tid, _LARGEST_STATE),
            )
            for task in self.tasks
            if task.stopped and not task.exiting
        }

    def on_release(self) -> None:
        """The memory goes back to the kernel. The addresses stay, as a thread may yet return to a hook."""
        with suppress(ProcessError, OSError):
            for address, area in areas_of(self.memory, read_ledger(self.memory, self.ledger)).items():
                self.system_call(
                    "madvise", address + mmap.PAGESIZE, area.size - mmap.PAGESIZE, mmap.MADV_DONTNEED
                )
