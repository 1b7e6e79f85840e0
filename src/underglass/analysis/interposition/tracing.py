"""The two mechanisms that work through ptrace."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from underglass.analysis.interposition.hooks import Hooks, Via
from underglass.analysis.interposition.inbox import Batch, Inbox
from underglass.analysis.interposition.target import Installation, InterposedTarget
from underglass.errors import UnderglassError, warn
from underglass.linux import proc
from underglass.patch.live import Library
from underglass.process.starting import Command
from underglass.process.supervisor import Supervisor


class Tracing:
    def __init__(self, subject: Command | int, hooks: Hooks, via: Via, inbox: Inbox) -> None:
        self._inbox = inbox
        self._bell = threading.Event()
        self._installation = Installation(hooks, via, inbox, self._bell.set, Library(), found=set())
        self._supervisors: list[Supervisor] = []
        self._supervisor = self._supervise(subject)
        self._spent_reentries = 0
        self.pid = self._supervisor.pid

    def _supervise(self, subject: Command | int) -> Supervisor:
        """Each has a thread, and so a library, of its own."""
        installation = self._installation._replace(library=Library())
        make_target = partial(installation.hooks.target or InterposedTarget, installation)
        self._supervisors.append(Supervisor(subject, make_target, follow=True, changed=self._bell.set))
        return self._supervisors[-1]

    def attach_to_descendants(self) -> None:
        """Those that the process had already, such as a server's workers."""
        waiting = [self.pid]
        while waiting:
            with suppress(ProcessLookupError):
                waiting += filter(self._attach, proc.children(waiting.pop()))

    def _attach(self, pid: int) -> bool:
        """Whether its own children are wanted."""
        try:
            status = proc.fields(pid)
            is_followed = int(status["TracerPid"]) in proc.threads(os.getpid())
            if pid == os.getpid() or is_followed or status["State"].startswith("Z"):
                return False
            self._supervise(pid)
        except (UnderglassError, OSError) as error:
            if os.path.exists(f"/proc/{pid}"):
                warn(f"process {pid} goes on unwatched: {error}")
        return True

    @property
    def status(self) -> int | None:
        status = self._supervisor.status
        return None if status is None else os.waitstatus_to_exitcode(status)

    @property
    def missing(self) -> list[str]:
        return [name for name in self._installation.hooks.functions if name not in self._installation.found]

    @property
    def missed_calls(self) -> int:
        return self._spent_reentries + sum(ring.header.reentries for ring in self._inbox.rings)

    def when_stopped(self, hear: Callable[[int], None]) -> None:
        self._supervisor.stopped = hear

    def is_over(self) -> bool:
        finished = [each for each in self._supervisors if each.finished.is_set()]
        for failure in filter(None, (each.failure for each in finished)):
            raise failure
        return len(finished) == len(self._supervisors)

    def serve(self, messages: Batch) -> None:
        for ring in [ring for ring in self._inbox.rings.copy() if ring.retired and ring.is_empty]:
            self._spent_reentries += ring.header.reentries
            self._inbox.rings.remove(ring)
            ring.discard()

    def nap(self, seconds: float) -> None:
        self._bell.wait(seconds)
        self._bell.clear()

    def detach(self) -> None:
        with ExitStack() as steps:
            for supervisor in self._supervisors:
                steps.callback(supervisor.detach)
