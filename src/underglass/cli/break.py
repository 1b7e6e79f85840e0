"""`underglass break`: a conditional breakpoint that costs nanoseconds while its condition is false."""

import argparse
import shutil
import sys
from contextlib import suppress

from underglass.api.outcomes import Exited
from underglass.api.points import Point
from underglass.api.process import Process
from underglass.cli import subjects
from underglass.cli.status import end_as
from underglass.errors import InputError
from underglass.snippets.source import stop_if


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="underglass break",
        usage="%(prog)s FUNCTION [--if EXPRESSION] [OPTION...] (-p PID | -- PROGRAM [ARGUMENT...])",
        description="When a condition holds, show the stack on standard error, or hand the process to gdb.",
    )
    parser.add_argument("place", metavar="FUNCTION", help="a function's name, or FILE:LINE")
    parser.add_argument(
        "--if", dest="condition", metavar="EXPRESSION", default="True", help="in Python, as 'size > 4096'"
    )
    parser.add_argument("--exit", action="store_true", help="test when the function returns; see `result`")
    ending = parser.add_mutually_exclusive_group()
    ending.add_argument("-n", "--count", type=int, metavar="N", help="detach after N stops")
    ending.add_argument("--gdb", action="store_true", help="at the first stop, hand the process to gdb")
    options = subjects.parse(parser, arguments)
    if options.count is not None and options.count < 1:
        raise InputError(f"--count is {options.count}; give 1 or more")
    if options.gdb and not shutil.which("gdb"):
        raise InputError("there is no gdb on PATH; install it, or leave out --gdb")
    condition, stops = stop_if(options.condition), 0
    with subjects.take_control(options) as process, suppress(KeyboardInterrupt):
        _point(process, options.place, options.exit).insert(condition)
        while not isinstance(outcome := process.wait(), Exited):
            print(outcome, file=sys.stderr, flush=True)
            stops += 1
            if options.gdb or stops == options.count:
                leave = process.hand_to_gdb if options.gdb else process.detach
                leave()
                if not options.command:
                    break
        if options.command and isinstance(outcome, Exited):
            return end_as(outcome.status)
    return 0


def _point(process: Process, place: str, at_exit: bool) -> Point:
    path, _, line = place.rpartition(":")
    if not (path and line.isdecimal()):
        function = process.function(place)
        return function.exit if at_exit else function.entry
    if at_exit:
        raise InputError(f"{place} is a line, which has no exit; give a function, or leave out --exit")
    return process.line(path, int(line))
