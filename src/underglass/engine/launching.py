"""Starts a program under a tool in place of this process, so that it has this process's id.

The controller is forked off twice, so that it is no child of the program's.
"""

import gc
import os
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from underglass.engine.session import Session
from underglass.engine.tool import Tool
from underglass.errors import ProcessError, SnippetError, UnderglassError, printable
from underglass.linux import _native, proc
from underglass.linux.personality import fixed_addresses
from underglass.reports.report import Report

_READY = b"\0"


def become(path: str, command: Sequence[str], tool: Tool, report: Report, keeps_output: bool) -> NoReturn:
    """With `keeps_output`, what the tool prints goes to the program's standard output."""
    session, target = Session(tool, _show_failure), os.getpid()
    entries = (entry.partition(b"=") for entry in proc.environment(target))
    environment = {name: value for name, _, value in entries if name}
    from_controller, to_program = os.pipe()
    from_program, to_controller = os.pipe()
    sys.stdout.flush()
    middle = os.fork()
    if middle == 0:
        try:
            if os.fork() == 0:
                _keep_only({from_program, to_program, 2, *report.log.descriptors(), *[1] * keeps_output})
                _control(session, target, list(command), report, from_program, to_program)
        except BaseException as error:
            _show_failure(error)
        finally:
            os._exit(0)
    os.close(to_program)
    controller = int.from_bytes(os.read(from_controller, 4), "little")
    _native.allow_tracer(controller)
    os.write(to_controller, _READY)
    with suppress(ChildProcessError):
        os.waitpid(middle, 0)
    if os.read(from_controller, 1) != _READY:
        os._exit(1)  # The controller has said why.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and an exec would keep that.
        signal.signal(number, signal.SIG_DFL)
    try:
        with fixed_addresses(tool.fixed_addresses):
            os.execve(path, list(command), environment)
    except OSError as error:
        raise ProcessError(f"{path}: cannot be run: {error.strerror}; check that it runs by itself") from None


def _keep_only(kept: set[int]) -> None:
    """A pipe of the program's must not stay open on our account."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/proc/self/fd"))) - kept - {nothing}:
        with suppress(OSError):
            if descriptor <= 2:
                os.dup2(nothing, descriptor)
            elif os.get_inheritable(descriptor):
                os.close(descriptor)


def _control(
    session: Session, target: int, command: list[str], report: Report, from_program: int, to_program: int
) -> None:
    os.setsid()  # What is sent to the program's group, such as Ctrl-C, is not for us.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # Each live process takes descriptors.
    gc.disable()  # Translation makes many objects and no cycles.
    os.write(to_program, os.getpid().to_bytes(4, "little"))
    os.read(from_program, 1)
    session.take(target, report, command)
    os.write(to_program, _READY)
    session.wait()


def _show_failure(error: BaseException) -> None:
    """Of the traceback, only the frames in a user's tool, if it has any."""
    import traceback

    sys.stdout.flush()
    shown = traceback.TracebackException.from_exception(error)
    ours = os.path.dirname(os.path.dirname(__file__)) + os.sep
    theirs = [frame for frame in shown.stack if not frame.filename.startswith(ours)]
    written = [
        frame for frame in theirs if not frame.filename.startswith(("<", os.path.dirname(os.__file__)))
    ]
    if isinstance(error, UnderglassError):
        is_located = not written or isinstance(error, SnippetError)
        where = "" if is_located else f"{written[-1].filename}:{written[-1].lineno}: "
        print(f"underglass: {printable(where + str(error))}", file=sys.stderr, flush=True)
        return
    if written:
        shown.stack[:] = theirs[theirs.index(written[0]) :]
    print(*shown.format(), sep="", end="", file=sys.stderr, flush=True)
