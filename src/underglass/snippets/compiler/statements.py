"""Compiles the body of a snippet: statements, local variables and inlined calls to other snippets."""

import ast
from collections.abc import Callable
from typing import NamedTuple

from underglass.errors import SnippetError
from underglass.ir.code import Code, Temp
from underglass.ir.liveness import liveness
from underglass.ir.passes import remove_unreachable
from underglass.snippets import intrinsics
from underglass.snippets.compiler import arithmetic, call, library
from underglass.snippets.compiler.arithmetic import Merge, Number, NumberType, integer
from underglass.snippets.compiler.context import Context, Refusal, suggest
from underglass.snippets.compiler.expressions import OPERATORS, Expressions, Several
from underglass.snippets.compiler.foreign import TargetNames
from underglass.snippets.compiler.values import Computed, Known, Text, Value, constant
from underglass.snippets.source import Snippet
from underglass.snippets.target import Site, Target
from underglass.snippets.types import SIGNED, UNSIGNED, Float, Pointer

_LONGEST = 20_000  # IR instructions
_IN_EXPRESSIONS = {
    **{name: getattr(intrinsics, name) for name in ("thread_id", "clock", "string", "cast", "address_of")},
    "memory": intrinsics.memory,
    "target": intrinsics.target,
    "NULL": 0,
    "true": True,
    "false": False,
    **{function.__name__: function for function in library.BUILT_INS},
}


class _NeedsSign(Exception):
    """A local that began unsigned is later given a value that may be negative. Compile again."""


class _Local(NamedTuple):
    temp: Temp
    type: NumberType
    fixed: Value | None = None  # for a name that is assigned once; then the temp only shows that it has been


class _Whole:
    """What the snippet and all that it calls have in common."""

    def __init__(self, signed: set[tuple[Snippet, str]]) -> None:
        self.signed = signed
        self.active: list[Snippet] = []
        self.if_unset: dict[int, str] = {}  # by temporary: the error if it may be read before it is assigned


def translate(
    snippet: Snippet, site: Site, target: Target, start: Callable[[Snippet, Site, Target], Context] = Context
) -> tuple[Code, bool]:
    """The code, and whether it depends on the signature of the site."""
    signed: set[tuple[Snippet, str]] = set()
    while True:
        context, whole = start(snippet, site, target), _Whole(signed)
        context.where = snippet._where(snippet._definition)
        try:
            if len(snippet._parameters) - len(snippet._defaults) > 1:
                raise Refusal(
                    "a snippet at a point takes one parameter, the call: read call.args[0] and so on"
                )
            context.skip_if_nested()
            _Body(context, snippet, whole).run([call.Call(context)] if snippet._takes_call else [], {})
        except _NeedsSign:
            continue
        except Refusal as refusal:
            raise SnippetError(f"{context.where}: {refusal}") from None
        context.finish()
        code = remove_unreachable(context.code)
        unset = liveness(code).at_start
        for number, message in whole.if_unset.items():
            if unset >> number & 1:
                raise SnippetError(message)
        return code, context.uses_signature


class _Body(Expressions):
    def __init__(self, context: Context, snippet: Snippet, whole: _Whole) -> None:
        super().__init__(context, snippet)
        self._whole = whole
        self._python = snippet._names()
        self._locals: dict[str, _Local] = {}
        self._loops: list[tuple[int, int]] = []  # where continue and break go
        self._returns = Merge(context)
        self._is_outermost = not whole.active
        self._end = context.label()

    def run(self, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        context, snippet, whole = self.context, self.snippet, self._whole
        if snippet in whole.active:
            raise Refusal(f"{snippet.__name__} calls itself, and snippets are inlined: write a loop")
        if len(context.code) > _LONGEST:
            raise Refusal("the snippet is too large once its calls are inlined: put repeated calls in a loop")
        self._bind(arguments, keywords)
        caller, returns = context.where, self._returns
        whole.active.append(snippet)
        self._block(snippet._definition.body)
        whole.active.pop()
        context.where = caller
        if not returns.paths:
            context.place(self._end)
            return Known(context, None)
        context.jump(self._end)
        result = returns.join()
        context.place(self._end)
        assert isinstance(result.operand, Temp)
        whole.if_unset[result.operand.number] = (
            f"{caller}: {snippet.__name__} may end without a value: make every path return one"
        )
        return Computed(context, result)

    def inline(self, snippet: Snippet, arguments: list[Value], keywords: dict[str, Value]) -> Value:
        return _Body(self.context, snippet, self._whole).run(arguments, keywords)

    def _bind(self, arguments: list[Value], keywords: dict[str, Value]) -> None:
        names, defaults = self.snippet._parameters, self.snippet._defaults
        given = {
            name: self.wrap(value, name) for name, value in zip(names[::-1], defaults[::-1], strict=False)
        }
        given |= dict(zip(names, arguments, strict=False)) | keywords
        if (
            len(arguments) > len(names)
            or set(given) != set(names)
            or set(keywords) & set(names[: len(arguments)])
        ):
            raise Refusal(f"the arguments do not match {self.snippet.__name__}({', '.join(names)})")
        for name in names:
            self._assign_local(name, given[name])

    # Names

    def name(self, name: str) -> Value:
        context = self.context
        if name in self.snippet._assignments:
            message = f"`{name}` may be read before it is assigned: give it a value first"
            if name not in self._locals:
                if name in self._python:
                    message = f"a snippet cannot assign to Python's `{name}`: use the .value of a ug.Variable"
                raise Refusal(message)
            temp, type, fixed = self._locals[name]
            self._whole.if_unset.setdefault(temp.number, f"{context.where}: {message}")
            now = context.copy(temp)
            return fixed or Computed(context, Number(now, type))
        if name in self._python:
            return self.wrap(self._python[name], name)
        if self.snippet._is_expression:
            return self._name_in_expression(name)
        advice = suggest(
            name, [*self._python, *self._locals], f"for the program's own, write ug.target.{name}"
        )
        raise Refusal(f"`{name}` is not defined: {advice}")

    def _name_in_expression(self, name: str) -> Value:
        context = self.context
        signature = context.signature()
        parameters = dict(signature.parameters) if signature else {}
        if name in parameters:
            if context.site.kind != "entry":
                raise Refusal(f"`{name}` is known only at the function's entry: test it there")
            return call.Arguments(context).attribute(name)
        if name in call.ATTRIBUTES:
            return call.ATTRIBUTES[name](context)
        if name.startswith("arg") and name[3:].isdecimal():
            return call.Arguments(context).item(Known(context, int(name[3:])))
        if name in _IN_EXPRESSIONS:
            return self.wrap(_IN_EXPRESSIONS[name], name)
        if name != "errno" and context.target.symbol(name) is None:
            advice = "use `registers`"
            if context.site.kind == "entry":
                advice = f"the parameters are {', '.join(parameters)}" if any(parameters) else "write args[0]"
            advice = suggest(name, [*parameters, *context.target.names()], advice)
            cause = "is no parameter or global, and locals and thread-locals cannot be named"
            raise Refusal(f"`{name}` {cause}: {advice}")
        return TargetNames(context).attribute(name)

    def _assign_local(self, name: str, value: Value) -> None:
        context = self.context
        if self.snippet._assignments[name] == 1 and not isinstance(value, Computed):
            self._locals[name] = _Local(context.copy(0), SIGNED, value)
            return
        if isinstance(value, Text):
            raise Refusal(
                f"`{name}` is assigned twice, so it must be a number: keep the string's address in it"
            )
        number = value.number()
        if name not in self._locals:
            type = SIGNED if (self.snippet, name) in self._whole.signed else number.type
            self._locals[name] = _Local(context.copy(number.operand), type)
            return
        temp, type, _ = self._locals[name]
        if number.is_float and not isinstance(type, Float):
            raise Refusal(f"`{name}` holds an integer, and this is a float: start it at 0.0, or write int()")
        if isinstance(type, Pointer) and isinstance(number.type, Pointer) and type != number.type:
            raise Refusal(f"`{name}` points to another type: use a new name")
        if type == UNSIGNED and not number.never_negative:
            self._whole.signed.add((self.snippet, name))
            raise _NeedsSign
        context.assign(
            temp, arithmetic.to_float(context, number) if isinstance(type, Float) else number.operand
        )

    def _assign(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self._assign_local(target.id, value)
        elif isinstance(target, ast.Tuple | ast.List):
            values = value.values if isinstance(value, Several) else []
            if isinstance(value, Known) and isinstance(value.value, tuple | list):
                values = [self.wrap(each, ast.unparse(target)) for each in value.value]
            if len(values) != len(target.elts):
                raise Refusal("the two sides differ in length: write one value for each name")
            for element, part in zip(target.elts, values, strict=True):
                self._assign(element, part)
        else:
            self.evaluate(target).store(value)

    # Statements

    def _block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.context.where = self.snippet._where(statement)
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        context = self.context
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(ast.Call() | ast.Constant() as value):
                self.evaluate(value)
            case ast.Expr(value):
                if isinstance(value, ast.Attribute | ast.Name | ast.Compare):
                    raise Refusal(f"`{ast.unparse(value)}` does nothing: call it, assign it or test it")
                self.evaluate(value)
            case ast.Assign([target], value) if self._update_extreme(target, value):
                pass
            case ast.Assign(targets, value):
                result = self.evaluate(value).loaded()
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, value) if value:
                self._assign(target, self.evaluate(value).loaded())
            case ast.AugAssign(ast.Name(name), op, value):
                self._assign_local(name, self.binary(op, self.name(name), self.evaluate(value).loaded()))
            case ast.AugAssign(target, op, value):
                self.evaluate(target).update(OPERATORS[type(op)][0], self.number(value))
            case ast.Delete(targets):
                for target in targets:
                    self.evaluate(target).delete()
            case ast.If(test, body, orelse):
                otherwise, done = context.label(), context.label()
                self.jump_if(test, False, otherwise)
                self._block(body)
                context.jump(done)
                context.place(otherwise)
                self._block(orelse)
                context.place(done)
            case ast.While(test):
                again, finished = context.label(), context.label()
                context.place(again)
                self.jump_if(test, False, finished)
                self._loop(node, again, finished)
            case ast.For():
                self._for(node)
            case ast.Continue() | ast.Break():
                context.jump(self._loops[-1][isinstance(node, ast.Break)])
            case ast.Return(value):
                self._return(self.evaluate(value) if value else Known(context, None))
            case _:
                raise Refusal("a snippet cannot use this statement: see docs/snippets.md for what it can")

    def _update_extreme(self, target: ast.expr, value: ast.expr) -> bool:
        """Compile `place = max(place, x)` as one update, which is atomic for shared state."""
        if not isinstance(target, ast.Attribute | ast.Subscript):
            return False
        if not (isinstance(value, ast.Call) and isinstance(value.func, ast.Name) and len(value.args) == 2):
            return False
        function = None if value.func.id in self.snippet._assignments else self._python.get(value.func.id)
        others = [each for each in value.args if ast.unparse(each) != ast.unparse(target)]
        if not (function is max or function is min) or len(others) != 1 or value.keywords:
            return False
        self.evaluate(target).update(function.__name__, self.number(others[0]))
        return True

    def _return(self, value: Value) -> None:
        if isinstance(value, Known) and value.value is None:
            self.context.jump(self._end)
        elif self._is_outermost:
            raise Refusal("nothing takes this snippet's value: to change the function's, assign call.result")
        else:
            self._returns.arrive(value.number())

    def _loop(self, node: ast.While | ast.For, again: int, finished: int) -> None:
        context, done = self.context, self.context.label()
        self._loops.append((again, done))
        self._block(node.body)
        self._loops.pop()
        context.jump(again)
        context.place(finished)
        self._block(node.orelse)
        context.place(done)

    def _range(self, node: ast.expr) -> list[Value]:
        if isinstance(node, ast.Call) and not node.keywords and 1 <= len(node.args) <= 3:
            callee = self.evaluate(node.func)
            if isinstance(callee, Known) and callee.value is range:
                return [self.evaluate(argument).loaded() for argument in node.args]
        elif isinstance(known := self.evaluate(node), Known) and isinstance(known.value, range):
            return [
                Known(self.context, each) for each in (known.value.start, known.value.stop, known.value.step)
            ]
        raise Refusal("a snippet loops over range() only: write `for index in range(count)`")

    def _for(self, node: ast.For) -> None:
        context, bounds = self.context, self._range(node.iter)
        step = constant(bounds.pop(), int, "the step of a range") if len(bounds) == 3 else 1
        if not 0 < abs(step) < 1 << 63:
            raise Refusal("the step of a range must fit 64 bits, and cannot be 0")
        start, stop = [Number(0), *(bound.number() for bound in bounds)][-2:]
        index = context.copy(integer(start, "the start of a range"))
        integer(stop, "the end of a range")
        again, body, finished = context.label(), context.label(), context.label()
        arithmetic.jump_if(context, start, "lt" if step > 0 else "gt", stop, False, finished)
        context.jump(body)
        context.place(again)
        # Compare the distance left, since the next index might wrap.
        left = context.value("sub", *((stop.operand, index) if step > 0 else (index, stop.operand)))
        context.branch(left, "ule", abs(step), finished)
        context.assign(index, context.value("add", index, step))
        context.place(body)
        self._assign(node.target, Computed(context, Number(index)))
        self._loop(node, again, finished)
