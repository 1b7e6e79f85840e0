"""The registers that carry arguments and results, by the back end's numbers."""

from typing import NamedTuple

from underglass.x86.abi import FXSAVE_STRIDE, FXSAVE_XMM0, Word
from underglass.x86.codegen.registers import ARGUMENTS, R8, R9, R10, R11, RAX, RBX, RCX, RDI, RDX, RSI, XMM0


class Convention(NamedTuple):
    integer_arguments: tuple[int, ...]
    float_arguments: tuple[int, ...]
    integer_results: tuple[int, ...]
    float_results: tuple[int, ...]


C = Convention(ARGUMENTS, tuple(range(XMM0, XMM0 + 8)), (RAX, RDX), (XMM0, XMM0 + 1))
# Go's ABIInternal, since 1.17.
_GO_INTEGERS = (RAX, RBX, RCX, RDI, RSI, R8, R9, R10, R11)
_GO_FLOATS = tuple(range(XMM0, XMM0 + 15))
GO = Convention(_GO_INTEGERS, _GO_FLOATS, _GO_INTEGERS, _GO_FLOATS)


def register_of(word: Word) -> int | None:
    """None for padding, the stack and the x87 registers."""
    if word.source == "fxsave":
        return XMM0 + (word.operand - FXSAVE_XMM0) // FXSAVE_STRIDE if word.operand >= FXSAVE_XMM0 else None
    registers = {"integer": C.integer_arguments, "result": C.integer_results}.get(word.source)
    return registers[word.operand] if registers else None
