"""Compiles a row of the table of system calls to its three programs."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from underglass.engine.calls import spelling
from underglass.engine.calls.expressions import compile_expression, load, narrowed
from underglass.engine.calls.layouts import (
    CALL_FIRST_LOCAL,
    CALL_FIRST_REMEMBERED,
    CALL_REMEMBERED,
    CALL_RESULT_VARIABLE,
    CALL_VARIABLES,
    CallPrograms,
)
from underglass.engine.calls.nodes import NOTHING, Nodes, Operation
from underglass.linux.syscall_arguments import (
    AHEAD,
    SHARE,
    SIZES,
    SUCCESS,
    TERMINATED,
    All,
    Cases,
    Memory,
    Struct,
    Term,
    Value,
    Words,
    constants,
    shown,
)

Phase = Literal["known", "before", "after"]

_UNSHARED = CALL_FIRST_LOCAL  # the variable for what is left of a `total`
_MOST_TERMINATED = 1 << 20  # elements; no string or list that the kernel takes is longer


class _Context(NamedTuple):
    """A place, and what the terms around it have settled."""

    record: int | None  # the address of the structure, or None in the registers
    offset: int
    names: dict[str, int]
    path: str = ""  # of the structure, for messages
    command: str = ""  # the constant that chose this branch
    when: str = SUCCESS
    free: int = _UNSHARED + 1  # the first variable that is not in use


def compile_call(nodes: Nodes, name: str, arguments: Sequence[Term]) -> CallPrograms:
    remembered: list[int] = []
    phases: tuple[Phase, ...] = ("known", "before", "after")
    try:
        return CallPrograms(
            *(_Compiler(nodes, name, arguments, phase, remembered).program() for phase in phases)
        )
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def _member_path(parent: str, name: str) -> str:
    if not name or name.startswith("_"):
        return parent
    return parent + name if name.startswith(("[", "->")) else f"{parent}.{name}"


class _Compiler:
    def __init__(
        self, nodes: Nodes, name: str, arguments: Sequence[Term], phase: Phase, remembered: list[int]
    ) -> None:
        self.nodes, self.name, self.arguments = nodes, name, arguments
        self.phase, self.remembered = phase, remembered
        self.own_names = [simple.name for simple in map(shown, arguments) if simple]
        self.registers = spelling.registers(name, self.own_names)

    def program(self) -> int:
        names = {"result": self._variable(CALL_RESULT_VARIABLE)}
        return self._scope(Words(*self.arguments), _Context(None, 0, names))

    def _scope(self, term: Term | None, context: _Context) -> int:
        if term is None:
            return self.nodes.add(Operation.UNKNOWN) if self.phase == "known" else NOTHING
        names = context.names | dict(self._declarations(term, context))
        return self._term(term, context._replace(names=names))

    def _declarations(self, term: Term | None, context: _Context) -> Iterator[tuple[str, int]]:
        if isinstance(term, dict):
            for offset, member in term.items():
                yield from self._declarations(member, context._replace(offset=context.offset + offset))
        elif isinstance(simple := shown(term), Value):
            yield simple.name, self._content(context, simple.type)
        elif simple and not simple.at:
            yield simple.name, self._content(context, "addr")

    def _term(self, term: Term, context: _Context) -> int:
        if isinstance(term, Value):
            return self._value(term, context)
        if isinstance(term, Memory):
            pointer = NOTHING if term.at else self._value(Value(term.name, "addr"), context)
            return self.nodes.sequence(pointer, self._memory(term, context))
        if isinstance(term, Cases):
            return self._cases(term, context)
        members = [(0, each) for each in term.terms] if isinstance(term, All) else term.items()
        return self.nodes.sequence(
            *(self._term(each, context._replace(offset=context.offset + offset)) for offset, each in members)
        )

    def _value(self, value: Value, context: _Context) -> int:
        if self.phase != "before":
            return NOTHING
        size = SIZES[value.type]
        if context.record is not None:
            path = self._path(value.name, context)
            return self._report(Operation.READS, path, self._place(context), self.nodes.constant(size))
        index = context.offset // 8
        name = self.nodes.name(f"{self.name}({self.registers[index]})")
        return self.nodes.add(Operation.ARGUMENT, name, index, size=size)

    def _cases(self, cases: Cases, context: _Context) -> int:
        inner = context._replace(free=context.free + 1)
        branches = {
            value: self._scope(
                term, inner._replace(command=command if command.isupper() else context.command)
            )
            for key, term in cases.branches.items()
            for command, value in constants(key).items()
        }
        if len(branches) != sum(len(key.split()) for key in cases.branches):
            raise ValueError(f"two branches have the same value of {cases.selector}")
        selector, default = self._expression(cases.selector, context), self._scope(cases.default, inner)
        if len(branches) < 2:
            return self.nodes.search(selector, branches, default)
        search = self.nodes.search(self._variable(context.free), branches, default)
        return self._with(context.free, selector, search)

    def _memory(self, memory: Memory, context: _Context) -> int:
        nodes, variable = self.nodes, context.free
        address = self._variable(variable)
        when = AHEAD if context.when == AHEAD else memory.when or context.when
        if when == AHEAD and self.phase == "after":
            return NOTHING
        inner = context._replace(names=context.names | {"address": address}, when=when, free=variable + 1)
        body = self._elements(memory, address, self._path(memory.name, context), inner)
        if self.phase == "after":
            if memory.total:
                body = self._with(_UNSHARED, self._expression(memory.total, context), body)
            if memory.when or context.record is None:
                body = nodes.choice(self._expression(when, context), body)
        if not memory.required:
            body = nodes.choice(address, body)
        pointer = self._expression(memory.at, context) if memory.at else self._content(context, "addr")
        return self._with(variable, pointer, body)

    def _elements(self, memory: Memory, address: int, path: str, context: _Context) -> int:
        nodes, record = self.nodes, memory.type if isinstance(memory.type, Struct) else None
        element = SIZES[memory.type] if isinstance(memory.type, str) else memory.type.size
        count, then = self._count(memory, element, address, context)
        size = (
            count
            if record and record.stride
            else nodes.binary(Operation.MULTIPLY, count, nodes.constant(element))
        )
        steps = []
        if record:
            start = context._replace(record=address, offset=0, path=path)
            steps.append(
                self._scope(record.members, start)
                if memory.capacity == 1
                else self._walk(record, address, size, start)
            )
        elif self.phase == "before" and memory.direction in ("in", "inout"):
            steps.append(self._report(Operation.READS, path, address, size))
        if self.phase == "before" and memory.direction in ("out", "inout"):
            steps.append(self._report(Operation.MAY_WRITE, path, address, size))
        if memory.direction != "in" and self.phase == ("before" if context.when == AHEAD else "after"):
            steps.append(nodes.add(Operation.WROTE, b=address, c=size))
        return nodes.sequence(*steps, then)

    def _count(self, memory: Memory, element: int, address: int, context: _Context) -> tuple[int, int]:
        """How many elements this phase is about, and a step to take when it has reported them."""
        nodes = self.nodes
        if memory.capacity == TERMINATED:
            count = nodes.add(Operation.SCAN, address, nodes.constant(_MOST_TERMINATED), size=element)
        else:
            count = self._expression(str(memory.capacity), context)
        if self.phase != "after" or not memory.filled:
            return count, NOTHING
        if memory.filled != SHARE:
            return nodes.binary(Operation.MINIMUM, count, self._expression(memory.filled, context)), NOTHING
        left = self._variable(_UNSHARED)
        share = nodes.binary(Operation.MINIMUM, count, left)
        return share, self._set(_UNSHARED, nodes.binary(Operation.SUBTRACT, left, share))

    def _walk(self, record: Struct, address: int, size: int, context: _Context) -> int:
        """Each record in `size` bytes, through the first that cannot be read."""
        nodes, first = self.nodes, context.free
        cursor, left, stride = (self._variable(first + index) for index in range(3))
        context = context._replace(record=cursor, free=first + 3)
        context = context._replace(names=context.names | dict(self._declarations(record.members, context)))
        body = self._term(record.members, context)
        if not body:
            return NOTHING
        too_short = nodes.constant(record.size - 1)
        advance = nodes.sequence(
            self._set(first, nodes.binary(Operation.ADD, cursor, stride)),
            self._set(first + 1, nodes.binary(Operation.SUBTRACT, left, stride)),
        )
        sound = nodes.choice(
            nodes.binary(Operation.LESS, too_short, stride), nodes.add(Operation.READABLE, cursor)
        )
        step = nodes.sequence(
            body,
            self._set(first + 2, self._expression(record.stride or str(record.size), context)),
            nodes.choice(sound, advance, self._set(first + 1, NOTHING)),
        )
        loop = nodes.add(Operation.WHILE, nodes.binary(Operation.LESS, too_short, left), step)
        return nodes.sequence(self._set(first, address), self._set(first + 1, size), loop)

    def _expression(self, text: str, context: _Context) -> int:
        names = context.names if context.record is None else context.names | {"here": self._place(context)}
        before = (lambda value: value) if context.when == AHEAD else self._remember
        return compile_expression(text, self.nodes, names, before)

    def _remember(self, value: int) -> int:
        """One variable serves all the records of an array, so it keeps the largest of their values."""
        if value not in self.remembered:
            self.remembered.append(value)
        if len(self.remembered) > CALL_REMEMBERED:
            raise ValueError("too many values to remember")
        variable = CALL_FIRST_REMEMBERED + self.remembered.index(value)
        if self.phase == "after":
            return self._variable(variable)
        is_larger = self.nodes.binary(Operation.LESS, self._variable(variable), value)
        return self.nodes.sequence(self.nodes.choice(is_larger, self._set(variable, value)), value)

    def _path(self, name: str, context: _Context) -> str:
        if name == "*":
            return context.command
        if context.record is not None:
            return _member_path(context.path, name)
        index = context.offset // 8
        return self.registers[index] if name in ("", self.own_names[index]) else name

    def _report(self, operation: Operation, path: str, address: int, size: int) -> int:
        return self.nodes.add(operation, self.nodes.name(spelling.memory(self.name, path)), address, size)

    def _place(self, context: _Context) -> int:
        assert context.record is not None
        return self.nodes.binary(Operation.ADD, context.record, self.nodes.constant(context.offset))

    def _content(self, context: _Context, type: str) -> int:
        if context.record is None:
            return narrowed(self.nodes, self._variable(context.offset // 8), type)
        return load(self.nodes, self._place(context), type)

    def _variable(self, variable: int) -> int:
        if variable >= CALL_VARIABLES:
            raise ValueError("the terms are nested too deeply")
        return self.nodes.add(Operation.VARIABLE, variable)

    def _set(self, variable: int, value: int) -> int:
        return self.nodes.add(Operation.SET, variable, value)

    def _with(self, variable: int, value: int, body: int) -> int:
        return self.nodes.sequence(self._set(variable, value), body) if body else NOTHING
