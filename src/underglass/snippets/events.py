"""Turns the records that `emit` writes back into calls of Python functions."""

import struct
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

Format = Literal["q", "Q", "d", "string", "bytes"]


class Emitter(NamedTuple):
    """One use of `emit`. Arguments that were known when it was compiled never enter the target."""

    callback: Callable[..., object]
    arguments: tuple[tuple[Format | None, Any], ...]  # a format, or None and the value


_emitters: list[Emitter] = []
_numbers: dict[object, int] = {}


def register(emitter: Emitter) -> int:
    key = id(emitter.callback), *((format, id(value)) for format, value in emitter.arguments)
    if key not in _numbers:
        _emitters.append(emitter)  # which keeps those identities from being used again
        _numbers[key] = len(_emitters) - 1
    return _numbers[key]


def deliver(body: bytes | memoryview) -> None:
    """Call the callback of a record of the kind EVENT_RECORD, given what follows the record's head."""
    callback, arguments = _emitters[struct.unpack_from("Q", body)[0]]
    values = []
    at = 8
    for format, value in arguments:
        if format in ("string", "bytes"):
            (size,) = struct.unpack_from("Q", body, at)
            value = bytes(body[at + 8 : at + 8 + size])
            if format == "string":
                value = value.decode(errors="backslashreplace")
            at += 8 + size + -size % 8
        elif format:
            (value,) = struct.unpack_from(format, body, at)
            at += 8
        values.append(value)
    callback(*values)
