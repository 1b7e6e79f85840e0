"""Records the calls, system calls, signals and ends of a process in a journal."""

import errno
import os
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from underglass.analysis.calls import _reader, layouts
from underglass.analysis.calls.functions import Choice, Function, Module
from underglass.analysis.calls.hooking import HookedTarget
from underglass.analysis.calls.journal import Heading, Journal
from underglass.analysis.calls.layouts import Callee, CallRecord, CaptureHead, EventRecord, ReturnRecord
from underglass.analysis.calls.types import Failing, Integer, Prototype, Void
from underglass.analysis.calls.values.layouts import Program
from underglass.analysis.calls.values.program import Limits, compile_prototype
from underglass.errors import warn
from underglass.linux import ptrace, signals
from underglass.linux.signals import Signal
from underglass.patch.live import Library
from underglass.process.maps import TargetMap
from underglass.process.rings import Ring
from underglass.process.space import Host
from underglass.process.task import Task
from underglass.x86.registers import RESTART_CODES

_ROOM_FOR_HEADS_AND_STACK = 1 << 14

if TYPE_CHECKING:
    from underglass.analysis.calls.stacks import Stacks
    from underglass.symbols.module import ModuleFile


class Presenter(Protocol):
    """Names things for the journal. An event's text is empty if it is not to be shown."""

    def function(
        self, function: Function, modules: tuple[Module, ...]
    ) -> tuple[Heading, Prototype | None]: ...

    def system_call(self, number: int) -> tuple[Heading, Prototype]: ...

    def signal(self, name: str, description: str) -> str: ...

    def exec(self) -> str: ...

    def exit(self, status: int, signal: str | None, is_process: bool) -> str: ...


class Recording(NamedTuple):
    """What all targets of a trace share."""

    journal: Journal
    choice: Choice
    presenter: Presenter
    limits: Limits
    entries: bool  # whether any may be picked
    system_calls: bool
    stacks: "Stacks | None"


class _OpenSystemCall(NamedTuple):
    entry: ptrace.SystemCall
    callee: int
    program: bytes
    restarting: bool = False


class RecordedTarget(HookedTarget):
    def __init__(
        self, recording: Recording, library: Library, host: Host, tasks: list[Task], attached: bool
    ) -> None:
        self._recording = recording
        self._journal = recording.journal
        self.watches_closely = recording.entries
        if recording.limits.string > 1024 or recording.limits.array > 64:
            self.ring_size = 1 << 23
        super().__init__(host, tasks, attached, library, recording.choice)
        self._described: dict[Function, tuple[int, bytes, int]] = {}  # the id, the program and the flags
        self._system_calls: dict[int, tuple[int, bytes]] = {}
        self._resolvers: dict[int, Function] = {}
        self._layout = 0
        self._unwind_tables: dict[ModuleFile, int] = {}
        self._start_afresh()
        for task in tasks:
            self._journal.note(task.tid, layouts.RECORD_BIRTH, EventRecord(pid=task.pid))

    def _start_afresh(self) -> None:
        """A child cannot take these over: they change while other threads run, and so may have forked."""
        self._sites = TargetMap(self.memory, self.allocate, self.runtime.address("ug_call_sites"))
        self._stored: dict[tuple[int, int], int] = {}
        self._open: dict[Task, _OpenSystemCall] = {}

    def fork(self, child: Task) -> Self:
        twin = super().fork(child)
        twin._described, twin._resolvers = dict(self._described), dict(self._resolvers)
        twin._unwind_tables = dict(self._unwind_tables)
        twin._start_afresh()
        return twin

    def on_modules(self, modules: list[Module]) -> None:
        if modules and (stacks := self._recording.stacks):
            self._layout = stacks.new_layout(self.loader.modules)
            request = bytes(layouts.StackRequest(self._layout, stacks.depth))
            address = self.store(request + stacks.directory(self._layout, self.store, self._unwind_tables))
            self.memory.write_word(self.runtime.address("ug_stack_request"), address)
        super().on_modules(modules)

    def on_unload(self, module: Module) -> None:
        super().on_unload(module)
        self._finish_with_files()
        for address, word in list(self._sites.values):
            if module.start <= address < module.end:
                self._sites.set(address, word, 0)

    def close(self) -> None:
        self._finish_with_files()
        super().close()

    def _finish_with_files(self) -> None:
        """Frames are looked up in a module's file, which may be overwritten once it is no longer in use."""
        if self._recording.stacks:
            self._journal.catch_up()

    def answer(self, task: Task, request: int, first: int, second: int) -> int:
        if request == layouts.ASK_CALL and self.patchers:
            if not self._sites.values.get((second, first)):  # another thread may just have asked the same
                self._sites.set(second, first, self._first_call(first, second))
            return self._sites.values[second, first]
        if request == layouts.ASK_RESULT and self.patchers and first in self._resolvers:
            self.hook_chosen(self._resolvers[first], second)
        return super().answer(task, request, first, second)

    def _first_call(self, word: int, return_address: int) -> int:
        if not (called := self.function_called(word, return_address)):
            return layouts.CALL_IGNORED
        function, through_register = called
        self.hook_return(function, return_address)
        if function not in self._described:
            self._described[function] = self._describe(function)
        callee, program, flags = self._described[function]
        if function.kind == "import" and not through_register:
            flags |= layouts.THROUGH_SLOT
        if function.chooses:
            self._resolvers[callee] = function
            flags |= layouts.REPORTS_RESULT
        if (callee, flags) not in self._stored:
            self._stored[callee, flags] = self.store(bytes(Callee(callee, flags)) + program)
        return self._stored[callee, flags]

    def _describe(self, function: Function) -> tuple[int, bytes, int]:
        heading, prototype = self._recording.presenter.function(function, self.loader.modules)
        program = self._compile(heading.name, prototype)
        if self._journal.style.output == "counts":
            flags = layouts.COUNTED_ONLY
        else:
            flags = layouts.CAPTURES_RETURN * _needs_capture_at_return(prototype)
        return self._journal.callee(heading, program), program, flags

    def _compile(self, name: str, prototype: Prototype | None) -> bytes:
        limits, room = self._recording.limits, self.ring_size // 2 - _ROOM_FOR_HEADS_AND_STACK
        while True:
            program = compile_prototype(prototype, limits)
            sizes = Program.from_buffer_copy(program)
            if max(sizes.entry_size, layouts.MOST_TAIL_CALLS * sizes.return_size) <= room:
                break
            limits = Limits(limits.string // 2, limits.array // 2)
            prototype = prototype if any(limits) else None
        if limits != self._recording.limits:
            warn(f"the values of {name} are large, so cut as with -s {limits.string} -A {limits.array}")
        return program

    @property
    def wants_system_calls(self) -> bool:
        return self._recording.system_calls or super().wants_system_calls

    def on_system_call(self, task: Task, call: ptrace.SystemCall) -> None:
        if self._recording.system_calls and task.followed:
            if not call.entering:
                self._leave_system_call(task, call.result)
            elif not self.runtime.holds(call.pc):
                self._enter_system_call(task, call)
        super().on_system_call(task, call)

    def _enter_system_call(self, task: Task, call: ptrace.SystemCall) -> None:
        if (earlier := self._open.get(task)) and earlier.restarting:
            self._open[task] = earlier._replace(restarting=False)
            return
        if call.number not in self._system_calls:
            heading, prototype = self._recording.presenter.system_call(call.number)
            program = compile_prototype(prototype, self._recording.limits, system_call=True)
            self._system_calls[call.number] = self._journal.callee(heading, program), program
        callee, program = self._system_calls[call.number]
        self._open[task] = _OpenSystemCall(call, callee, program)
        record = CallRecord(stack=_pairing_address(call), return_address=call.pc, callee=callee)
        values = _reader.capture(program, self.memory.fileno(), call.arguments, None)
        if stacks := self._recording.stacks:
            words = stacks.of_stopped_thread(self._layout, self, task) + self._layout.to_bytes(8, "little")
            record.stack_words, values = len(words) // 8, values + words
        self._journal.note(task.tid, layouts.RECORD_CALL, record, values)

    def _leave_system_call(self, task: Task, result: int) -> None:
        if not (call := self._open.pop(task, None)):
            return
        if result in RESTART_CODES or (result == -errno.EINTR and task.interrupted):
            self._open[task] = call._replace(restarting=True)
            return
        record = ReturnRecord(stack=_pairing_address(call.entry), rax=result, site=call.entry.pc)
        values = _reader.capture(call.program, self.memory.fileno(), call.entry.arguments, result)
        self._journal.note(
            task.tid, layouts.RECORD_RETURN, record, bytes(CaptureHead(call.callee, len(values))) + values
        )

    def on_ring(self, ring: Ring) -> None:
        self._journal.add_ring(ring)

    def on_full_ring(self) -> None:
        self._journal.wake()

    def on_signal(self, task: Task, arriving: Signal) -> None:
        self._open.pop(task, None)
        if task.followed:
            text = self._recording.presenter.signal(
                signals.name(arriving.number), signals.description(arriving.number)
            )
            self._journal.event(task.tid, layouts.RECORD_SIGNAL, text, task.registers.pc)

    def on_birth(self, parent: Task, child: Task) -> None:
        record = EventRecord(pid=child.pid, parent=0 if child.pid == parent.pid else parent.tid)
        self._journal.note(child.tid, layouts.RECORD_BIRTH, record)

    def on_exec(self, task: Task) -> None:
        self._journal.event(task.tid, layouts.RECORD_END, self._recording.presenter.exec(), task.registers.pc)

    def on_exit(self, task: Task, status: int) -> None:
        self._open.pop(task, None)
        killer = signals.name(os.WTERMSIG(status)) if os.WIFSIGNALED(status) else None
        text = self._recording.presenter.exit(os.WEXITSTATUS(status), killer, task.tid == task.pid)
        self._journal.event(task.tid, layouts.RECORD_END, text)


def _pairing_address(call: ptrace.SystemCall) -> int:
    """Just inside the function that makes it, and unaligned, so that it is no call's."""
    return call.sp - 1


def _needs_capture_at_return(prototype: Prototype | None) -> bool:
    if prototype is None:
        return False
    result = prototype.result.type if isinstance(prototype.result, Failing) else prototype.result
    return prototype.first_output is not None or not isinstance(result, Integer | Void)
