"""`underglass trace`: ltrace's command line."""

import os
from getopt import GetoptError, getopt  # as ltrace does, it stops at the program's name

from underglass.analysis.calls.journal import Stamp, Style
from underglass.analysis.calls.values.program import Limits
from underglass.cli import signals
from underglass.cli.commands import version
from underglass.cli.status import end_as
from underglass.cli.trace_output import Output
from underglass.errors import InputError
from underglass.linux import proc
from underglass.process.starting import Command
from underglass.tools.trace.tracer import LARGEST, Options, Tracer

USAGE = """\
usage: underglass trace [OPTION...] PROGRAM [ARGUMENT...]
       underglass trace [OPTION...] -p PID

Show the calls that a program makes. The trace goes to standard error.

What to trace; the default is -e @MAIN
  -e FILTER               calls between modules, as in 'malloc+free' or '@libssl*'
  -x FILTER               functions by name, whoever calls them
  -l, --library PATTERN   calls to what a library exports
  -L                      drop the default
  -S                      system calls too
  -f                      child processes too
  -p PID                  attach to a process; Ctrl-C detaches
  -b, --no-signals        leave signals out

How to show it
  -o, --output FILE       write to a file
  -c                      only a table of counts and times
      --json              a JSON record a line
  -C, --demangle          C++ and Rust names as they were written
  -t, -tt, -ttt           the time of day; with microseconds; since the epoch
  -r                      the time since the line before
  -T                      the time spent in each call
  -i                      the address that each call returns to
  -w, --where N           a stack of N frames, with source lines, under each call
  -s N                    at most N characters of a string (32)
  -A N                    at most N elements of an array (4)
  -a, --align N           put results in column N (50)
  -n, --indent N          indent nested calls by N spaces
  -F, --config PATHS      prototype files or directories, separated by colons
"""
_SHORT = "e:x:l:LSfp:bo:cCtrTis:A:a:n:w:F:hV"
_LONG = {
    "library=": "l",
    "no-signals": "b",
    "output=": "o",
    "json": "json",
    "demangle": "C",
    "align=": "a",
    "indent=": "n",
    "where=": "w",
    "config=": "F",
    "help": "h",
    "version": "V",
}
_LARGEST = {
    "s": LARGEST["string_limit"],
    "A": LARGEST["array_limit"],
    "w": LARGEST["stack_depth"],
    "a": 1000,
    "n": 100,
    "p": 2**31 - 1,
}
_STAMPS: tuple[Stamp, ...] = ("none", "seconds", "microseconds", "epoch")


class _Given:
    """The values of each option, by its letter."""

    def __init__(self, arguments: list[str]) -> None:
        try:
            pairs, self.command = getopt(arguments, _SHORT, list(_LONG))
        except GetoptError as error:
            raise InputError(f"{error}; see `underglass trace --help`") from None
        letters = {name.rstrip("="): letter for name, letter in _LONG.items()}
        self._pairs = [(letters.get(name[2:], name[1:]), value) for name, value in pairs]

    def all(self, letter: str) -> list[str]:
        return [value for name, value in self._pairs if name == letter]

    def has(self, letter: str) -> bool:
        return bool(self.all(letter))

    def numbers(self, letter: str) -> list[int]:
        for value in self.all(letter):
            if not (value.isdecimal() and len(value) <= 10 and int(value) <= _LARGEST[letter]):
                raise InputError(f"-{letter} is '{value}'; give a whole number up to {_LARGEST[letter]}")
        return list(map(int, self.all(letter)))

    def number(self, letter: str, default: int) -> int:
        return [default, *self.numbers(letter)][-1]


def _options(given: _Given) -> Options:
    return Options(
        imports=given.all("e"),
        entries=given.all("x"),
        libraries=given.all("l"),
        default_imports=not given.has("L"),
        follow=given.has("f"),
        system_calls=given.has("S"),
        signals=not given.has("b"),
        demangle=given.has("C"),
        prototype_paths=given.all("F"),
        limits=Limits(given.number("s", Limits().string), given.number("A", Limits().array)),
        counts=given.has("c"),
        json=given.has("json"),
    )


def _style(given: _Given) -> Style:
    return Style(
        stamp="relative" if given.has("r") else _STAMPS[min(len(given.all("t")), 3)],
        durations=given.has("T"),
        addresses=given.has("i"),
        indent=given.number("n", Style().indent),
        column=given.number("a", Style().column),
        all_ids=given.has("f") or len(given.all("p")) > 1 or (given.has("p") and given.has("o")),
        bare_ids=given.has("o"),
        stack_depth=given.number("w", 0),
    )


def main(arguments: list[str]) -> int:
    given = _Given(arguments)
    if given.has("h"):
        print(USAGE, end="")
        return 0
    if given.has("V"):
        print("underglass", version())
        return 0
    pids = list(dict.fromkeys(given.numbers("p")))
    if bool(pids) == bool(given.command):
        raise InputError("give either a program to run or -p PID; see `underglass trace --help`")
    options, style, output = _options(given), _style(given), Output(given.all("o"))
    if pids:
        signals.hold()
    environment = proc.environment(os.getpid())
    tracer = Tracer(pids or [Command(given.command, environment)], options, style)
    signals.pass_on(tracer, attached=bool(pids))
    try:
        output.empty()
        for piece in tracer.output():
            output.write(piece)
    finally:
        tracer.detach()
        if not pids and tracer.status is None:  # the trace has failed, but the program goes on
            os.waitpid(tracer.pid, 0)
    return end_as(tracer.status or 0)
