"""`underglass run`: a program under a tool of the user's own."""

import sys

from underglass.cli import engine
from underglass.cli.script import run_script, script_errors
from underglass.engine.tool import Tool
from underglass.errors import InputError
from underglass.reports.core_options import CoreOptions

_USAGE = """\
usage: underglass run --tool FILE.py [OPTION...] [--] PROGRAM [ARGUMENT...]

Run a program under the subclass of underglass.Tool that a file defines. If it has several, or if
the class takes arguments, the file must make one object, and call it `tool`.

options, with defaults in [ ]; -q is implied:"""
_MODULE = "__tool__"  # not __main__, so that the file can also be a script that calls ug.run


def main(arguments: list[str]) -> int:
    path, options, rest = "", [], list(arguments)
    while rest and rest[0] != "--" and rest[0].startswith("-"):
        name, equals, value = (word := rest.pop(0)).partition("=")
        if word in ("-h", "--help"):
            print(_USAGE, *CoreOptions.help(), sep="\n")
            return 0
        if name == "--tool":
            path = value if equals or not rest else rest.pop(0)
        elif CoreOptions().take(word):
            options.append(word)
        else:
            raise InputError(f"unknown option {word}; `underglass run --help` lists the options")
    if not path or path == "--":
        raise InputError("no tool was given; name its Python file with --tool")
    fixed = ["--tool=none", "--command-line-only=yes", "-q"]
    return engine.main([*fixed, *options, *rest], friendly=True, own_tool=_load(path))


def _load(path: str) -> Tool:
    command_line = sys.argv
    names = run_script(path, __name__=_MODULE)
    sys.argv = command_line
    if isinstance(tool := names.get("tool"), Tool):
        return tool
    kinds = {
        each
        for each in names.values()
        if isinstance(each, type) and issubclass(each, Tool) and each.__module__ == _MODULE
    }
    leaves = sorted((each for each in kinds if not each.__subclasses__()), key=lambda each: each.__name__)
    if not leaves:
        raise InputError(f"{path} has no tool; define a subclass of underglass.Tool in it")
    example = f"choose with a line such as `tool = {leaves[0].__name__}(...)`"
    if len(leaves) > 1:
        raise InputError(f"{path} has the tools {', '.join(each.__name__ for each in leaves)}; {example}")
    try:
        with script_errors(path):
            return leaves[0]()
    except TypeError as error:
        raise InputError(f"{path}: {error}; {example}") from None
