"""A target whose modules are followed, and whose code can be patched while it runs."""

import copy
import signal
import struct
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

from underglass.errors import ElfError, PatchError, UnderglassError, warn
from underglass.linux import ptrace
from underglass.linux.proc import Memory
from underglass.linux.signals import SI_KERNEL
from underglass.patch.arena import Arena
from underglass.patch.patcher import Patcher, Point, When
from underglass.patch.routines import Routines
from underglass.patch.traps import Traps
from underglass.patch.undo_log import UndoLog
from underglass.process.loader import Loader
from underglass.process.space import Host
from underglass.process.target import Target
from underglass.process.task import Task
from underglass.runtime._image import IMAGE
from underglass.runtime.image import Image
from underglass.runtime.layouts import ASK_NOTIFY
from underglass.symbols.errno import errno_offset
from underglass.symbols.module import Module, ModuleFile, ModuleFinder
from underglass.x86 import injection, trampoline
from underglass.x86.registers import SYSTEM_CALL_SIZE, SYSTEM_CALLS
from underglass.x86.trampoline import Hook

LOADER_NOTICE = 0  # the word of our own notice; subclasses use others
_STACK_SEARCHED = 1 << 20


class Library(ModuleFinder):
    """What has been learnt about files. One serves all the targets of a supervisor."""

    def __init__(self) -> None:
        super().__init__()
        self._routines: dict[ModuleFile, Routines] = {}

    def routines(self, file: ModuleFile) -> Routines:
        if file not in self._routines:
            self._routines[file] = Routines(file)
        return self._routines[file]


class PatchedTarget(Target):
    """Hears of a module before its constructors run; with `watches_closely`, before it is relocated."""

    watches_closely = False

    def __init__(
        self, host: Host, tasks: list[Task], attached: bool, library: Library, image: Image = IMAGE
    ) -> None:
        super().__init__(host, tasks, attached, image)
        self.library = library
        self.loader = Loader(library, self.auxiliary_vector)
        self.patchers: dict[Module, Patcher] = {}
        self._retired: tuple[Patcher, ...] = ()  # during a detach, threads may still be in their trampolines
        self.is_ready = False  # the start-up libraries are loaded and relocated
        self._loading = False
        self._arena = Arena(self)
        self._traps = Traps(self)
        self._undo_log = UndoLog(self)

    def on_start(self) -> None:
        self._scan_modules()
        if self.attached:
            self._undo_earlier_patches()
            self._pin_interrupted_code()
        try:
            notice = self.loader.notice_address()
            if notice and (patcher := self.patcher_at(notice)):
                patcher.add(Point(notice, When.ARRIVAL), self.notice_hook(LOADER_NOTICE))
            elif self.loader.is_dynamic:
                raise PatchError("the dynamic linker has no _dl_debug_state")
        except UnderglassError as error:
            warn(f"libraries that are loaded from now on will be missed: {error}")
            notice = None
        self._loading = bool(notice) and self.loader.is_dynamic and not self.attached
        self.on_modules(list(self.loader.modules))
        if not self._loading:
            self._settle()

    def _undo_earlier_patches(self) -> None:
        for span in self._undo_log.spans():
            if not (module := self.loader.module_at(span.start)):
                continue
            original = bytes(module.file.elf.view_from(span.start - module.bias)[: len(span)])
            for task in [task for task in self.tasks if task.registers.pc in span]:
                pc = task.registers.pc  # it may be at a hole, which is no instruction of the program's
                code = self.memory.read_some(pc, trampoline.JUMP_SIZE)
                if trampoline.is_jump(code):
                    destination = trampoline.jump_destination(pc, code)
                    if not self.loader.module_at(destination):
                        task.jump(destination)
            self.memory.write(span.start, original)
        self._undo_log.clear()

    def fork(self, child: Task) -> Self:
        twin = super().fork(child)
        twin.loader = copy.copy(self.loader)
        twin.patchers = {module: patcher.copy(twin) for module, patcher in self.patchers.items()}
        twin._arena = self._arena.copy(twin)
        twin._undo_log = UndoLog(twin)
        twin._traps = self._traps.copy(twin)
        return twin

    def abandon(self, child: Task, memory: Memory) -> None:
        for patcher in self.patchers.values():
            patcher.restore(memory.write, only_traps=True)

    def restore(self) -> None:
        super().restore()
        self._scan_modules()  # never write where a module has just been unmapped
        for patcher in self.patchers.values():
            self.move_threads(patcher.entry_for_hole)
            patcher.restore(self.memory.write)
        self._retire_patchers()
        self._traps.withdraw()

    def leave_patches(self) -> None:
        """In place of `restore`: they are meant to stay, so no later controller undoes them."""
        self._retire_patchers()
        super().restore()

    def _retire_patchers(self) -> None:
        self._retired += tuple(self.patchers.values())
        self.patchers = {}
        self._undo_log.clear()

    def needs_controller(self, task: Task) -> bool:
        return super().needs_controller(task) or self._traps.destination(task.registers.pc - 1) is not None

    # Modules

    def patcher_at(self, address: int) -> Patcher | None:
        module = self.loader.module_at(address)
        return self.patchers.get(module) if module else None

    def notice_hook(self, word: int) -> Hook:
        """A hook that stops its thread and has `on_notice` called."""
        return Hook(self.runtime.address("ug_notify_hook"), word, repeatable=word == LOADER_NOTICE)

    def _scan_modules(self) -> list[Module]:
        self.pause()
        come, gone = self.loader.scan(self.tid, self.mappings())
        for module in gone:
            self.patchers.pop(module, None)
            self.on_unload(module)
        for module in come:
            self.patchers[module] = Patcher(module, partial(self.library.routines, module.file), self)
        return come

    def _settle(self) -> None:
        if not self.is_ready:
            self.is_ready = True
            self._find_errno()
        self.on_settled()

    def _find_errno(self) -> None:
        for module in self.loader.modules:
            with suppress(ElfError):  # the module is named when anything else is wanted of it
                if offset := errno_offset(module, self.memory.read_word):
                    self.memory.write_word(self.state_address("errno_offset"), offset)
                    return

    def answer(self, task: Task, request: int, first: int, second: int) -> int:
        if request != ASK_NOTIFY:
            return super().answer(task, request, first, second)
        if first != LOADER_NOTICE:
            self.on_notice(task, first, second)
        elif self.patchers:
            self._loading = not self.loader.is_consistent(self)
            self.on_modules(self._scan_modules())
            if not self._loading:
                self._settle()
        return 0

    @property
    def wants_system_calls(self) -> bool:
        return self.watches_closely and self._loading

    def on_system_call(self, task: Task, call: ptrace.SystemCall) -> None:
        """The linker closes a file once it has mapped it."""
        closed = not call.entering and task.registers.system_call == SYSTEM_CALLS["close"]
        is_watched = self.watches_closely and self._loading
        if closed and is_watched and self.loader.module_at(call.pc) is self.loader.linker:
            self.on_modules(self._scan_modules())

    # The CodeSpace of the patchers

    def read_code(self, address: int, size: int) -> bytes:
        return self.memory.read_some(address, size)

    def write_code(self, address: int, code: bytes | bytearray) -> None:
        if not self._arena.holds(address):
            self._undo_log.add(address, address + len(code))
        self.memory.write(address, code)

    def reserve_code(self, size: int, near: Module) -> int:
        return self._arena.reserve(size, near)

    def within_reach(self, code: int, near: Module) -> int:
        return self._arena.within_reach(code, near)

    def set_trap(self, address: int, destination: int) -> None:
        if self._traps.set(address, destination) and (module := self.loader.module_at(address)):
            warn(f"{module.path}: no jump fits at {address - module.bias:#x}, so a slow trap serves")

    def move_threads(self, destination: Callable[[int], int]) -> None:
        for task in self.tasks:
            if task.stopped:
                self._move(task, destination)

    def _move(self, task: Task, destination: Callable[[int], int]) -> None:
        pc = task.registers.pc
        # The kernel may rewind a thread to restart its system call, so it must stay right after one.
        call = pc - SYSTEM_CALL_SIZE
        if task.registers.may_restart and (moved := self._moved_instruction(call)):
            task.jump(moved + SYSTEM_CALL_SIZE)
        elif destination(pc) != pc:
            task.jump(destination(pc))

    def _moved_instruction(self, address: int) -> int | None:
        patcher = self.patcher_at(address)
        return patcher.moved_instruction(address) if patcher else None

    def on_wake(self, task: Task) -> None:
        if patcher := self.patcher_at(task.registers.pc):
            self._move(task, patcher.current_address)

    # Traps, and handlers that were running before we came

    def serve(self, task: Task) -> bool:
        if task.stop_signal == signal.SIGTRAP and task.arriving_signal().code == SI_KERNEL:
            trap = task.registers.pc - 1
            if (destination := self._traps.destination(trap)) is not None:
                patcher = self.patcher_at(destination)
                task.jump(patcher.current_address(destination) if patcher else destination)
                return True
        return super().serve(task)

    def _pin_interrupted_code(self) -> None:
        """Handlers that are running will return to the addresses in their signal frames."""
        for task in self.tasks:
            stack = self.memory.read_some(task.registers.sp, _STACK_SEARCHED)
            offset = -injection.SIGNAL_FRAME_PC  # the pc lies before the mark
            while (offset := stack.find(injection.SIGNAL_FRAME_MARK, offset) + 1) > 0:
                (pc,) = struct.unpack_from("<Q", stack, offset - 1 + injection.SIGNAL_FRAME_PC)
                if patcher := self.patcher_at(pc):
                    patcher.pin(pc, even_by_trap=True)

    # Events for subclasses

    def on_modules(self, modules: list[Module]) -> None:
        """These are mapped. Unless we attached, none of their constructors has run."""

    def on_unload(self, module: Module) -> None:
        """Its code has gone, and its patches with it."""

    def on_settled(self) -> None:
        """The linker has finished a change: at the start, and for each dlopen and dlclose."""

    def on_notice(self, task: Task, word: int, frame: int) -> None:
        """A thread has met a `notice_hook`. `frame` is the address of its struct ug_frame."""
