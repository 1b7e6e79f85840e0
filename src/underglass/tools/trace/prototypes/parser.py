"""The grammar of one line of a prototype file, after ltrace.conf(5)."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from underglass.analysis.calls.types import (
    UNTIL_ZERO,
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
)
from underglass.tools.trace.prototypes import lenses
from underglass.tools.trace.prototypes.lenses import BadLine

_Item = TypeVar("_Item")
_TOKEN = re.compile(r'"[^"]*"|-?[\w.$@]+|\S')
_INT = Integer(4, "signed")
_WRAPPERS: dict[str, Callable[[Type], Type]] = {
    "oct": lambda type: lenses.restyled(type, "octal"),
    "octal": lambda type: lenses.restyled(type, "octal"),
    "hex": lambda type: lenses.restyled(type, "hex"),
    "bool": lambda type: lenses.restyled(type, "bool"),
    "bitvec": lambda type: lenses.restyled(type, "bitvec"),
    "string": lenses.as_text,
    "errno": lenses.failing,
    "hide": Hidden,
}
KEYWORDS = (*_WRAPPERS, "struct", "array", "enum", "flags", "zero")  # the words that a ( can follow in a type


class Function(NamedTuple):
    name: str
    prototype: Prototype


class Typedef(NamedTuple):
    name: str
    type: Type


class Import(NamedTuple):
    name: str


def parse_line(line: str, find_type: Callable[[str], Type | None]) -> Function | Typedef | Import:
    """Raises BadLine."""
    try:
        return _Parser(line, find_type).item()
    except RecursionError:
        raise BadLine("a type is nested too deeply; use addr for its inner parts") from None


class _Parser:
    def __init__(self, line: str, find_type: Callable[[str], Type | None]) -> None:
        self._tokens: list[str] = ["", *reversed(_TOKEN.findall(line))]  # the next is last; "" is the end
        self._find_type = find_type

    def _take(self, token: str) -> bool:
        found = self._tokens[-1] == token
        if found:
            self._tokens.pop()
        return found

    def _unexpected(self, wanted: str) -> BadLine:
        found = repr(self._tokens[-1]) if self._tokens[-1] else "the end of the line"
        return BadLine(
            f"expected {wanted} but found {found}; write an item on one line and give types without "
            "names, as in: int f(string, ulong);"
        )

    def _expect(self, token: str) -> None:
        if not self._take(token):
            raise self._unexpected(repr(token))

    def _word(self, wanted: str) -> str:
        first = self._tokens[-1][:1]
        if not first or not (first.isalnum() or first in "_.$"):
            raise self._unexpected(wanted)
        return self._tokens.pop()

    def _number(self, wanted: str = "a number") -> int:
        token = self._tokens[-1]
        try:
            number = int(token, 8 if re.fullmatch(r"-?0\d+", token) else 0)
        except ValueError:
            raise self._unexpected(wanted) from None
        if not -(2**63) <= number < 2**64:
            raise self._unexpected("a number of at most 64 bits")
        self._tokens.pop()
        return number

    def _list(self, read: Callable[[], _Item]) -> list[_Item]:
        self._expect("(")
        items = []
        while not self._take(")"):
            items.append(read())
            if not self._take(",") and self._tokens[-1] != ")":
                raise self._unexpected("',' or ')'")
        return items

    def item(self) -> Function | Typedef | Import:
        item: Function | Typedef | Import
        if self._take("typedef"):
            item = self._typedef()
        elif self._take("import"):
            if len(self._tokens[-1]) < 3 or not self._tokens[-1].startswith('"'):
                raise BadLine('import needs a name in quotes; write: import "libc.so";')
            item = Import(self._tokens.pop()[1:-1])
        else:
            self._take("function")
            item = self._function()
        self._end()
        return item

    def _end(self) -> None:
        """What follows an item is a comment, unless it looks like a second item."""
        self._take(";")
        if self._tokens[-1] not in (";", "#", "/") and self._tokens[1:3] == [";", ")"]:
            raise BadLine("there is more after the first item; give each its own line")

    def _typedef(self) -> Typedef:
        name = self._word("the name of the new type")
        if not self._take("="):
            raise BadLine("a typedef needs an =; write: typedef NAME = TYPE;")
        if self._tokens[-1] == "struct" and self._tokens[-2] in ("", ";"):
            self._tokens.pop()
            return Typedef(name, Struct())
        return Typedef(name, self._lens())

    def _function(self) -> Function:
        result = self._lens()
        name = self._word("the function's name")
        rows = self._list(lambda: (self._take("+"), self._parameter()))
        first_output = next((index for index, (delayed, _) in enumerate(rows) if delayed), None)
        return Function(name, lenses.prototype_of(result, [type for _, type in rows], first_output))

    def _parameter(self) -> Type:
        if self._take("format"):
            return Format()
        return More() if self._take("...") else self._lens()

    def _lens(self) -> Type:
        type = self._unstarred(self._word("a type"))
        while self._take("*"):
            type = lenses.pointer_to(type)
        return type

    def _unstarred(self, word: str) -> Type:
        if word in _WRAPPERS and self._take("("):
            type = _WRAPPERS[word](self._lens())
            self._expect(")")
            return type
        if word == "string" and self._take("["):
            length = self._length()
            self._expect("]")
            return Pointer(Text(length._replace(until_zero=True)))
        if word == "struct":
            return lenses.struct_of(self._list(self._lens))
        if word == "array":
            self._expect("(")
            element = self._lens()
            self._expect(",")
            length = self._length()
            self._expect(")")
            return lenses.array_of(element, length)
        if word == "enum" or (word == "flags" and self._tokens[-1] in ("(", "[")):
            return self._constants("enum" if word == "enum" else "flags")
        return self._named(word)

    def _named(self, word: str) -> Type:
        type = self._find_type(word)
        if isinstance(type, Struct) and not type.fields and self._tokens[-1] != "*":
            raise BadLine(f"struct {word} has no members yet; use {word}* or define it first")
        if type is not None:
            return type
        # Older spellings: octal alone, and string2 for string[arg2].
        if word == "octal":
            return Integer(4, "octal")
        if (index := _numbered(word, "string")) is not None:
            return Pointer(Text(_argument(index)._replace(until_zero=True)))
        if word == "format":
            raise BadLine("format can only be a parameter; use string here")
        raise BadLine(
            f"unknown type {word!r}; use one such as int, ulong, double, addr or string, "
            f"or add a line before this: typedef {word} = TYPE;"
        )

    def _constants(self, style: IntegerStyle) -> Type:
        base: Type = _INT
        if self._take("["):
            base = self._lens()
            self._expect("]")
        following = 0 if style == "enum" else 1

        def constant() -> Name:
            nonlocal following
            text = self._word("a name")
            value = self._number() if self._take("=") else following
            following = value + 1 if style == "enum" else 1 << value.bit_length()
            return Name(text, value, self._number() if style == "flags" and self._take("/") else 0)

        return lenses.restyled(base, style, tuple(self._list(constant)))

    def _length(self) -> Length:
        if self._take("zero"):
            if not self._take("("):
                return UNTIL_ZERO
            limit = self._length()
            self._expect(")")
            return limit._replace(until_zero=True)
        if self._take("retval"):
            return Length("result")
        if (index := _numbered(self._tokens[-1], "arg")) is not None:
            self._tokens.pop()
            return _argument(index)
        if (index := _numbered(self._tokens[-1], "elt")) is not None:
            self._tokens.pop()
            return Length("field", index - 1)
        count = self._number("a length (a number, argN, eltN, retval or zero)")
        if not 0 <= count <= UNTIL_ZERO.operand:
            raise BadLine(f"{count} cannot be a length; use 0 to {UNTIL_ZERO.operand}, or argN")
        return Length("constant", count)


def _numbered(word: str, prefix: str) -> int | None:
    digits = word[len(prefix) :]
    return int(digits) if word.startswith(prefix) and digits.isdecimal() and len(digits) < 10 else None


def _argument(number: int) -> Length:
    return Length("argument", number - 1) if number else Length("result")
