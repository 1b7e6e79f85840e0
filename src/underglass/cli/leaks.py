"""underglass leaks: lost blocks, in a program that runs at nearly its own speed."""

import argparse
import math
import os
import signal

from underglass.analysis.interposition.hooks import MECHANISMS
from underglass.analysis.interposition.interposer import Command
from underglass.cli import signals, subjects
from underglass.cli.status import end_as
from underglass.errors import InputError
from underglass.linux import proc
from underglass.reports.options import Options
from underglass.tools.leaks.options import OFFERED, Output, Settings
from underglass.tools.leaks.run import Leaks


def _parser(*tables: Options) -> argparse.ArgumentParser:
    """The tables take their options as they are parsed."""
    parser = argparse.ArgumentParser(
        "underglass leaks",
        "%(prog)s [OPTION...] (-p PID | -- PROGRAM [ARGUMENT...])",
        "Find the heap blocks that a program and its children have lost. "
        "Each process is scanned at its end and on Ctrl-C.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--via", choices=MECHANISMS, default="patch", help="how to get in; patch, the default, sees the most")
    add("--interval", type=float, default=math.inf, metavar="SECONDS", help="also scan this often")

    class Take(argparse.Action):
        def __call__(self, _: object, __: object, value: object, name: str | None = None) -> None:
            self.const.take(f"{name}={value}" if self.nargs is None else str(name))

    for table in tables:
        for row in map(table.row, OFFERED[type(table)].split()):
            names = [*(alias for alias, word in table.ALIASES.items() if word == row.name), row.name]
            shape = {"metavar": row.shape} if row.shape else {"nargs": 0}
            add(*names, action=Take, const=table, help=row.help.replace("%", "%%"), **shape)
    return parser


def main(arguments: list[str]) -> int:
    settings, output = Settings(), Output(tool="leaks")
    given = subjects.parse(_parser(settings, output), arguments)
    output.xml |= bool(output.xml_place)
    output.settle(output)
    if not given.interval > 0:
        raise InputError(f"--interval is {given.interval}; give a positive number of seconds")
    if given.pid is not None and not 0 < given.pid < 2**31:
        raise InputError(f"{given.pid} is not a process id; check it with ps")
    if given.pid:
        signal.pthread_sigmask(signal.SIG_BLOCK, signals.ENDING_SIGNALS)
    subject = given.pid or Command(given.command, proc.environment(os.getpid()))
    leaks = Leaks(subject, given.via, given.interval, settings, output)
    signals.pass_on(leaks, attached=bool(given.pid), interrupted=leaks.interrupt)
    leaks.run()
    status = leaks.status or 0
    return (
        output.error_exitcode & 0xFF
        if leaks.errors and output.error_exitcode and status >= 0
        else end_as(status)
    )
