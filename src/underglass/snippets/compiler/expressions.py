"""Compiles expressions, as values and as conditions."""

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

from underglass.ir.operations import CONDITIONS
from underglass.snippets import intrinsics
from underglass.snippets.compiler import arithmetic, library, shared
from underglass.snippets.compiler.arithmetic import Merge, Number, integer
from underglass.snippets.compiler.context import Context, Refusal, suggest
from underglass.snippets.compiler.foreign import RawMemory, TargetNames
from underglass.snippets.compiler.values import Computed, Function, Known, Text, Value, is_literal
from underglass.snippets.source import Snippet

OPERATORS: dict[type[ast.operator], tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.Div: ("/", operator.truediv),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.Pow: ("**", operator.pow),
    ast.LShift: ("<<", operator.lshift),
    ast.RShift: (">>", operator.rshift),
    ast.BitAnd: ("&", operator.and_),
    ast.BitOr: ("|", operator.or_),
    ast.BitXor: ("^", operator.xor),
}
_UNARY: dict[type[ast.unaryop], Callable[[Any], Any]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_COLLECTIONS = (tuple, list, set, frozenset, range, dict)
_MOST_MEMBERS = 256  # after `in`; each is one comparison
_LARGEST_EXPONENT = 4096  # for ** and << on constants, which Python would work out at any cost


class Several(Value):
    what = "a tuple or a list, which is only for `in` and for assigning several names,"

    def __init__(self, context: Context, values: list[Value]) -> None:
        super().__init__(context)
        self.values = values


class Expressions(ABC):
    def __init__(self, context: Context, snippet: Snippet) -> None:
        self.context = context
        self.snippet = snippet

    @abstractmethod
    def name(self, name: str) -> Value: ...

    @abstractmethod
    def inline(self, snippet: Snippet, arguments: list[Value], keywords: dict[str, Value]) -> Value: ...

    def evaluate(self, node: ast.expr) -> Value:
        """A place is not read yet, so it can be assigned."""
        context = self.context
        outer, context.where = context.where, self.snippet._where(node)
        value = self._evaluate(node)
        context.where = outer
        return value

    def number(self, node: ast.expr) -> Number:
        return self.evaluate(node).number()

    def wrap(self, value: Any, name: str) -> Value:
        """A Python object as a value. `name` is how the snippet refers to it."""
        if type(value) in shared.KINDS:
            value.name = value.name or name
            return shared.KINDS[type(value)](self.context, value)
        if value is intrinsics.target:
            return TargetNames(self.context)
        return RawMemory(self.context) if value is intrinsics.memory else Known(self.context, value)

    def _in_python(self, function: Callable[..., Any], *values: Any) -> Any:
        try:
            return function(*values)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"these constants give {type(error).__name__}: {error}") from None

    def _evaluate(self, node: ast.expr) -> Value:
        context = self.context
        match node:
            case ast.Constant(value):
                return Known(context, value)
            case ast.Name(name):
                return self.name(name)
            case ast.Attribute(owner, name):
                return self._attribute(self.evaluate(owner), name, node)
            case ast.Subscript(owner, key):
                container, index = self.evaluate(owner).loaded(), self.evaluate(key).loaded()
                if isinstance(container, Known) and isinstance(index, Known):
                    element = self._in_python(operator.getitem, container.value, index.value)
                    return self.wrap(element, f"{ast.unparse(owner)}[{index.value!r}]")
                return container.item(index)
            case ast.Tuple(elements) | ast.List(elements) | ast.Set(elements):
                values = [self.evaluate(element).loaded() for element in elements]
                known = tuple(value.value for value in values if isinstance(value, Known))
                return Known(context, known) if len(known) == len(values) else Several(context, values)
            case ast.BinOp(left, op, right):
                return self.binary(op, self.evaluate(left).loaded(), self.evaluate(right).loaded())
            case ast.UnaryOp(op, operand) if not isinstance(op, ast.Not):
                return self._unary(op, self.evaluate(operand))
            case ast.UnaryOp() | ast.Compare():
                result, done = context.copy(0), context.label()
                self.jump_if(node, False, done)
                context.assign(result, 1)
                context.place(done)
                return Computed(context, Number(result))
            case ast.BoolOp(op, operands):
                return self._first_deciding(operands, isinstance(op, ast.Or))
            case ast.IfExp(test, then, otherwise):
                merge, second = Merge(context), context.label()
                self.jump_if(test, False, second)
                merge.arrive(self.number(then))
                context.place(second)
                merge.arrive(self.number(otherwise))
                return Computed(context, merge.join())
            case ast.Call():
                return self._call(node)
        raise Refusal(f"a snippet cannot use `{ast.unparse(node)}`: see docs/snippets.md for what it can")

    def _attribute(self, owner: Value, name: str, node: ast.expr) -> Value:
        if not isinstance(owner, Known):
            return owner.attribute(name)
        if not hasattr(owner.value, name):
            advice = suggest(name, dir(owner.value), "check the spelling")
            raise Refusal(f"{owner.what} has no attribute `{name}`: {advice}")
        return self.wrap(getattr(owner.value, name), ast.unparse(node))

    def binary(self, op: ast.operator, a: Value, b: Value) -> Value:
        symbol, function = OPERATORS[type(op)]
        if isinstance(a, Known) and isinstance(b, Known):
            if symbol in ("**", "<<") and isinstance(b.value, int) and b.value > _LARGEST_EXPONENT:
                raise Refusal("this constant does not fit 64 bits: use a smaller exponent")
            return Known(self.context, self._in_python(function, a.value, b.value))
        if isinstance(a, Text) or isinstance(b, Text):
            raise Refusal(f"`{symbol}` does not work on strings: emit the parts, and join them in Python")
        return Computed(self.context, arithmetic.binary(self.context, symbol, a.number(), b.number()))

    def _unary(self, op: ast.unaryop, value: Value) -> Value:
        context = self.context
        if isinstance(value, Known):
            return Known(context, self._in_python(_UNARY[type(op)], value.value))
        number = value.number()
        if isinstance(op, ast.Invert):
            number = Number(context.value("xor", integer(number, "the operand of `~`"), -1))
        return Computed(context, arithmetic.negate(context, number) if isinstance(op, ast.USub) else number)

    def _first_deciding(self, operands: list[ast.expr], decides: bool) -> Value:
        merge = Merge(self.context)
        for operand in operands[:-1]:
            value, go_on = self.evaluate(operand).loaded(), self.context.label()
            arithmetic.jump_if(self.context, value.truth(), "ne", Number(0), not decides, go_on)
            merge.arrive(value.number())
            self.context.place(go_on)
        merge.arrive(self.number(operands[-1]))
        return Computed(self.context, merge.join())

    def _call(self, node: ast.Call) -> Value:
        callee = self.evaluate(node.func).loaded()
        function: Any = callee.value if isinstance(callee, Known) else None

        def argument(node: ast.expr) -> Value:
            value = self.evaluate(node)
            return value if function is intrinsics.address_of else value.loaded()

        if any(keyword.arg is None for keyword in node.keywords):
            raise Refusal("a snippet cannot use `**`: write each argument out")
        arguments = [argument(each) for each in node.args]
        keywords = {keyword.arg or "": argument(keyword.value) for keyword in node.keywords}
        if not isinstance(callee, Known):
            return callee.call(arguments, keywords)
        if isinstance(function, Snippet):
            return self.inline(function, arguments, keywords)
        constants = [each.value for each in arguments if isinstance(each, Known)]
        if id(function) in library.PURE and len(constants) == len(arguments) and not keywords:
            return Known(self.context, self._in_python(function, *constants))
        name = ast.unparse(node.func)
        if id(function) in library.FUNCTIONS:
            body = partial(library.FUNCTIONS[id(function)], self.context)
            return Function(self.context, name, body).call(arguments, keywords)
        if function is range:
            raise Refusal("a range of variables is only for a for loop: write `low <= x < high`")
        advice = "" if function is print else "mark it @ug.snippet, or "
        raise Refusal(f"{name} is Python, and the target cannot run it: {advice}write ug.emit({name}, ...)")

    # Conditions

    def jump_if(self, node: ast.expr, wanted: bool, label: int) -> None:
        """Go to `label` if the truth of the expression is `wanted`, and else fall through."""
        context = self.context
        match node:
            case ast.UnaryOp(ast.Not(), operand):
                self.jump_if(operand, not wanted, label)
            case ast.BoolOp(op, operands):
                decides, decided = isinstance(op, ast.Or), context.label()
                for operand in operands[:-1]:
                    self.jump_if(operand, decides, label if decides == wanted else decided)
                self.jump_if(operands[-1], wanted, label)
                context.place(decided)
            case ast.Compare(first, ops, others):
                left, failed = self.evaluate(first).loaded(), context.label()
                for comparison, other in zip(ops, others, strict=True):
                    right = self.evaluate(other).loaded()
                    if other is others[-1]:
                        self._compare(left, comparison, right, wanted, label)
                    else:
                        self._compare(left, comparison, right, False, failed if wanted else label)
                    left = right
                context.place(failed)
            case _:
                value = self.evaluate(node)
                if isinstance(value, Known):
                    self._jump_when(bool(value.value) == wanted, label)
                    return
                arithmetic.jump_if(context, value.truth(), "ne", Number(0), wanted, label)

    def _jump_when(self, jumps: bool, label: int) -> None:
        if jumps:
            self.context.jump(label)

    def _compare(self, a: Value, op: ast.cmpop, b: Value, wanted: bool, label: int) -> None:
        context = self.context
        if isinstance(op, ast.In | ast.NotIn):
            self._member(a, b, wanted == isinstance(op, ast.In), label)
            return
        condition = _COMPARISONS[type(op)]
        if isinstance(a, Known) and isinstance(b, Known):
            self._jump_when(self._in_python(CONDITIONS[condition], a.value, b.value) == wanted, label)
        elif any(isinstance(value, Text) or is_literal(value) for value in (a, b)):
            if condition not in ("eq", "ne"):
                raise Refusal(
                    "strings have no order in a snippet: use ==, startswith, or ord() for a character"
                )
            equal = b.text().equals(a) if is_literal(a) else a.text().equals(b)
            context.branch(equal, "ne" if wanted == (condition == "eq") else "eq", 0, label)
        else:
            arithmetic.jump_if(context, a.number(), condition, b.number(), wanted, label)

    def _member(self, value: Value, container: Value, wanted: bool, label: int) -> None:
        context, other = self.context, self.context.label()
        known = container.value if isinstance(container, Known) else None
        if isinstance(container, Known) and isinstance(value, Known):
            self._jump_when(self._in_python(operator.contains, known, value.value) == wanted, label)
        elif isinstance(known, range) and known.step == 1:
            integer(value.number(), "what is looked for in a range")
            self._compare(value, ast.GtE(), Known(context, known.start), False, other if wanted else label)
            self._compare(value, ast.Lt(), Known(context, known.stop), wanted, label)
        elif isinstance(container, Several) or isinstance(known, _COLLECTIONS):
            members: Any = container.values if isinstance(container, Several) else known
            if len(members) > _MOST_MEMBERS:
                raise Refusal(
                    f"`in` can test at most {_MOST_MEMBERS} values: look the value up in a ug.Array"
                )
            for member in members:
                member = member if isinstance(member, Value) else Known(context, member)
                self._compare(value, ast.Eq(), member, True, label if wanted else other)
            self._jump_when(not wanted, label)
        else:
            context.branch(container.contains(value), "ne" if wanted else "eq", 0, label)
        context.place(other)
