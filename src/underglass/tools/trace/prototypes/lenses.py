"""What the lenses and type constructors of ltrace.conf do to a type, and the rules that a prototype obeys."""

from collections.abc import Iterator, Sequence

from underglass.analysis.calls.types import (
    UNTIL_ZERO,
    Array,
    Failing,
    Field,
    Float,
    Format,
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
    Void,
)
from underglass.analysis.calls.values.shapes import alignment_of, size_of, unwrapped
from underglass.analysis.calls.vocabulary import ADDRESS


class BadLine(Exception):
    """The cause and the remedy. Whoever catches it adds the file and the line."""


def pointer_to(type: Type) -> Type:
    return ADDRESS if isinstance(type, Void) else Pointer(type)


def restyled(type: Type, style: IntegerStyle, names: tuple[Name, ...] = ()) -> Type:
    """A lens for numbers looks through pointers and arrays."""
    match type:
        case Integer():
            return Integer(type.size, style, names)
        case Float() if style == "hex":
            return type
        case Pointer():
            return Pointer(restyled(type.target, style, names))
        case Array() | Struct() if style == "bitvec" and (size := size_of(type)):
            word = min(size & -size, 8)
            bits = Integer(word, style)
            return bits if word == size else Array(bits, Length("constant", size // word))
        case Array():
            return Array(restyled(type.element, style, names), type.length)
    raise BadLine(f"a {style} lens needs an integer type; put it around one, such as int or ulong")


def as_text(type: Type) -> Type:
    match type:
        case Text():
            return type
        case Integer():
            return Integer(type.size, "char")
        case Array(Integer(size), length):
            return Text(length, size)
        case Pointer(Integer(size)):
            return Pointer(Text(UNTIL_ZERO, size))
        case Pointer():
            return Pointer(as_text(type.target))
    raise BadLine("string(...) needs characters; write string(char*) or string(array(char, LENGTH)*)")


def failing(type: Type) -> Type:
    if not isinstance(type, Integer | Pointer):
        raise BadLine("errno(...) needs an integer or a pointer; write errno(int) or errno(addr)")
    return Failing(type)


def array_of(element: Type, length: Length) -> Type:
    _stored_size(element)  # refuses what cannot be stored
    return Array(element, length)


def struct_of(members: Sequence[Type]) -> Struct:
    """Laid out as the System V x86-64 ABI says (3.1.2)."""
    fields, offset = [], 0
    for member in members:
        size = _stored_size(member)
        offset += -offset % alignment_of(member)
        fields.append(Field("", member, offset))
        offset += size
        for length in _lengths(member):
            if length.source == "field":
                _check_source(members, length.operand, "elt", "member")
    made = Struct(tuple(fields))
    made.alignment = max(map(alignment_of, members), default=1)
    made.size = offset + -offset % made.alignment
    return made


def _stored_size(type: Type) -> int:
    """An array whose length varies takes no room, like C's flexible array member."""
    if isinstance(type, Hidden):
        return _stored_size(type.type)
    if isinstance(type, Void | Failing | Format | More):
        raise BadLine("void and errno(...) cannot stand inside another type; use addr or a plain type there")
    return size_of(type)


def prototype_of(result: Type, written: Sequence[Type], first_output: int | None) -> Prototype:
    if len(written) == 1 and isinstance(written[0], Void):
        written, first_output = (), None
    parameters = tuple(map(_as_parameter, written))
    if any(isinstance(type, Format | More) for type in parameters[:-1]):
        raise BadLine("format or ... must be the last parameter; use string for a format without arguments")
    result = Pointer(result) if isinstance(result, Array | Text) else result
    for index, type in enumerate((*parameters, result)):
        if any(length.source == "field" for length in _lengths(type)):
            raise BadLine("eltN stands outside a struct; use argN for the value of a parameter")
        for length in _lengths(type, set()):
            if length.source == "argument":
                _check_source(parameters, length.operand, "arg", "parameter")
            elif length.source == "result":
                if not isinstance(unwrapped(result), Integer):
                    raise BadLine("retval gives a length, but the result is not an integer; make it one")
                # A length that is known only at the return delays its parameter, as + does.
                first_output = index if first_output is None else min(index, first_output)
    return Prototype(result, parameters, first_output)


def _as_parameter(type: Type) -> Type:
    match type:
        case Array() | Text():
            return Pointer(type)
        case Void():
            return Hidden(Integer(4, "signed"))
        case Hidden():
            return Hidden(_as_parameter(type.type))
        case Failing():
            raise BadLine("errno(...) applies to a result; take it off the parameter")
    return type


def _check_source(types: Sequence[Type], index: int, prefix: str, what: str) -> None:
    name = f"{prefix}{index + 1}"
    if not 0 <= index < len(types):
        raise BadLine(f"{name} names no {what}; count from {prefix}1, and up to {len(types)} here")
    if not isinstance(unwrapped(types[index]), Integer | Pointer):
        raise BadLine(f"{name} gives a length, but is not an integer; name another {what}")


def _lengths(type: Type, entered: set[Struct] | None = None) -> Iterator[Length]:
    """The lengths in a type. Those inside structs are included if `entered` is there to stop the cycles."""
    match type:
        case Text():
            yield type.length
        case Array():
            yield type.length
            yield from _lengths(type.element, entered)
        case Pointer(inner) | Hidden(inner) | Failing(inner):
            yield from _lengths(inner, entered)
        case Struct() if entered is not None and type not in entered:
            entered.add(type)
            for field in type.fields:
                yield from _lengths(field.type, entered)
