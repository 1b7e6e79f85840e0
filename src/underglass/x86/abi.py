"""Where a call's arguments and result are (System V x86-64 ABI, 3.2.3)."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

Class = Literal["none", "integer", "sse", "x87", "x87up", "memory"]
Source = Literal["integer", "result", "fxsave", "stack", "stack address", "nowhere"]

INTEGER_ARGUMENT_COUNT, SSE_ARGUMENT_COUNT = 6, 8
LARGEST_IN_REGISTERS = 16

# Offsets in the image that FXSAVE writes (Intel SDM vol. 1, table 10-2).
FXSAVE_ST0 = 32
FXSAVE_XMM0 = 160
FXSAVE_STRIDE = 16


class Scalar(NamedTuple):
    """A number or a pointer inside a value. Give a bit field as the single bytes that it touches."""

    offset: int
    size: int
    is_float: bool = False


# Of an aggregate. Every offset is from the start of the outermost one.
Members = Iterable["Scalar | Members"]


class Shape(NamedTuple):
    """All that the convention needs to know of a type."""

    size: int
    alignment: int
    classes: tuple[Class, ...]  # one for each eightbyte, or just "memory"


class Word(NamedTuple):
    """Where eight bytes of a value are.

    The operand is the number of an integer argument, an index into (rax, rdx), an offset in the FXSAVE image,
    or an offset from the first stack argument. "stack address" is that place's address; "nowhere" is padding.
    """

    source: Source
    operand: int = 0


class Place(NamedTuple):
    words: tuple[Word, ...]
    indirect: bool = False  # the one word is the value's address


INTEGER = Shape(8, 8, ("integer",))
IN_MEMORY: tuple[Class, ...] = ("memory",)


def classify(size: int, alignment: int, members: Members) -> Shape:
    """The members are not looked at if the size alone puts the value in memory."""
    classes = IN_MEMORY if size > LARGEST_IN_REGISTERS else _classes(size, members)
    return Shape(size, alignment, classes)


def _classes(size: int, members: Members) -> tuple[Class, ...]:
    """Each aggregate is settled before it is merged into the one around it, which matters in a union."""
    classes: list[Class] = ["none"] * -(-size // 8)
    for member in members:
        if not isinstance(member, Scalar):
            first, parts = 0, _classes(size, member)
        elif member.offset % member.size or member.offset + member.size > size:
            return IN_MEMORY
        elif member.size == 16:
            first, parts = 0, ("x87", "x87up") if member.is_float else ("integer", "integer")
        else:
            first, parts = member.offset // 8, ("sse",) if member.is_float else ("integer",)
        for index, part in enumerate(parts, first):
            classes[index] = _merge(classes[index], part)
    is_torn = classes.count("x87") != classes.count("x87up")
    return IN_MEMORY if is_torn or "memory" in classes else tuple(classes)


def _merge(one: Class, other: Class) -> Class:
    if one in ("none", other):
        return other
    if other == "none":
        return one
    return "integer" if "integer" in (one, other) and "memory" not in (one, other) else "memory"


class Call:
    """Hands out the places of one call: the result's first, then each argument's in order."""

    def __init__(self) -> None:
        self.integers = 0  # registers taken
        self.vectors = 0
        self.stack = 0  # bytes taken

    @property
    def next_vector(self) -> int:
        return _xmm(self.vectors).operand

    @property
    def vectors_end(self) -> int:
        return _xmm(SSE_ARGUMENT_COUNT).operand

    def result(self, shape: Shape) -> Place:
        if shape.classes == IN_MEMORY:  # the caller passes the address, and the callee returns it
            self.integers += 1
            return Place((Word("result"),), indirect=True)
        if "x87" in shape.classes:
            return Place((Word("fxsave", FXSAVE_ST0), Word("fxsave", FXSAVE_ST0 + 8)))
        return _in_registers(shape.classes, "result", 0, 0)

    def argument(self, shape: Shape) -> Place:
        classes = shape.classes
        integers, vectors = self.integers + classes.count("integer"), self.vectors + classes.count("sse")
        fits = integers <= INTEGER_ARGUMENT_COUNT and vectors <= SSE_ARGUMENT_COUNT
        if fits and classes != IN_MEMORY and "x87" not in classes:
            place = _in_registers(classes, "integer", self.integers, self.vectors)
            self.integers, self.vectors = integers, vectors
            return place
        start = self.stack + -self.stack % shape.alignment
        self.stack = start + shape.size + -shape.size % 8
        if shape.size > LARGEST_IN_REGISTERS:
            return Place((Word("stack address", start),), indirect=True)
        return Place(tuple(Word("stack", offset) for offset in range(start, self.stack, 8)))


def _xmm(number: int) -> Word:
    return Word("fxsave", FXSAVE_XMM0 + FXSAVE_STRIDE * number)


def _in_registers(classes: tuple[Class, ...], general: Source, integer: int, vector: int) -> Place:
    words = []
    for each in classes:
        if each == "integer":
            words.append(Word(general, integer))
            integer += 1
        elif each == "sse":
            words.append(_xmm(vector))
            vector += 1
        else:
            words.append(Word("nowhere"))
    return Place(tuple(words))
