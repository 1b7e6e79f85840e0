"""Runs a program under a tool, as a child of this process."""

import os
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from underglass.api.commands import Path, Stream, command_for
from underglass.engine.session import Session
from underglass.engine.tool import Tool
from underglass.errors import InputError
from underglass.linux.personality import fixed_addresses
from underglass.process.starting import spawned
from underglass.reports.core_options import CoreOptions
from underglass.reports.findings import Finding
from underglass.reports.log import Log
from underglass.reports.report import Report


class Run(NamedTuple):
    """`status` is the exit status, or the negated number of a signal. `errors` are those of all processes."""

    status: int
    errors: list[Finding]


def run(
    command: Path | Sequence[Path],
    tool: Tool | None = None,
    *,
    options: Sequence[str] = (),
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: Stream = None,
    stdout: Stream = None,
    stderr: Stream = None,
) -> Run:
    """Run a program under the engine, until it and the processes that it forks have ended.

    `options` are those that all tools share, such as "--trace-children=yes"; "-q" is implied. The rest
    are as for `launch`.
    Raises ProcessError if the program cannot be run, and whatever the tool raises, which ends the program.
    """
    tool, core = tool or Tool(), CoreOptions(verbosity=0)
    core.tool = tool.name
    for option in options:
        if not core.take(option):
            raise InputError(f"unknown option {option}; `underglass-valgrind --help` lists the options")
    core.settle(core)
    failures: list[BaseException] = []
    session = Session(tool, failures.append)
    words = [command] if isinstance(command, str | os.PathLike) else command
    mask = sum(1 << number - 1 for number in signal.pthread_sigmask(signal.SIG_BLOCK, ()))
    with (
        command_for(words, env, cwd, stdin, stdout, stderr) as checked,
        fixed_addresses(tool.fixed_addresses),
        spawned(checked, mask) as child,
    ):
        try:
            arguments = list(checked.arguments)
            log = Log(core, child.pid)
            report = Report.open(
                log, tool.title, arguments, parent_pid=os.getpid(), default_suppressions=tool.suppressions
            )
            session.take(child.pid, report, arguments)
            child.release()
            session.wait()
            if failure := failures[0] if failures else child.exec_error():
                raise failure
            status = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
        except BaseException:
            session.kill()
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(child.pid, signal.SIGKILL)
                os.waitpid(child.pid, 0)
            raise
        finally:
            if session.snippets:
                with session.lock:
                    session.snippets.close()
    return Run(status, [finding for report in session.reports for finding in report.findings])
