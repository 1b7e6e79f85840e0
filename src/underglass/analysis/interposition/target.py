"""Puts hooks into a process that is under ptrace, at its GOT slots or in its code."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

from underglass.analysis.interposition.hooks import ENTRY_PREFIX, Hooks, Via
from underglass.analysis.interposition.inbox import Inbox
from underglass.analysis.interposition.layouts import MESSAGE_ENDED, MESSAGE_STARTED, RING_SIZE, StackTables
from underglass.analysis.interposition.system_calls import hook_system_calls, sites
from underglass.elf import structures as elf
from underglass.elf.structures import Symbol
from underglass.errors import PatchError, UnderglassError, warn
from underglass.linux import proc
from underglass.patch.diverting import diverting_hook
from underglass.patch.live import Library, LiveTarget
from underglass.patch.patcher import Point, When
from underglass.process.rings import Ring
from underglass.process.space import Host
from underglass.process.task import Task
from underglass.runtime._image import IMAGE
from underglass.symbols import ifunc
from underglass.symbols.module import Module, ModuleFile
from underglass.x86 import trampoline
from underglass.x86.references import SLOT_LOAD_SIZE, SlotUse, slot_uses
from underglass.x86.slot_loads import calling_register
from underglass.x86.trampoline import Hook

# These are in assembly, so no caller counts on their registers. A frame that kept those would read past the
# top of a coroutine's stack, and be gone if the call returned twice.
_SWITCHES = ("setcontext", "swapcontext")


class Installation(NamedTuple):
    """What all the targets of one run share."""

    hooks: Hooks
    via: Via
    inbox: Inbox
    wake: Callable[[], None]
    library: Library
    found: set[str]  # the functions that were hooked anywhere


def _definitions(module: Module, names: Iterable[str]) -> Iterator[tuple[str, Symbol]]:
    """Of every version, as glibc has two of memcpy."""
    for name in names:
        symbol = module.file.symbol(name)
        # What a library keeps to itself may have the name by chance.
        if symbol and (symbol.binding != elf.STB_LOCAL or module.is_main):
            versions = [
                it for it in module.file.dynamic_symbols.named(name) if it.section_index != elf.SHN_UNDEF
            ]
            yield from ((name, each) for each in versions or [symbol])


class InterposedTarget(LiveTarget):
    ring_size = RING_SIZE
    has_stack_arguments = True  # whether any hooked function may take some

    def __init__(self, installation: Installation, host: Host, tasks: list[Task], attached: bool) -> None:
        self._installation = installation
        self._hooks = installation.hooks
        self._loaded_stubs: tuple[tuple[Module, int, int], ...] = ()  # with their slots
        self._resolvers: tuple[tuple[str, int], ...] = ()  # by one less than the word of their notice
        self.watches_closely = installation.via == "patch" and self._hooks.has_ifuncs
        super().__init__(host, tasks, attached, installation.library, self._hooks.image or IMAGE)
        self._unwind_tables: dict[ModuleFile, int] = {}
        self._announce(self.pid)

    def fork(self, child: Task) -> Self:
        twin = super().fork(child)
        twin._unwind_tables = dict(self._unwind_tables)
        return twin

    def on_modules(self, modules: list[Module]) -> None:
        if modules and (stacks := self._hooks.stacks):
            layout = stacks.new_layout(self.loader.modules)
            tables = bytes(StackTables(layout)) + stacks.directory(layout, self.store, self._unwind_tables)
            self.memory.write_word(self.runtime.address("ug_stack_tables"), self.store(tables))
        for module in modules:
            try:
                self.hook(module)
            except UnderglassError as error:
                warn(f"{module.name} is not hooked: {error}")

    def hook(self, module: Module) -> None:
        """A tool's own target may choose otherwise."""
        how = self.hook_slots if self._installation.via == "got" else self.hook_code
        how(module, self._hooks.functions)

    def hook_slots(self, module: Module, functions: Iterable[str]) -> None:
        """The original is whatever the slot holds at the call, so binding may come before or after."""
        wanted = set(functions)
        names = {slot.link_address: slot.name for slot in module.file.slots if slot.name in wanted}
        uses = [use for each in slot_uses(module.file.elf, names) if (use := self._as_call(module, each))]
        hooks = {}
        for slot in {use.slot for use in uses}:
            entry = self.entry(names[slot], by_slot=True)
            code = trampoline.jump_with_original(entry, module.bias + slot, is_slot=True)
            hooks[slot] = Hook(self.reserve_code(len(code), module), diverts=True)
            self.write_code(hooks[slot].code, code)
            self._installation.found.add(names[slot])
        self._loaded_stubs += tuple(
            (module, it.slot, hooks[it.slot].code) for it in uses if it.kind == "load"
        )
        if hooks:
            self.patchers[module].hook_slots(uses, hooks)

    def _as_call(self, module: Module, use: SlotUse) -> SlotUse | None:
        """None for a load that takes a function's address, which must stay as it is."""
        if use.kind != "load":
            return use
        try:
            register = calling_register(*self.patchers[module].locate(module.bias + use.end - SLOT_LOAD_SIZE))
        except PatchError:
            return None
        return None if register is None else use._replace(register=register)

    def restore(self) -> None:
        """A stub that is in a register may be called for ever, so it has to lead to the original."""
        super().restore()
        for module, slot, stub in (each for each in self._loaded_stubs if each[0] in self.loader.modules):
            original = self.memory.read_word(module.bias + slot)
            self.write_code(stub, trampoline.jump_with_original(original, module.bias + slot, is_slot=True))

    def hook_code(self, module: Module, functions: Iterable[str]) -> dict[int, int]:
        """Gives, by the link address of each function that is hooked, a way to call it past its hook."""
        if calls := self._hooks.system_calls:
            hook_system_calls(self, module, sites(self.library, module.file), calls)
        hooked: dict[int, int] = {}
        for name, symbol in _definitions(module, functions):
            address = module.bias + symbol.link_address
            if symbol.type == elf.STT_FUNC:
                hooked.setdefault(symbol.link_address, self._divert(name, address))
            elif ifunc.is_resolver(symbol) and self.attached and not self.is_ready:
                self._divert(name, self.call(address))
            elif ifunc.is_resolver(symbol) and self.watches_closely:
                # It cannot be run before its module is relocated, and is run before any call of its choice.
                self._installation.found.add(name)
                self._resolvers += ((name, address),)
                self._set_hooks(module, address, self.notice_hook(len(self._resolvers)))
        return hooked

    def _set_hooks(self, module: Module, address: int, *hooks: Hook) -> None:
        patcher = self.patchers[module]
        patcher.commit(patcher.prepare({Point(address, When.ARRIVAL): hooks}))

    def on_notice(self, task: Task, word: int, frame: int) -> None:
        """A thread is about to run a resolver."""
        name, resolver = self._resolvers[word - 1]
        if patcher := self.patcher_at(resolver):
            self._set_hooks(patcher.module, resolver)
            self._divert(name, self.call(resolver))

    def _divert(self, name: str, address: int) -> int:
        self._installation.found.add(name)
        if not (patcher := self.patcher_at(address)):
            warn(f"{name} is not hooked: its code is in no file; hook it by got or preload")
            return address
        module, point = patcher.module, Point(address, When.ARRIVAL)
        if any(hook.diverts for hook in patcher.hooks_at(point)):  # of aliases, the first serves for all
            return address
        try:
            stub = self.reserve_code(len(trampoline.jump_with_original(0, 0, is_slot=False)), module)
            hook = Hook(stub, diverts=True)
            if name not in _SWITCHES:
                hook = diverting_hook(self, module, address, stub, 0, self.has_stack_arguments)
            changes = patcher.prepare({point: (*patcher.hooks_at(point), hook)})
        except UnderglassError as error:
            warn(f"{name} is not hooked: {error}")
            return address
        original = changes[0].bypass(address)
        entry = self.entry(name, by_slot=False)
        self.write_code(stub, trampoline.jump_with_original(entry, original, is_slot=False))
        patcher.commit(changes)
        return original

    def entry(self, name: str, by_slot: bool) -> int:
        """Where a function's hook starts. A tool's own target may have another for calls through a slot."""
        return self.runtime.address(ENTRY_PREFIX + name)

    def _announce(self, pid: int) -> None:
        status = proc.fields(pid)
        uid, gid = (int(status[name].split()[1]) for name in ("Uid", "Gid"))
        line = proc.read(pid, "cmdline")
        self._installation.inbox.note(MESSAGE_STARTED, pid, int(status["PPid"]), uid << 32 | gid, line)

    def on_birth(self, parent: Task, child: Task) -> None:
        if child.pid != parent.pid:
            self._announce(child.pid)

    def on_exit(self, task: Task, status: int) -> None:
        if task.tid == task.pid:
            self._installation.inbox.note(MESSAGE_ENDED, task.pid, os.waitstatus_to_exitcode(status), True)

    def on_ring(self, ring: Ring) -> None:
        ring.header.setting = self._hooks.setting
        self._installation.inbox.rings.append(ring)

    def on_full_ring(self) -> None:
        self._installation.wake()
