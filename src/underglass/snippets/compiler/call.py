"""A snippet's parameter: the arguments, result and registers of the call that it has interrupted."""

from collections.abc import Callable, Iterator

from underglass.ir.code import Buffer
from underglass.ir.operations import WORD
from underglass.snippets.compiler.arithmetic import Number
from underglass.snippets.compiler.context import Address, Context, Refusal, suggest
from underglass.snippets.compiler.values import (
    Computed,
    Known,
    Memory,
    Register,
    Value,
    constant,
    is_literal,
)
from underglass.snippets.types import (
    DOUBLE,
    SIGNED,
    UNSIGNED,
    ArrayOf,
    Dropped,
    Float,
    Integer,
    Opaque,
    Pointer,
    Signature,
    Struct,
    Type,
    size_of,
)
from underglass.x86 import abi
from underglass.x86.abi import Scalar
from underglass.x86.codegen import convention
from underglass.x86.codegen.convention import Convention, register_of
from underglass.x86.codegen.registers import GENERAL_NAMES, RSP, TAG, register_set

_MOST_ARGUMENTS = 127  # as many as C promises
# How far above the stack pointer the arguments on the stack begin.
_ARGUMENTS_AT = {"entry": 8, "before_call": 0}
_HAS_RESULT = ("exit", "after_call")
_HAS_RETURN_ADDRESS = ("entry", "exit")


def convention_of(is_go: bool) -> Convention:
    return convention.GO if is_go else convention.C


def visible_registers(is_go: bool) -> int:
    """What a later snippet at the same point may read, even where the program itself will not."""
    return register_set(*(register for group in convention_of(is_go) for register in group))


def _scalars(type: Type, offset: int) -> Iterator[Scalar]:
    if isinstance(type, Dropped):
        raise Refusal(
            f"the optimiser may have removed the parameter `{type.name}`, and moved those after it: "
            "use call.registers, or build with -O0"
        )
    if isinstance(type, Opaque) and not type.passed_as:
        raise Refusal(
            f"a value of the type {type.name} is in the way, so this cannot be found: use call.registers"
        )
    if isinstance(type, Struct):
        for field in type.fields:
            if field.bit_size:
                bits = (field.bit_offset, field.bit_offset + field.bit_size - 1)
                yield from (Scalar(offset + field.offset + bit // 8, 1, False) for bit in bits)
            else:
                yield from _scalars(field.type, offset + field.offset)
    elif isinstance(type, ArrayOf):
        for index in range(type.length or 0):
            yield from _scalars(type.element, offset + index * size_of(type.element))
    elif size_of(type):  # Rust's () takes no register
        is_float = isinstance(type, Float) or (isinstance(type, Opaque) and type.passed_as == "float")
        yield Scalar(offset, size_of(type), is_float)


def _shape(type: Type) -> abi.Shape:
    size, scalars = size_of(type), _scalars(type, 0)
    if isinstance(type, Struct):
        return abi.classify(size, type.alignment, scalars)
    return abi.classify(size, max(size, 1), list(scalars))


def _result_shape(signature: Signature) -> abi.Shape:
    if signature.result_in_memory:
        return abi.Shape(0, 8, abi.IN_MEMORY)
    return _shape(signature.result or SIGNED)


def _at(context: Context, place: abi.Place, type: Type) -> Value:
    source, offset = place.words[0] if place.words else abi.Word("nowhere")
    if source in ("stack", "stack address"):
        return _on_stack(context, _ARGUMENTS_AT[context.site.kind] + offset, type)
    registers = list(map(register_of, place.words))
    if place.indirect:
        return Memory(context, Address(context.value("get", detail=registers[0])), type)
    if any(word.source == "fxsave" and register_of(word) is None for word in place.words):
        raise Refusal("this is in an x87 register, which a snippet cannot reach")
    if isinstance(type, Integer | Float | Pointer) and registers[0] is not None:
        return Register(context, registers[0], type)
    copy = context.value("buffer", detail=Buffer(8 * len(registers)))
    for index, register in enumerate(registers):
        if register is not None:
            context.do("store", copy, 8 * index, context.value("get", detail=register), detail=WORD)
    return Memory(context, Address(copy, trusted=True), type, writable=False)


def _on_stack(context: Context, offset: int, type: Type) -> Value:
    return Memory(context, Address(context.value("get", detail=RSP), offset, trusted=offset < 256), type)


class Call(Value):
    what = "the call"

    def attribute(self, name: str) -> Value:
        if name not in ATTRIBUTES:
            advice = suggest(name, ATTRIBUTES, f"it has {', '.join(ATTRIBUTES)}")
            raise Refusal(f"the call has no `{name}`: {advice}")
        return ATTRIBUTES[name](self.context)


class Arguments(Value):
    what = "call.args"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        if context.site.kind not in _ARGUMENTS_AT:
            raise Refusal(
                "arguments are known only at a function's entry: keep them from there in a ug.HashMap, "
                "under call.stack_pointer"
            )
        self._signature = context.signature() or Signature(None, (), variadic=True)

    def attribute(self, name: str) -> Value:
        names = [name for name, _ in self._signature.parameters]
        if name not in names:
            otherwise = (
                f"it has {', '.join(names)}" if any(names) else "no names are known, so write call.args[0]"
            )
            raise Refusal(f"the function has no parameter `{name}`: {suggest(name, names, otherwise)}")
        return self.item(Known(self.context, names.index(name)))

    def item(self, index: Value) -> Value:
        if is_literal(index):
            return self.attribute(constant(index, str, "the name of a parameter"))
        context, (_, parameters, variadic, _) = self.context, self._signature
        integers = convention_of(context.site.is_go).integer_arguments
        count = len(integers) if context.site.is_go else _MOST_ARGUMENTS if variadic else len(parameters)
        position = _position(index, count)
        if context.site.is_go:
            return Register(context, integers[position], SIGNED)
        types = ([type for _, type in parameters] + [SIGNED] * (position + 1))[: position + 1]
        call = abi.Call()
        call.result(_result_shape(self._signature))
        *_, place = (call.argument(_shape(type)) for type in types)
        return _at(context, place, types[-1])


class FloatArguments(Arguments):
    what = "call.float_args"

    def item(self, index: Value) -> Value:
        registers = convention_of(self.context.site.is_go).float_arguments
        return Register(self.context, registers[_position(index, len(registers))], DOUBLE)


def _position(index: Value, count: int) -> int:
    position: int = constant(index, int, "the index of an argument")
    if not 0 <= position < count:
        advice = f"use an index from 0 to {count - 1}" if count else "the function takes none"
        raise Refusal(f"there is no argument {position}: {advice}")
    return position


class Registers(Value):
    what = "call.registers"

    def attribute(self, name: str) -> Value:
        if name not in GENERAL_NAMES:
            raise Refusal(f"there is no register `{name}`: use one of {', '.join(GENERAL_NAMES)}")
        register = GENERAL_NAMES.index(name)
        return _stack_pointer(self.context) if register == RSP else Register(self.context, register, SIGNED)


def _result(context: Context, untyped: Type | None = None) -> Value:
    if context.site.kind not in _HAS_RESULT:
        raise Refusal("the result is known only at a function's exit: insert this snippet there")
    signature = Signature(untyped, ()) if untyped else context.signature() or Signature(SIGNED, ())
    if signature.result is None:
        raise Refusal("the function returns nothing: for its registers, use call.registers")
    return _at(context, abi.Call().result(_result_shape(signature)), signature.result)


def _stack_pointer(context: Context) -> Value:
    return Computed(context, Number(context.value("get", detail=RSP), UNSIGNED))


def _return_address(context: Context) -> Value:
    if context.site.kind not in _HAS_RETURN_ADDRESS:
        raise Refusal(
            "the return address is known only at a function's entry and exit: insert this snippet there"
        )
    return _on_stack(context, 0, UNSIGNED).loaded()


ATTRIBUTES: dict[str, Callable[[Context], Value]] = {
    "args": Arguments,
    "float_args": FloatArguments,
    "result": _result,
    "float_result": lambda context: _result(context, DOUBLE),
    "registers": Registers,
    "stack_pointer": _stack_pointer,
    "return_address": _return_address,
    "input": lambda context: Computed(context, Number(context.probe_input(), UNSIGNED)),
    "address": lambda context: Computed(context, Number(context.instruction_address(), UNSIGNED)),
    "tag": lambda context: Computed(context, Number(context.value("get", detail=TAG))),
}
