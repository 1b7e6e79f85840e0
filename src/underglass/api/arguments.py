"""Python's values as the arguments and the result of a C function."""

import struct
from collections.abc import Callable, Sequence

from underglass.errors import InputError
from underglass.ir.operations import LOWEST, MASK, Width, extend
from underglass.snippets.layouts import MOST_FLOATS, MOST_INTEGERS
from underglass.snippets.types import (
    BUILT_IN,
    DOUBLE,
    SIGNED,
    Boolean,
    Dropped,
    Float,
    Integer,
    Pointer,
    Signature,
    Type,
)

Argument = int | float | str | bytes | None
_FORMATS = {4: "<f", 8: "<d"}


class Convention:
    """`returns` names a C type, and wins over the signature's."""

    def __init__(self, name: str, signature: Signature | None, returns: str | None) -> None:
        self._name = name
        self._signature = signature or Signature(SIGNED, (), variadic=True)
        self._result = self._signature.result
        if returns is not None:
            known: dict[str, Type | None] = {"void": None, **BUILT_IN}
            if returns not in known and not returns.endswith("*"):
                raise InputError(f"`{returns}` is no number or pointer type; give one like 'int' or 'double'")
            self._result = known.get(returns, Pointer(None))
        for type in (self._result, self._signature.result, *(type for _, type in self._signature.parameters)):
            if isinstance(type, Dropped):
                raise InputError(f"the optimiser may have removed a parameter of {name}; call it by address")
            if not isinstance(type, Integer | Float | Pointer | None):
                raise InputError(f"{name} takes or gives a struct or the like; call it from a small library")

    def encode(
        self, arguments: Sequence[Argument], store: Callable[[bytes], int]
    ) -> tuple[list[int], list[int]]:
        """The words for the integer registers, and those for the vector registers."""
        types = [type for _, type in self._signature.parameters]
        if len(arguments) < len(types) or (len(arguments) > len(types) and not self._signature.variadic):
            raise InputError(f"{self._name} takes {len(types)} argument(s), not {len(arguments)}")
        types += [DOUBLE if isinstance(each, float) else SIGNED for each in arguments[len(types) :]]
        integers, floats = [], []
        for value, type in zip(arguments, types, strict=True):
            if isinstance(type, Float) and isinstance(value, int | float):
                floats.append(int.from_bytes(struct.pack(_FORMATS[type.size], value), "little"))
            elif isinstance(value, str | bytes) and (isinstance(type, Pointer) or type == SIGNED):
                text = value.encode(errors="surrogateescape") if isinstance(value, str) else value
                integers.append(store(text + b"\0"))
            elif not isinstance(type, Float) and (value is None or isinstance(value, int)):
                if not LOWEST <= (value or 0) <= MASK:
                    raise InputError(f"{value} is too large for {self._name}; give a 64-bit integer")
                integers.append(int(bool(value)) if isinstance(type, Boolean) else (value or 0) & MASK)
            else:
                wanted = (
                    "a number" if isinstance(type, Float) else "an integer, or for a pointer str or bytes"
                )
                raise InputError(f"{self._name} cannot take {value!r} there; give {wanted}")
        if len(integers) > MOST_INTEGERS or len(floats) > MOST_FLOATS:
            raise InputError(f"a call can pass at most {MOST_INTEGERS} integers and {MOST_FLOATS} floats")
        return integers, floats

    def decode(self, integer: int, vector: int) -> int | float | None:
        type = self._result
        if isinstance(type, Float):
            return float(struct.unpack_from(_FORMATS[type.size], vector.to_bytes(8, "little"))[0])
        if isinstance(type, Integer):
            value = extend(integer, Width(type.size, type.signed))
            return value if type.signed else value & MASK
        return integer if type else None
