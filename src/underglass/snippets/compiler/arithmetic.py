"""Python's arithmetic on 64-bit numbers. Where Python would raise, the snippet is abandoned.

A number is signed, unsigned, a pointer (unsigned, with a type to point to) or a double. A result is
unsigned only where it cannot be negative, so `size - 10 < 0` means what it does in Python.
"""

from collections.abc import Sequence
from typing import NamedTuple

from underglass.ir.code import Operand
from underglass.ir.operations import FLOAT, INT, LOWEST, OPPOSITE, Width
from underglass.snippets.compiler.context import Context, Refusal
from underglass.snippets.types import DOUBLE, SIGNED, UNSIGNED, Boolean, Float, Integer, Pointer, Type

NumberType = Integer | Float | Pointer
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_PLAIN = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"}
_FLOAT = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}


class Number(NamedTuple):
    operand: Operand
    type: NumberType = SIGNED  # always eight bytes wide

    @property
    def is_float(self) -> bool:
        return isinstance(self.type, Float)

    @property
    def is_unsigned(self) -> bool:
        return self.type == UNSIGNED or isinstance(self.type, Pointer)

    @property
    def never_negative(self) -> bool:
        return self.is_unsigned or (isinstance(self.operand, int) and self.operand >= 0)


def integer(number: Number, use: str) -> Operand:
    if number.is_float:
        raise Refusal(f"{use} must be an integer: convert the float with int()")
    return number.operand


def to_float(context: Context, number: Number) -> Operand:
    if number.is_float:
        return number.operand
    if not number.is_unsigned:
        return context.value("to_float", number.operand)
    # Both halves convert exactly, so the sum rounds once.
    high = context.value("to_float", context.value("shr", number.operand, 32))
    low = context.value("to_float", context.value("and", number.operand, 0xFFFF_FFFF))
    return context.value("fadd", context.value("fmul", high, 2.0**32), low)


def to_integer(context: Context, number: Number) -> Number:
    if not number.is_float:
        return Number(number.operand, UNSIGNED if number.is_unsigned else SIGNED)
    for condition, bound in (("ge", float(LOWEST)), ("lt", -float(LOWEST))):
        fits = context.value("fcompare", number.operand, bound, detail=condition)
        context.abandon_if(fits, "eq", 0, "the float does not fit an integer")
    return Number(context.value("to_int", number.operand))


def width_of(type: NumberType) -> Width:
    return Width(*type) if isinstance(type, Integer) else Width(type.size if isinstance(type, Float) else 8)


def decode(context: Context, bits: Operand, type: NumberType) -> Number:
    """The number that a register or memory holds. Whatever lies above the type's width is ignored."""
    if isinstance(type, Float):
        return Number(context.value("from_bits" if type.size == 8 else "from_bits32", bits), DOUBLE)
    if isinstance(type, Pointer):
        return Number(bits, type)
    if type.size < 8:
        bits = context.value("extend", bits, detail=width_of(type))
    return Number(bits, SIGNED if type.signed else UNSIGNED)


def encode(context: Context, number: Number, type: NumberType) -> Operand:
    if isinstance(type, Float):
        return context.value("to_bits" if type.size == 8 else "to_bits32", to_float(context, number))
    if isinstance(type, Boolean):
        return context.value("compare", integer(number, "the value"), 0, detail="ne")
    return decode(context, integer(number, "the value"), type).operand


def scalar(type: Type | None, what: str) -> NumberType:
    if not isinstance(type, Integer | Float | Pointer):
        name = getattr(type, "name", "an array" if type else "void")
        raise Refusal(
            f"{what} is {name}, not a number: a snippet computes with integers, floats and pointers"
        )
    return type


def common_type(numbers: Sequence[Number]) -> NumberType:
    if any(number.is_float for number in numbers):
        return DOUBLE
    types = {number.type for number in numbers if number.operand != 0}
    if len(types) == 1:
        return types.pop()
    unsigned = any(n.is_unsigned for n in numbers) and all(n.never_negative for n in numbers)
    return UNSIGNED if unsigned else SIGNED


class Merge:
    """Joins paths that each bring a number. The type is chosen once all are known."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.paths: list[tuple[int, Number]] = []

    def arrive(self, number: Number) -> None:
        self.paths.append((self._context.label(), number))
        self._context.jump(self.paths[-1][0])

    def join(self) -> Number:
        context = self._context
        type = common_type([number for _, number in self.paths])
        result, done = context.temp(FLOAT if isinstance(type, Float) else INT), context.label()
        for label, number in reversed(self.paths):
            context.place(label)
            context.assign(result, to_float(context, number) if isinstance(type, Float) else number.operand)
            context.jump(done)
        context.place(done)
        return Number(result, type)


def binary(context: Context, symbol: str, a: Number, b: Number) -> Number:
    if symbol == "**":
        raise Refusal("`**` works on constants only: multiply, or write 1 << n for a power of two")
    if a.is_float or b.is_float or symbol == "/":
        if symbol not in _FLOAT:
            raise Refusal(f"`{symbol}` works on integers only: convert the float with int()")
        left, right = to_float(context, a), to_float(context, b)
        if symbol == "/":
            context.abandon_if(
                context.value("fcompare", right, 0.0, detail="eq"), "ne", 0, "division by zero"
            )
        return Number(context.value(_FLOAT[symbol], left, right), DOUBLE)
    if symbol in ("<<", ">>"):
        return _shift(context, symbol, a, b)
    either = a.is_unsigned or b.is_unsigned
    unsigned = either and a.never_negative and b.never_negative
    if symbol in _PLAIN:
        unsigned = either if symbol == "&" else unsigned and symbol != "-"
        return Number(context.value(_PLAIN[symbol], a.operand, b.operand), UNSIGNED if unsigned else SIGNED)
    context.abandon_if(b.operand, "eq", 0, "division by zero")
    if isinstance(b.operand, int) and b.operand > 0 and b.operand.bit_count() == 1:
        if symbol == "//":
            return _shift(context, ">>", a, Number(b.operand.bit_length() - 1))
        return binary(context, "&", a, Number(b.operand - 1))
    if unsigned:
        return Number(context.value("udiv" if symbol == "//" else "urem", a.operand, b.operand), UNSIGNED)
    return Number(_floor_divide(context, symbol, a.operand, b.operand))


def _shift(context: Context, symbol: str, a: Number, count: Number) -> Number:
    if not count.never_negative:
        context.abandon_if(count.operand, "lt", 0, "negative shift count")
    op = "shl" if symbol == "<<" else "shr" if a.is_unsigned else "sar"
    result = context.value(op, a.operand, count.operand)
    if not (isinstance(count.operand, int) and 0 <= count.operand < 64):
        all_gone = context.value("sar", a.operand, 63) if op == "sar" else 0
        result = context.select(count.operand, "ult", 64, result, all_gone)
    return Number(result, UNSIGNED if a.is_unsigned else SIGNED)


def _floor_divide(context: Context, symbol: str, a: Operand, b: Operand) -> Operand:
    result, done = context.copy(context.value("sub", 0, a) if symbol == "//" else 0), context.label()
    context.branch(b, "eq", -1, done)  # the processor faults on LOWEST / -1
    quotient = context.value("div", a, b)
    remainder = context.value("sub", a, context.value("mul", quotient, b))
    context.assign(result, quotient if symbol == "//" else remainder)
    context.branch(remainder, "eq", 0, done)
    context.branch(context.value("xor", remainder, b), "ge", 0, done)
    context.assign(result, context.value("add", result, -1 if symbol == "//" else b))
    context.place(done)
    return result


def jump_if(context: Context, a: Number, condition: str, b: Number, wanted: bool, label: int) -> None:
    """Go to `label` if the comparison gives `wanted`. Equality compares all 64 bits, whatever the signs."""
    if a.is_float or b.is_float:
        truth = context.value("fcompare", to_float(context, a), to_float(context, b), detail=condition)
        context.branch(truth, "ne" if wanted else "eq", 0, label)
        return
    if not wanted:
        condition = OPPOSITE[condition]
    if condition in ("eq", "ne") or not (a.is_unsigned or b.is_unsigned):
        context.branch(a.operand, condition, b.operand, label)
        return
    if not a.never_negative:
        a, condition, b = b, _MIRRORED[condition], a
    otherwise = context.label()
    if not b.never_negative:
        context.branch(b.operand, "lt", 0, label if condition in ("gt", "ge") else otherwise)
    context.branch(a.operand, "u" + condition, b.operand, label)
    context.place(otherwise)


def extreme(context: Context, condition: str, a: Number, b: Number) -> Number:
    """min (with "lt") or max (with "gt")."""
    merge, keep = Merge(context), context.label()
    jump_if(context, b, condition, a, False, keep)
    merge.arrive(b)
    context.place(keep)
    merge.arrive(a)
    result = merge.join()
    if condition == "gt" and result.type == SIGNED and (a.is_unsigned or b.is_unsigned):
        return Number(result.operand, UNSIGNED)
    return result


def negate(context: Context, number: Number) -> Number:
    if number.is_float:
        bits = context.value("xor", context.value("to_bits", number.operand), LOWEST)
        return decode(context, bits, DOUBLE)
    return Number(context.value("sub", 0, number.operand))


def absolute(context: Context, number: Number) -> Number:
    if number.is_float:
        bits = context.value("and", context.value("to_bits", number.operand), ~LOWEST)
        return decode(context, bits, DOUBLE)
    if number.is_unsigned:
        return number
    return Number(context.select(number.operand, "ge", 0, number.operand, negate(context, number).operand))
