"""Code is a list of instructions over typed temporaries. A Builder makes it and `show` prints it."""

from typing import Any, NamedTuple

from underglass.ir.operations import COPY, FLOAT, INT, OPERATIONS


class Temp:
    """A variable that the allocator gives a register. It may be assigned more than once."""

    __slots__ = ("bit", "number", "type")

    def __init__(self, number: int, type: str) -> None:
        self.number = number
        self.type = type
        self.bit = 1 << number  # sets of temporaries are integers

    def __repr__(self) -> str:
        return f"{self.type}{self.number}"


class Buffer:
    """Scratch memory, aligned to nothing, that lasts while the code runs."""

    __slots__ = ("size",)

    def __init__(self, size: int) -> None:
        self.size = size

    def __repr__(self) -> str:
        return f"{self.size} bytes"


Operand = Temp | int | float


class Instruction(NamedTuple):
    op: str  # a key of OPERATIONS
    result: Temp | None = None
    arguments: tuple[Operand, ...] = ()
    detail: Any = None
    label: int = 0  # where control may go, or for "label" its own number; 0 for none

    def __str__(self) -> str:
        if self.op == "label":
            return f"L{self.label}:"
        words = [
            f"{self.result} =" if self.result else "",
            self.op if self.detail is None else f"{self.op}[{self.detail}]",
            ", ".join(map(repr, self.arguments)),
            f"-> L{self.label}" if self.label else "",
        ]
        return "    " + " ".join(filter(None, words))


Code = list[Instruction]


def show(code: Code) -> str:
    return "\n".join(map(str, code))


def type_of(operand: Operand) -> str:
    if isinstance(operand, Temp):
        return operand.type
    return FLOAT if isinstance(operand, float) else INT


def constant_result(op: str, arguments: tuple[Operand, ...], detail: Any) -> int | float | None:
    """What an operation gives, if that is known before the code runs."""
    meaning = OPERATIONS[op].meaning
    if meaning is None or Temp in map(type, arguments):
        return None
    try:
        return meaning(*arguments) if detail is None else meaning(*arguments, detail)
    except ZeroDivisionError:  # unreachable: a check comes before it
        return None


class Builder:
    def __init__(self) -> None:
        self.code: Code = []
        self._temps = 0
        self._labels = 0

    def temp(self, type: str = INT) -> Temp:
        self._temps += 1
        return Temp(self._temps - 1, type)

    def label(self) -> int:
        self._labels += 1
        return self._labels

    def value(self, op: str, *arguments: Operand, detail: Any = None, label: int = 0) -> Operand:
        """Add an operation that has a result. One on constants is worked out at once."""
        constant = constant_result(op, arguments, detail)
        if constant is not None:
            return constant
        result = self.temp(OPERATIONS[op].result or INT)
        self.code.append(Instruction(op, result, arguments, detail, label))
        return result

    def do(self, op: str, *arguments: Operand, detail: Any = None, label: int = 0) -> None:
        self.code.append(Instruction(op, None, arguments, detail, label))

    def assign(self, temp: Temp, operand: Operand) -> None:
        self.code.append(Instruction(COPY[temp.type], temp, (operand,)))

    def copy(self, operand: Operand) -> Temp:
        temp = self.temp(type_of(operand))
        self.assign(temp, operand)
        return temp

    def place(self, label: int) -> None:
        self.do("label", label=label)

    def jump(self, label: int) -> None:
        self.do("jump", label=label)

    def branch(self, a: Operand, condition: str, b: Operand, label: int) -> None:
        self.do("branch", a, b, detail=condition, label=label)
