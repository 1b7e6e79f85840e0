"""The operations of the IR: their types, and for those that only compute, their meaning.

An integer is 64 bits wide and is held in Python as a signed number. A float is an IEEE 754 double.
"""

import math
import operator
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

INT = "i"
FLOAT = "f"
LOWEST = -(1 << 63)
MASK = (1 << 64) - 1


class Width(NamedTuple):
    """The size in bytes of a memory access, and how a narrow value grows to 64 bits."""

    size: int
    signed: bool = False

    def __str__(self) -> str:
        return f"{'i' if self.signed else 'u'}{self.size * 8}"


WORD = Width(8, signed=True)


def wrap(number: int) -> int:
    return ((number - LOWEST) & MASK) + LOWEST


def extend(number: int, width: Width) -> int:
    bits = width.size * 8
    number &= (1 << bits) - 1
    return wrap(number - (number >> (bits - 1) << bits) if width.signed else number)


def float_bits(number: float) -> int:
    return int(struct.unpack("<q", struct.pack("<d", number))[0])


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def _float_quotient(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


def _narrow(number: float) -> int:
    try:
        return int.from_bytes(struct.pack("<f", number), "little")
    except OverflowError:
        return _narrow(math.copysign(math.inf, number))


CONDITIONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "ult": lambda a, b: a & MASK < b & MASK,
    "ule": lambda a, b: a & MASK <= b & MASK,
    "ugt": lambda a, b: a & MASK > b & MASK,
    "uge": lambda a, b: a & MASK >= b & MASK,
}
_PAIRS = {"eq": "ne", "lt": "ge", "le": "gt", "ult": "uge", "ule": "ugt"}
OPPOSITE = _PAIRS | {second: first for first, second in _PAIRS.items()}  # for integers only


class Operation(NamedTuple):
    arguments: str | None  # a type for each; None for any number of integers
    result: str | None
    meaning: Callable[..., int | float] | None = None  # takes the arguments, then the detail if any
    effect: bool = False  # must run even if nothing uses its result


OPERATIONS: dict[str, Operation] = {
    "copy": Operation("i", INT, lambda a: a),
    "add": Operation("ii", INT, lambda a, b: wrap(a + b)),
    "sub": Operation("ii", INT, lambda a, b: wrap(a - b)),
    "mul": Operation("ii", INT, lambda a, b: wrap(a * b)),
    "and": Operation("ii", INT, operator.and_),
    "or": Operation("ii", INT, operator.or_),
    "xor": Operation("ii", INT, operator.xor),
    "shl": Operation("ii", INT, lambda a, b: wrap(a << (b & 63))),
    "shr": Operation("ii", INT, lambda a, b: wrap((a & MASK) >> (b & 63))),
    "sar": Operation("ii", INT, lambda a, b: a >> (b & 63)),
    # Division rounds towards zero. The code before it must rule out x / 0 and LOWEST / -1.
    "div": Operation("ii", INT, lambda a, b: wrap(_quotient(a, b))),
    "rem": Operation("ii", INT, lambda a, b: a - b * _quotient(a, b)),
    "udiv": Operation("ii", INT, lambda a, b: wrap((a & MASK) // (b & MASK))),
    "urem": Operation("ii", INT, lambda a, b: wrap((a & MASK) % (b & MASK))),
    "bit_length": Operation("i", INT, lambda a: (a & MASK).bit_length()),
    "extend": Operation("i", INT, extend),
    "compare": Operation("ii", INT, lambda a, b, condition: int(CONDITIONS[condition](a, b))),
    "fcopy": Operation("f", FLOAT, lambda a: a),
    "fadd": Operation("ff", FLOAT, operator.add),
    "fsub": Operation("ff", FLOAT, operator.sub),
    "fmul": Operation("ff", FLOAT, operator.mul),
    "fdiv": Operation("ff", FLOAT, _float_quotient),
    "fcompare": Operation("ff", INT, lambda a, b, condition: int(CONDITIONS[condition](a, b))),
    "to_float": Operation("i", FLOAT, float),
    "to_int": Operation("f", INT, lambda a: int(a) if LOWEST <= a < -LOWEST else LOWEST),
    "from_bits": Operation("i", FLOAT, lambda a: struct.unpack("<d", struct.pack("<q", a))[0]),
    "to_bits": Operation("f", INT, float_bits),
    "from_bits32": Operation("i", FLOAT, lambda a: struct.unpack_from("<f", struct.pack("<q", a))[0]),
    "to_bits32": Operation("f", INT, _narrow),
    # Addresses. The detail is a symbol to be linked, constant bytes, or a Buffer.
    "address": Operation("", INT),
    "data": Operation("", INT),
    "buffer": Operation("", INT),
    # The program's registers, by the machine's numbers.
    "get": Operation("", INT),
    "put": Operation("i", None, effect=True),
    "thread_pointer": Operation("", INT),
    # Memory at the first argument plus the second, a 32-bit constant. A fault goes to the label, if any.
    "load": Operation("ii", INT),
    "store": Operation("iii", None, effect=True),
    "atomic_add": Operation("iii", None, effect=True),
    "solo_add": Operation("iii", None, effect=True),  # one step for this thread, but not for others
    "compare_swap": Operation("iiii", INT, effect=True),  # expected, new; gives what was there
    # The same as load, store and solo_add, in the thread's own block. Only probes have one.
    "local_load": Operation("ii", INT),
    "local_store": Operation("iii", None, effect=True),
    "local_add": Operation("iii", None, effect=True),
    "count": Operation("iii", None, effect=True),  # as local_add, from the counters of the probe's site
    # A function that uses integer registers only: its address, then up to six arguments.
    "call": Operation(None, INT, effect=True),
    "label": Operation("", None, effect=True),
    "jump": Operation("", None, effect=True),
    "branch": Operation("ii", None, effect=True),
    "exit": Operation("", None, effect=True),  # the detail tells the code's owner which way it left
}
COPY = {INT: "copy", FLOAT: "fcopy"}
ENDS_FLOW = frozenset({"jump", "exit"})
