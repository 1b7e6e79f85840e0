"""The thread that holds processes under ptrace, and hands their stops to their targets.

The kernel ties a tracee to one thread, and a tracee needs prompt service whatever the user's code is doing.
So all work on a target happens here, and other threads ask for it through `call`.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import TypeVar

from underglass.errors import ProcessError, UnderglassError, warn
from underglass.linux import _native, ptrace
from underglass.linux.proc import Memory
from underglass.process import programs, respite, starting
from underglass.process.errands import Errands
from underglass.process.space import Host, Space
from underglass.process.starting import Command
from underglass.process.target import Target
from underglass.process.task import Task, Tasks
from underglass.runtime.layouts import ASK_SIGNAL
from underglass.x86.registers import SYSTEM_CALLS

Result = TypeVar("Result")
MakeTarget = Callable[[Host, list[Task], bool], Target]

_CLONE_VM, _CLONE_THREAD = 0x100, 0x10000
_BIRTHS = (ptrace.EVENT_FORK, ptrace.EVENT_VFORK, ptrace.EVENT_CLONE)
_DETACH_ATTEMPTS = 60


class Supervisor:
    """Starts a command, or attaches to a pid. It ends when no task is left.

    `make_target` is called at the start and after each execve. With `follow`, children get targets too.
    `changed` is called, on the supervisor's thread, when it ends.
    """

    def __init__(
        self,
        subject: Command | int,
        make_target: MakeTarget,
        follow: bool = False,
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        self.tasks = Tasks()
        self.pid = 0
        self.status: int | None = None  # of the first process, as wait(2) gives it
        self.failure: BaseException | None = None
        self.stopped: Callable[[int], None] = lambda number: None  # hears of a signal that stops that process
        self.finished = threading.Event()
        self._make_target = make_target
        self._follow = follow
        self._changed = changed
        self._launched = not isinstance(subject, int)
        self._targets: dict[Task, Target] = {}
        self._parked: dict[Task, None] = {}  # stopped, and dealt with
        self._failed: dict[Target, Exception] = {}  # to be released
        self._respites = respite.Respites()
        self._started = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(subject,), name="underglass", daemon=True)
        self._errands = Errands(self._thread, self.finished)
        try:
            self._thread.start()
            self._started.wait()
        except KeyboardInterrupt:  # The caller will never have us, so it could not undo an attach.
            if self._thread.ident and not self._launched:
                self._started.wait()
                self.detach()
            raise
        if self.failure and not self.pid:
            self._thread.join()
            raise self.failure

    def call(self, function: Callable[[], Result]) -> Result:
        """Run a function on the supervisor's thread. Raises ProcessError once that has ended."""
        try:
            return self._errands.run(function)
        except ProcessLookupError:
            raise ProcessError(
                f"process {self.pid} has ended or was detached; nothing more can be done to it"
            ) from None

    def detach(self) -> None:
        """Restore every process's code and leave it running. Any thread may call this, at any time."""
        try:
            self.call(self._release_all)
        except ProcessError:
            if not self.finished.wait(1):
                raise
        if threading.current_thread() is not self._thread:
            self._thread.join()

    @property
    def targets(self) -> list[Target]:
        return list(dict.fromkeys(self._targets.values()))

    # The rest runs on the supervisor's thread.

    def _run(self, subject: Command | int) -> None:
        blocked = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {_native.WAKE_SIGNAL})
        try:
            self._start(subject, sum(1 << number - 1 for number in blocked))
            self._started.set()
            while self.tasks.by_id:
                self._resume_parked()
                if not (self._errands.waiting or self.tasks.reports):
                    self.tasks.collect()
                self._take_reports()
                while self._failed:
                    self._give_up(*self._failed.popitem())
                self._errands.serve()
        except BaseException as error:
            self.failure = error
            self._release_all()
        finally:
            self.finished.set()
            self._started.set()
            self._changed()

    def _start(self, subject: Command | int, mask: int) -> None:
        if isinstance(subject, int):
            tasks = starting.attach(self.tasks, subject)
            self._adopt(tasks, attached=True)
        else:
            tasks = [starting.launch(self.tasks, subject, mask)]
            try:
                self.tasks.run_to_stop(tasks[0], ptrace.SYSCALL)
                self._adopt(tasks, attached=False)
            except BaseException:
                os.kill(tasks[0].pid, signal.SIGKILL)  # it has run nothing yet
                raise
        self.pid = tasks[0].pid

    def _adopt(self, tasks: list[Task], attached: bool) -> None:
        target = self._make_target(self, list(tasks), attached)
        for task in tasks:
            self._targets[task] = target
            self._parked[task] = None
            target.interrupted(task)
        target.on_start()

    def pause(self, space: Space) -> None:
        running = [task for task in space.tasks if not (task.stopped or task.exiting or task.in_vfork)]
        for task in running:
            try:
                # One that has stopped would keep the request, and stop again before it had taken a step.
                if not task.has_unread_stop():
                    task.interrupt()
            except ProcessLookupError:
                continue  # its end is about to be reported
        self.tasks.wait_until_stopped(running)
        # A child's records must be taken from the parent's before those change.
        for task in [task for task in self.tasks.reports if task.event in _BIRTHS]:
            self.tasks.reports.remove(task)
            self._take(task)

    def parked_in(self, space: Space) -> Iterator[Task]:
        return (task for task in self._parked if self._targets.get(task) is space)

    def hold(self, target: Target) -> None:
        """Stop all threads where they can be moved and put to work, until `target.held` is cleared."""
        target.held = True
        while True:
            self.pause(target)
            self._take_reports()
            unsettled = [
                task
                for task in target.tasks
                if not task.in_vfork and (task.inside_system_call or task.owes_stop or not task.stopped)
            ]
            if not unsettled:
                return
            for task in unsettled:
                if task.stopped:
                    self._resume(task, interrupt=True)

    def _take_reports(self) -> None:
        while self.tasks.reports:
            self._take(self.tasks.reports.popleft())

    def _take(self, task: Task) -> None:
        try:
            self._respites.end(task)
            if task.exiting:
                self._on_end(task)
                return
            self._parked[task] = None
            task.inside_system_call = task.event not in (0, ptrace.EVENT_STOP)
            target = self._targets[task]
            if task.event in _BIRTHS:
                self._on_birth(task, target)
            elif task.event == ptrace.EVENT_EXEC:
                self._on_exec(task, target)
            elif task.event == ptrace.EVENT_VFORK_DONE:
                target.on_wake(task)
            elif task.event == ptrace.EVENT_STOP:
                target.interrupted(task)
                if task.in_group_stop and task.tid == self.pid and not task.was_listening:
                    self.stopped(task.stop_signal)
            elif task.stop_signal == ptrace.SYSCALL_STOP:
                call = ptrace.system_call(task.tid)
                task.inside_system_call = call.entering
                target.on_system_call(task, call)
                if task.owes_stop:
                    task.interrupt()
            else:
                target.signalled(task)
                if task.signal and not self._respites.grant(task, task.signal):
                    target.on_signal(task, task.signal)
        except ProcessLookupError:
            return  # killed meanwhile; its end is about to be reported
        except (UnderglassError, OSError) as error:
            self._failed.setdefault(self._targets[task], error)

    def _resume_parked(self) -> None:
        for task in [task for task in self._parked if self._targets[task].may_run(task)]:
            self._resume(task)

    def _resume(self, task: Task, interrupt: bool = False) -> None:
        del self._parked[task]
        if not task.stopped or task in self.tasks.reports:
            return
        task.in_vfork = task.event == ptrace.EVENT_VFORK
        how = ptrace.SYSCALL if self._targets[task].wants_system_calls else ptrace.CONT
        try:
            if task.owed_signal:
                task.owed_signal = False
                _native.tgkill(task.pid, task.tid, ASK_SIGNAL)
            if self._respites.begin(task):
                how = ptrace.SYSCALL
                threading.Timer(respite.SECONDS, self._interrupt_later, [task]).start()
            if interrupt:
                task.interrupt()
            task.restart(ptrace.LISTEN if task.in_group_stop else how)
        except ProcessLookupError:
            task.stopped = False

    def _interrupt_later(self, task: Task) -> None:
        """On a timer's thread."""
        with suppress(ProcessError):
            self.call(lambda: None if task.stopped or task.exiting else task.interrupt())

    def _on_birth(self, parent: Task, target: Target) -> None:
        tid, flags = ptrace.event_message(parent.tid), _clone_flags(parent, target.memory)
        child = self.tasks.by_id[tid] = Task(tid, parent.pid if flags & _CLONE_THREAD else tid)
        child.followed = parent.followed and (self._follow or child.pid == parent.pid)
        if tid in self.tasks.strangers:
            self.tasks.take(child, self.tasks.strangers.pop(tid))
        self.tasks.wait_until_stopped([child])
        if child.exiting:
            return
        self.tasks.reports.remove(child)
        if flags & _CLONE_VM:
            self._targets[child], self._parked[child] = target, None
            target.add(child)
        elif child.followed:
            try:
                self._targets[child], self._parked[child] = target.fork(child), None
            except ProcessLookupError:
                return
            except (UnderglassError, OSError) as error:
                _warn_unwatched(child.pid, error)
                child.followed = False
        if child not in self._targets:
            # Where we may not open its memory, it runs on with hooks that are turned off.
            with suppress(PermissionError), closing(Memory(tid)) as memory:
                target.abandon(child, memory)
            self._let_go(child)
        if child.followed:
            target.on_birth(parent, child)

    def _on_exec(self, task: Task, former: Target) -> None:
        siblings = [each for each, its in self._targets.items() if each.pid == task.pid and its is former]
        for sibling in siblings:
            self._leave(sibling)
            del self._targets[sibling]
        task.deferred = None
        task.inside_system_call = False
        if task.followed:
            former.on_exec(task)
            try:
                program = programs.executable(task.tid)
                if lost := programs.privileges_lost(f"/proc/{task.tid}/exe", program.path):
                    warn(lost)
                self.tasks.run_to_stop(task, ptrace.SYSCALL)
                self._adopt([task], attached=False)
                return
            except ProcessLookupError:
                raise
            except (UnderglassError, OSError) as error:
                if task in self._targets:
                    raise
                _warn_unwatched(task.pid, error)
        self._let_go(task)
        self._await_own_child()

    def _give_up(self, target: Target, error: Exception) -> None:
        if target.tasks:
            _warn_unwatched(target.pid, error)
            self._release(target)
            self._await_own_child()

    def _await_own_child(self) -> None:
        """The end of the program that we started is reported even after a detach."""
        if self._launched and self.status is None:
            self.tasks.by_id.setdefault(self.pid, Task(self.pid, self.pid))

    def _on_end(self, task: Task) -> None:
        self._leave(task)
        if os.WIFSTOPPED(task.status):
            return
        if self.tasks.by_id.get(task.tid) is task:
            del self.tasks.by_id[task.tid]
        if task.pid == self.pid and not self.status and (task.tid == self.pid or not self._launched):
            self.status = task.status
        if (target := self._targets.pop(task, None)) and task.followed:
            target.on_exit(task, task.status)

    def _leave(self, task: Task) -> None:
        self._parked.pop(task, None)
        target = self._targets.get(task)
        if target and task in target.tasks:
            with suppress(ProcessLookupError):  # the address space may have gone, and our tables with it
                target.remove(task)
            if not target.tasks:
                target.close()

    def _let_go(self, task: Task) -> None:
        self.tasks.by_id.pop(task.tid, None)
        self._targets.pop(task, None)
        self._parked.pop(task, None)
        if task.stopped:  # one that is asleep in vfork is freed when this thread ends
            with suppress(ProcessLookupError):
                task.restart(ptrace.DETACH)

    def _release_all(self) -> None:
        while live := [target for target in self.targets if target.tasks]:
            self._release(live[0])
        self.tasks.by_id.clear()

    def _release(self, target: Target) -> None:
        try:
            self.hold(target)
            if target.tasks:
                target.restore()
            for attempt in range(_DETACH_ATTEMPTS):
                busy = [task for task in target.tasks if task.stopped and target.needs_controller(task)]
                if not busy:
                    break
                for task in busy:
                    self._resume(task)
                time.sleep(0.001 * (attempt + 1))  # on a busy machine, a thread waits long for its turn
                self.hold(target)
            for task in target.tasks:
                if task.stopped:
                    target.lose_sight_of(task)
                if task.deferred:  # it is blocked until the hook has ended
                    _native.tgkill(task.pid, task.tid, task.deferred[0].number)
            if target.tasks:  # it may have ended, or run another program, while it was being stopped
                target.on_release()
        except ProcessLookupError:
            pass  # it was killed meanwhile
        if target.tasks:
            for task in target.tasks:
                self._let_go(task)
            target.tasks.clear()
            target.close()


def _warn_unwatched(pid: int, error: Exception) -> None:
    cause = "it is not dumpable; run as root" if isinstance(error, PermissionError) else error
    warn(f"process {pid} goes on unwatched: {cause}")


def _clone_flags(parent: Task, memory: Memory) -> int:
    number, first = parent.registers.system_call, parent.registers.system_call_argument(0)
    if number == SYSTEM_CALLS["clone3"]:
        return memory.read_word(first)
    return {SYSTEM_CALLS["fork"]: 0, SYSTEM_CALLS["vfork"]: _CLONE_VM}.get(number or 0, first)
