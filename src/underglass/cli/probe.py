"""`underglass probe`: put a script's snippets into a process."""

import argparse
import sys
from contextlib import suppress

from underglass.api.outcomes import Exited
from underglass.api.process import Process
from underglass.cli import subjects
from underglass.cli.script import run_script, script_errors
from underglass.cli.status import end_as
from underglass.errors import ProcessError


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="underglass probe",
        usage="%(prog)s SCRIPT.py (-p PID | -- PROGRAM [ARGUMENT...])",
        description="Run a script on a held process, resume it, and at the end call the script's report().",
    )
    parser.add_argument("script", metavar="SCRIPT.py", help="the process is its global `program`")
    options = subjects.parse(parser, arguments)
    status = 0
    with subjects.take_control(options) as process:
        names = run_script(options.script, program=process)
        with script_errors(options.script), suppress(KeyboardInterrupt):
            try:
                while not isinstance(outcome := process.wait(), Exited):
                    print(outcome, file=sys.stderr, flush=True)
                status = outcome.status if options.command else 0
            except Exception as error:
                if not (process._detached and isinstance(error, ProcessError)):  # else the script's own wish
                    _leave(process, waits=bool(options.command))
                    raise
    if callable(report := names.get("report")):
        with script_errors(options.script):
            report()
    return end_as(status)


def _leave(process: Process, waits: bool) -> None:
    """A fault in the script must not cost the program its run."""
    with suppress(Exception):  # the callback may have raised it again
        process.detach()
    if waits:
        process.wait()
