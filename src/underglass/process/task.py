"""Threads under ptrace, and the queue of their stops."""

import os
import signal
from collections import deque

from underglass.linux import _native, ptrace, signals
from underglass.linux.signals import Signal
from underglass.x86 import registers
from underglass.x86.registers import Registers

_WALL = 0x4000_0000  # threads as well as processes


class Task:
    """One thread. Its registers and signal mask can be used only while it is stopped."""

    def __init__(self, tid: int, pid: int) -> None:
        self.tid = tid
        self.pid = pid
        self.stopped = False
        self.exiting = False  # it will run no more of the program
        self.followed = True  # False for a child that is held only because it shares the program's memory
        self.status = 0  # of its last stop, as wait(2) gives it
        self.signal: Signal | None = None  # to deliver when it resumes
        self.deferred: tuple[Signal, int] | None = None  # a signal that waits for a hook's end, and the mask
        self.inside_system_call = False  # stopped where the kernel has yet to store the call's result
        self.owed_signal = False  # we took its own ASK_SIGNAL, and send it again when it resumes
        self.interrupted = False  # by us, and yet to stop for it
        self.was_listening = False  # it was in a group stop already
        self.in_vfork = False  # asleep in the kernel, and sure to stop when it wakes
        self._registers: Registers | None = None

    @property
    def event(self) -> int:
        return self.status >> 16

    @property
    def stop_signal(self) -> int:
        return os.WSTOPSIG(self.status)

    @property
    def in_group_stop(self) -> bool:
        return self.event == ptrace.EVENT_STOP and self.stop_signal != signal.SIGTRAP

    @property
    def owes_stop(self) -> bool:
        """Its stop for a system call took the place of the one that we asked for, where calls are mended."""
        return self.interrupted and self.stop_signal == ptrace.SYSCALL_STOP

    @property
    def registers(self) -> Registers:
        """Assign a changed copy to change them."""
        if self._registers is None:
            self._registers = Registers.from_buffer(ptrace.get(ptrace.GETREGS, self.tid, registers.SIZE))
        return self._registers

    @registers.setter
    def registers(self, values: Registers) -> None:
        ptrace.put(ptrace.SETREGS, self.tid, bytes(values))
        self._registers = values

    def jump(self, pc: int, stack_change: int = 0) -> None:
        values = self.registers.copy()
        values.pc = pc
        values.sp += stack_change
        self.registers = values

    @property
    def mask(self) -> int:
        return ptrace.signal_mask(self.tid)

    @mask.setter
    def mask(self, mask: int) -> None:
        ptrace.set_signal_mask(self.tid, mask)

    def arriving_signal(self) -> Signal:
        return Signal(ptrace.get(ptrace.GETSIGINFO, self.tid, signals.INFORMATION_SIZE))

    def interrupt(self) -> None:
        self.interrupted = True
        ptrace.request(ptrace.INTERRUPT, self.tid)

    def has_unread_stop(self) -> bool:
        try:
            return bool(os.waitid(os.P_PID, self.tid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT | _WALL))
        except ChildProcessError:
            return False

    def restart(self, how: int) -> None:
        """`how` is ptrace's CONT, SYSCALL, LISTEN or DETACH."""
        delivered, self.signal = self.signal, None
        self.stopped = False
        self.was_listening = how == ptrace.LISTEN
        self._registers = None
        if delivered:
            ptrace.put(ptrace.SETSIGINFO, self.tid, delivered.information)
        ptrace.request(how, self.tid, delivered.number if delivered else 0)


class Tasks:
    """All tasks of one tracing thread. A task that stops or ends waits in `reports` to be dealt with."""

    def __init__(self) -> None:
        self.by_id: dict[int, Task] = {}
        self.reports: deque[Task] = deque()
        self.others_child = 0  # a process that another thread of ours started, and will want to wait for
        self.strangers: dict[
            int, int
        ] = {}  # the status of tasks that stopped before their birth was reported

    def collect(self) -> None:
        """Wait for one report. Returns early if the thread is woken."""
        if not (report := _native.wait()):
            return
        tid, status = report
        if status >> 16 == ptrace.EVENT_EXEC:
            self._rename_after_exec(tid)
        if task := self.by_id.get(tid):
            self.take(task, status)
        elif status >> 16 == ptrace.EVENT_EXIT:
            _let_exit(Task(tid, tid))
        else:
            self.strangers[tid] = status

    def take(self, task: Task, status: int) -> None:
        if status >> 16 == ptrace.EVENT_EXIT and task.tid == self.others_child:
            status = _leave_unreaped(task, status)
        was_stopped = task.stopped
        task.status = status
        task.stopped = os.WIFSTOPPED(status)
        task.exiting = not task.stopped or task.event == ptrace.EVENT_EXIT
        task.in_vfork = False
        task.interrupted &= task.event != ptrace.EVENT_STOP
        if task.event == ptrace.EVENT_EXIT:
            _let_exit(task)  # at once, since a sibling's execve may be waiting for it
        if not ((was_stopped or task.exiting) and task in self.reports):
            self.reports.append(task)

    def _rename_after_exec(self, pid: int) -> None:
        """A thread that runs execve takes the id of its group's leader, which ends without a report."""
        try:
            former = ptrace.event_message(pid)
        except ProcessLookupError:
            return
        if former != pid and (task := self.by_id.pop(former, None)):
            task.tid = pid
            self.by_id[pid] = task

    def wait_until_stopped(self, tasks: list[Task]) -> None:
        for task in tasks:
            while not (task.stopped or task.exiting):
                self.collect()

    def run_to_stop(self, task: Task, how: int) -> None:
        """Run one task to its next stop, which the caller deals with in place of the supervisor."""
        task.restart(how)
        self.wait_until_stopped([task])
        if task.exiting:
            raise ProcessLookupError(task.tid)
        self.reports.remove(task)


def _leave_unreaped(task: Task, status: int) -> int:
    """Gives the status that it is about to end with."""
    try:
        final = ptrace.event_message(task.tid)
        ptrace.request(ptrace.DETACH, task.tid)
    except ProcessLookupError:
        return status
    return final


def _let_exit(task: Task) -> None:
    task.signal = None
    try:
        task.restart(ptrace.CONT)
    except ProcessLookupError:
        return
