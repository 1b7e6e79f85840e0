"""The stacks that the target has numbered."""

from typing import TYPE_CHECKING

from underglass.analysis.errors.layouts import STACK_ZONE, StackTable, StoredStack
from underglass.symbols.module import span_at

if TYPE_CHECKING:
    from underglass import GuestProcess
    from underglass.reports.findings import Stack
    from underglass.symbols.module import Module
    from underglass.symbols.symbolizer import Symbolizer

History = list[tuple[int, "Module"]]  # each with the id that the next new stack got


class Stacks:
    """Those of one process. `history` gets every module, so that a stack keeps its names after a dlclose."""

    def __init__(self, process: "GuestProcess", history: History) -> None:
        self._process = process
        self._table = process.symbol("ug_stack_table")
        self._modules = history
        self._named: dict[int, Stack] = {}
        self._frames: dict[tuple[int, Module | None], Stack] = {}

    def set_depth(self, depth: int) -> None:
        self._process.write(self._table + StackTable.offset("depth"), depth.to_bytes(4, "little"))

    def add_module(self, module: "Module") -> None:
        table = StackTable.from_buffer_copy(self._process.read(self._table, StackTable.SIZE))
        next_id = table.zone.used // 8
        overlapping = [it for _, it in self._modules if it.start < module.end and module.start < it.end]
        if overlapping[-1:] == [module]:
            return
        self._modules.append((next_id, module))
        if overlapping and next_id:
            self._process.write(self._table + StackTable.offset("floor"), (next_id - 1).to_bytes(4, "little"))

    def addresses(self, id: int) -> list[int]:
        """Innermost first, each inside its instruction."""
        from underglass.symbols.unwind.stacks import lookup_addresses

        if not id:
            return []
        start = STACK_ZONE + 8 * id
        count = StoredStack.from_buffer_copy(self._process.read(start, StoredStack.SIZE)).count
        frames = memoryview(self._process.read(start + StoredStack.SIZE, 8 * count)).cast("Q")
        return lookup_addresses(frames)

    def module_at(self, id: int, address: int) -> "Module | None":
        """The one that was there when the stack was first seen."""
        earlier = (module for first, module in reversed(self._modules) if first <= id)
        return span_at(earlier, address)

    def symbol_at(self, id: int, address: int) -> str:
        """For one of a stack's addresses. Empty if there is none."""
        if not (module := self.module_at(id, address)):
            return ""
        found = self._process.symbolizer(module).symbols.at(address - module.bias)
        return found[0].name if found else ""

    def frames_at(self, id: int, address: int) -> "Stack":
        """For one of a stack's addresses: the inlined calls there, then their function."""
        from underglass.reports.frames import frames_at

        module = self.module_at(id, address)
        if (address, module) not in self._frames:
            demangles = self._process.report.log.options.demangle
            self._frames[address, module] = frames_at(*self._place(address, module), demangles)
        return self._frames[address, module]

    def named(self, id: int) -> "Stack":
        from underglass.reports.frames import stack_of

        if id not in self._named:
            places = (self._place(address, self.module_at(id, address)) for address in self.addresses(id))
            self._named[id] = stack_of(places, self._process.report.log.options)
        return self._named[id]

    def _place(self, address: int, module: "Module | None") -> "tuple[int, Symbolizer | None, int]":
        return (address, self._process.symbolizer(module), module.bias) if module else (address, None, 0)
