"""Calls one of the program's functions, on a thread that is borrowed and then put back as it was.

The supervisor goes on serving meanwhile, so the function may wait for other threads, make threads, or fault.
Should the controller die, the thread finishes the call and finds its own way back.
"""

import signal
from collections.abc import Sequence

from underglass.api.probed import Control, Hold, ProbedTarget
from underglass.errors import ProcessError
from underglass.linux import signals
from underglass.linux.signals import ALL_BUT_FAULTS, SI_TKILL, Signal
from underglass.patch.patcher import Point, When
from underglass.process.space import Host
from underglass.process.task import Task
from underglass.runtime.layouts import ASK_NOTIFY
from underglass.snippets.layouts import ASK_RETURNED, ASK_STOP, ForeignCall
from underglass.symbols.module import Module
from underglass.x86 import injection
from underglass.x86.registers import SYSTEM_CALLS
from underglass.x86.vector_state import read_vectors, write_vectors

_STARTED_NOTICE = 1
# Threads that the function makes inherit its mask, and libc waits for every thread to take 32, 33 or 34.
_BLOCKED = ALL_BUT_FAULTS & ~(0b111 << 31)
_ERESTARTNOHAND, _ERESTART_RESTARTBLOCK = -514, -516
_NOT_REENTRANT = (
    *("malloc", "calloc", "realloc", "free", "memalign", "posix_memalign", "aligned_alloc", "_int_free"),
    *("fork", "dlopen", "dlclose"),
)


class Invocation:
    """Once it is over it has a `result`, the integer and the float register, or else a `failure`."""

    def __init__(self, task: Task, record: int, errno: tuple[int, bytes]) -> None:
        self.task = task
        self.record = record  # the address of its ForeignCall
        self.errno = errno  # its address and its value
        self.registers, self.mask, self.vectors = task.registers, task.mask, read_vectors(task.tid)
        self.result: tuple[int, int] | None = None
        self.failure = ""


class CallingTarget(ProbedTarget):
    def __init__(
        self, control: Control, hold: Hold | None, host: Host, tasks: list[Task], attached: bool
    ) -> None:
        super().__init__(control, hold, host, tasks, attached)
        self.invocation: Invocation | None = None
        self.has_started = attached or not hold  # it has been let run, and so its libc is or will be set up
        self._start_hook = 0
        self._record = 0
        self._sleeps: dict[Task, int] = {}  # the system call that the kernel would restart from its notes

    def run_to_start(self) -> None:
        """Have the process held again once libc can be used: a static program sets it up before main."""
        program = self.loader.modules[0]
        main = None if self.loader.is_dynamic else program.file.symbol("main")
        self._start_hook = program.bias + (main.link_address if main else program.file.elf.header.entry)
        self.patchers[program].add(Point(self._start_hook, When.ARRIVAL), self.notice_hook(_STARTED_NOTICE))
        self.has_started, self.control.kept = True, False

    def on_notice(self, task: Task, word: int, frame: int) -> None:
        self.take_out(self._start_hook, self.notice_hook(word))
        if self.waiting is None:
            self.keep()

    # Choosing a thread

    def lender(self, tid: int | None) -> Task | None:
        """One that stands at a snippet's stop, else one that is in no delicate part of libc."""
        tasks = [task for task in self.tasks if task.followed and tid in (None, task.tid)]
        if not tasks:
            raise ProcessError(f"process {self.pid} has no thread {tid}; pick one of its `threads`")
        if any(task.in_group_stop for task in tasks):
            raise ProcessError(f"process {self.pid} was stopped by a signal; send it SIGCONT first")
        tasks = [task for task in tasks if task.stopped and not (task.signal or task.deferred)]
        return next(filter(self._stands_at_stop, tasks), None) or next(filter(self._is_fit, tasks), None)

    def _stands_at_stop(self, task: Task) -> bool:
        if not (question := self.question(task)):
            return False
        return question.request == ASK_STOP or (question.request, question.first) == (
            ASK_NOTIFY,
            _STARTED_NOTICE,
        )

    def _is_fit(self, task: Task) -> bool:
        registers = task.registers
        if not registers.thread_pointer and self.loader.is_dynamic:
            return False
        module = self.loader.module_at(registers.pc)
        if not registers.may_restart and (self.is_ours(registers.pc) or (module and _is_libc(module))):
            return False
        return not any(
            self._is_delicate(module, frame.lookup_address)
            for frame, module in self.unwind(self.program_registers(task))
            if module
        )

    def _is_delicate(self, module: Module, address: int) -> bool:
        if module is self.loader.linker and not (module.is_main or _is_libc(module)):
            return True
        symbols = filter(None, map(module.file.symbol, _NOT_REENTRANT))
        return any(0 <= address - module.bias - each.link_address < each.size for each in symbols)

    def interrupted(self, task: Task) -> None:
        super().interrupted(task)
        number = task.registers.system_call
        is_borrowed = self.invocation and self.invocation.task is task
        is_first = number != SYSTEM_CALLS["restart_syscall"]
        if number and task.registers.result == _ERESTART_RESTARTBLOCK and is_first and not is_borrowed:
            self._sleeps[task] = number

    # The call

    def invoke(self, task: Task, function: int, integers: Sequence[int], floats: Sequence[int]) -> Invocation:
        self._record = self._record or self.allocate(ForeignCall.SIZE)
        record = ForeignCall(function)
        record.integers[: len(integers)], record.floats[: len(floats)] = integers, floats
        self.memory.write(self._record, bytes(record))
        offset = self.memory.read_word(self.state_address("errno_offset"))
        errno = (task.registers.thread_pointer + offset) % 2**64
        self._restart_sleep_afresh(task)
        call = Invocation(task, self._record, (errno, self.memory.read_some(errno, 4) if offset else b""))
        caller, helper = self.runtime.address("ug_call"), self.runtime.address("ug_snippet_call_once")
        moved, stack = injection.function_call(
            caller, helper, [call.record], call.registers, call.mask, self._stub
        )
        self.memory.write(moved.sp, stack)
        task.registers, task.mask = moved, _BLOCKED
        self.invocation, self.waiting = call, set(self.tasks) - {task}
        return call

    def _restart_sleep_afresh(self, task: Task) -> None:
        """The kernel has one note of an interrupted sleep for each thread, and the function may sleep."""
        registers = task.registers.copy()
        if registers.system_call is not None and registers.result == _ERESTART_RESTARTBLOCK:
            if registers.system_call == SYSTEM_CALLS["restart_syscall"]:
                if task not in self._sleeps:
                    return
                registers.orig_rax = self._sleeps[task]
            registers.result = _ERESTARTNOHAND
            task.registers = registers

    def keep(self) -> None:
        super().keep()
        if self.invocation:
            self.waiting = set(self.tasks) - {self.invocation.task}

    def answer(self, task: Task, request: int, first: int, second: int) -> int:
        if request != ASK_RETURNED:
            return super().answer(task, request, first, second)
        if call := self.invocation:
            record = ForeignCall.from_buffer_copy(self.memory.read(call.record, ForeignCall.SIZE))
            call.result = None if first else (record.integers[0], record.floats[0])
            self._put_back(call, "could not be made" if first else "")
        return 0

    def place_for_signal(self, task: Task, arriving: Signal) -> None:
        if not (self.invocation and self.invocation.task is task):
            super().place_for_signal(task, arriving)
        elif arriving.is_fault or (arriving.number, arriving.code) == (signal.SIGABRT, SI_TKILL):
            task.signal = None
            self._give_up(self.invocation, f"raised {signals.name(arriving.number)}")
        elif not self.runtime.holds(task.registers.pc):
            super(ProbedTarget, self).place_for_signal(task, arriving)

    def time_out(self, call: Invocation) -> None:
        """Does nothing while the thread is on its way in or out."""
        task = call.task
        is_settled = task.stopped and not (task.signal or task.deferred)
        if self.invocation is call and is_settled and not self.runtime.holds(task.registers.pc):
            self._give_up(call, "did not return in time")

    def _give_up(self, call: Invocation, failure: str) -> None:
        self.pause()
        count = self.runtime.address("ug_snippet_callers")
        for row in self.callers(call.task):
            self.memory.write(self.runtime.address("ug_snippet_caller_ids") + 4 * row, bytes(4))
            self.memory.write_word(self.runtime.address("ug_snippet_calls") + 8 * row, 0)
            self.memory.write_word(count, self.memory.read_word(count) - 1)
        self._put_back(call, f"{failure} and was abandoned")

    def _put_back(self, call: Invocation, failure: str) -> None:
        self.memory.write(*call.errno)
        write_vectors(call.task.tid, call.vectors)
        call.task.registers, call.task.mask = call.registers, call.mask
        self._end(call, failure)

    def _end(self, call: Invocation, failure: str) -> None:
        call.failure, self.invocation, self.waiting = failure, None, None
        if self.control.kept:
            self.pause()
        self.control.wake()

    def remove(self, task: Task) -> None:
        self._sleeps.pop(task, None)
        if self.invocation and self.invocation.task is task:
            self.invocation.failure, self.invocation, self.waiting = "ended its thread", None, None
            self.control.wake()
        super().remove(task)


def _is_libc(module: Module) -> bool:
    return not module.is_main and bool(module.file.dynamic_symbols.find("__libc_start_main"))
