"""Sends the calls of one function to another. Everything here runs on the supervisor's thread."""

from underglass.api.invocations import CallingTarget
from underglass.api.probed import Control, Hold
from underglass.errors import PatchError, warn
from underglass.patch.diverting import diverting_hook
from underglass.patch.patcher import Point, When
from underglass.process.space import Host
from underglass.process.task import Task
from underglass.snippets.types import Float, Integer, Pointer, Signature
from underglass.symbols.module import Module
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


def _result_registers(signature: Signature | None) -> int:
    """A function that gives its argument back writes nothing, and yet that register holds its result."""
    result = signature and signature.result
    if isinstance(result, Float):
        return 1 << XMM0
    return 1 << RAX if isinstance(result, Integer | Pointer) else 0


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
        diversion.hook = diverting_hook(
            self, patcher.module, point.address, diversion.replacement, _result_registers(diversion.signature)
        )
        changes = patcher.prepare({point: (*patcher.hooks_at(point), diversion.hook)})
        if diversion.pointer:
            self.memory.write_word(diversion.pointer, changes[0].bypass(point.address))
        patcher.commit(changes)
        self._diversions[point.address], self.is_patched = diversion, True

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
