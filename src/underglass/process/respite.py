"""Lets a thread get on when a timer fires faster than we can pass its signals through.

Such a thread is given the next signal the moment that its handler returns. So the signal is blocked for a
while, in which ticks merge as they would for any busy thread. The program cannot see the changed mask,
because its first system call ends the respite.
"""

import signal
import time

from underglass.linux.signals import SI_KERNEL, SI_TIMER, Signal
from underglass.process.task import Task

SECONDS = 0.002
_PATIENCE = 3  # signals in a row at one instruction
_SLOWEST = 0.005  # seconds between signals that still count as a row
_INTERVAL_TIMERS = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF)


class Respites:
    def __init__(self) -> None:
        self._last: dict[Task, tuple[tuple[int, int], float, int]] = {}  # pc and sp, when, how many in a row
        self._masks: dict[Task, int] = {}

    def grant(self, task: Task, due: Signal) -> bool:
        """For a thread that is about to get a signal. Says whether it is starved, so that this one waits."""
        if due.code != SI_TIMER and not (due.code == SI_KERNEL and due.number in _INTERVAL_TIMERS):
            return False
        place, now = (task.registers.pc, task.registers.sp), time.monotonic()
        before, then, count = self._last.get(task, (place, now, 0))
        is_stuck = place == before and now - then < _SLOWEST and not task.registers.may_restart
        count = count % _PATIENCE + 1 if is_stuck else 1
        self._last[task] = place, now, count
        return count == _PATIENCE

    def begin(self, task: Task) -> bool:
        """For a thread that is about to resume. Says whether it does so with its signal blocked."""
        if not (task.signal and task in self._last and self._last[task][2] == _PATIENCE):
            return False
        self._last.pop(task)
        self._masks[task] = task.mask
        task.mask = self._masks[task] | 1 << task.signal.number - 1  # the kernel then queues it again
        return True

    def end(self, task: Task) -> None:
        """At each report of a thread."""
        mask = self._masks.pop(task, None)
        if task.exiting:
            self._last.pop(task, None)
        elif mask is not None:
            task.mask = mask
