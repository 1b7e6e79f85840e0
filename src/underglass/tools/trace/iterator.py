"""A trace as a Python iterator of calls."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from underglass.analysis.calls.journal import Style
from underglass.analysis.calls.values.program import Limits
from underglass.api.commands import command_for
from underglass.errors import InputError
from underglass.tools.trace.tracer import LARGEST, Options, Tracer


class Call(NamedTuple):
    """One call. Values are as `underglass trace --json` gives them: numbers, strings, lists and dicts."""

    name: str
    arguments: list[Any]
    result: Any  # None if it returns nothing, or did not return
    returned: bool
    errno: str | None  # such as "ENOENT", if it failed
    time: float  # of its start, in seconds since the epoch
    duration: float | None  # in seconds
    pid: int
    tid: int
    depth: int  # how many traced calls enclose it
    address: int  # that it returns to
    caller: str | None  # the module that made a call between modules
    library: str | None  # the module that holds a function traced by its entry
    is_system_call: bool
    stack: list[dict[str, Any]] | None  # the caller first; None unless `stack_depth` asks for it


class Trace(Iterator[Call]):
    """Calls in the order in which they end. The program waits when the reader falls far behind."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._calls = self._read()

    @property
    def pid(self) -> int:
        return self._tracer.pid

    @property
    def status(self) -> int | None:
        """The exit status, or minus the signal that killed the program. None while it runs."""
        return self._tracer.status

    def _read(self) -> Iterator[Call]:
        for piece in self._tracer.output():
            for record in map(json.loads, piece.splitlines()):
                if record["type"] in ("call", "syscall"):
                    record["is_system_call"] = record["type"] == "syscall"
                    yield Call._make(map(record.get, Call._fields))

    def __next__(self) -> Call:
        return next(self._calls)

    def close(self) -> None:
        """Stop tracing. A program that still runs gets its own code back and goes on."""
        self._tracer.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    __del__ = close


def trace(
    target: Sequence[str | os.PathLike[str]] | int,
    *,
    calls: str | Sequence[str] | None = None,
    functions: str | Sequence[str] = (),
    libraries: str | Sequence[str] = (),
    system_calls: bool = False,
    follow: bool = False,
    demangle: bool = False,
    prototypes: Sequence[str | os.PathLike[str]] = (),
    string_limit: int = 32,
    array_limit: int = 4,
    stack_depth: int = 0,
    env: Mapping[str, str] | None = None,
) -> Trace:
    """Run a command, or attach to a pid, and iterate over its calls.

    `calls`, `functions` and `libraries` are the filters of -e, -x and -l. With none of the three, the
    program's own calls to libraries are traced. `follow` takes in child processes, and `prototypes` are
    the paths of -F. Raises an UnderglassError if the target cannot be traced or a filter is wrong.
    """
    numbers = {"string_limit": string_limit, "array_limit": array_limit, "stack_depth": stack_depth}
    for name, value in numbers.items():
        if not 0 <= value <= LARGEST[name]:
            raise InputError(f"{name} is {value}; give a number from 0 to {LARGEST[name]}")
    style = Style(stack_depth=stack_depth)
    options = Options(
        imports=_listed(calls or ()),
        entries=_listed(functions),
        libraries=_listed(libraries),
        default_imports=calls is None and not functions,
        follow=follow,
        system_calls=system_calls,
        demangle=demangle,
        prototype_paths=[os.fspath(path) for path in prototypes],
        limits=Limits(string_limit, array_limit),
        json=True,
    )
    if isinstance(target, int):
        return Trace(Tracer([target], options, style))
    with command_for(target, env, None, None, None, None) as command:
        return Trace(Tracer([command], options, style))


def _listed(filters: str | Sequence[str]) -> Sequence[str]:
    return [filters] if isinstance(filters, str) else filters
