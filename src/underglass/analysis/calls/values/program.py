"""Compiles a prototype to the program that capture.h and show.c follow."""

from functools import cache

from underglass.analysis.calls import types
from underglass.analysis.calls.types import Array, Integer, Length, Pointer, Prototype, Text, Type
from underglass.analysis.calls.values import layouts
from underglass.analysis.calls.values.layouts import MAX_RECORD, Argument, Move, Node
from underglass.analysis.calls.values.nodes import (
    Compiled,
    Counter,
    Limits,
    Nodes,
    Scope,
    Site,
    block_size,
    shifted,
)
from underglass.analysis.calls.values.shapes import fixed_count, shape_of, unwrapped
from underglass.analysis.calls.vocabulary import STRING, named_type
from underglass.x86 import abi

__all__ = ["Limits", "compile_prototype"]

FORMAT_SIZE = 4096  # the arguments that a format names beyond this are shown as ...
WIDEST_CHARACTER = 4
CREATING = 0x40 | 0x400000  # O_CREAT and __O_TMPFILE, without which open(2) is passed no mode
GUESS = Integer(8, "guess")
NOWHERE = abi.Place((abi.Word("nowhere"),))
SOURCES: dict[abi.Source, int] = {
    "integer": layouts.FROM_INTEGER,
    "result": layouts.FROM_RESULT,
    "fxsave": layouts.FROM_FXSAVE,
    "stack": layouts.FROM_STACK,
    "stack address": layouts.FROM_STACK_ADDRESS,
    "nowhere": layouts.FROM_NOWHERE,
}


def compile_prototype(prototype: Prototype | None, limits: Limits, *, system_call: bool = False) -> bytes:
    """Position-independent bytes that begin with `struct ug_program`, and are a multiple of 8 long.

    With no prototype, four arguments and the result are guessed. A pointer whose length cannot be known,
    because it names an argument that is absent or is no integer, is shown as an address.
    """
    if prototype is None:
        return _guessed(system_call)
    return _Compiler(prototype, limits, system_call).program()


@cache
def _guessed(system_call: bool) -> bytes:
    return _Compiler(Prototype(GUESS, (GUESS,) * 4), Limits(), system_call).program()


class _Root:
    """The words at the start of a record, and the pointers among them."""

    def __init__(self) -> None:
        self.words: list[abi.Word] = []
        self.sites: list[Site] = []
        self.blocks = 0

    def add(self, place: abi.Place) -> int:
        offset = 8 * len(self.words)
        self.words += place.words
        return offset

    def follow(self, compiled: Compiled, offset: int, place: abi.Place) -> None:
        if compiled.sites:
            self.sites += shifted(
                (site for site in compiled.sites if site.offset < 8 * len(place.words)), offset
            )
            self.blocks += compiled.blocks

    def reads(self, source: abi.Source) -> bool:
        return any(word.source == source for word in self.words)

    def finish(self, nodes: Nodes, has_status: bool) -> tuple[int, int]:
        """Its node, and the most bytes that a record takes."""
        moves = nodes.append(b"".join(map(_move, self.words)))
        size = 8 * (len(self.words) + has_status)
        node = Node(layouts.ROOT, layouts.HAS_STATUS * has_status, 0, size, 1, 1, moves, len(self.words))
        return nodes.add(node, self.sites), min(size + self.blocks, MAX_RECORD)


@cache
def _move(word: abi.Word) -> bytes:
    return bytes(Move(SOURCES[word.source], word.operand))


class _Compiler:
    def __init__(self, prototype: Prototype, limits: Limits, system_call: bool) -> None:
        self.prototype, self.system_call = prototype, system_call
        self.parameters = [_decayed(type) for type in prototype.parameters]
        self.nodes = Nodes(limits)
        self.header = layouts.Program(layouts.SYSTEM_CALL * system_call)
        self.call = abi.Call()
        self.entry, self.exit = _Root(), _Root()
        self.result_place = self.call.result(abi.INTEGER if system_call else shape_of(prototype.result))
        self.places = [self._place(type) for type in self.parameters]
        self.offsets = [self.entry.add(place) for place in self.places]
        self.exit.add(self.result_place)
        self.header.result_words = len(self.exit.words)

    def _place(self, type: Type) -> abi.Place:
        if not self.system_call:
            place = self.call.argument(shape_of(type))
            # The word after a format is the link to its arguments.
            return abi.Place(place.words + NOWHERE.words) if isinstance(type, types.Format) else place
        place = self.call.argument(abi.INTEGER)
        return place if place.words[0].source == "integer" else NOWHERE

    def _counter_at_entry(self, length: Length) -> Counter | None:
        if length.source == "argument" and 0 <= length.operand < len(self.places):
            return Counter(self.offsets[length.operand], self.parameters[length.operand])
        return None

    def _counter_at_return(self, length: Length) -> Counter | None:
        if length.source == "result":
            return Counter(0, self.prototype.result)
        counter = self._counter_at_entry(length)
        if counter and isinstance(unwrapped(counter.type), Integer):
            return Counter(self.exit.add(self.places[length.operand]), counter.type)
        return None

    def program(self) -> bytes:
        header, nodes = self.header, self.nodes
        at_entry, at_return = Scope(self._counter_at_entry, {}), Scope(self._counter_at_return, {})
        result = self._result(at_return)
        first_output = self.prototype.first_output
        arguments = []
        late = False
        for index, type in enumerate(self.parameters):
            late = late or index == first_output or _needs_result(type)
            if not isinstance(type, types.Hidden | types.Void):
                is_output = late and isinstance(type, Pointer)
                arguments.append(self._argument(index, at_return if is_output else at_entry, is_output))
                header.early_count += not late
        header.argument_count = len(arguments)
        if not late and _ends_with_optional_mode(self.parameters):
            header.last_needs = CREATING
        header.arguments = nodes.append(b"".join(map(self._marked, [*arguments, result])))

        needs_entry = len(self.exit.words) > header.result_words
        header.entry_root, header.entry_size = self.entry.finish(nodes, self.entry.reads("stack"))
        header.return_root, header.return_size = self.exit.finish(
            nodes, needs_entry or header.failure_mask > 0
        )
        header.flags |= (
            layouts.FLOATS_AT_ENTRY * (header.format > 0 or self.entry.reads("fxsave"))
            | layouts.FLOATS_AT_RETURN * self.exit.reads("fxsave")
            | layouts.ARGUMENTS_AT_RETURN * needs_entry
            | layouts.NESTED_POINTERS * nodes.nested_pointers
        )
        nodes.data[: header.SIZE] = bytes(header)
        return bytes(nodes.data)

    def _marked(self, argument: Argument) -> bytes:
        node = Node.from_buffer_copy(self.nodes.data, argument.node)
        if node.kind <= layouts.GUESS and node.size <= 8 and not argument.may_be_missing:
            argument.plain_bits = 8 * node.size
        return bytes(argument)

    def _result(self, scope: Scope) -> Argument:
        type, place, header = self.prototype.result, self.result_place, self.header
        if isinstance(type, types.Failing) and isinstance(inner := unwrapped(type), Integer | Pointer):
            header.failure_mask = (1 << 8 * (inner.size if isinstance(inner, Integer) else 8)) - 1
            null_fails = isinstance(inner, Pointer) or inner.style == "address"
            header.flags |= layouts.NULL_FAILS * null_fails
        compiled = self.nodes.compile(Pointer(type) if place.indirect else type, scope)
        self.exit.follow(compiled, 0, place)
        return Argument(compiled.node, may_be_missing=len(self.exit.words) > header.result_words)

    def _argument(self, index: int, scope: Scope, is_output: bool) -> Argument:
        type, place, offset = self.parameters[index], self.places[index], self.offsets[index]
        argument = Argument(0, offset)
        argument.may_be_missing = bool(place.words) and place.words[0].source == "stack"
        if place is NOWHERE:
            type = types.Unknown()
        elif isinstance(type, types.Format):
            argument.is_format = index == len(self.places) - 1 and not self.system_call
            type = STRING
        compiled = self.nodes.compile(Pointer(type) if place.indirect else type, scope)
        argument.node = compiled.node
        if argument.is_format:
            self.entry.follow(self._format(offset, scope), offset, place)
        elif is_output and compiled.sites:
            argument.is_output, argument.return_offset = True, self.exit.add(place)
            self.exit.follow(compiled, argument.return_offset, place)
        else:
            self.entry.follow(compiled, offset, place)
        return argument

    def _format(self, offset: int, scope: Scope) -> Compiled:
        """A format is shown as any string is, but more of it is copied, and then its arguments."""
        nodes, call, limits = self.nodes, self.call, self.nodes.limits
        limit = min(limits.string, MAX_RECORD)
        start = layouts.Format(offset, limit, call.integers, call.next_vector, call.vectors_end, call.stack)
        self.header.format = nodes.append(bytes(start))
        nodes.limits = Limits(max(limit, FORMAT_SIZE), limits.array)
        whole = nodes.compile(STRING, scope)
        nodes.limits = limits
        each = layouts.Variadic.SIZE + block_size((limit + 1) * WIDEST_CHARACTER)
        return whole._replace(blocks=whole.blocks + block_size(layouts.MAX_VARIADICS * each))


def _decayed(type: Type) -> Type:
    """Elements that have no fixed number can only be passed by pointer."""
    return Pointer(type) if isinstance(type, Text | Array) and not fixed_count(type.length) else type


def _ends_with_optional_mode(parameters: list[Type]) -> bool:
    return parameters[-1:] == [named_type("file_mode")] and parameters[-2:-1] == [named_type("open_flags")]


def _needs_result(type: Type) -> bool:
    while isinstance(type, Pointer | Text | Array):
        if not isinstance(type, Pointer) and type.length.source == "result":
            return True
        if isinstance(type, Text):
            break
        type = type.target if isinstance(type, Pointer) else type.element
    return False
