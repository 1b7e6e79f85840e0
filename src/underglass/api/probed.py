"""An address space that takes snippets. Everything here runs on the supervisor's thread."""

import signal
from collections import deque
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal

from underglass.api.deliveries import Deliveries
from underglass.api.lanes import Lanes
from underglass.api.outcomes import Stopped
from underglass.api.stacks import Found, Stacks
from underglass.elf.file import ElfFile
from underglass.errors import warn
from underglass.linux import proc
from underglass.linux.proc import Memory
from underglass.linux.signals import Signal
from underglass.patch.live import HOOK_CALL_SIZE, LOADER_NOTICE, Library, LiveTarget
from underglass.patch.patcher import Point, When
from underglass.process.bell import Bell
from underglass.process.rings import Ring
from underglass.process.space import Host
from underglass.process.task import Task
from underglass.runtime.layouts import HOOK_DEPTH, Question
from underglass.snippets._image import IMAGE
from underglass.snippets.hook import SnippetHook
from underglass.snippets.layouts import ASK_STOP, LANES, MOST_CALLERS
from underglass.snippets.storage import Storage
from underglass.symbols.module import Module, ModuleFile
from underglass.x86 import injection
from underglass.x86.codegen.hook import SNAPSHOT_SIZE, read_snapshot
from underglass.x86.codegen.registers import GENERAL_NAMES
from underglass.x86.trampoline import Hook

Hold = Literal["libraries", "first instruction"]
_SHARED_STEP = 1 << 20
_REPORTED = (*GENERAL_NAMES, "rip", "eflags")


class Control:
    """What a Process shares with its target, and with the next after an execve."""

    def __init__(self, stacks: Stacks, library: Library) -> None:
        self.stacks = stacks
        self.library = library
        self.deliveries = Deliveries(self.fail)
        self.changed = Bell()
        self.kept = False  # held for the user
        self.stops: deque[Stopped] = deque()  # that `wait` has yet to give
        self.failure: BaseException | None = None  # the first of a callback's that is not reported yet
        self.listeners: list[Callable[[Module], None]] = []

    def wake(self) -> None:
        self.changed.ring()

    def fail(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self.wake()


class ProbedTarget(LiveTarget):
    def __init__(
        self, control: Control, hold: Hold | None, host: Host, tasks: list[Task], attached: bool
    ) -> None:
        super().__init__(host, tasks, attached, control.library, IMAGE)
        self.control = control
        self.storage = Storage(self._allocate_shared, LANES)
        self.waiting: set[Task] | None = None  # if set, a kept process holds only these threads
        self.is_patched = False  # it has had a snippet or a replacement
        self.keeps_patches = False  # after a detach
        self._hold = hold
        self._lanes = Lanes(self.memory, self.runtime)
        self._spare = memoryview(b""), 0
        self._recoveries: dict[int, int] = {}
        self._references: dict[Module, list[tuple[int, int]]] = {}  # fields of hooks, and their values
        self._has_forked = False
        for task in tasks:
            self._lanes.note(task)

    # Snippets

    def _allocate_shared(self, size: int) -> tuple[memoryview, int]:
        if size > len(self._spare[0]):
            address, memory = self.share(max(size, _SHARED_STEP))
            self._spare = memory, address
        memory, address = self._spare
        self._spare = memory[size:], address + size
        return memory[:size], address

    def place(self, hook: SnippetHook) -> int:
        hook.bind(self.storage)
        address = self.reserve_code(hook.size, self.loader.modules[0])
        self.write_code(address, hook.link(address, self.storage, self.runtime.base))
        self._recoveries.update((address + at, address + to) for at, to in hook.recoveries.items())
        for end, symbol in hook.machine_code.references:
            if isinstance(symbol, int) and (module := self.loader.module_at(symbol)):
                self._references.setdefault(module, []).append((address + end - 8, symbol))
        self.is_patched = True
        return address

    def take_out(self, address: int, hook: Hook) -> None:
        """One of our own arrival hooks."""
        if patcher := self.patcher_at(address):
            point = Point(address, When.ARRIVAL)
            patcher.commit(
                patcher.prepare({point: tuple(it for it in patcher.hooks_at(point) if it != hook)})
            )

    def callers(self, task: Task) -> Iterator[int]:
        """The thread's rows in the table of calls that snippets are making."""
        ids = self.memory.read(self.runtime.address("ug_snippet_caller_ids"), 4 * MOST_CALLERS)
        return (index for index, tid in enumerate(memoryview(ids).cast("I")) if tid == task.tid)

    def serve(self, task: Task) -> bool:
        is_bad_access = task.stop_signal in (signal.SIGSEGV, signal.SIGBUS)
        recovery = is_bad_access and self._recoveries.get(task.registers.pc)
        if recovery and task.arriving_signal().is_fault:
            task.jump(recovery)
            return True
        return super().serve(task)

    def place_for_signal(self, task: Task, arriving: Signal) -> None:
        """A handler must not run inside a snippet's call: it would meet no snippets, and might not return."""
        in_calls = self.memory.read_word(self.runtime.address("ug_snippet_callers"))
        row = next(self.callers(task), None) if in_calls and not arriving.is_fault else None
        if row is not None and int(proc.fields(task.tid)["SigCgt"], 16) >> arriving.number - 1 & 1:
            call = self.memory.read_word(self.runtime.address("ug_snippet_calls") + 8 * row)
            self.defer(task, arriving, call or task.registers.sp)
        else:
            super().place_for_signal(task, arriving)

    def on_ring(self, ring: Ring) -> None:
        self.control.deliveries.add(ring)

    def on_full_ring(self) -> None:
        self.control.deliveries.wake()

    # Holding

    def may_run(self, task: Task) -> bool:
        excused = self.waiting is not None and task not in self.waiting
        return super().may_run(task) and (excused or not self.control.kept)

    def keep(self) -> None:
        self.control.kept, self.waiting = True, None
        self.pause()
        self.control.wake()

    def on_start(self) -> None:
        super().on_start()
        if self._hold == "first instruction":
            self._hold = None
            self.keep()

    def on_settled(self) -> None:
        if self._hold == "libraries":
            self._hold = None
            self.keep()

    def answer(self, task: Task, request: int, first: int, second: int) -> int:
        if request != ASK_STOP:
            return super().answer(task, request, first, second)
        if task.followed and self.patchers:
            self.keep()
            self.control.stops.append(self.report(task))
            self.control.wake()
        return 0

    def report(self, task: Task) -> Stopped:
        registers = self.program_registers(task)
        found, describe = self.unwind(registers), self.control.stacks.describe
        return Stopped(task.tid, registers, lambda: describe(found))

    def unwind(self, registers: dict[str, int]) -> Found:
        modules = [*self.loader.modules, *filter(None, [self.vdso])]
        return self.control.stacks.unwind(modules, registers, self.memory.read_some)

    def question(self, task: Task) -> Question | None:
        """What the thread stands asking."""
        if task.registers.pc != self.runtime.address("ug_asking"):
            return None
        return Question.from_buffer_copy(
            self.memory.read(injection.question_address(task.registers), Question.SIZE)
        )

    def program_registers(self, task: Task) -> dict[str, int]:
        """In a hook that has not stopped the thread, only rip and rsp can be known."""
        registers = task.registers.by_name()
        if (question := self.question(task)) and question.request == ASK_STOP:
            snapshot = self.memory.read(question.first, SNAPSHOT_SIZE)
            registers = read_snapshot(snapshot, question.first, HOOK_DEPTH)
            registers["rip"] = self._point_of(registers["rsp"] - HOOK_DEPTH - HOOK_CALL_SIZE)
        elif (place := self.place_at(registers["rip"])) and place.original and not place.rax_pushed:
            registers |= {"rip": place.original, "rsp": registers["rsp"] + place.stack}
        elif self.is_ours(registers["rip"]) and (slot := self.find_hook_return(registers["rsp"])):
            return {"rip": self._point_of(slot), "rsp": slot + HOOK_CALL_SIZE + HOOK_DEPTH}
        return {name: registers[name] for name in _REPORTED}

    def _point_of(self, slot: int) -> int:
        """The program's next instruction, from where a hook's return address is. The gate moves that up."""
        read = self.memory.read_word
        place = self.place_at(read(slot)) or self.place_at(read(slot + HOOK_CALL_SIZE))
        return place.original if place else 0

    # Modules

    @cached_property
    def vdso(self) -> Module | None:
        for mapping in proc.mappings(self.tid):
            if mapping.path == "[vdso]":
                file = ElfFile(self.memory.read(mapping.start, mapping.end - mapping.start), mapping.path)
                return Module.at(ModuleFile(file), mapping.start - file.loads[0].link_address, False)
        return None

    @property
    def watches_closely(self) -> bool:  # type: ignore[override]
        return bool(self.control.listeners)

    def on_modules(self, modules: list[Module]) -> None:
        for module in modules:
            for field, address in self._references.get(module, ()):  # it is back where it was
                self.memory.write_word(field, address)
            for listener in list(self.control.listeners):
                try:
                    listener(module)
                except BaseException as error:
                    self.keep()
                    self.control.fail(error)

    def on_unload(self, module: Module) -> None:
        """A snippet that needs the module's functions or globals is abandoned from now on."""
        for field, _ in self._references.get(module, ()):
            self.memory.write_word(field, 0)

    # Threads, children and ends

    def add(self, task: Task) -> None:
        for each in self.tasks:
            if each.stopped and each.inside_system_call:  # the parent
                self._lanes.note(each)
        self._lanes.note(task)
        super().add(task)

    def remove(self, task: Task) -> None:
        super().remove(task)
        self._lanes.forget(task)

    def abandon(self, child: Task, memory: Memory) -> None:
        """Nothing could take a snippet out of a child later, so it starts with none."""
        super().abandon(child, memory)
        self._lanes.close(memory)
        for patcher in self.patchers.values():
            patcher.restore(memory.write)
        if self.is_patched and not self._has_forked:
            self._has_forked = True
            warn(f"process {self.pid} has forked, and its children run unpatched; attach to one to patch it")

    def on_exec(self, task: Task) -> None:
        if self.is_patched:
            warn(f"process {self.pid} has run another program, without its patches; insert them in on_module")
        self.finish()

    def restore(self) -> None:
        self._lanes.close(self.memory)
        if self.keeps_patches:
            self._scan_modules()
            if notice := self.loader.notice_address():
                self.take_out(notice, self.notice_hook(LOADER_NOTICE))
            self.leave_patches()
        else:
            super().restore()

    def finish(self) -> None:
        """Give the state back, and say what was lost. Any thread may call this once the target has gone."""
        storage, self.storage = self.storage, Storage(self._allocate_shared, LANES)
        storage.release()
        for description, count in storage.abandoned():
            warn(f"{description}: the snippet was abandoned {count:,} time{'s' * (count > 1)}")
