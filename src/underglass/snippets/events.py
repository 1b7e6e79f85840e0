"""Turns the records that `emit` writes back into calls of Python functions."""

import struct
from collections import deque
from collections.abc import Callable
from functools import cache
from itertools import starmap
from typing import Any, Literal, NamedTuple

from underglass.errors import warn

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


def deliver(body: bytes | memoryview) -> int:
    """Call the callback of a record of the kind EVENT_RECORD, given what follows the record's head.

    Gives the size of that. The program can write over a record, and then all of `body` is passed over.
    """
    try:
        callback, values, size = _decode(body)
    except (IndexError, OverflowError, struct.error):
        warn_of_damage()
        return len(body)
    callback(*values)
    return size


def warn_of_damage() -> None:
    warn("the program wrote over its events, so some are missing")


def _decode(body: bytes | memoryview) -> tuple[Callable[..., object], list[Any], int]:
    callback, arguments = _emitters[struct.unpack_from("Q", body)[0]]
    values = []
    at = 8
    for format, value in arguments:
        if format in ("string", "bytes"):
            (size,) = struct.unpack_from("Q", body, at)
            value = bytes(body[at + 8 : at + 8 + size])
            if len(value) < size:
                raise IndexError
            if format == "string":
                value = value.decode(errors="backslashreplace")
            at += 8 + size + -size % 8
        elif format:
            (value,) = struct.unpack_from(format, body, at)
            at += 8
        values.append(value)
    return callback, values, at


def deliver_all(bodies: memoryview) -> None:
    """The same for many that lie end to end."""
    at, words = 0, bodies.cast("Q")
    while at < len(words):
        number = words[at]
        layout = _only_numbers(number) if number < len(_emitters) else None
        if not layout or 8 * at + layout.size > len(bodies):
            at += deliver(bodies[8 * at :]) // 8
            continue
        callback, size = _emitters[number].callback, layout.size // 8
        if at == 0 and words[::size].tobytes() == bodies[:8].tobytes() * (len(words) // size):
            deque(starmap(callback, layout.iter_unpack(bodies)), 0)  # with no Python of ours for each
            return
        callback(*layout.unpack_from(bodies, 8 * at))
        at += size


@cache
def _only_numbers(number: int) -> struct.Struct | None:
    formats = [format or "" for format, _ in _emitters[number].arguments]
    return struct.Struct("8x" + "".join(formats)) if {*formats} <= {"q", "Q", "d"} else None
