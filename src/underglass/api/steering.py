"""The half of Process that runs it, holds it and lets it go."""

import atexit
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Self

from underglass.api.chains import Placed
from underglass.api.handover import ProcessTarget, run_gdb
from underglass.api.outcomes import Exited, Stopped
from underglass.api.points import Patch
from underglass.api.probed import Control, Hold
from underglass.api.program import Module, Program, Result, public_module
from underglass.api.stacks import Stacks
from underglass.errors import ProcessError
from underglass.patch.live import Library
from underglass.patch.patcher import Patcher
from underglass.process.space import Host
from underglass.process.starting import Command
from underglass.process.supervisor import Supervisor
from underglass.process.task import Task
from underglass.snippets.hook import SnippetHook
from underglass.symbols import module as loaded

_NUDGE, _MOST_NUDGES = 0.0005, 4000  # seconds for which threads run on to a better place, and how often


class Steered(Program):
    """Its methods run on the user's threads, and reach the target through the supervisor's."""

    def __init__(self, subject: Command | int, hold: Hold) -> None:
        library = Library()
        super().__init__(library.routines, is_live=True)
        self._control = control = Control(Stacks(self._names.catalog), library)
        self._hold: Hold | None = hold
        self._launched = not isinstance(subject, int)
        self._detached = False
        self._announcing: loaded.Module | None = None
        self._chosen: dict[tuple[loaded.Module | None, int], int] = {}
        self._calling = threading.Lock()
        self._waiters: set[int] = set()  # threads
        self._waiters_lock = threading.Lock()
        self._last_stop: Stopped | None = None
        self._status: int | None = None
        self._supervisor = Supervisor(subject, self._make_target, changed=control.wake)
        atexit.register(self.detach)
        self._await(lambda: control.kept)
        if not control.kept:
            status = self._end().status
            raise ProcessError(
                f"process {self.pid} ended with status {status} while its libraries were being loaded; "
                "check that it runs by itself"
            )

    def _make_target(self, host: Host, tasks: list[Task], attached: bool) -> ProcessTarget:
        hold, self._hold = self._hold, None
        self._thread = threading.current_thread()
        self._placed = Placed(self._place)
        self._target = ProcessTarget(self._control, hold, host, tasks, attached)
        return self._target

    @property
    def pid(self) -> int:
        return self._supervisor.pid

    @property
    def threads(self) -> list[int]:
        """The kernel's ids, the oldest first."""
        return self._ask(lambda: [task.tid for task in self._target.tasks if task.followed])

    def __repr__(self) -> str:
        return f"<Process {self.pid}>"

    # What Program needs

    def _loaded(self) -> Sequence[loaded.Module]:
        loader = self._target.loader
        return sorted(loader.modules, key=lambda each: not each.is_main and each is loader.linker)

    def _patcher(self, module: loaded.Module) -> Patcher | None:
        if self._is_over:
            raise self._gone_error()
        return self._target.patchers.get(module)

    def _place(self, hook: SnippetHook) -> int:
        return self._target.place(hook)

    def _run(self, action: Callable[[], Result]) -> Result:
        def held() -> Result:
            while True:  # an execve may bring another target meanwhile
                target = self._target
                try:
                    self._supervisor.hold(target)
                    if target is self._target:
                        return self._ask(action)
                finally:
                    target.held = False

        return self._ask(action if self._is_serving else held)

    def _choose(self, resolver: int) -> int | None:
        target, module = self._target, self._module_at(resolver)
        is_relocated = target.is_ready if target.loader.is_dynamic else target.has_started
        if (module, resolver) not in self._chosen:
            if not is_relocated or (module is self._announcing and self._is_serving):
                return None
            self._chosen[module, resolver] = self._run(lambda: target.call(resolver))
        return self._chosen[module, resolver]

    def _vdso(self) -> loaded.Module | None:
        return self._ask(lambda: self._target.vdso)

    def _remove(self, patch: Patch) -> None:
        try:
            super()._remove(patch)
        except ProcessError:
            if not self._has_gone():
                raise

    # Working with the supervisor

    @property
    def _is_serving(self) -> bool:
        return threading.current_thread() is self._thread

    @property
    def _is_over(self) -> bool:
        return self._supervisor.finished.is_set()

    def _has_gone(self) -> bool:
        """A process that is ending refuses work a moment before its end is reported."""
        return all(task.exiting for task in self._target.tasks) or self._supervisor.finished.wait(0.1)

    def _gone_error(self) -> ProcessError:
        return ProcessError(f"process {self.pid} has ended or was detached; nothing more can be done to it")

    def _ask(self, action: Callable[[], Result]) -> Result:
        """Run an action on the supervisor's thread, and stop nothing."""

        def checked() -> Result:
            if not self._target.tasks:
                raise self._gone_error()
            return action()

        return self._supervisor.call(checked)

    def _await(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        return self._control.changed.wait_for(lambda: condition() or self._is_over, timeout)

    def _refuse_in_listener(self, what: str) -> None:
        if self._is_serving:
            raise ProcessError(f"{what} cannot be used in an on_module callback; call stop() there instead")

    def _nudge_until(self, attempt: Callable[[], Result | None], tries: int = _MOST_NUDGES) -> Result | None:
        """Let the threads run for moments until an attempt, made while they are held, succeeds."""

        def held() -> Result | None:
            self._target.waiting = None
            if (result := attempt()) is None:
                self._target.waiting = set()
            return result

        for _ in range(tries):
            if (result := self._run(held)) is not None:
                return result
            time.sleep(_NUDGE)
        self._run(lambda: setattr(self._target, "waiting", None))
        return None

    # Running and stopping

    def resume(self) -> None:
        """Let the process run. It stays held if it has made a stop that `wait` has yet to give."""

        def release() -> None:
            if not self._control.stops:
                self._control.kept, self._target.has_started, self._last_stop = False, True, None

        self._ask(release)

    def stop(self) -> Stopped:
        """Hold all threads, and report the first. A `wait` that is in progress gives the same."""
        control = self._control

        def keep() -> bool:
            was_running = not control.kept
            self._target.keep()
            return was_running

        def report(anywhere: bool) -> Stopped | None:
            target = self._target
            task = next((each for each in target.tasks if each.stopped), None)
            if task and (anywhere or not target.is_ours(task.registers.pc) or target.question(task)):
                return target.report(task)
            return None

        was_running = self._run(keep)
        may_move = was_running and not self._is_serving and not self._target.invocation
        stopped = self._nudge_until(partial(report, False), 20) if may_move else None
        stopped = stopped or self._run(partial(report, True))
        if stopped is None:
            raise ProcessError(f"process {self.pid} is waiting for a child of vfork; try again later")
        with self._waiters_lock:
            if self._waiters and not control.stops:
                control.stops.append(stopped)
                control.wake()
        return stopped

    def wait(self, timeout: float | None = None) -> Exited | Stopped:
        """Resume, and give the next stop or the end. By then, all events so far have been delivered.

        Raises what a callback raised, or TimeoutError after `timeout` seconds; the process then runs on.
        """
        self._refuse_in_listener("wait")
        control, waiter = self._control, threading.get_ident()
        try:
            self._waiters.add(waiter)
            self._raise_failure()
            with suppress(ProcessError):
                self.resume()
            if not self._await(lambda: control.stops or control.failure, timeout):
                raise TimeoutError(f"process {self.pid} is still running after {timeout} s")
        finally:
            with self._waiters_lock:
                self._waiters.discard(waiter)
        self._raise_failure()
        if control.stops and not self._is_over:
            control.deliveries.flush()
            self._raise_failure()
            self._last_stop = control.stops.popleft()
            return self._last_stop
        return self._end(timeout)

    def _raise_failure(self) -> None:
        if failure := self._control.failure:
            self._control.failure = None
            raise failure

    def _finish(self) -> None:
        atexit.unregister(self.detach)
        self._control.deliveries.flush(last=True)
        self._target.finish()
        if failure := self._supervisor.failure:
            self._supervisor.failure = None
            raise failure
        if not self._control.deliveries.in_callback:
            self._raise_failure()

    def _end(self, timeout: float | None = None) -> Exited:
        self._finish()
        if self._status is None:
            self._status = self._supervisor.status
        if self._status is None and not self._launched:
            raise ProcessError(f"process {self.pid} was detached, so its end cannot be seen")
        deadline = None if timeout is None else time.monotonic() + timeout
        while self._status is None:
            pid, status = os.waitpid(self.pid, 0 if deadline is None else os.WNOHANG)
            if pid:
                self._status = status
            elif deadline is not None and time.monotonic() > deadline:
                raise TimeoutError(f"process {self.pid} is still running after {timeout} s")
            else:
                time.sleep(0.005)
        return Exited(os.waitstatus_to_exitcode(self._status))

    def on_module(self, callback: Callable[[Module], object]) -> None:
        """Call `callback(module)` for each module: now for those that are loaded, later for the others.

        A later one is announced, with all threads held, before it is relocated. The callback can then look
        its functions up and insert snippets, but not call functions. `wait` raises what it raises.
        """

        def announce(module: loaded.Module, is_new: bool = True) -> None:
            self._announcing = module if is_new else None
            try:
                callback(public_module(module))
            finally:
                self._announcing = None

        def listen() -> None:
            for module in self._loaded():
                announce(module, is_new=False)
            self._control.listeners.append(announce)

        self._run(listen)

    # Letting go

    def detach(self, keep_patches: bool = False) -> None:
        """Restore the process's code and leave it running. Doing so again has no effect.

        With `keep_patches` its snippets and replacements stay for good, without their events and stops.
        """
        self._refuse_in_listener("detach")
        self._control.deliveries.flush()  # while callbacks can still use the process
        self._target.keeps_patches, self._detached = keep_patches, True
        self._supervisor.detach()
        self._finish()

    def kill(self) -> Exited:
        """End the process with SIGKILL."""
        self._refuse_in_listener("kill")
        self._control.deliveries.flush()
        if self._supervisor.status is None and self._status is None and (self._launched or not self._is_over):
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self._await(lambda: False)
        return self._end()

    def hand_to_gdb(self, *arguments: str) -> int:
        """Detach, and run gdb on the process with these extra arguments. Gives gdb's exit status.

        gdb finds the program's own code, and the thread of the last stop at its point, with its own
        registers. When gdb leaves, the process runs on.
        """
        import shutil

        self._refuse_in_listener("hand_to_gdb")
        if not (gdb := shutil.which("gdb")):
            raise ProcessError("there is no gdb on PATH; install it")

        def prepare() -> None:
            self._target.keep()
            self._target.prepare_for_debugger()

        self._run(prepare)
        self.detach()
        return run_gdb(gdb, self.pid, self._last_stop.thread if self._last_stop else self.pid, arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._launched and not self._detached:
            self.kill()
        else:
            self.detach()
