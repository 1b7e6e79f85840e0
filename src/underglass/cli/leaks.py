"""`underglass leaks`: lost blocks, in a program that runs at nearly its own speed."""

import argparse
import math

from underglass.cli import interposing, signals, subjects
from underglass.cli.status import end_as
from underglass.errors import InputError
from underglass.reports.options import Options
from underglass.tools.leaks.options import OFFERED, Output, Settings
from underglass.tools.leaks.run import Leaks


def _parser(*tables: Options) -> argparse.ArgumentParser:
    """The tables take their options as they are parsed."""
    parser = interposing.parser_for(
        "leaks",
        "Find the heap blocks that a program and its children have lost. "
        "Each process is scanned at its end and on Ctrl-C.",
        allow_abbrev=False,
    )
    add = parser.add_argument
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
    leaks = Leaks(interposing.subject(given), given.via, given.interval, settings, output)
    signals.pass_on(leaks, attached=bool(given.pid), interrupted=leaks.interrupt)
    leaks.run()
    status = leaks.status or 0
    if leaks.errors and output.error_exitcode and status >= 0:
        return output.error_exitcode & 0xFF
    return end_as(status)
