"""Names for the stacks that the hooks have kept."""

from collections.abc import Callable
from typing import NamedTuple

from underglass.analysis.calls.stacks import Stacks
from underglass.analysis.ledger.layouts import MOST_FRAMES, STACK_UNIT, KeptStack
from underglass.linux.proc import Memory
from underglass.reports.core_options import CoreOptions
from underglass.reports.findings import Stack, StackFrame
from underglass.symbols.module import Module, span_at
from underglass.symbols.unwind.stacks import lookup_addresses

_LONGEST_NAME = 64


class Calls(NamedTuple):
    """A stack, which stays the same whatever libraries are opened later."""

    function: str  # the one that allocates
    frames: tuple[int, ...]  # each address is inside its instruction
    modules: tuple[Module | None, ...]


class Names(Stacks):
    """For all the processes of a run."""

    def __init__(self, options: CoreOptions) -> None:
        super().__init__(options.num_callers, as_json=False, demangle=False)
        self._options = options
        self._known: dict[bytes, Calls] = {}
        self._modules: dict[tuple[int, int], Module | None] = {}

    def read(self, memory: Memory, area: int, id: int, is_ours: Callable[[int], bool]) -> Calls:
        data = memory.read(area + id * STACK_UNIT, KeptStack.SIZE + 8 * MOST_FRAMES)
        kept = KeptStack.from_buffer_copy(data)
        data = data[: KeptStack.SIZE + 8 * kept.depth]
        if data not in self._known:
            words = memoryview(data)[KeptStack.SIZE :].cast("Q")
            frames = tuple(at for at in lookup_addresses(words) if not is_ours(at))
            name = memory.read_some(kept.function, _LONGEST_NAME).partition(b"\0")[0]
            modules = tuple(self._module_at(kept.layout, at) for at in frames)
            self._known[data] = Calls(name.decode(errors="replace"), frames, modules)
        return self._known[data]

    def _module_at(self, layout: int, address: int) -> Module | None:
        if (layout, address) not in self._modules:
            modules = self._layouts[layout] if layout < len(self._layouts) else ()
            self._modules[layout, address] = span_at(modules, address)
        return self._modules[layout, address]

    def named(self, calls: Calls) -> Stack:
        from underglass.reports.frames import stack_of
        from underglass.symbols.demangle import demangle

        function = demangle(calls.function) if self._options.demangle else calls.function
        places = (
            (at, self._symbolizer(module.file), module.bias) if module else (at, None, 0)
            for at, module in zip(calls.frames, calls.modules, strict=True)
        )
        return StackFrame(0, None, function, calls.function), *stack_of(places, self._options)
