"""Brings a new program or a running process under ptrace, with all its threads stopped."""

import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from underglass.errors import ProcessError
from underglass.linux import _native, proc, ptrace, signals
from underglass.process import programs
from underglass.process.task import Task, Tasks


class Command(NamedTuple):
    arguments: Sequence[str]
    environment: Sequence[bytes] | None = None  # NAME=VALUE; None for our own
    directory: str | None = None
    streams: tuple[int, int, int] = (0, 1, 2)


def environment_block(variables: Mapping[str, str]) -> list[bytes]:
    return [os.fsencode(f"{name}={value}") for name, value in variables.items()]


class Child(NamedTuple):
    """A new process that has not executed its program yet."""

    pid: int
    path: str
    go: int
    failure: int

    def release(self) -> None:
        os.write(self.go, b"\0")

    def exec_error(self) -> ProcessError | None:
        try:
            return self.cannot_run(os.strerror(int.from_bytes(os.read(self.failure, 4), "little")))
        except BlockingIOError:
            return None

    def cannot_run(self, cause: str) -> ProcessError:
        return ProcessError(f"{self.path}: cannot be run: {cause}; check that it runs by itself")


@contextmanager
def spawned(command: Command, mask: int) -> Iterator[Child]:
    """`mask` is the signal mask that the program starts with."""
    if not command.arguments:
        raise ProcessError("no program was given; name one to run")
    environment = environment_block(os.environ) if command.environment is None else command.environment
    search_path = next((each[5:] for each in environment if each.startswith(b"PATH=")), os.defpath)
    path = programs.find(command.arguments[0], os.fsdecode(search_path))
    programs.check(os.path.join(command.directory or "", path))
    start, go = os.pipe()
    failure, report = os.pipe()
    os.set_blocking(failure, False)
    try:
        pid = _native.spawn(
            os.fsencode(path),
            tuple(map(os.fsencode, command.arguments)),
            tuple(environment),
            None if command.directory is None else os.fsencode(command.directory),
            command.streams,
            mask,
            start,
            report,
        )
        yield Child(pid, path, go, failure)
    finally:
        for descriptor in (start, go, failure, report):
            os.close(descriptor)


def launch(tasks: Tasks, command: Command, mask: int) -> Task:
    """Gives the task at its PTRACE_EVENT_EXEC."""
    with spawned(command, mask) as child:
        task = _seize_child(tasks, child.pid)
        child.release()
        _await_exec(tasks, task)
        if task.stopped:
            return task
        raise child.exec_error() or child.cannot_run(
            f"{signals.name(os.WTERMSIG(task.status))} ended it as it was loaded"
        )


def _seize_child(tasks: Tasks, pid: int) -> Task:
    try:
        ptrace.seize(pid)
    except OSError as error:
        refusal = programs.refusal(pid, error)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        raise refusal from None
    task = tasks.by_id[pid] = Task(pid, pid)
    return task


def _await_exec(tasks: Tasks, task: Task) -> None:
    while True:
        while task not in tasks.reports:
            tasks.collect()
        tasks.reports.remove(task)
        if not os.WIFSTOPPED(task.status):
            del tasks.by_id[task.tid]
            return
        if task.event == ptrace.EVENT_EXEC:
            return
        if task.stopped:
            task.signal = None if task.event else task.arriving_signal()
            task.restart(ptrace.CONT)


def attach(tasks: Tasks, pid: int) -> list[Task]:
    """Gives the tasks in a PTRACE_EVENT_STOP each. An error leaves them to be freed when this thread ends."""
    found: dict[int, Task] = {}
    try:
        status = proc.fields(pid)
        pid = int(status["Tgid"])
        if pid == os.getpid():
            raise ProcessError("a process cannot trace itself; start the work as a child process")
        tasks.others_child = pid if int(status["PPid"]) == os.getpid() else 0
        if status.get("Seccomp") == "1":
            raise ProcessError(f"process {pid} is in strict seccomp mode, where our work would kill it")
        # A thread that is not seized yet can make more, so go on until a pass finds none.
        while _seize_new(tasks, pid, found):
            for task in list(found.values()):
                _bring_to_stop(tasks, task)
    except ProcessLookupError as error:
        raise programs.refusal(pid, error) from None
    if not (live := [task for task in found.values() if task.stopped]):
        raise programs.refusal(pid, ProcessLookupError(3, ""))
    programs.executable(live[0].tid)
    return live


def _seize_new(tasks: Tasks, pid: int, found: dict[int, Task]) -> bool:
    count = len(found)
    for tid in proc.threads(pid):
        if tid in found:
            continue
        try:
            ptrace.seize(tid, events=False)
        except OSError as error:
            try:
                ending = proc.fields(tid)["State"][0] in "ZX"
            except ProcessLookupError:
                ending = True
            if not ending:
                raise programs.refusal(tid, error) from None
        else:
            found[tid] = tasks.by_id[tid] = Task(tid, pid)
    return len(found) > count


def _bring_to_stop(tasks: Tasks, task: Task) -> None:
    try:
        while not task.exiting and not (task.stopped and task.event == ptrace.EVENT_STOP):
            task.interrupt()
            if task.stopped:
                tasks.reports.remove(task)
                task.signal = None if task.event else task.arriving_signal()
                task.restart(ptrace.CONT)
            tasks.wait_until_stopped([task])
        if task.stopped and task in tasks.reports:
            tasks.reports.remove(task)
            ptrace.ask_for_events(task.tid)
    except ProcessLookupError:
        task.stopped, task.exiting = False, True
