"""`underglass scope`: what a program does with files, the network, DNS and HTTP."""

import argparse
import sys

from underglass.cli import interposing, signals, subjects
from underglass.cli.status import end_as
from underglass.errors import InputError
from underglass.tools.scope.destinations import FORMS
from underglass.tools.scope.events import Detail
from underglass.tools.scope.run import Options, Scope

_SUMMARY_ROWS = 10


def _parser() -> argparse.ArgumentParser:
    parser = interposing.parser_for(
        "scope",
        "Tell what a program and its children do with files, the network, DNS and HTTP. "
        "With no -o, a summary goes to standard error at the end.",
    )
    add = parser.add_argument
    add("-o", "--output", action="append", default=[], metavar="TO", help=f"{FORMS}; may be repeated")
    add("--period", type=float, default=Options().period, metavar="SECONDS", help="between metrics (10)")
    add("--console", action="store_true", help="record what is written to standard output and error")
    add("--headers", action="store_true", help="record HTTP headers, but for credentials")
    add("--credentials", action="store_true", help="record all headers, even Authorization and cookies")
    add("--bodies", type=int, default=0, metavar="BYTES", help="record this much of each HTTP body")
    return parser


def main(arguments: list[str]) -> int:
    given = subjects.parse(_parser(), arguments)
    if not given.period > 0:
        raise InputError(f"--period is {given.period}; give a positive number of seconds")
    if given.bodies < 0:
        raise InputError(f"--bodies is {given.bodies}; give a number of bytes")
    detail = Detail(given.console, given.headers or given.credentials, given.credentials, given.bodies)
    scope = Scope(interposing.subject(given), Options(given.via, given.output, given.period, detail))
    signals.pass_on(scope.mechanism, attached=bool(given.pid))
    try:
        scope.run()
    finally:
        scope.mechanism.detach()
    if scope.activity:
        print(*scope.activity.lines(_SUMMARY_ROWS), sep="\n", file=sys.stderr)
    return end_as(scope.mechanism.status or 0)
