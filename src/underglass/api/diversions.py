"""Sends the calls of one function to another. Everything here runs on the supervisor's thread."""

from underglass.api.invocations import CallingTarget
from underglass.api.probed import Control, Hold
from underglass.errors import PatchError, warn
from underglass.patch.patcher import Point, When
from underglass.patch.routines import Routine
from underglass.process.space import Host
from underglass.process.task import Task
from underglass.snippets.types import Float, Integer, Pointer, Signature
from underglass.symbols.module import Module
from underglass.x86.codegen import keeping
from underglass.x86.codegen.registers import RAX, XMM0
from underglass.x86.trampoline import Hook


class Diversion:
    """The word at `pointer` is given a way to call the original."""

    def __init__(
        self, name: str, function: int, replacement: int, signature: Signature | None, pointer: int | None
    ) -> None:
        self.name = name
        self.function = function
        self.replacement = replacement
        self.signature = signature
        self.pointer = pointer
        self.hook = Hook(replacement, diverts=True)


class DivertingTarget(CallingTarget):
    def __init__(
        self, control: Control, hold: Hold | None, host: Host, tasks: list[Task], attached: bool
    ) -> None:
        super().__init__(control, hold, host, tasks, attached)
        self._diversions: dict[int, Diversion] = {}

    def divert(self, diversion: Diversion) -> None:
        point = Point(diversion.function, When.ARRIVAL)
        if not (patcher := self.patcher_at(point.address)):
            raise PatchError(f"{diversion.name} is no longer loaded; look it up again")
        if point.address in self._diversions:
            raise PatchError(f"{diversion.name} is replaced or wrapped already; remove that patch first")
        if kept := self._expected_to_survive(diversion, patcher.module):
            code = keeping.keeping_call(diversion.replacement, kept)
            diversion.hook = Hook(self.reserve_code(len(code), patcher.module), diverts=True)
            self.write_code(diversion.hook.code, code)
        changes = patcher.prepare({point: (*patcher.hooks_at(point), diversion.hook)})
        if diversion.pointer:
            self.memory.write_word(diversion.pointer, changes[0].bypass(point.address))
        patcher.commit(changes)
        self._diversions[point.address], self.is_patched = diversion, True

    def _expected_to_survive(self, diversion: Diversion, module: Module) -> int:
        routines = self.library.routines(module.file)

        def routine_at(address: int) -> Routine | None:
            return routines.at(address) if routines.is_code(address) else None

        kept = keeping.left_alone(diversion.function - module.bias, routine_at)
        # A function that gives its argument back writes nothing, and yet that register holds its result.
        result = diversion.signature and diversion.signature.result
        if isinstance(result, Float):
            return kept & ~(1 << XMM0)
        return kept & ~(1 << RAX) if isinstance(result, Integer | Pointer) else kept

    def undivert(self, diversion: Diversion) -> bool:
        """Whether it was in place."""
        if is_in_place := self._diversions.get(diversion.function) is diversion:
            self.take_out(diversion.function, self._diversions.pop(diversion.function).hook)
        return is_in_place

    def on_unload(self, module: Module) -> None:
        super().on_unload(module)
        for diversion in list(self._diversions.values()):
            if module.start <= diversion.function < module.end:
                del self._diversions[diversion.function]
            elif module.start <= diversion.replacement < module.end:
                self.undivert(diversion)
                warn(f"{diversion.name} is itself again: the program has unloaded {module.path}")
