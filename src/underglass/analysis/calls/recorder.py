"""Runs a recording: of one command, or of processes that are running."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from underglass.analysis.calls.recording import RecordedTarget, Recording
from underglass.patch.live import Library
from underglass.process.starting import Command as Command
from underglass.process.supervisor import Supervisor


class Recorder:
    """The subjects run from the moment that it is made, for as long as its output is read."""

    def __init__(self, subjects: Sequence[Command | int], recording: Recording, follow: bool) -> None:
        self._journal = recording.journal
        self._supervisors: list[Supervisor] = []
        try:
            for subject in subjects:
                make_target = partial(RecordedTarget, recording, Library())
                self._supervisors.append(Supervisor(subject, make_target, follow, self._journal.wake))
        except BaseException:
            self.detach()
            raise

    @property
    def pid(self) -> int:
        return self._supervisors[0].pid

    @property
    def status(self) -> int | None:
        """The first subject's exit status, or minus the signal that killed it. None if it runs on."""
        status = self._supervisors[0].status
        return None if status is None else os.waitstatus_to_exitcode(status)

    def when_stopped(self, hear: Callable[[int], None]) -> None:
        """Have a function called, on another thread, with each signal that stops the first subject."""
        self._supervisors[0].stopped = hear

    def output(self) -> Iterator[bytes]:
        yield from self._journal.read(lambda: all(each.finished.is_set() for each in self._supervisors))
        for supervisor in self._supervisors:
            if supervisor.failure:
                raise supervisor.failure

    def detach(self) -> None:
        """Leave the processes running, with their own code. Any thread may call this."""
        self._journal.close()
        for supervisor in self._supervisors:
            supervisor.detach()
