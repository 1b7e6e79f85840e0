"""How to read and show a call's values. Prototype files, DWARF and the system call table all yield these.

The types are tuples, to keep start-up short, so tell them apart by class and not by equality: `Void()`
equals `Format()`. Struct alone compares by identity, so that it can contain a pointer to itself.
"""

from typing import Literal, NamedTuple

IntegerStyle = Literal[
    "signed",
    "unsigned",
    "hex",
    "octal",
    "char",
    "bool",
    "bitvec",  # the positions of the set bits
    "address",  # hexadecimal, and 0 for null
    "guess",  # no prototype: decimal if small, else hexadecimal
    "enum",  # the name of the value, else signed decimal
    "flags",  # names joined by |, then any remaining bits in hexadecimal
]


class Name(NamedTuple):
    """A named constant. With the style "flags" it matches when `number & mask == value`.

    A mask of 0 stands for the value itself; a value and mask of 0 name the absence of all bits.
    """

    text: str
    value: int
    mask: int = 0


class Length(NamedTuple):
    """How many elements an array or a string has."""

    source: Literal["constant", "argument", "result", "field"]
    operand: int = 0  # the constant, or the index from 0 of the argument or of the enclosing struct's field
    until_zero: bool = False  # a zero element ends it sooner


UNTIL_ZERO = Length("constant", 0x7FFFFFFF, until_zero=True)


class Void(NamedTuple):
    pass


class Integer(NamedTuple):
    size: int  # in bytes: 1, 2, 4 or 8, or 16 if it is "signed" or "unsigned"
    style: IntegerStyle
    names: tuple[Name, ...] = ()


class Float(NamedTuple):
    size: int  # 4, 8, or 16 for the x87 long double


class Pointer(NamedTuple):
    """Shown as what it points to, `nil` if null, or the address if that cannot be read."""

    target: "Type"


class Text(NamedTuple):
    """Characters in place. A C string is `Pointer(Text(UNTIL_ZERO))`."""

    length: Length
    character_size: int = 1  # 4 for wchar_t


class Array(NamedTuple):
    """Elements in place. An array parameter is a Pointer to one."""

    element: "Type"
    length: Length


class Field(NamedTuple):
    name: str  # may be empty
    type: "Type"
    offset: int  # in bytes
    bit_offset: int = 0  # of a bit field, from the least significant bit at `offset`
    bit_size: int = 0


class Struct:
    """A struct or a union, laid out by whoever makes it. The members may be filled in later."""

    def __init__(self, fields: tuple[Field, ...] = (), size: int = 0) -> None:
        self.fields = fields
        self.size = size
        self.alignment = 0  # if it is not that of the most aligned field
        self.in_memory = False  # never in registers, whatever its fields


class Hidden(NamedTuple):
    """Takes its place in the calling convention, and is not shown."""

    type: "Type"


class Format(NamedTuple):
    """A printf format, followed by the arguments that it names. Only the last parameter can be one."""


class Failing(NamedTuple):
    """A result after which errno is shown, if it is -1 (an integer) or null (a pointer or an address)."""

    type: "Type"


class Unknown(NamedTuple):
    """Shown as `?`. It takes no place in the calling convention. A pointer to it is not followed."""


class More(NamedTuple):
    """Further arguments of which nothing is known, shown as `...`."""


Type = Void | Integer | Float | Pointer | Text | Array | Struct | Hidden | Format | Failing | Unknown | More


class Prototype(NamedTuple):
    result: Type
    parameters: tuple[Type, ...]
    first_output: int | None = None  # from this parameter on, pointers are followed at the return
