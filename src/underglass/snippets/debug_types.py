"""A snippet's types from DWARF. A struct is read only when a snippet looks inside it."""

import re
from functools import cached_property

from underglass.dwarf import constants as dw
from underglass.dwarf import types as dwarf
from underglass.dwarf.declarations import Function
from underglass.snippets.types import (
    DOUBLE,
    ArrayOf,
    Boolean,
    Dropped,
    Field,
    Float,
    Integer,
    Opaque,
    Pointer,
    Signature,
    Struct,
    Type,
)

# The optimiser's copies of a function, which may take other arguments than its source says.
_CLONE = re.compile(r"\.(isra|constprop|part|argprom|argelim|specialized)\b")
_PIECE, _STACK_VALUE = bytes([dw.DW_OP_piece]), bytes([dw.DW_OP_stack_value])
_C_FAMILY = ("C", "C++")


class _Record(Struct):
    def __init__(self, type: dwarf.Type) -> None:
        self._type = type
        self.name = f"{type.kind} {type.name or '(anonymous)'}"

    @cached_property
    def size(self) -> int:  # type: ignore[override]
        return self._type.size or 0

    @cached_property
    def alignment(self) -> int:  # type: ignore[override]
        return self._type.alignment

    @cached_property
    def fields(self) -> tuple[Field, ...]:
        return tuple(
            Field(member.name or "", _value(member.type), member.offset, member.bit_offset, member.bit_size)
            for member in self._type.resolved.members
            if member.offset is not None
        )


def convert_type(type: dwarf.Type) -> Type | None:
    """None for void and for a function."""
    # `resolved` would search the whole program for the definition of a struct that is only declared.
    if type.bare.kind in dwarf.RECORDS:
        return _Record(type.bare)
    type = type.resolved
    if type.kind in ("void", "function"):
        return None
    if type.kind in dwarf.POINTERS:
        return Pointer(convert_type(type.target))
    if type.kind == "array":
        return ArrayOf(_value(type.target), type.count)
    size = type.size or 0
    if type.encoding == "float":
        is_x87 = size == 16 and type.name == "long double"
        return Float(size) if size in (4, 8) else Opaque(str(type), size, "float" if is_x87 else None)
    if type.encoding == "bool" and size == 1:
        return Boolean(1, False)
    if type.encoding not in (None, "complex", "other"):
        signed = type.encoding in ("signed", "signed char")
        return Integer(size, signed) if size in (1, 2, 4, 8) else Opaque(str(type), size, "integer")
    return Opaque(str(type), size)


def _value(type: dwarf.Type) -> Type:
    return convert_type(type) or Opaque(str(type), 0)


def is_altered(function: Function, symbol: str) -> bool:
    """Whether the code is known not to be called as its source says."""
    return bool(_CLONE.search(symbol)) or function.states_other_convention


def _placed_parameters(function: Function) -> set[str] | None:
    """LLVM removes unused and constant parameters of a local function, and before version 15 never says so.

    Those that it keeps have a place. None for GCC, which gives such a copy another name.
    """
    if function.entry.unit.is_from_gcc:
        return None
    return {
        each.name or ""
        for each in function.entry.children(dw.DW_TAG_formal_parameter)
        if (place := each.value(dw.DW_AT_location)) is not None
        and not (isinstance(place, bytes) and (place[:1] == _PIECE or place[-1:] == _STACK_VALUE))
    }


def convert_signature(function: Function, symbol: str = "", is_local: bool = False) -> Signature | None:
    """None if it is unknown or does not describe the code. `symbol` is the name in the symbol table."""
    signature = function.signature
    if signature is None or is_altered(function, symbol):
        return None
    is_c = function.entry.unit.language in _C_FAMILY

    def passed(type: dwarf.Type) -> Type | None:
        converted = convert_type(type)
        if isinstance(converted, Struct | ArrayOf) and (not is_c or type.is_passed_by_reference is None):
            return Opaque(str(type), type.size or 0)
        return converted

    parameters, placed = [], _placed_parameters(function) if is_local else None
    for name, declared, _ in signature.parameters:
        type = passed(declared) or _value(declared)
        if placed is not None and (name or "") not in placed and declared.size != 0:
            type = Dropped(name or str(declared), 0)
        elif isinstance(type, Struct) and declared.is_passed_by_reference:
            type = Pointer(type)
        elif isinstance(type, Float) and not signature.is_prototyped:
            type = DOUBLE
        parameters.append((name or "", type))
    result = passed(signature.result)
    in_memory = isinstance(result, Struct) and bool(signature.result.is_passed_by_reference)
    return Signature(result, tuple(parameters), signature.is_variadic, in_memory)
