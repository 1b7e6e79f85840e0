"""Puts the hooks that record calls into a process.

A call is hooked where it passes through a GOT slot, or at a function's entry. Its return is hooked at the
return address, when a call is first seen to have it. So no return address is ever changed.
"""

from collections.abc import Iterable
from typing import NamedTuple, Self

from underglass.analysis.calls import functions
from underglass.analysis.calls._image import IMAGE
from underglass.analysis.calls.functions import Choice, Function, Import
from underglass.elf import structures as elf
from underglass.errors import PatchError, UnderglassError, warn
from underglass.patch.live import Library, LiveTarget
from underglass.patch.patcher import Point, When
from underglass.patch.routines import Routine, Routines
from underglass.process.space import Host
from underglass.process.task import Task
from underglass.symbols.module import Module
from underglass.x86 import idioms
from underglass.x86.flow import CALLS, Flow
from underglass.x86.references import SLOT_LOAD_SIZE
from underglass.x86.trampoline import Hook

_RELOCATED_NOTICE = 1
_NO_FILE = "its code is in the vDSO, was made at run time, or has a file that cannot be read"


class _Loaded(NamedTuple):
    """A function that a module may call through a register, and the slots that it loads the address from."""

    caller: Module
    imports: tuple[Import, ...]


class HookedTarget(LiveTarget):
    """The word of a call's hook is its position in `_hooked`, from 1; negated for a `_Loaded`."""

    def __init__(
        self, host: Host, tasks: list[Task], attached: bool, library: Library, choice: Choice
    ) -> None:
        super().__init__(host, tasks, attached, library, IMAGE)
        self._choice = choice
        self._hooked: list[Function | _Loaded] = []
        self._entries: set[int] = set()
        self._slots: set[int] = set()
        self._unbound: dict[Module, list[Import]] = {}

    def fork(self, child: Task) -> Self:
        twin = super().fork(child)
        twin._hooked, twin._unbound = list(self._hooked), dict(self._unbound)
        twin._entries, twin._slots = set(self._entries), set(self._slots)
        return twin

    def _hook_for(self, hooked: Function | _Loaded) -> Hook:
        self._hooked.append(hooked)
        if isinstance(hooked, _Loaded):
            return Hook(self.runtime.address("ug_call_hook"), -len(self._hooked))
        return Hook(
            self.runtime.address("ug_go_call_hook" if hooked.is_go else "ug_call_hook"), len(self._hooked)
        )

    def on_modules(self, modules: list[Module]) -> None:
        again = [self._choice.meet(module) for module in modules]
        entries: list[Function] = []
        for module in self.loader.modules if any(again) else modules:
            try:
                entries += functions.entries(module, self._choice) if module in modules else ()
                self._hook_imports(module)
            except UnderglassError as error:
                warn(f"calls in {module.name} are not traced: {error}")
        # In a process that we attached to, resolvers have run already.
        late = self.attached and not self.is_ready
        chosen = [(each, self.call(each.address)) for each in entries if each.chooses and late]
        self._hook_entries(entries)
        for resolver, address in chosen:
            self.hook_chosen(resolver, address)

    def on_unload(self, module: Module) -> None:
        span = range(module.start, module.end)
        self._entries = {address for address in self._entries if address not in span}
        self._slots = {address for address in self._slots if address not in span}
        self._unbound.pop(module, None)

    def _hook_imports(self, module: Module) -> None:
        found = functions.imports(module, self._choice)
        new = [each for each in found if each.function and module.bias + each.slot not in self._slots]
        if not new:
            return
        self._slots.update(module.bias + each.slot for each in new)
        uses = [use for each in new for use in each.uses if use.kind != "load"]
        used = {use.slot for use in uses}
        hooks = {
            each.slot: self._hook_for(each.function) for each in new if each.function and each.slot in used
        }
        if hooks:
            self.patchers[module].hook_slots(uses, hooks)
        # A PLT with retpolines loads the slot where others jump through it.
        self._add_arrivals(
            [
                (module.bias + use.end - SLOT_LOAD_SIZE, each.function, f"{each.function.name} is not traced")
                for each in new
                for use in each.uses
                if use.kind == "load" and each.function and each.only_called
            ]
        )
        loaded = [
            each for each in found if not each.only_called and any(use.kind == "load" for use in each.uses)
        ]
        if any(each in new for each in loaded):
            self._unbound[module] = [each if each in new else each._replace(function=None) for each in loaded]
            # dlopen may relocate a module after its last notice. Its first constructor runs after that.
            if self.is_ready and (first := module.file.elf.tags.get(elf.DT_INIT)):
                point = Point(module.bias + first, When.ARRIVAL)
                self.patchers[module].add(point, self.notice_hook(_RELOCATED_NOTICE))

    def on_notice(self, task: Task, word: int, frame: int) -> None:
        self.on_settled()

    def on_settled(self) -> None:
        """Hook the functions whose addresses are loaded from slots, now that those may be bound."""
        for module, imports in list(self._unbound.items()):
            by_address: dict[int, list[Import]] = {}
            for each in imports:
                by_address.setdefault(self.memory.read_word(module.bias + each.slot), []).append(each)
            self._unbound[module] = by_address.pop(0, [])
            for address, group in by_address.items():
                name = next((each.function.name for each in group if each.function), None)
                owner = self.loader.module_at(address)
                # A symbol of no stated type may turn out to be data.
                is_data = owner and not self.library.routines(owner.file).is_code(address - owner.bias)
                if name and owner is not module and not is_data:
                    what = f"calls from {module.name} to {name} through a register are not traced"
                    self._add_arrivals([(address, _Loaded(module, tuple(group)), what)])

    def _hook_entries(self, entries: Iterable[Function]) -> None:
        new = [each for each in entries if each.address not in self._entries]
        self._entries.update(each.address for each in new)
        self._add_arrivals([(each.address, each, f"{each.name} is not traced") for each in new])

    def hook_chosen(self, resolver: Function, address: int) -> None:
        module = self.loader.module_at(address) or resolver.module
        self._hook_entries([Function("entry", resolver.chooses, module, address)])

    def _add_arrivals(self, wanted: list[tuple[int, Function | _Loaded, str]]) -> None:
        """Each has an address, what is hooked there, and what to say if that fails."""
        batches: dict[Module, dict[Point, tuple[Hook, ...]]] = {}
        for address, hooked, loss in wanted:
            point = Point(address, When.ARRIVAL)
            try:
                if not (patcher := self.patcher_at(address)):
                    raise PatchError(_NO_FILE)
                self._check_not_signal_return(patcher.module, address)
                patcher.check(point)
            except UnderglassError as error:
                warn(f"{loss}: {error}")
                continue
            hook, others = self._hook_for(hooked), patcher.hooks_at(point)
            hooks = (hook, *others) if isinstance(hooked, _Loaded) else (*others, hook)
            batches.setdefault(patcher.module, {})[point] = hooks
        for module, batch in batches.items():
            self.patchers[module].commit(self.patchers[module].prepare(batch))

    def _check_not_signal_return(self, module: Module, address: int) -> None:
        code = bytes(module.file.elf.view_from(address - module.bias)[:16])
        if idioms.returns_from_signal(code) and not module.file.frames.range_at(address - module.bias):
            raise PatchError("unwinders know the return from a signal by its very bytes, so those must stay")

    def function_called(self, word: int, return_address: int) -> tuple[Function, bool] | None:
        """What a call's hook stands for at one site, and whether the call goes through a register."""
        if not 0 < (position := min(word, 2**64 - word)) <= len(self._hooked):
            return None
        hooked = self._hooked[position - 1]
        if isinstance(hooked, Function):
            return hooked, False
        caller = hooked.caller
        if self.loader.module_at(return_address) is not caller:
            return None
        try:
            routine, index = self.patchers[caller].locate(return_address)
        except PatchError:
            return None  # nothing follows the call, or we cannot tell what kind it is
        follows_call = index and routine.flows[index - 1] in CALLS
        if not follows_call or _calls_through_slot(self.library.routines(caller.file), routine, index - 1):
            return None
        # Two names may have one address, as memcpy and memmove do. Prefer the one that the caller loads.
        near = [it for it in hooked.imports if any(routine.start < use.end <= routine.end for use in it.uses)]
        function = next((each.function for each in near or hooked.imports if each.function), None)
        return (function, True) if function else None

    def hook_return(self, function: Function, address: int) -> None:
        if function.address == function.module.bias + function.module.file.elf.header.entry:
            return  # nothing called it
        point = Point(address, When.ARRIVAL)
        hook = Hook(
            self.runtime.address("ug_go_return_hook" if function.is_go else "ug_return_hook"),
            (address + 2**31) % 2**32 - 2**31,  # its low half, signed, for ReturnRecord.site
            repeatable=True,
        )
        try:
            if not (patcher := self.patcher_at(address - 1)):
                raise PatchError(_NO_FILE)
            others = patcher.hooks_at(point)
            if self._can_return_to(patcher.module, address) and hook not in others:
                self._check_not_signal_return(patcher.module, address)
                patcher.commit(patcher.prepare({point: (hook, *others)}))
        except UnderglassError as error:
            warn(f"{function.name} has a caller for which its result is not shown: {error}")

    def _can_return_to(self, module: Module, address: int) -> bool:
        """After a call that never returns come padding, a halt, the next function, or the code of a catch."""
        link_address = address - module.bias
        routine = self.library.routines(module.file).at(link_address - 1)
        index = len(routine) if link_address == routine.end else routine.index(link_address)
        if not index or routine.flows[index - 1] not in CALLS:
            return True
        at_end = all(map(routine.is_padding, range(index, len(routine))))
        return not at_end and routine.flows[index] != Flow.HALT and link_address not in routine.landing_pads


def _calls_through_slot(routines: Routines, routine: Routine, index: int) -> bool:
    """Such a call has its own hook if it is wanted. Its callee may have jumped on to another function."""
    if routine.flows[index] == Flow.INDIRECT_CALL:
        return routine.memory_target(index) in routines.file.slots_by_address
    return routines.slot_jumped_through(routine.targets[index]) is not None
