"""What `trace`, `scope` and `leaks` do with the signals that would end or stop them."""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from underglass.cli.status import ENDING_SIGNALS, JOB_STOPS, stop_as
from underglass.linux.signals import SI_KERNEL


class Watcher(Protocol):
    @property
    def pid(self) -> int: ...

    @property
    def status(self) -> int | None: ...

    def when_stopped(self, hear: Callable[[int], None]) -> None: ...

    def detach(self) -> None: ...


def hold() -> None:
    """Before an attach, so that the threads which it starts leave these signals to `pass_on`."""
    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING_SIGNALS)


def pass_on(watcher: Watcher, attached: bool, interrupted: Callable[[], None] = lambda: None) -> None:
    """From now on, such a signal detaches from a process that was attached to.

    `interrupted` hears of each SIGINT while a program that we started runs.
    """
    hold()
    if not attached:
        signal.pthread_sigmask(signal.SIG_BLOCK, JOB_STOPS)
        watcher.when_stopped(stop_as)
    threading.Thread(target=_take_signals, args=(watcher, attached, interrupted), daemon=True).start()


def _take_signals(watcher: Watcher, attached: bool, interrupted: Callable[[], None]) -> None:
    """A program that we started decides for itself. The terminal's signals reach it without our help."""
    while True:
        received = signal.sigwaitinfo(ENDING_SIGNALS)
        if attached or watcher.status is not None:
            watcher.detach()
            continue
        if received.si_signo == signal.SIGINT:
            interrupted()
        if received.si_code != SI_KERNEL:
            with suppress(ProcessLookupError):
                os.kill(watcher.pid, received.si_signo)
