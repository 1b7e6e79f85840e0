"""What `scope` and `leaks` share: the choice of a subject, and of the way into it."""

import argparse
import os

from underglass.analysis.interposition.hooks import MECHANISMS
from underglass.analysis.interposition.interposer import Command
from underglass.cli import signals
from underglass.errors import InputError
from underglass.linux import proc


def parser_for(name: str, description: str, allow_abbrev: bool = True) -> argparse.ArgumentParser:
    usage = "%(prog)s [OPTION...] (-p PID | -- PROGRAM [ARGUMENT...])"
    parser = argparse.ArgumentParser(f"underglass {name}", usage, description, allow_abbrev=allow_abbrev)
    parser.add_argument(
        "--via", choices=MECHANISMS, default="patch", help="how to get in; patch, the default, sees the most"
    )
    return parser


def subject(given: argparse.Namespace) -> Command | int:
    """Call it just before the run, with what `subjects.parse` gave."""
    if given.pid is None:
        return Command(given.command, proc.environment(os.getpid()))
    if not 0 < given.pid < 2**31:
        raise InputError(f"{given.pid} is not a process id; check it with ps")
    signals.hold()
    return int(given.pid)
