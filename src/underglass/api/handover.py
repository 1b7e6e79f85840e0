"""Leaves a process stopped, with its own code and registers, and starts gdb on it."""

import os
import signal
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from underglass.api.diversions import DivertingTarget
from underglass.linux import _native, proc
from underglass.process.task import Task
from underglass.snippets.layouts import ASK_STOP
from underglass.x86 import injection
from underglass.x86.registers import SYSTEM_CALLS

_PR_SET_PTRACER = 0x59616D61


class ProcessTarget(DivertingTarget):
    is_for_debugger = False

    def prepare_for_debugger(self) -> None:
        """With all threads held. Each that stands at a snippet's stop leaves its hook."""
        self.is_for_debugger = True
        if _only_ancestors_may_trace():
            # This admits our children too.
            self.inject(partial(injection.system_call, SYSTEM_CALLS["prctl"], (_PR_SET_PTRACER, os.getpid())))
        for task in self.tasks:
            if task.stopped and (question := self.question(task)) and question.request == ASK_STOP:
                mask = injection.mask_before_asking(task.registers, self.memory.read_word)
                if task.deferred:
                    (arriving, mask), task.deferred = task.deferred, None
                    _native.tgkill(task.pid, task.tid, arriving.number)
                task.registers = task.registers.with_values(self.program_registers(task))
                task.mask = mask

    def needs_controller(self, task: Task) -> bool:
        is_busy = self.is_ours(task.registers.pc) and task.registers.system_call is None
        return super().needs_controller(task) or (self.is_for_debugger and is_busy)

    def on_release(self) -> None:
        for task in self.tasks if self.is_for_debugger else ():
            _native.tgkill(task.pid, task.tid, signal.SIGSTOP)


def _only_ancestors_may_trace() -> bool:
    """Yama's restricted mode; see ptrace(2)."""
    try:
        with open("/proc/sys/kernel/yama/ptrace_scope") as file:
            return file.read().strip() == "1" and os.geteuid() != 0
    except OSError:
        return False


def run_gdb(gdb: str, pid: int, tid: int, arguments: Sequence[str]) -> int:
    """Under gdb, SIGCONT ends the stop and yet no thread runs."""
    import subprocess

    try:
        tids = os.listdir(f"/proc/{pid}/task")  # gdb numbers them in this order
        number = tids.index(str(tid)) + 1 if str(tid) in tids else 1
        commands = ["handle SIGCONT nostop noprint nopass", f"shell kill -CONT {pid}", f"thread {number}"]
        options = [word for command in commands for word in ("-ex", command)]
        with subprocess.Popen([gdb, "-q", "-p", str(pid), *options, *arguments]) as debugger:
            while True:
                with suppress(KeyboardInterrupt):  # it was meant for gdb
                    return debugger.wait()
    finally:
        with suppress(ProcessLookupError):
            if proc.fields(pid)["State"].startswith("T"):
                os.kill(pid, signal.SIGCONT)
