"""Programs as trees of nodes in one array. Equal trees are stored once, and those with no effect vanish."""

import operator
from collections.abc import Callable
from enum import IntEnum, auto
from typing import NamedTuple


class Operation(IntEnum):
    """An operand is the index of a node, unless it is said to be a number. Values are signed, of 64 bits."""

    CONSTANT = 0  # the signed number in the 48 bits of a, b and c
    VARIABLE = auto()  # the variable numbered a
    SET = auto()  # the variable numbered a becomes b
    THEN = auto()  # a, and then b
    IF = auto()  # b if a, else c
    WHILE = auto()  # while a: b
    LOAD = auto()  # the `size` bytes at a, or 0 if they cannot be read
    READABLE = auto()  # whether there is a byte at a
    SCAN = auto()  # the elements of `size` bytes at a, through the first zero or unreadable one; at most b
    SIGNED = auto()  # the low 32 bits of a
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()  # an overflow gives the largest number
    AND = auto()
    OR = auto()
    SHIFT_RIGHT = auto()
    LESS = auto()
    EQUAL = auto()
    MINIMUM = auto()  # unsigned, as sizes are
    OPEN_FLAGS = auto()  # of the descriptor a
    SEMAPHORES = auto()  # how many the set a has
    MAP_INFO = auto()  # the word at offset b in the bpf_map_info of the descriptor a
    UNKNOWN = auto()  # the table does not describe this call
    ARGUMENT = auto()  # reports `size` bytes of the register numbered b, under the name at offset a
    READS = auto()  # reports c bytes at b, under the name at offset a
    MAY_WRITE = auto()  # likewise
    WROTE = auto()  # reports c bytes at b


class Node(NamedTuple):
    operation: Operation
    size: int
    a: int
    b: int
    c: int


NOTHING = 0  # the index of the constant 0

_FOLDED: dict[Operation, Callable[[int, int], int]] = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.AND: operator.and_,
    Operation.OR: operator.or_,
    Operation.LESS: operator.lt,
    Operation.EQUAL: operator.eq,
}


class Nodes:
    """Each method gives the index of a node."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.names = bytearray()
        self._indices: dict[Node, int] = {}
        self._values: dict[int, int] = {}
        self._offsets: dict[str, int] = {}
        self.constant(0)

    def add(self, operation: Operation, a: int = 0, b: int = 0, c: int = 0, size: int = 0) -> int:
        node = Node(operation, size, a, b, c)
        if node not in self._indices:
            self._indices[node] = len(self.nodes)
            self.nodes.append(node)
        return self._indices[node]

    def constant(self, value: int) -> int:
        if not -(1 << 47) <= value < 1 << 47:
            raise ValueError(f"{value:#x} does not fit in a node")
        index = self.add(Operation.CONSTANT, value & 0xFFFF, value >> 16 & 0xFFFF, value >> 32 & 0xFFFF)
        self._values[index] = value
        return index

    def value(self, node: int) -> int | None:
        """None unless the node is a constant."""
        return self._values.get(node)

    def name(self, text: str) -> int:
        if text not in self._offsets:
            self._offsets[text] = len(self.names)
            self.names += text.encode() + b"\0"
        return self.constant(self._offsets[text])

    def binary(self, operation: Operation, left: int, right: int) -> int:
        first, second = self.value(left), self.value(right)
        if first is not None and second is not None and operation in _FOLDED:
            return self.constant(int(_FOLDED[operation](first, second)))
        if (operation, second) in ((Operation.ADD, 0), (Operation.MULTIPLY, 1)):
            return left
        return self.add(operation, left, right)

    def negation(self, node: int) -> int:
        return self.binary(Operation.EQUAL, node, NOTHING)

    def sequence(self, *steps: int) -> int:
        rest = NOTHING
        for step in reversed(steps):
            rest = self.add(Operation.THEN, step, rest) if step and rest else step or rest
        return rest

    def choice(self, condition: int, then: int, otherwise: int = NOTHING) -> int:
        if then == otherwise or self.value(condition) is not None:
            return then if condition else otherwise
        test = self.nodes[condition]
        if test.operation is Operation.EQUAL and test.b == NOTHING:
            return self.choice(test.a, otherwise, then)
        return self.add(Operation.IF, condition, then, otherwise)

    def search(self, selector: int, branches: dict[int, int], default: int) -> int:
        """Chooses a node by the selector's value."""
        if len(branches) == 1:
            [(value, node)] = branches.items()
            return self.choice(self.binary(Operation.EQUAL, selector, self.constant(value)), node, default)
        ranges = [(0, default)]  # each by its first value, but the first range has no lower end
        for value in sorted({*branches, *(value + 1 for value in branches)}):
            if (node := branches.get(value, default)) != ranges[-1][1]:
                ranges.append((value, node))
        return self._bisect(selector, ranges)

    def _bisect(self, selector: int, ranges: list[tuple[int, int]]) -> int:
        middle = len(ranges) // 2
        if not middle:
            return ranges[0][1]
        is_low = self.binary(Operation.LESS, selector, self.constant(ranges[middle][0]))
        return self.choice(
            is_low, self._bisect(selector, ranges[:middle]), self._bisect(selector, ranges[middle:])
        )
