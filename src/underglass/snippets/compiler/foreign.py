"""The target's own globals, functions, types and memory: `ug.target` and `ug.memory`."""

from underglass.ir.code import Operand
from underglass.ir.operations import WORD
from underglass.snippets import layouts
from underglass.snippets.compiler import arithmetic
from underglass.snippets.compiler.arithmetic import Number, NumberType, integer, scalar
from underglass.snippets.compiler.context import Address, Context, Refusal, suggest
from underglass.snippets.compiler.values import Computed, Known, Memory, Value, constant, passed
from underglass.snippets.layouts import ForeignCall
from underglass.snippets.target import TargetFunction, TargetVariable
from underglass.snippets.types import (
    BUILT_IN,
    BYTE,
    DOUBLE,
    SCALARS,
    SIGNED,
    UNSIGNED,
    ArrayOf,
    Float,
    Integer,
    Pointer,
    Signature,
    Type,
)

_ERRNO_LOCATION = "__errno_location"


def locate(context: Context, symbol: TargetFunction | TargetVariable) -> Operand:
    address = context.symbol(symbol.address)
    return context.value("load", address, 0, detail=WORD) if symbol.indirect else address


def function_address(context: Context, name: str) -> Operand:
    """0 if the target has no such function."""
    symbol = context.target.symbol(name)
    return locate(context, symbol) if isinstance(symbol, TargetFunction) else 0


def parse_type(context: Context, text: str) -> Type | None:
    """None for void."""
    words = [word for word in text.replace("*", " * ").split() if word not in ("const", "volatile")]
    if words[-1:] == ["*"]:
        return Pointer(parse_type(context, " ".join(words[:-1])))
    name = " ".join(words)
    type = BUILT_IN.get(name) or (None if name == "void" else context.target.type(name))
    if type is None and name != "void":
        raise Refusal(f"the type `{name}` is unknown: build the program with -g, or read ug.memory by offset")
    return type


class TargetNames(Value):
    what = "ug.target"

    def item(self, index: Value) -> Value:
        return self.attribute(constant(index, str, "a name in the target"))

    def attribute(self, name: str) -> Value:
        context = self.context
        if name == "errno":
            location = self.attribute(_ERRNO_LOCATION).call([], {}).number().operand
            return Memory(context, Address(location, trusted=True), Integer(4, True))
        symbol = context.target.symbol(name)
        if symbol is None:
            advice = suggest(
                name, context.target.names(), "is it stripped, or in a library that is not loaded?"
            )
            raise Refusal(f"the target has no function or global `{name}`: {advice}")
        if isinstance(symbol, int):
            return Known(context, symbol)
        if isinstance(symbol, TargetFunction):
            return ForeignFunction(context, name, symbol)
        guess = (
            Integer(symbol.size, True) if symbol.size in (1, 2, 4, 8) else ArrayOf(BYTE, symbol.size or None)
        )
        # In a process, the variable's library may be unloaded while the hook remains.
        trusted = not (context.target.is_live or symbol.indirect)
        return Memory(context, Address(locate(context, symbol), trusted=trusted), symbol.type or guess)


class ForeignFunction(Value):
    def __init__(self, context: Context, name: str, symbol: TargetFunction) -> None:
        super().__init__(context)
        self.what = f"the function {name}"
        self._name = name
        self._symbol = symbol

    def address(self) -> Number:
        return Number(locate(self.context, self._symbol), UNSIGNED)

    def call(self, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        context, name = self.context, self._name
        if context.site.is_go:
            raise Refusal(f"a goroutine's stack is too small to call {name}: use ug.emit, and act in Python")
        if keywords:
            raise Refusal(f"{name} takes its arguments by position: leave the names out")
        result, parameters, variadic, _ = self._symbol.signature or Signature(SIGNED, (), variadic=True)
        if len(arguments) < len(parameters) or (len(arguments) > len(parameters) and not variadic):
            raise Refusal(f"{name} takes {len(parameters)} argument(s), not {len(arguments)}")
        returned = scalar(result, f"the result of {name}") if result else None

        integers: list[Operand] = []
        floats: list[Operand] = []
        for index, number in enumerate(map(passed, arguments)):
            type: NumberType = DOUBLE if number.is_float else SIGNED
            if index < len(parameters):
                type = scalar(parameters[index][1], f"argument {index} of {name}")
            (floats if isinstance(type, Float) else integers).append(arithmetic.encode(context, number, type))
        if len(integers) > layouts.MOST_INTEGERS or len(floats) > layouts.MOST_FLOATS:
            raise Refusal(
                f"a call can pass at most {layouts.MOST_INTEGERS} integers and {layouts.MOST_FLOATS} floats"
            )

        words = {
            ForeignCall.offset("function"): locate(context, self._symbol),
            ForeignCall.offset("errno_location"): function_address(context, _ERRNO_LOCATION),
            **{layouts.CALL_INTEGERS + 8 * index: word for index, word in enumerate(integers)},
            **{layouts.CALL_FLOATS + 8 * index: word for index, word in enumerate(floats)},
        }
        block = context.value("buffer", detail=context.foreign_call)
        for offset, word in words.items():
            context.do("store", block, offset, word, detail=WORD)
        context.helper("call", block, fails=(layouts.BAD_ADDRESS, layouts.TOO_MANY_CALLERS))
        in_integer = context.value("load", block, layouts.CALL_INTEGERS, detail=WORD)
        in_float = context.value("load", block, layouts.CALL_FLOATS, detail=WORD)
        if self._symbol.signature is None:
            return UntypedResult(context, in_integer, in_float)
        if returned is None:
            return Known(context, None)
        bits = in_float if isinstance(returned, Float) else in_integer
        return Computed(context, arithmetic.decode(context, bits, returned))


class UntypedResult(Computed):
    """An integer, unless `cast` says that the function returns a float."""

    def __init__(self, context: Context, in_integer: Operand, in_float: Operand) -> None:
        super().__init__(context, Number(in_integer))
        self.in_float = in_float


class RawMemory(Value):
    what = "ug.memory"

    def __init__(self, context: Context, type: Type | None = None) -> None:
        super().__init__(context)
        self._type = type

    def attribute(self, name: str) -> Value:
        if self._type or name not in SCALARS:
            raise Refusal(f"ug.memory has no `{name}`: use one of {', '.join(SCALARS)}")
        return RawMemory(self.context, SCALARS[name])

    def item(self, index: Value) -> Value:
        if self._type is None:
            raise Refusal("say how wide the value is, as in ug.memory.i64[address]")
        return Memory(self.context, Address(integer(index.number(), "an address")), self._type)
