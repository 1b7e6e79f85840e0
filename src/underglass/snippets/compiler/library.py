"""The functions that a snippet can call: those of intrinsics.py, and a few of Python's."""

from collections.abc import Callable
from functools import reduce
from typing import Any

from underglass.ir.code import Buffer, Operand
from underglass.ir.operations import WORD
from underglass.snippets import events, intrinsics, layouts
from underglass.snippets.compiler import arithmetic, foreign
from underglass.snippets.compiler.arithmetic import Number, integer, scalar
from underglass.snippets.compiler.context import VDSO_CLOCK, Context, Refusal
from underglass.snippets.compiler.values import Known, Text, Value, combine, constant
from underglass.snippets.layouts import EventField
from underglass.snippets.types import DOUBLE, Float, Struct

_MOST_FIELDS = 16


class Bytes(Value):
    what = "a ug.buffer, which is only for ug.emit,"

    def __init__(self, context: Context, start: Operand, size: Operand) -> None:
        super().__init__(context)
        self.start = start
        self.size = size


def _require_controller(context: Context, name: str) -> None:
    if not context.target.is_live:
        raise Refusal(
            f"ug.{name} needs Python, and a rewritten file runs alone: keep the facts in a ug.Counter"
        )


def _stop(context: Context) -> None:
    _require_controller(context, "stop")
    context.stop()


def _emit(context: Context, callback: Value, *values: Value) -> None:
    _require_controller(context, "emit")
    if not (isinstance(callback, Known) and callable(callback.value)):
        raise Refusal(
            "the first argument of ug.emit must be a plain Python function, as in ug.emit(print, x)"
        )
    fields = [_field(value) for value in values if not isinstance(value, Known)]
    if len(fields) > _MOST_FIELDS:
        raise Refusal(f"an event can carry at most {_MOST_FIELDS} values: emit two")
    formats = iter([format for format, _ in fields])
    arguments = tuple((None, v.value) if isinstance(v, Known) else (next(formats), None) for v in values)
    block = context.value("buffer", detail=Buffer(EventField.SIZE * len(fields)))
    for index, (_, words) in enumerate(fields):
        for name, word in zip(("kind", "value", "limit"), words, strict=True):
            context.do("store", block, index * EventField.SIZE + EventField.offset(name), word, detail=WORD)
    number = events.register(events.Emitter(callback.value, arguments))
    fails = (layouts.BAD_ADDRESS, layouts.TOO_LARGE, layouts.NO_CONTROLLER)
    context.helper("emit", number, block, len(fields), fails=fails)


def _field(value: Value) -> tuple[events.Format, tuple[Operand, Operand, Operand]]:
    if isinstance(value, Text):
        return "string", (layouts.FIELD_STRING, value.start, value.limit)
    if isinstance(value, Bytes):
        return "bytes", (layouts.FIELD_BYTES, value.start, value.size)
    number = value.number()
    bits = arithmetic.encode(value.context, number, number.type)
    return "d" if number.is_float else "Q" if number.is_unsigned else "q", (layouts.FIELD_NUMBER, bits, 0)


def _limit(limit: Value | None, default: int) -> int:
    size: int = constant(limit, int, "the limit") if limit else default
    if not 1 <= size <= Text.LONGEST:
        raise Refusal(f"the limit must be from 1 to {Text.LONGEST}")
    return size


def _string(context: Context, address: Value, limit: Value | None = None) -> Value:
    text = address.text()
    return Text(context, text.start, _limit(limit, text.limit))


def _buffer(context: Context, address: Value, size: Value, limit: Value | None = None) -> Value:
    wanted = size.number()
    integer(wanted, "the size")
    if not wanted.never_negative:
        context.abandon_if(wanted.operand, "lt", 0, "negative size")
    kept = combine(context, "min", wanted, Number(_limit(limit, 256)))
    return Bytes(context, integer(address.number(), "an address"), kept.operand)


def _cast(context: Context, type: Value, value: Value) -> Number:
    name = constant(type, str, "the type")
    parsed = foreign.parse_type(context, name)
    if isinstance(parsed, Struct):
        raise Refusal(f'cast to a pointer: ug.cast("{name} *", address)')
    to = scalar(parsed, "the type")
    if not isinstance(to, Float):
        return arithmetic.decode(context, arithmetic.to_integer(context, value.number()).operand, to)
    if isinstance(value, foreign.UntypedResult):
        return arithmetic.decode(context, value.in_float, to)
    return arithmetic.decode(context, arithmetic.encode(context, value.number(), to), to)


def _clock(context: Context) -> Number:
    # A hardened kernel's vDSO may want more stack than a goroutine has.
    is_usable = context.target.is_live and not context.site.is_go
    return Number(context.helper("clock", foreign.function_address(context, VDSO_CLOCK) if is_usable else 0))


def _extreme(name: str) -> Callable[..., Number]:
    def body(context: Context, first: Value, second: Value, /, *rest: Value) -> Number:
        return reduce(lambda a, b: combine(context, name, a, b), [v.number() for v in (first, second, *rest)])

    return body


def _bool(context: Context, value: Value, /) -> Number:
    operand, type = value.truth()
    if isinstance(type, Float):
        return Number(context.value("fcompare", operand, 0.0, detail="ne"))
    return Number(context.value("compare", operand, 0, detail="ne"))


_BODIES: dict[object, Callable[..., Any]] = {
    intrinsics.stop: _stop,
    intrinsics.emit: _emit,
    intrinsics.thread_id: lambda context: Number(context.helper("thread_id")),
    intrinsics.clock: _clock,
    intrinsics.string: _string,
    intrinsics.buffer: _buffer,
    intrinsics.cast: _cast,
    intrinsics.address_of: lambda context, place: place.address(),
    abs: lambda context, value, /: arithmetic.absolute(context, value.number()),
    bool: _bool,
    float: lambda context, value, /: Number(arithmetic.to_float(context, value.number()), DOUBLE),
    int: lambda context, value, /: arithmetic.to_integer(context, value.number()),
    len: lambda context, value, /: value.length(),
    max: _extreme("max"),
    min: _extreme("min"),
}
# By identity, since what a snippet tries to call may not be hashable.
FUNCTIONS = {id(function): body for function, body in _BODIES.items()}
# With constant arguments, Python itself runs these at insertion.
BUILT_INS: tuple[Any, ...] = (abs, bool, float, int, len, max, min, ord, range)
PURE = set(map(id, BUILT_INS))
