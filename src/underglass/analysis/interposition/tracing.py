"""The two mechanisms that work through ptrace."""

import os
import threading
from collections.abc import Callable
from functools import partial

from underglass.analysis.interposition.hooks import Hooks, Via
from underglass.analysis.interposition.inbox import Batch, Inbox
from underglass.analysis.interposition.target import Installation, InterposedTarget
from underglass.patch.live import Library
from underglass.process.starting import Command
from underglass.process.supervisor import Supervisor


class Tracing:
    def __init__(self, subject: Command | int, hooks: Hooks, via: Via, inbox: Inbox) -> None:
        self._inbox = inbox
        self._bell = threading.Event()
        self._installation = Installation(hooks, via, inbox, self._bell.set, Library(), set())
        make_target = partial(hooks.target or InterposedTarget, self._installation)
        self._supervisor = Supervisor(subject, make_target, follow=True, changed=self._bell.set)
        self._spent_reentries = 0
        self.pid = self._supervisor.pid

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
        if self._supervisor.finished.is_set() and self._supervisor.failure:
            raise self._supervisor.failure
        return self._supervisor.finished.is_set()

    def serve(self, messages: Batch) -> None:
        for ring in [ring for ring in self._inbox.rings.copy() if ring.retired and ring.is_empty]:
            self._spent_reentries += ring.header.reentries
            self._inbox.rings.remove(ring)
            ring.discard()

    def nap(self, seconds: float) -> None:
        self._bell.wait(seconds)
        self._bell.clear()

    def detach(self) -> None:
        self._supervisor.detach()
