"""For the commands that take `-p PID` or a program: choosing the process, and taking control of it."""

import argparse
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

import underglass as ug
from underglass.cli.status import ENDING_SIGNALS
from underglass.errors import InputError


def parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    """Adds `-p PID`, and gives the words after `--` as `command`."""
    parser.add_argument("-p", "--pid", type=int, help="attach to this process; Ctrl-C detaches")
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options, unknown = parser.parse_known_args(arguments[:split])
    options.command = arguments[split + 1 :]
    if unknown or (options.pid is None) == (not options.command):
        cause = f"{unknown[0]} is not understood: " if unknown else ""
        raise InputError(f"{cause}give either -p PID or, after --, a program; see `{parser.prog} --help`")
    return options


def take_control(options: argparse.Namespace) -> "ug.Process":
    """From now on, a signal that would end us raises KeyboardInterrupt if the process was attached to.

    A program that we started decides for itself: the terminal's signals reach it, and we pass on SIGTERM.
    """
    if not options.command:
        _handle_endings(signal.default_int_handler)
        return ug.attach(options.pid)
    process = ug.launch(options.command)

    def on_signal(number: int, frame: object) -> None:
        if number == signal.SIGTERM:
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)

    _handle_endings(on_signal)
    return process


def _handle_endings(handler: Callable[[int, FrameType | None], object]) -> None:
    for number in ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
