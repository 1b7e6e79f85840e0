"""The target's types, as far as a snippet needs them: no typedefs or qualifiers, and enums as integers."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Literal, NamedTuple


class Integer(NamedTuple):
    size: int  # 1, 2, 4 or 8 bytes
    signed: bool


class Boolean(Integer):
    """Compiled code counts on it holding 0 or 1 (System V x86-64 ABI, 3.1.2)."""


class Float(NamedTuple):
    size: int  # 4 or 8


class Pointer(NamedTuple):
    target: "Type | None"  # None for void and for functions


class ArrayOf(NamedTuple):
    element: "Type"
    length: int | None  # None if it is not known


class Opaque(NamedTuple):
    """What a snippet cannot compute with, such as long double or a vector."""

    name: str
    size: int
    passed_as: Literal["integer", "float"] | None = None  # None if the calling convention is not known


class Dropped(Opaque):
    """A parameter that the optimiser may have removed, which moves those after it. `name` is its own."""


class Field(NamedTuple):
    name: str  # empty for an anonymous member or a base class, whose own fields then count as the struct's
    type: "Type"
    offset: int  # in bytes
    bit_offset: int = 0  # of a bit field, from the least significant bit at `offset`
    bit_size: int = 0


class Struct:
    """A struct, class or union. Its fields are asked for when first needed, so they may refer to it."""

    def __init__(
        self, name: str, size: int, fields: Callable[[], Iterable[Field]], alignment: int = 8
    ) -> None:
        self.name = name
        self.size = size
        self.alignment = alignment  # on the stack
        self._fields = fields

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return tuple(self._fields())

    @cached_property
    def members(self) -> dict[str, Field]:
        inherited = {
            name: inner._replace(offset=field.offset + inner.offset)
            for field in self.fields
            if not field.name and isinstance(field.type, Struct)
            for name, inner in field.type.members.items()
        }
        return inherited | {field.name: field for field in self.fields if field.name}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Struct) and self.name == other.name and self.size == other.size

    def __hash__(self) -> int:
        return hash(self.name)


Type = Integer | Float | Pointer | ArrayOf | Struct | Opaque


class Signature(NamedTuple):
    result: Type | None  # None for void
    parameters: tuple[tuple[str, Type], ...]
    variadic: bool = False
    result_in_memory: bool = False  # whatever its size, as for a C++ class that is not trivial to copy


SIGNED = Integer(8, True)
UNSIGNED = Integer(8, False)
DOUBLE = Float(8)
BYTE = Integer(1, False)

SCALARS: dict[str, Type] = {
    **{
        f"{'ui'[signed]}{size * 8}": Integer(size, signed)
        for size in (1, 2, 4, 8)
        for signed in (False, True)
    },
    "f32": Float(4),
    "f64": DOUBLE,
}
_C_NAMES = {
    "i8": "char, signed char, int8_t",
    "u8": "unsigned char, uint8_t, bool",
    "i16": "short, int16_t",
    "u16": "unsigned short, uint16_t",
    "i32": "int, int32_t",
    "u32": "unsigned, unsigned int, uint32_t",
    "i64": "long, long long, ssize_t, int64_t",
    "u64": "unsigned long, unsigned long long, size_t, uintptr_t, uint64_t",
    "f32": "float",
    "f64": "double",
}
BUILT_IN = SCALARS | {name: SCALARS[short] for short, names in _C_NAMES.items() for name in names.split(", ")}


def size_of(type: Type) -> int:
    if isinstance(type, ArrayOf):
        return size_of(type.element) * (type.length or 0)
    return 8 if isinstance(type, Pointer) else type.size
