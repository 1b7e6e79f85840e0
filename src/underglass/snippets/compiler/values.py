"""What an expression stands for while it is compiled. Each kind answers for the syntax that it supports."""

from collections.abc import Callable
from typing import Any

from underglass.ir.code import Operand
from underglass.ir.operations import LOWEST, MASK, Width, wrap
from underglass.snippets.compiler import arithmetic
from underglass.snippets.compiler.arithmetic import Number, NumberType, integer, scalar
from underglass.snippets.compiler.context import Address, Context, Refusal, suggest
from underglass.snippets.layouts import BAD_ADDRESS
from underglass.snippets.types import (
    DOUBLE,
    SIGNED,
    UNSIGNED,
    ArrayOf,
    Field,
    Integer,
    Pointer,
    Struct,
    Type,
    size_of,
)

_USE_CAST = 'give it a type with ug.cast("struct name *", value), or read ug.memory.i64[address]'
_INSTEAD: dict[type, str] = {
    str: "for a character, write ord(); for text, use ug.emit and format it in Python",
    type(None): "a null pointer is 0",
}


class Value:
    what = "this"

    def __init__(self, context: Context) -> None:
        self.context = context

    def loaded(self) -> "Value":
        """The value as it is now, if this is a place that holds a number."""
        return self

    def number(self) -> Number:
        loaded = self.loaded()
        if loaded is self:
            raise Refusal(f"{self.what} is not a number")
        return loaded.number()

    def truth(self) -> Number:
        """Zero if it is false."""
        return self.number()

    def attribute(self, name: str) -> "Value":
        raise Refusal(f"{self.what} has no attribute `{name}` in a snippet")

    def item(self, index: "Value") -> "Value":
        raise Refusal(f"{self.what} cannot be indexed")

    def call(self, arguments: list["Value"], keywords: dict[str, "Value"]) -> "Value":
        raise Refusal(f"{self.what} cannot be called")

    def length(self) -> "Value":
        raise Refusal(f"{self.what} has no length")

    def contains(self, member: "Value") -> Operand:
        raise Refusal(f"`in` cannot search {self.what}: use a tuple, a range, a string or a ug.HashMap")

    def text(self) -> "Text":
        return Text(self.context, integer(self.number(), "the address of a string"))

    def address(self) -> Number:
        raise Refusal(f"{self.what} has no address: name a global, a field or an element")

    def store(self, value: "Value") -> None:
        raise Refusal(f"{self.what} cannot be assigned")

    def update(self, symbol: str, operand: Number) -> None:
        """An augmented assignment; or with "min" or "max", `place = max(place, operand)`."""
        self.store(Computed(self.context, combine(self.context, symbol, self.number(), operand)))

    def delete(self) -> None:
        raise Refusal("`del` only removes a key from a ug.HashMap")


def combine(context: Context, symbol: str, a: Number, b: Number) -> Number:
    if symbol in ("min", "max"):
        return arithmetic.extreme(context, "lt" if symbol == "min" else "gt", a, b)
    return arithmetic.binary(context, symbol, a, b)


class Known(Value):
    """A Python object. Whatever the snippet takes from it is fixed at insertion."""

    def __init__(self, context: Context, value: Any) -> None:
        super().__init__(context)
        self.value = value
        self.what = "None" if value is None else f"a Python {type(value).__name__}"

    def number(self) -> Number:
        if isinstance(self.value, float):
            return Number(float(self.value), DOUBLE)
        if not isinstance(self.value, int):
            advice = _INSTEAD.get(type(self.value), "use an int or a float")
            raise Refusal(f"{self.what} is not a number: {advice}")
        if not LOWEST <= self.value <= MASK:
            raise Refusal("this constant does not fit 64 bits: mask it, or write it as a float")
        return Number(wrap(int(self.value)), UNSIGNED if self.value >= -LOWEST else SIGNED)

    def item(self, index: Value) -> Value:
        raise Refusal(f"{self.what} can be indexed by a constant only: copy it to a ug.Array")

    def store(self, value: Value) -> None:
        raise Refusal("a snippet cannot change Python's objects: use a ug.Variable, ug.Array or ug.HashMap")


def constant(value: Value, kind: type | tuple[type, ...], use: str) -> Any:
    if not (isinstance(value, Known) and isinstance(value.value, kind)):
        raise Refusal(f"{use} must be a constant {'integer' if kind is int else 'string'}")
    return value.value


def is_literal(value: Value) -> bool:
    return isinstance(value, Known) and isinstance(value.value, str | bytes)


def literal(value: Value, use: str) -> bytes:
    text = constant(value, (str, bytes), use)
    data: bytes = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    if 0 in data:
        raise Refusal("a C string cannot hold a zero byte: compare ug.memory.u8[address] instead")
    return data


class Function(Value):
    """Something to call that is compiled in place. `body` takes Values, and its defaults are None."""

    def __init__(self, context: Context, name: str, body: Callable[..., Value | Number | None]) -> None:
        super().__init__(context)
        self.what = f"the function {name}"
        self._name = name
        self._body = body

    def call(self, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        try:
            result = self._body(*arguments, **keywords)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next:  # from inside the body, so not the user's
                raise
            raise Refusal(f"{self._name}() does not take these arguments: see docs/snippets.md") from None
        if isinstance(result, Number):
            return Computed(self.context, result)
        return result or Known(self.context, None)


class Computed(Value):
    what = "a number"

    def __init__(self, context: Context, number: Number) -> None:
        super().__init__(context)
        self._number = number

    def number(self) -> Number:
        return self._number

    def attribute(self, name: str) -> Value:
        operand, type = self._number
        if isinstance(type, Pointer) and isinstance(type.target, Struct):
            return Memory(self.context, Address(operand), type.target).attribute(name)
        if name in Text.METHODS:
            return self.text().attribute(name)
        raise Refusal(f"this number is not known to point to a struct, so it has no `{name}`: {_USE_CAST}")

    def item(self, index: Value) -> Value:
        operand, type = self._number
        if not isinstance(type, Pointer) or type.target is None:
            raise Refusal(f"what this number points to is not known: {_USE_CAST}")
        return Memory(self.context, Address(operand), ArrayOf(type.target, None)).item(index)

    def length(self) -> Value:
        return self.text().length()

    def contains(self, member: Value) -> Operand:
        return self.text().contains(member)


class Narrow(Computed):
    """Declared with too few bits for an address."""

    def text(self) -> "Text":
        raise Refusal("this is a number, not a string: for a character, write ord('a')")


class Place(Value):
    """Holds a number. Anything but assignment acts on what it holds."""

    _type: Type = SIGNED

    def loaded(self) -> Value:
        is_narrow = isinstance(self._type, Integer) and self._type.size < 8
        return (Narrow if is_narrow else Computed)(self.context, self.number())

    def attribute(self, name: str) -> Value:
        return self.loaded().attribute(name)

    def item(self, index: Value) -> Value:
        return self.loaded().item(index)

    def length(self) -> Value:
        return self.loaded().length()

    def contains(self, member: Value) -> Operand:
        return self.loaded().contains(member)


class Register(Place):
    what = "a register"

    def __init__(self, context: Context, register: int, type: NumberType) -> None:
        super().__init__(context)
        self._register = register
        self._type: NumberType = type

    def number(self) -> Number:
        return arithmetic.decode(self.context, self.context.value("get", detail=self._register), self._type)

    def store(self, value: Value) -> None:
        self.context.do(
            "put", arithmetic.encode(self.context, passed(value), self._type), detail=self._register
        )


def passed(value: Value) -> Number:
    """A value on its way into the target, where a string is its address."""
    if is_literal(value):
        return Number(value.context.value("data", detail=literal(value, "") + b"\0"), UNSIGNED)
    return value.number()


class Memory(Place):
    """Something of any type in the target's memory."""

    def __init__(self, context: Context, address: Address, type: Type, writable: bool = True) -> None:
        super().__init__(context)
        self._address = address
        self._type = type
        self._writable = writable
        self.what = getattr(type, "name", "an array" if isinstance(type, ArrayOf) else "a number")

    def loaded(self) -> Value:
        return self if isinstance(self._type, Struct | ArrayOf) else super().loaded()

    def number(self) -> Number:
        if isinstance(self._type, ArrayOf):
            return Number(self.context.absolute(self._address), Pointer(self._type.element))
        type = scalar(self._type, "this")
        bits = self.context.read(self._address, arithmetic.width_of(type))
        if isinstance(type, Integer):
            return Number(bits, SIGNED if type.signed else UNSIGNED)
        return arithmetic.decode(self.context, bits, type)

    def store(self, value: Value) -> None:
        type = scalar(self._type, "this")
        self._write(arithmetic.width_of(type), arithmetic.encode(self.context, passed(value), type))

    def _write(self, width: Width, bits: Operand) -> None:
        if not self._writable:
            raise Refusal("this struct is passed in registers, and cannot be assigned: use call.registers")
        self.context.write(self._address, width, bits)

    def address(self) -> Number:
        return Number(self.context.absolute(self._address), Pointer(self._type))

    def text(self) -> "Text":
        text = super().text()
        if isinstance(self._type, ArrayOf) and self._type.length:
            text.limit = min(self._type.length, Text.LONGEST)
        return text

    def attribute(self, name: str) -> Value:
        if not isinstance(self._type, Struct):
            return Computed(self.context, self.number()).attribute(name)
        members = self._type.members
        if name not in members:
            listed = f"it has {', '.join(members)}" if members else "the debug information lists none"
            raise Refusal(f"{self._type.name} has no field `{name}`: {suggest(name, members, listed)}")
        field = members[name]
        address = self._address._replace(offset=self._address.offset + field.offset)
        if field.bit_size:
            return BitField(self.context, address, field, self._writable)
        return Memory(self.context, address, field.type, self._writable)

    def item(self, index: Value) -> Value:
        if is_literal(index):
            return self.attribute(constant(index, str, "the name of a field"))
        if not isinstance(self._type, ArrayOf):
            return Computed(self.context, self.number()).item(index)
        element, length = self._type
        position = integer(index.number(), "an index")
        if position != 0 and not size_of(element):
            raise Refusal("the size of an element is not known: add bytes to the address, and use ug.cast")
        # C often declares a trailing array of any length as one of 0 or 1.
        is_bounded = length is not None and length > 1
        if length and is_bounded:
            check_index(self.context, position, length)
        offset = self.context.value("mul", position, size_of(element))
        base = self.context.value("add", self._address.base, offset)
        address = Address(base, self._address.offset, self._address.trusted and is_bounded)
        return Memory(self.context, address, element, self._writable)

    def length(self) -> Value:
        if isinstance(self._type, ArrayOf) and size_of(self._type.element) > 1:
            if self._type.length is None:
                raise Refusal("the length of this array is not known")
            return Known(self.context, self._type.length)
        return self.text().length()

    def contains(self, member: Value) -> Operand:
        return self.text().contains(member)


def check_index(context: Context, position: Operand, length: int) -> None:
    if isinstance(position, int) and not 0 <= position < length:
        raise Refusal(f"index {position} is out of range: use one from 0 to {length - 1}")
    context.abandon_if(position, "uge", length, "index out of range")


class BitField(Memory):
    def __init__(self, context: Context, address: Address, field: Field, writable: bool) -> None:
        skipped, self._shift = divmod(field.bit_offset, 8)
        self._bits = field.bit_size
        self._signed = isinstance(field.type, Integer) and field.type.signed
        # Touch only the bytes that hold the field: its neighbours may belong to another thread.
        self._size = (self._shift + self._bits + 7) // 8
        if self._size > 8:
            raise Refusal(f"the bit field `{field.name}` spans nine bytes: read it through ug.memory")
        super().__init__(context, address._replace(offset=address.offset + skipped), field.type, writable)

    def _byte(self, index: int) -> Memory:
        address = self._address._replace(offset=self._address.offset + index)
        return Memory(self.context, address, Integer(1, False), self._writable)

    def _bytes(self) -> Operand:
        whole: Operand = 0
        for index in range(self._size):
            part = self.context.value("shl", self._byte(index).number().operand, 8 * index)
            whole = self.context.value("or", whole, part)
        return whole

    def number(self) -> Number:
        top = self.context.value("shl", self._bytes(), 64 - self._shift - self._bits)
        bits = self.context.value("sar" if self._signed else "shr", top, 64 - self._bits)
        return Number(bits, SIGNED if self._signed else UNSIGNED)

    def store(self, value: Value) -> None:
        context, mask = self.context, wrap((1 << self._bits) - 1 << self._shift)
        bits = arithmetic.encode(context, value.number(), scalar(self._type, "this"))
        new = context.value("and", context.value("shl", bits, self._shift), mask)
        whole = context.value("or", context.value("and", self._bytes(), ~mask), new)
        for index in range(self._size):
            self._byte(index)._write(Width(1), context.value("shr", whole, 8 * index))

    def address(self) -> Number:
        raise Refusal("a bit field has no address: take that of its struct")


class Text(Value):
    """A C string in the target. It is read when it is used."""

    what = "a string"
    METHODS = ("startswith", "endswith")
    LONGEST = 4096  # in an event

    def __init__(self, context: Context, start: Operand, limit: int = 256) -> None:
        super().__init__(context)
        self.start = start
        self.limit = limit

    def number(self) -> Number:
        return Number(self.start, Pointer(Integer(1, True)))

    def text(self) -> "Text":
        return self

    def truth(self) -> Number:
        return Number(self.context.value("sub", 1, self.equals(Known(self.context, ""))))

    def _test(self, helper: str, data: bytes) -> Operand:
        part = self.context.value("data", detail=data)
        return self.context.helper(helper, self.start, part, len(data), fails=(BAD_ADDRESS,))

    def equals(self, other: Value) -> Operand:
        return self._test("starts_with", literal(other, "one of two strings that are compared") + b"\0")

    def contains(self, member: Value) -> Operand:
        return self._test("contains", literal(member, "what is looked for in a string"))

    def length(self) -> Value:
        return Computed(self.context, Number(self.context.helper("length", self.start, fails=(BAD_ADDRESS,))))

    def item(self, index: Value) -> Value:
        raise Refusal("a string cannot be indexed: read ug.memory.u8[address + index]")

    def attribute(self, name: str) -> Value:
        if name not in self.METHODS:
            raise Refusal(f"a string has no `{name}` in a snippet: use ==, in, len, startswith or endswith")
        helper, end = ("starts_with", b"") if name == "startswith" else ("contains", b"\0")
        return Function(
            self.context, name, lambda part: Number(self._test(helper, literal(part, "the argument") + end))
        )
