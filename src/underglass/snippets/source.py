"""Snippets as the user writes them: finds the source and refuses Python that can never be compiled."""

import ast
import builtins
import linecache
from collections import ChainMap, Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from types import FunctionType
from typing import Any

from underglass.errors import SnippetError
from underglass.snippets import intrinsics, state

_USE_STATE = "keep shared values in a ug.Array or a ug.HashMap, made outside the snippet"
_USE_EMIT = "pass the values to Python with ug.emit(callback, ...), and format them there"
_USE_LOOP = "write a for loop over range()"
_USE_SNIPPET = "define it outside, mark it @ug.snippet and call it"
_USE_VARIABLE = "make a ug.Variable or a ug.Counter outside, and change that"
_USE_IF = "test with `if`; a snippet that fails is abandoned and counted"
_USE_PLAIN = "write a plain function"
# What is refused, how to name it, and what to write instead.
_REFUSED: dict[type[ast.AST], tuple[str, str]] = {
    kind: (name, advice)
    for kinds, name, advice in [
        ((ast.Dict,), "a dict", _USE_STATE),
        ((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), "a comprehension", _USE_LOOP),
        ((ast.JoinedStr,), "an f-string", _USE_EMIT),
        ((ast.Lambda,), "lambda", "define the function outside the snippet"),
        ((ast.FunctionDef, ast.AsyncFunctionDef), "a nested function", _USE_SNIPPET),
        ((ast.ClassDef,), "a class", "define it outside the snippet"),
        ((ast.Import, ast.ImportFrom), "import", "import outside the snippet"),
        ((ast.Global, ast.Nonlocal), "assigning to a Python variable", _USE_VARIABLE),
        ((ast.Try, ast.TryStar, ast.Raise), "an exception", _USE_IF),
        ((ast.Assert,), "assert", "write `if not condition: ug.stop()`"),
        ((ast.With, ast.AsyncWith), "with", "write the statements without it"),
        ((ast.Match,), "match", "write if and elif"),
        ((ast.Yield, ast.YieldFrom, ast.Await, ast.AsyncFor), "a generator or a coroutine", _USE_PLAIN),
        ((ast.NamedExpr,), "`:=`", "assign in a statement of its own"),
        ((ast.Starred,), "`*`", "write each value out"),
        ((ast.Slice,), "a slice", "index one element, or use ug.buffer(address, size)"),
        ((ast.Is, ast.IsNot), "`is`", "write == or !=; a null pointer is 0"),
        ((ast.MatMult,), "`@`", _USE_LOOP),
    ]
    for kind in kinds
}


class Snippet:
    """A function that is compiled to machine code when it is inserted. Other snippets can call it."""

    def __init__(
        self,
        definition: ast.FunctionDef,
        filename: str,
        names: Callable[[], Mapping[str, Any]],
        defaults: tuple[Any, ...] = (),
        is_expression: bool = False,
    ) -> None:
        self.__name__ = definition.name
        self._definition = definition
        self._filename = filename
        self._names = names  # the Python variables that it can see
        self._defaults = defaults
        self._is_expression = is_expression  # then other names are arguments, or the target's
        self._parameters = [each.arg for each in definition.args.posonlyargs + definition.args.args]
        self._takes_call = len(self._parameters) > len(defaults)
        self._assignments = Counter(self._parameters)
        self._failures: list[tuple[str, state.Counter]] = []
        if definition.args.vararg or definition.args.kwarg or definition.args.kwonlyargs:
            raise self._error(definition, "a snippet takes plain parameters only: name each one")
        for statement in definition.body:
            self._check(statement, statement)

    @property
    def abandoned(self) -> dict[str, int]:
        """How often a run was cut short, by "file:line: reason". Empty if none was."""
        counts: Counter[str] = Counter()
        for description, counter in self._failures:
            counts[description] += counter.value
        return dict(+counts)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        raise SnippetError(
            f"{self.__name__} runs only inside the target: insert it, or call it from a snippet"
        )

    def __repr__(self) -> str:
        return f"<snippet {self.__name__} at {self._where(self._definition)}>"

    def _where(self, node: ast.AST) -> str:
        return self._filename if self._is_expression else f"{self._filename}:{getattr(node, 'lineno', 0)}"

    def _error(self, node: ast.AST, message: str) -> SnippetError:
        return SnippetError(f"{self._where(node)}: {message}")

    def _check(self, node: ast.AST, located: ast.AST) -> None:
        located = node if hasattr(node, "lineno") else located
        if type(node) in _REFUSED:
            name, advice = _REFUSED[type(node)]
            raise self._error(located, f"a snippet cannot use {name}: {advice}")
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            self._assignments[node.id] += 1
        for child in ast.iter_child_nodes(node):
            self._check(child, located)


def snippet(function: Callable[..., Any]) -> Snippet:
    """Mark a function as one to run inside the target. It takes one parameter, the call, or none.

    Raises SnippetError for Python outside the subset: here, or at insertion if it depends on the target.
    """
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise SnippetError(f"{function!r} cannot be a snippet: put @ug.snippet directly above a `def`")
    code = function.__code__
    linecache.checkcache(code.co_filename)
    source = "".join(linecache.getlines(code.co_filename, function.__globals__))
    definition = _definitions(source).get((code.co_firstlineno, code.co_name))
    where = f"{code.co_filename}:{code.co_firstlineno}"
    if definition is None:
        raise SnippetError(f"{where}: cannot find the source of {code.co_name}: define snippets in a file")
    if isinstance(definition, ast.AsyncFunctionDef):
        raise SnippetError(f"{where}: a snippet cannot be async: {_USE_PLAIN}")
    if hasattr(function, "__wrapped__"):
        raise SnippetError(
            f"{where}: another decorator is in the way: put @ug.snippet directly above the `def`"
        )

    def names() -> Mapping[str, Any]:
        enclosed = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                enclosed[name] = cell.cell_contents
        return ChainMap(enclosed, function.__globals__, vars(builtins))

    return Snippet(definition, code.co_filename, names, function.__defaults__ or ())


def stop_if(expression: str) -> Snippet:
    """A conditional breakpoint. The expression can also name parameters, `args`, `result` and globals."""
    where = f"`{expression}`"
    try:
        test = ast.parse(expression.strip(), mode="eval").body
    except (SyntaxError, ValueError) as error:
        spellings = {"&&": "and", "||": "or", "->": ".", "$": "registers.NAME", "!": "not", "=": "=="}
        plain = expression.replace("!=", "").replace("==", "").replace("<=", "").replace(">=", "")
        advice = [f"`{ours}` for `{theirs}`" for theirs, ours in spellings.items() if theirs in plain]
        hint = f": write {', '.join(advice)}" if advice else f" ({getattr(error, 'msg', error)})"
        raise SnippetError(f"{where} is not a Python expression{hint}") from None
    definition: Any = ast.parse("def condition(call):\n if ...: ug.stop()").body[0]
    definition.body[0].test = test
    return Snippet(definition, where, lambda: {"ug": intrinsics}, is_expression=True)


@lru_cache(maxsize=16)
def _definitions(source: str) -> dict[tuple[int, str], ast.FunctionDef | ast.AsyncFunctionDef]:
    """By first line and name. A function's first line is that of its first decorator."""
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file has changed since it was loaded
        return {}
    return {
        (min(each.lineno for each in (node, *node.decorator_list)), node.name): node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    }
