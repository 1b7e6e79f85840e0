"""Turns a DWARF signature into a prototype.

A parameter or a result that is a pointer is followed once. Pointers inside what it leads to are shown as
addresses, except for strings. Where a type's place in the convention is not certain, it and all later
parameters are Unknown.
"""

from functools import lru_cache

from underglass.analysis.calls.types import (
    UNTIL_ZERO,
    Array,
    Field,
    Float,
    Hidden,
    Integer,
    IntegerStyle,
    Length,
    More,
    Name,
    Pointer,
    Prototype,
    Struct,
    Text,
    Type,
    Unknown,
    Void,
)
from underglass.analysis.calls.values.shapes import MAX_NESTING, shape_of, size_of
from underglass.analysis.calls.vocabulary import ADDRESS
from underglass.dwarf import types as dwarf
from underglass.x86 import abi

# A larger struct is most often a handle, whose address says more than a line of its fields would.
MOST_VALUES = 24
MOST_BYTES = 4096

_STYLES: dict[str | None, IntegerStyle] = {
    "signed": "signed",
    "signed char": "signed",
    "unsigned": "unsigned",
    "unsigned char": "unsigned",
    "bool": "bool",
    "utf": "char",
}
_CHARACTERS = ("char", "wchar_t", "char8_t", "char16_t", "char32_t")
_X87 = ("long double", "_Float64x", "__float80")


def prototype_of(signature: dwarf.Signature, language: str | None, from_gcc: bool) -> Prototype | None:
    """None if it is not known whether the result takes a hidden parameter."""
    is_rust = language == "Rust"
    if (result := _result(signature.result, is_rust)) is None:
        return None
    call = abi.Call()
    call.result(shape_of(result))
    parameters: list[Type] = []
    for parameter in signature.parameters:
        type = _parameter(parameter, is_rust)
        if isinstance(type, Float) and type.size == 4 and not signature.is_prototyped:
            type = Float(8)
        # With one register left, LLVM may split a pair of words between it and the stack.
        is_pair = size_of(type) == 16 and (is_rust or (isinstance(type, Integer) and not from_gcc))
        if isinstance(type, Unknown) or (is_pair and call.integers + 2 > abi.INTEGER_ARGUMENT_COUNT):
            break
        call.argument(shape_of(type))
        parameters.append(type)
    parameters += [Unknown()] * (len(signature.parameters) - len(parameters))
    return Prototype(result, (*parameters, *[More()] * (signature.is_variadic and signature.is_prototyped)))


def _result(declared: dwarf.Type, is_rust: bool) -> Type | None:
    type = declared.resolved
    if type.kind == "void" or (is_rust and type.size == 0):
        return Void()
    if type.encoding == "complex" and type.size == 32:
        return Unknown() if "long double" in (type.name or "") else None  # That one is in st0 and st1.
    if not is_rust and type.is_passed_by_reference:
        in_memory = _struct(type, 0)
        in_memory.in_memory = True
        return in_memory
    found = _by_value(declared, is_rust)
    in_registers = (type.size or 32) <= (8 if is_rust else 16 if type.kind in ("base", "vector") else 0)
    return None if isinstance(found, Unknown) and not in_registers else found


def _parameter(parameter: dwarf.Parameter, is_rust: bool) -> Type:
    type = parameter.type.resolved
    if parameter.is_artificial and type.kind == "pointer":  # `this` tells objects apart.
        return ADDRESS
    if not is_rust and type.is_passed_by_reference:
        return _pointer_to(type)
    return _by_value(parameter.type, is_rust)


def _by_value(declared: dwarf.Type, is_rust: bool) -> Type:
    type = declared.resolved
    if type.kind in dwarf.POINTERS:
        return _pointer(type, is_rust)
    found = _in_place(declared, 0)
    if is_rust:  # Its own convention is unspecified, and agrees with C's only for these.
        is_plain = type.size == 0 or (isinstance(found, Integer | Float) and found.size <= 8)
        return (Struct() if type.size == 0 else found) if is_plain else _rust_slice(type)
    if not isinstance(found, Struct):
        return found if isinstance(found, Integer | Float) else Unknown()
    if type.is_passed_by_reference is None or _has_unknown(found):
        return Unknown()
    # DWARF leaves out bit fields that have no name, and they take a register.
    has_gap = "none" in shape_of(found).classes and found.size > found.alignment
    return Unknown() if has_gap else found


def _pointer(type: dwarf.Type, is_rust: bool) -> Type:
    if type.kind == "pointer" and not is_rust and (width := _character_size(type.target)):
        return Pointer(Text(UNTIL_ZERO, width))
    target = type.target.bare
    is_buffer = type.kind == "pointer" and target.kind == "base" and target.size == 1
    # What a pointer to a pointer leads to would look like the pointer itself.
    if target.kind == "pointer" or (is_buffer and target.encoding != "bool"):
        is_string = type.kind != "pointer" and _character_size(target.target)
        return Pointer(_pointer(target, is_rust)) if is_string else ADDRESS
    return _pointer_to(type.target)


@lru_cache(1024)
def _pointer_to(declared: dwarf.Type) -> Type:
    type = declared.bare
    if type.is_declaration or not 0 < (type.size or 0) <= MOST_BYTES or len(type.members) > MOST_VALUES:
        return ADDRESS
    target = _in_place(declared, 0)
    return Pointer(target) if 0 < _count_values(target) <= MOST_VALUES else ADDRESS


def _in_place(declared: dwarf.Type, nesting: int) -> Type:
    type = declared.resolved
    size = type.size or 0
    if type.kind in dwarf.POINTERS:
        is_string = type.kind == "pointer" and not _is_rust(type) and _character_size(type.target)
        return _pointer(type, False) if is_string else ADDRESS
    if type.kind == "base":
        return _number(type, bool(_character_size(declared)))
    if type.kind == "enum" and size in (1, 2, 4, 8):
        return Integer(size, "enum", tuple(Name(*each) for each in type.enumerators.items()))
    if type.kind == "member pointer":  # Itanium C++ ABI, 2.3
        offset = Integer(8, "signed")
        return offset if size == 8 else Struct((Field("ptr", ADDRESS, 0), Field("adj", offset, 8)), 16)
    if type.name == "decltype(nullptr)":
        return ADDRESS
    if nesting >= MAX_NESTING:
        return Unknown()
    if type.kind == "array":
        if not type.count:
            return More()
        if not _is_rust(type) and (width := _character_size(type.target)):
            return Text(Length("constant", type.count, until_zero=True), width)
        return Array(_in_place(type.target, nesting + 1), Length("constant", type.count))
    if type.kind in dwarf.RECORDS and type.size is not None and not type.variants:
        return _rust_slice(type) if _is_rust_slice(type) and nesting < 2 else _struct(type, nesting)
    return Unknown()


def _number(type: dwarf.Type, is_character: bool) -> Type:
    size, name = type.size or 0, type.name or ""
    if type.encoding in ("float", "complex"):
        each = size // 2 if type.encoding == "complex" else size
        if each not in (4, 8) and not (each == 16 and name.endswith(_X87)):
            return Unknown()
        parts = (Field("real", Float(each), 0), Field("imag", Float(each), each))
        return Float(size) if each == size else Struct(parts, size)
    is_wide = size == 16 and type.encoding in ("signed", "unsigned")
    if type.encoding in _STYLES and (size in (1, 2, 4, 8) or is_wide):
        return Integer(size, "char" if is_character else _STYLES[type.encoding])
    return Struct() if type.size == 0 else Unknown()


def _struct(type: dwarf.Type, nesting: int) -> Struct:
    struct = Struct(tuple(_fields(type, nesting)), type.size or 0)
    struct.alignment = type.alignment
    return struct


def _fields(type: dwarf.Type, nesting: int) -> list[Field]:
    """Those of a base class or an anonymous member count as the type's own."""
    fields: list[Field] = []
    taken = {member.name for member in type.members}
    for member in type.members:
        found = _in_place(member.type, nesting + 1)
        if member.offset is None:  # a virtual base
            fields.append(Field(member.type.name or "", Unknown(), 0))
        elif member.name is None and isinstance(found, Struct):
            for field in found.fields:
                name = f"{member.type.name}::{field.name}" if field.name in taken else field.name
                taken.add(name)
                fields.append(field._replace(name=name, offset=member.offset + field.offset))
        else:
            shown = Hidden(found) if member.is_artificial else found
            fields.append(Field(member.name or "", shown, member.offset, member.bit_offset, member.bit_size))
    return fields


def _is_rust(type: dwarf.Type) -> bool:
    return type.entry is not None and type.entry.unit.language == "Rust"


def _is_rust_slice(type: dwarf.Type) -> bool:
    layout = [(member.name, member.offset) for member in type.members]
    is_named = (type.name or "").startswith(("&str", "&mut str", "&[", "&mut ["))
    return is_named and layout == [("data_ptr", 0), ("length", 8)]


def _rust_slice(type: dwarf.Type) -> Type:
    if not _is_rust_slice(type):
        return Unknown()
    length = Length("field", 1)
    element = _in_place(type.members[0].type.target, 2)
    contents = Text(length) if type.name in ("&str", "&mut str") else Array(element, length)
    return Struct((Field("data_ptr", Pointer(contents), 0), Field("length", Integer(8, "unsigned"), 8)), 16)


def _character_size(type: dwarf.Type) -> int:
    """0 unless it is a type for text. In C, the wide ones are typedefs."""
    for _ in range(MAX_NESTING):
        if type.kind in ("base", "typedef") and type.name in _CHARACTERS:
            return type.size if type.size in (1, 2, 4) else 0
        if type.kind != "typedef" and type.kind not in dwarf.QUALIFIERS:
            break
        type = type.target
    return 0


def _has_unknown(type: Type) -> bool:
    if isinstance(type, Struct):
        return any(_has_unknown(field.type) for field in type.fields)
    return _has_unknown(type.element) if isinstance(type, Array) else isinstance(type, Unknown)


def _count_values(type: Type) -> int:
    """About how many would be shown."""
    if isinstance(type, Struct):
        return sum(_count_values(field.type) for field in type.fields)
    if isinstance(type, Array):
        return min(type.length.operand, 4) * _count_values(type.element)
    return not isinstance(type, Hidden | Unknown | More)
