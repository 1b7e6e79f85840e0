"""The sizes and alignments of types, and their shapes under the calling convention."""

from functools import cache

from underglass.analysis.calls.types import (
    UNTIL_ZERO,
    Array,
    Failing,
    Float,
    Format,
    Hidden,
    Integer,
    Length,
    Pointer,
    Struct,
    Text,
    Type,
)
from underglass.x86 import abi

POINTER_SIZE = 8
MAX_NESTING = 48  # damaged debug information can describe a struct that contains itself


def unwrapped(type: Type) -> Type:
    while isinstance(type, Hidden | Failing):
        type = type.type
    return type


def fixed_count(length: Length) -> int:
    """The elements that take up room in place. A flexible array has none."""
    return length.operand if length.source == "constant" and length.operand < UNTIL_ZERO.operand else 0


def size_of(type: Type) -> int:
    type = unwrapped(type)
    if isinstance(type, Integer | Float | Struct):
        return type.size
    if isinstance(type, Text):
        return fixed_count(type.length) * type.character_size
    if isinstance(type, Array):
        return fixed_count(type.length) * size_of(type.element)
    return POINTER_SIZE if isinstance(type, Pointer | Format) else 0


def shape_of(type: Type) -> abi.Shape:
    type = unwrapped(type)
    if isinstance(type, Integer | Float):
        return _scalar_shape(type.size, isinstance(type, Float))
    if isinstance(type, Pointer | Format):
        return abi.INTEGER
    if isinstance(type, Struct) and type.in_memory:
        return abi.Shape(type.size, alignment_of(type), abi.IN_MEMORY)
    return abi.classify(size_of(type), alignment_of(type), _members(type, 0, 0))


@cache
def _scalar_shape(size: int, is_float: bool) -> abi.Shape:
    return abi.classify(size, size, [abi.Scalar(0, size, is_float)])


def alignment_of(type: Type, nesting: int = 0) -> int:
    type = unwrapped(type)
    if isinstance(type, Array):
        return alignment_of(type.element, nesting)
    if isinstance(type, Text):
        return type.character_size
    if not isinstance(type, Struct):
        return size_of(type) or 1
    if type.alignment or nesting > MAX_NESTING:
        return type.alignment or 1
    return max((alignment_of(field.type, nesting + 1) for field in type.fields), default=1)


def _members(type: Type, offset: int, nesting: int) -> abi.Members:
    type = unwrapped(type)
    if isinstance(type, Struct):
        for field in type.fields if nesting < MAX_NESTING else ():
            start = offset + field.offset
            if field.bit_size:
                touched = range(field.bit_offset // 8, (field.bit_offset + field.bit_size + 7) // 8)
                yield from (abi.Scalar(start + byte, 1) for byte in touched)
            else:
                yield _members(field.type, start, nesting + 1)
    elif isinstance(type, Text | Array):
        element = type.element if isinstance(type, Array) else Integer(type.character_size, "char")
        for start in range(0, size_of(type), size_of(element) or 1):
            yield _members(element, offset + start, nesting)
    elif size := size_of(type):
        yield abi.Scalar(offset, size, isinstance(type, Float))
