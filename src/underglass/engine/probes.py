"""Probes: a few operations, written in Python, that become machine code in line with the program's own."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache, update_wrapper
from types import MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from underglass.engine.layouts import SHADOW_BIT, SHADOW_OFFSET
from underglass.errors import ToolError
from underglass.ir.code import Builder, Code, Operand
from underglass.ir.operations import OPPOSITE, Width, wrap
from underglass.x86.codegen.registers import GENERAL_NAMES, TAG
from underglass.x86.translate.layouts import (
    LOCAL_STORAGE,
    SHADOW_ACCESS_STRIDE,
    SHADOW_ACCESSES,
    SHADOW_REGISTERS,
)

if TYPE_CHECKING:
    from underglass.x86.dataflow import Place
    from underglass.x86.translate.templates import Template

Helper = str | Callable[..., object]
MOST_VARIANTS = 127


class Condition(NamedTuple):
    """What comparing Values gives. It is for `ProbeCode.when`."""

    left: Operand
    test: str
    right: Operand

    def __bool__(self) -> bool:
        raise ToolError("a probe's values are known only when it runs; write `with code.when(...):` for `if`")


def _binary(op: str, reflected: bool = False) -> Callable[["Value", "Value | int"], "Value"]:
    def apply(self: "Value", other: "Value | int") -> "Value":
        operands = self._operand(), _operand(other)
        return Value(self._builder, self._builder.value(op, *operands[:: -1 if reflected else 1]))

    return apply


def _comparison(test: str) -> Callable[["Value", Any], Any]:
    return lambda self, other: Condition(self._operand(), test, _operand(other))


class Value:
    """An unsigned 64-bit number in a probe, with Python's operators."""

    def __init__(self, builder: Builder, base: Operand, offset: int = 0, is_local: bool = False) -> None:
        self._builder, self._base, self._offset, self._is_local = builder, base, offset, is_local

    def _operand(self) -> Operand:
        if self._is_local:
            raise ToolError("a place in the thread's own storage can only be added to, loaded and stored")
        return self._builder.value("add", self._base, wrap(self._offset)) if self._offset else self._base

    def __add__(self, other: "Value | int") -> "Value":
        if isinstance(other, int):
            return Value(self._builder, self._base, self._offset + other, self._is_local)
        base = self._builder.value("add", self._base, other._base) if self._base else other._base
        return Value(self._builder, base, self._offset + other._offset, self._is_local or other._is_local)

    __radd__ = __add__
    __sub__, __rsub__ = _binary("sub"), _binary("sub", reflected=True)
    __mul__ = __rmul__ = _binary("mul")
    __and__ = __rand__ = _binary("and")
    __or__ = __ror__ = _binary("or")
    __xor__ = __rxor__ = _binary("xor")
    __lshift__, __rshift__ = _binary("shl"), _binary("shr")
    __floordiv__, __mod__ = _binary("udiv"), _binary("urem")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("ult", "ule", "ugt", "uge"))


def _operand(value: Value | int) -> Operand:
    return wrap(value) if isinstance(value, int) else value._operand()


def pieces(size: int) -> Iterator[tuple[int, int]]:
    """The offsets and sizes of the fewest loads or stores that cover so many bytes."""
    at = 0
    while at < size:
        yield at, (piece := min(8, 1 << (size - at).bit_length() - 1))
        at += piece


class ProbeCode:
    """What a probe's function writes its code with. Nothing in a probe is atomic.

    `input` is what the probe was attached with. `local` is the address of the thread's `Tool.local_size`
    bytes, and `shadow_registers` that of a byte for each byte of its registers.
    """

    def __init__(self) -> None:
        self._builder = builder = Builder()
        self.input = Value(builder, builder.value("get", detail=TAG))
        self.local = Value(builder, 0, LOCAL_STORAGE, is_local=True)
        self.shadow_registers = Value(builder, 0, SHADOW_REGISTERS, is_local=True)

    def register(self, register: int | str) -> Value:
        """One of the program's general registers, by its number or name."""
        number = GENERAL_NAMES.index(register) if isinstance(register, str) else register
        return Value(self._builder, self._builder.value("get", detail=number))

    def shadow(self, address: Value) -> Value:
        """The address of the byte that shadows `address`. It needs `Tool.shadow`, and starts as zero."""
        return (address ^ SHADOW_BIT) + SHADOW_OFFSET

    def load_shadow(self, place: "Place") -> Value:
        """The shadow of up to 8 bytes. One in memory needs `GuestInstruction.with_shadows`."""
        if place.size > 8:
            raise ToolError(f"a probe cannot load {place.size} bytes at once; use `Place.part`")
        from underglass.x86.dataflow import CONSTANT

        value = Value(self._builder, 0)
        for at, size in pieces(place.size) if place.space != CONSTANT else ():
            value |= self.load(self._shadow_of(place) + at, size) << 8 * at
        return value

    def store_shadow(self, place: "Place", value: Value | int) -> None:
        """A place of more than 8 bytes gets the value again in each 8."""
        for at, size in pieces(place.size):
            self.store(self._shadow_of(place) + at, value >> at % 8 * 8, size)

    def _shadow_of(self, place: "Place") -> Value:
        start = SHADOW_ACCESSES + place.space * SHADOW_ACCESS_STRIDE if place.space >= 0 else SHADOW_REGISTERS
        return Value(self._builder, 0, start + place.offset, is_local=True)

    def load(self, address: Value, size: int = 8) -> Value:
        """1, 2, 4 or 8 bytes. A bad address is a fault of the program's instruction."""
        op, *place = self._access("load", address, size)
        return Value(self._builder, self._builder.value(op, *place, detail=Width(size)))

    def store(self, address: Value, value: Value | int, size: int = 8) -> None:
        op, *place = self._access("store", address, size)
        self._builder.do(op, *place, _operand(value), detail=Width(size))

    def add(self, address: Value, amount: Value | int) -> None:
        """To the 8 bytes there."""
        _, *place = self._access("add", address, 8)
        self._builder.do("local_add" if address._is_local else "solo_add", *place, _operand(amount))

    def count(self, index: int = 0, amount: Value | int = 1) -> None:
        """Add to one of the counters that the probe was attached with. This is exact under threads."""
        self._builder.do("count", 0, 8 * index, _operand(amount))

    @contextmanager
    def when(self, condition: Condition) -> Iterator[None]:
        """Run the code in the `with` block only if the condition holds."""
        over = self._builder.label()
        self._builder.branch(condition.left, OPPOSITE[condition.test], condition.right, over)
        yield
        self._builder.place(over)

    def call(self, helper: Helper) -> None:
        """End the probe with a call, which gets the input.

        A name is that of a UG_HELPER in the tool's image, which costs nanoseconds. A method of the tool
        is called as `method(thread, input)`, which costs tens of microseconds.
        """
        if isinstance(helper, str):
            self._builder.do("exit", detail=("call", f"ug_helper_{helper}", b""))
        elif not isinstance(helper, MethodType):
            raise ToolError(f"a probe cannot call {helper!r}; give a method of the tool, or a helper's name")
        else:
            self._builder.do("exit", detail=("call", "ug_helper_callback", helper.__name__.encode() + b"\0"))

    def switch(self, variant: int) -> None:
        """Run this instruction and the rest of its block as another variant. The next is variant 0."""
        if not 0 <= variant <= MOST_VARIANTS:
            raise ToolError(f"there is no variant {variant}; use 0 to {MOST_VARIANTS}")
        self._builder.do("exit", detail=("switch", variant))

    def _access(self, op: str, address: Value, size: int) -> tuple[Any, ...]:
        if size not in (1, 2, 4, 8):
            raise ToolError(f"a probe cannot {op} {size} bytes at once; use pieces of 1, 2, 4 or 8")
        if address._is_local:
            return f"local_{op}", address._base, address._offset
        return (
            (op, address._base, address._offset)
            if abs(address._offset) < 1 << 31
            else (op, address._operand(), 0)
        )


class Probe:
    """Code to attach to instructions. It is compiled once, however often it is attached."""

    __slots__ = ("_arguments", "_function", "_template")

    def __init__(self, function: Callable[..., None], *arguments: object) -> None:
        self._function, self._arguments = function, arguments
        self._template: Template | None = None

    def _build(self) -> Code:
        code = ProbeCode()
        self._function(code, *self._arguments)
        code._builder.do("exit")
        return code._builder.code


def probe(function: Callable[..., None]) -> Callable[..., Probe]:
    """Marks `function(code: ProbeCode, *constants)`. Calling the result with the constants gives a Probe."""

    def bind(*constants: Hashable) -> Probe:
        return Probe(function, *constants)

    return lru_cache(maxsize=None)(update_wrapper(bind, function))


@probe
def just_call(code: ProbeCode, helper: Helper) -> None:
    code.call(helper)
