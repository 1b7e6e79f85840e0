"""One run with hooks in place, by any of the three mechanisms."""

from collections.abc import Callable, Iterator
from typing import Protocol

from underglass.analysis.interposition.hooks import MECHANISMS, Hooks, Via
from underglass.analysis.interposition.inbox import Batch as Batch
from underglass.analysis.interposition.inbox import Inbox
from underglass.analysis.interposition.inbox import Message as Message
from underglass.errors import InputError
from underglass.process.starting import Command as Command

_SHORTEST_NAP, _LONGEST_NAP = 0.001, 0.02  # seconds
# In messages. A larger batch costs less for each, but keeps whatever shares our core waiting for longer.
_GOOD_BATCH = 500
_BUSY = 5000  # a batch with this many is followed by the next at once


class Mechanism(Protocol):
    pid: int

    @property
    def status(self) -> int | None:
        """The program's exit status, or minus the signal that killed it. None while it runs."""

    @property
    def missing(self) -> list[str]:
        """The hooks for which no place has been found, as far as that is known."""

    @property
    def missed_calls(self) -> int:
        """How often ug_enter has refused a thread that was being served."""

    def when_stopped(self, hear: Callable[[int], None]) -> None:
        """Have a function called with each signal that stops the program."""

    def detach(self) -> None:
        """Leave the processes running. Any thread may call this."""

    def is_over(self) -> bool:
        """Whether nothing more will be sent."""

    def serve(self, messages: Batch) -> None:
        """Do the mechanism's own part for a batch."""

    def nap(self, seconds: float) -> None:
        """A thread that waits for the reader cuts this short."""


class Interposer:
    """The subject and its new descendants run from the moment that this is made.

    With `whole_tree`, the descendants that a running process has already are attached to as well.
    """

    def __init__(self, subject: Command | int, hooks: Hooks, via: Via, whole_tree: bool = False) -> None:
        check(subject, via)
        self._inbox = Inbox()
        self.mechanism: Mechanism
        if via == "preload" and isinstance(subject, Command):
            from underglass.analysis.interposition.preloading import Preloading

            self.mechanism = Preloading(subject, hooks, self._inbox)
        else:
            from underglass.analysis.interposition.tracing import Tracing

            self.mechanism = Tracing(subject, hooks, via, self._inbox)
            if whole_tree and isinstance(subject, int):
                self.mechanism.attach_to_descendants()

    def batches(self) -> Iterator[Batch]:
        """Until the last process ends or is detached. One comes at least 50 times a second, if only empty.

        A thread waits when its ring is full, and in ug_catch_up until the next batch is asked for.
        """
        nap, is_over = _SHORTEST_NAP, False
        while not is_over:
            is_over = self.mechanism.is_over()
            with self._inbox.batch() as messages:
                self.mechanism.serve(messages)
                yield messages
            nap = max(min(nap * _GOOD_BATCH / (len(messages) + 1), 2 * nap, _LONGEST_NAP), _SHORTEST_NAP)
            if len(messages) < _BUSY and not is_over:
                self.mechanism.nap(nap)


def check(subject: Command | int, via: str) -> None:
    if via not in MECHANISMS:
        raise InputError(f"there is no mechanism {via!r}; choose one of {', '.join(MECHANISMS)}")
    if via == "preload" and isinstance(subject, int):
        raise InputError("a library cannot be preloaded into a running process; use got or patch")
