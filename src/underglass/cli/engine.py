"""What the commands that run a program under the engine have in common."""

from __future__ import annotations

import os
import sys
from importlib import import_module

from underglass.cli import valgrind_options
from underglass.errors import UnderglassError, printable
from underglass.reports.options import Options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from underglass.engine.tool import Tool

# Each is a package of underglass.tools. Its `options` module has `Settings`, and its `tool` module has
# `make(settings, friendly)`.
TOOLS = ("none", "memcheck", "helgrind", "cachegrind", "callgrind", "massif")
NOT_FOUND, NOT_EXECUTABLE = 127, 126
_SHELL = "/bin/sh"


def _settings_of(name: str) -> Callable[[], type[Options]]:
    return lambda: import_module(f"underglass.tools.{name}.options").Settings


def _is_bare_script(path: str) -> bool:
    """Text with no #! line, which a shell or execvp(3) would give to sh."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK | os.X_OK)):
        return False
    with open(path, "rb") as file:
        start = file.read(256)
    return not start.startswith(b"#!") and b"\0" not in start


def main(arguments: Sequence[str], friendly: bool = False, own_tool: Tool | None = None) -> int:
    """Returns only if no program was started. `friendly` is for the commands that Valgrind does not have."""
    found = valgrind_options.parse(arguments, {name: _settings_of(name) for name in TOOLS})
    if isinstance(found, str):
        own_name = arguments[0].replace("--tool=", "underglass ", 1) if friendly else "underglass-valgrind"
        print(found.replace("underglass-valgrind", own_name, 1))
        return 0

    from underglass.engine.launching import become
    from underglass.process import programs
    from underglass.reports.log import Log
    from underglass.reports.report import Report

    command, path = found.command, found.command[0]
    try:
        path = programs.find(path, os.environ.get("PATH", os.defpath))
        if _is_bare_script(path):
            command, path = [_SHELL, path, *command[1:]], _SHELL
        programs.check(path)
    except UnderglassError as error:
        print(f"underglass: {printable(str(error))}", file=sys.stderr)
        return NOT_EXECUTABLE if "/" in path and os.path.exists(path) else NOT_FOUND
    if not found.core.enable_debuginfod:
        os.environ["DEBUGINFOD_URLS"] = ""
    tool = own_tool or import_module(f"underglass.tools.{found.core.tool}.tool").make(found.tool, friendly)
    if own_tool:
        found.core.tool = own_tool.name
    report = Report.open(
        Log(found.core, os.getpid()),
        tool.title,
        found.command,
        launcher=[sys.argv[0], *found.words],
        default_suppressions=tool.suppressions,
        friendly=friendly,
    )
    return become(path, command, tool, report, keeps_output=own_tool is not None)
