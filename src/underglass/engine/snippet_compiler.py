"""Compiles a snippet to `void code(struct ug_guest *, const struct ug_site *, uint64_t input)`.

The code holds no address, so all processes share one copy, wherever they have it and the engine's image.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any, NoReturn

from underglass.engine.area_layouts import SnippetSite
from underglass.ir.code import Operand
from underglass.ir.operations import WORD, Width
from underglass.ir.passes import optimize
from underglass.runtime.image import Image
from underglass.snippets.compiler.context import VDSO_CLOCK, Address, Context, Refusal, Symbol
from underglass.snippets.compiler.statements import translate
from underglass.snippets.layouts import BAD_ADDRESS
from underglass.snippets.source import Snippet
from underglass.snippets.target import Site, Target
from underglass.x86.codegen.hook import MachineCode, generate_hook
from underglass.x86.codegen.registers import (
    ARGUMENTS,
    CALLEE_SAVED,
    GENERAL_NAMES,
    TAG,
    XMM0,
    register_set,
)
from underglass.x86.translate import layouts
from underglass.x86.translate.layouts import Guest

_KEPT = register_set(*CALLEE_SAVED, *range(XMM0, XMM0 + 16))  # the program's vectors are in the processor
_LARGEST_FRAME = 64 << 10  # of the runtime's stack


class _AnyProcess:
    """Translations serve every process that loads their module, so nothing is known of one."""

    is_live = True
    recovers_faults = False

    def symbol(self, name: str) -> None:
        if name != VDSO_CLOCK:
            raise Refusal(
                f"a tool's snippet cannot reach `{name}`, or anything else in ug.target: find its address "
                "in Tool.on_module, keep that in a ug.Variable, and use ug.memory"
            )

    def names(self) -> Iterable[str]:
        return ()

    def type(self, name: str) -> NoReturn:
        raise Refusal(f"a tool's snippet does not know the type `{name}`: read ug.memory by offset")


class _ToolContext(Context):
    def __init__(self, image: Image, snippet: Snippet, site: Site, target: Target) -> None:
        super().__init__(snippet, site, target)
        self.has_lanes = False
        self._image = image

    def _given(self, index: int) -> Operand:
        return super().value("get", detail=ARGUMENTS[index])

    def _of_guest(self, offset: int, width: Width = WORD) -> Operand:
        return super().value("load", self._given(0), offset, detail=width)

    def value(self, op: str, *arguments: Operand, detail: Any = None, label: int = 0) -> Operand:
        if op == "get" and detail == TAG:
            offset = layouts.Site.SIZE + SnippetSite.offset("tag")
            return super().value("load", self._given(1), offset, detail=Width(4, True))
        if op == "get" and detail < XMM0:
            return self._of_guest(8 * detail)
        return super().value(op, *arguments, detail=detail, label=label)

    def do(self, op: str, *arguments: Operand, detail: Any = None, label: int = 0) -> None:
        if op != "put" or detail >= XMM0:
            super().do(op, *arguments, detail=detail, label=label)
        elif detail in CALLEE_SAVED:
            raise Refusal(
                f"a tool's snippet cannot assign {GENERAL_NAMES[detail]}: use a helper in C, and ug_jump"
            )
        else:
            super().do("store", self._given(0), 8 * detail, *arguments, detail=WORD)

    def probe_input(self) -> Operand:
        return self._given(2)

    def instruction_address(self) -> Operand:
        return self._of_guest(Guest.offset("pc"))

    def symbol(self, symbol: Symbol) -> Operand:
        if not isinstance(symbol, str):
            return super().symbol(symbol)
        distance = self._image.symbols[symbol] - self._image.symbols["ug_enter"]
        return self.value("add", self._of_guest(Guest.offset("enter")), distance)

    def write(self, address: Address, width: Width, operand: Operand) -> None:
        self.helper("write", self.absolute(address), operand, width.size, fails=(BAD_ADDRESS,))

    def stop(self) -> None:
        raise Refusal("a program under a tool cannot be stopped: use ug.emit, or call a method of the tool")

    def skip_if_nested(self) -> None:
        """It never is, since it cannot call the program's functions."""


def compile_snippet(snippet: Snippet, site: Site, image: Image) -> MachineCode:
    """Its references are to state and to failures. Raises SnippetError."""
    code, _ = translate(snippet, site, _AnyProcess(), partial(_ToolContext, image))
    machine_code = generate_hook(optimize(code), 0, _KEPT, relative=True)
    if machine_code.frame_size > _LARGEST_FRAME:
        raise snippet._error(snippet._definition, f"{snippet.__name__} is too large: use fewer variables")
    return machine_code
