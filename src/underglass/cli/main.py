"""Chooses a command, and turns expected failures and warnings into single lines."""

import errno
import gc
import io
import os
import signal
import sys
import warnings
from importlib import import_module

from underglass.cli.commands import COMMANDS, SHIMS, version
from underglass.errors import InputError, UnderglassError, UnderglassWarning, printable
from underglass.progress import progress

FAILED = 1
_WRITE_FAILURES = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main() -> int:
    shim = SHIMS.get(os.path.basename(sys.argv[0]))
    return run([shim, *sys.argv[1:]] if shim else sys.argv[1:])


def ltrace() -> int:
    return run(["trace", *sys.argv[1:]])


def valgrind() -> int:
    return run(["valgrind", *sys.argv[1:]])


def run(arguments: list[str]) -> int:
    warnings.simplefilter("default", UnderglassWarning)
    warnings.showwarning = lambda message, *_, **__: _say(f"warning: {message}")
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not suit the locale
    progress.is_wanted = os.isatty(2)
    try:
        status = _dispatch(arguments)
        sys.stdout.flush()
        return status
    except UnderglassError as error:
        _say(str(error), *getattr(error, "__notes__", ()))
        return FAILED
    except OSError as error:
        if error.errno not in _WRITE_FAILURES:
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the exit would try again
        if error.errno == errno.EPIPE:
            return 128 + signal.SIGPIPE
        _say(f"cannot write the output: {error.strerror}; send it elsewhere")
        return FAILED
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _dispatch(arguments: list[str]) -> int:
    name, *rest = arguments or ["--help"]
    if name == "help":
        return _dispatch([*rest[:1], "--help"] if rest[:1] != ["help"] else [])
    if name in COMMANDS:
        gc.disable()  # what imports make is there to stay
        command = import_module(f"underglass.cli.{name}")
        gc.freeze()
        gc.enable()
        try:
            status: int = command.main(rest)
        finally:  # argparse exits after its help
            if rest in (["-h"], ["--help"]):
                print(f"\nexample:\n  underglass {COMMANDS[name][1]}")
        gc.freeze()  # spares a last search of everything, just before the exit
        return status
    if name in ("-h", "--help"):
        print("usage: underglass COMMAND [OPTION...]\n\nWatch and change native Linux programs.\n")
        print(*(f"  {question:<52}{command}" for command, (question, _) in COMMANDS.items()), sep="\n")
        print("\n`underglass COMMAND --help` gives a command's options and an example.")
    elif name in ("-V", "--version"):
        print("underglass", version())
    else:
        raise InputError(f"there is no command '{name}'; choose one of {', '.join(COMMANDS)}")
    return 0


def _say(message: str, *notes: str) -> None:
    if sys.stderr:
        lines = (printable(line) for note in notes for line in note.splitlines())
        print(f"underglass: {printable(message)}", *lines, sep="\n", file=sys.stderr)
