"""System calls as prototypes, so that they are captured and shown as library calls are."""

from functools import cache

from underglass.analysis.calls.types import (
    UNTIL_ZERO,
    Array,
    Failing,
    Field,
    Integer,
    Length,
    Pointer,
    Prototype,
    Struct,
    Text,
    Type,
)
from underglass.analysis.calls.vocabulary import ADDRESS, named_type
from underglass.linux.syscall_arguments import RESULT, SIZES, TERMINATED, Memory, Value, shown
from underglass.linux.syscall_structures import GATHERED, SCATTERED
from underglass.linux.syscalls import SYSCALLS

# A failure is -1, even where success is an address.
_RESULTS = {"long": Failing(Integer(8, "signed")), "addr": Failing(Integer(8, "hex"))}
_UNKNOWN = Prototype(_RESULTS["long"], (Integer(8, "guess"),) * 6)
_BUFFER = Struct(
    (Field("iov_base", Pointer(Text(Length("field", 1))), 0), Field("iov_len", Integer(8, "unsigned"), 8)), 16
)
_SHOWN_AS_ADDRESSES = {"dirp", "envp"}  # packed records; and what is long and often secret


@cache
def describe(number: int) -> tuple[str, Prototype]:
    """A call's name and prototype. One that is newer than our table is named by its number."""
    call = SYSCALLS.get(number)
    if call is None:
        return f"syscall_{number}", _UNKNOWN
    arguments = [simple for simple in map(shown, call.arguments) if simple]
    names = [argument.name for argument in arguments]
    types = [_type_of(argument, names) for argument in arguments]
    outputs = (
        index
        for index, (argument, type) in enumerate(zip(arguments, types, strict=True))
        if isinstance(argument, Memory) and argument.direction == "out" and isinstance(type, Pointer)
    )
    return call.name, Prototype(_RESULTS[call.result], tuple(types), next(outputs, None))


def _type_of(argument: Value | Memory, names: list[str]) -> Type:
    match argument:
        case Value(_, type, "hex"):
            return Integer(SIZES[type], "hex")
        case Value(_, type, meaning):
            named = named_type(meaning or type)
            assert isinstance(named, Integer)
            return named._replace(size=SIZES[type])
        case Memory(_, _, type, count) if type is GATHERED and (length := _length(count, names)):
            return Pointer(Array(_BUFFER, length))
        case Memory(name, _, type, capacity, filled) if name not in _SHOWN_AS_ADDRESSES:
            if type is SCATTERED:
                return ADDRESS
            element = named_type(type if isinstance(type, str) else type.name)
            length = _length(filled or capacity, names)
            if element is None or length is None:
                return ADDRESS
            if type == "char":
                return Pointer(Text(length))
            return Pointer(element if capacity == 1 else Array(element, length))
    return ADDRESS


def _length(count: int | str, names: list[str]) -> Length | None:
    if isinstance(count, int):
        return Length("constant", count)
    if count in names:
        return Length("argument", names.index(count))
    return {RESULT: Length("result"), TERMINATED: UNTIL_ZERO}.get(count)
