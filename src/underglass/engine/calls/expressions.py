"""Compiles the table's counts and conditions to nodes."""

import ast
from collections.abc import Callable, Mapping
from functools import cache, reduce

from underglass.engine.calls.nodes import NOTHING, Nodes, Operation
from underglass.linux.syscall_arguments import CONSTANTS, SIZES, constants

_CONSTANTS = constants(CONSTANTS)
_OPERATORS: dict[type[ast.AST], Operation] = {
    ast.Add: Operation.ADD,
    ast.Sub: Operation.SUBTRACT,
    ast.Mult: Operation.MULTIPLY,
    ast.BitAnd: Operation.AND,
    ast.BitOr: Operation.OR,
    ast.RShift: Operation.SHIFT_RIGHT,
}
# The operation, whether its operands are swapped, and whether it is negated.
_COMPARISONS: dict[type[ast.AST], tuple[Operation, bool, bool]] = {
    ast.Eq: (Operation.EQUAL, False, False),
    ast.NotEq: (Operation.EQUAL, False, True),
    ast.Lt: (Operation.LESS, False, False),
    ast.Gt: (Operation.LESS, True, False),
    ast.GtE: (Operation.LESS, False, True),
    ast.LtE: (Operation.LESS, True, True),
}
_LOADS = {"u8": "char", "u16": "ushort", "i32": "int", "u32": "uint", "u64": "ulong"}
_FUNCTIONS = {
    "min": (Operation.MINIMUM, 0),
    "string": (Operation.SCAN, 1),
    "open_flags": (Operation.OPEN_FLAGS, 0),
    "semaphores": (Operation.SEMAPHORES, 0),
    "map_info": (Operation.MAP_INFO, 0),
}


def load(nodes: Nodes, address: int, type: str) -> int:
    word = nodes.add(Operation.LOAD, address, size=SIZES[type])
    return narrowed(nodes, word, type) if type == "int" else word


def narrowed(nodes: Nodes, word: int, type: str) -> int:
    """The bits of a register beyond its type may be anything."""
    if type == "int":
        return nodes.add(Operation.SIGNED, word)
    if SIZES[type] == 8:
        return word
    return nodes.binary(Operation.AND, word, nodes.constant((1 << 8 * SIZES[type]) - 1))


@cache
def _parse(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def compile_expression(
    text: str, nodes: Nodes, names: Mapping[str, int], before: Callable[[int], int]
) -> int:
    """`before` turns a node into one for the value that it had when the call began."""

    def compare(comparison: ast.cmpop, left: ast.expr, right: ast.expr) -> int:
        operation, swapped, negated = _COMPARISONS[type(comparison)]
        node = nodes.binary(operation, *map(visit, (right, left) if swapped else (left, right)))
        return nodes.negation(node) if negated else node

    def visit(tree: ast.expr) -> int:
        match tree:
            case ast.Constant(int(value)):
                return nodes.constant(value)
            case ast.Name(name) if name in names:
                return names[name]
            case ast.Name(name) if name in _CONSTANTS:
                return nodes.constant(_CONSTANTS[name])
            case ast.UnaryOp(ast.Not(), operand):
                return nodes.negation(visit(operand))
            case ast.UnaryOp(ast.USub() | ast.Invert() as sign, operand):
                start = nodes.constant(-isinstance(sign, ast.Invert))
                return nodes.binary(Operation.SUBTRACT, start, visit(operand))
            case ast.BinOp(left, ast.FloorDiv(), ast.Constant(int(divisor))) if divisor.bit_count() == 1:
                return nodes.binary(
                    Operation.SHIFT_RIGHT, visit(left), nodes.constant(divisor.bit_length() - 1)
                )
            case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
                return nodes.binary(_OPERATORS[type(operator)], visit(left), visit(right))
            case ast.Compare(left, comparisons, others):
                return reduce(nodes.choice, map(compare, comparisons, [left, *others], others))
            case ast.BoolOp(ast.And(), values):
                return reduce(nodes.choice, map(visit, values))
            case ast.BoolOp(ast.Or(), values):
                return reduce(lambda first, second: nodes.choice(first, first, second), map(visit, values))
            case ast.IfExp(condition, then, otherwise):
                return nodes.choice(visit(condition), visit(then), visit(otherwise))
            case ast.Call(ast.Name("before"), [value]):
                return before(visit(value))
            case ast.Call(ast.Name(name), [address]) if name in _LOADS:
                return load(nodes, visit(address), _LOADS[name])
            case ast.Call(ast.Name(name), [first, *rest]) if name in _FUNCTIONS:
                operation, size = _FUNCTIONS[name]
                return nodes.add(operation, visit(first), visit(rest[0]) if rest else NOTHING, size=size)
        raise ValueError(f"cannot compile `{ast.unparse(tree)}` in `{text}`")

    return visit(_parse(text))
