"""Runs functions on a thread that spends its time waiting for tracees."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from underglass.linux import _native
from underglass.process.bell import Bell

Result = TypeVar("Result")
_RETRY_SECONDS = 0.002


class Errands:
    def __init__(self, thread: threading.Thread, finished: threading.Event) -> None:
        self._thread = thread
        self._finished = finished
        self.waiting: deque[Callable[[], None]] = deque()
        _native.allow_waking()

    def serve(self) -> None:
        while self.waiting:
            self.waiting.popleft()()

    def run(self, function: Callable[[], Result]) -> Result:
        """Any thread may call this. Raises ProcessLookupError if the serving thread has ended."""
        if threading.current_thread() is self._thread:
            return function()
        bell, taken = Bell(), False
        results: list[Result] = []
        errors: list[BaseException] = []

        def errand() -> None:
            nonlocal taken
            taken = True
            try:
                results.append(function())
            except BaseException as error:
                errors.append(error)
            finally:
                bell.ring()

        self.waiting.append(errand)
        while not (taken or self._finished.is_set()):  # a signal just before the wait is lost
            with suppress(ProcessLookupError):
                _native.tgkill(os.getpid(), self._thread.native_id or 0, _native.WAKE_SIGNAL)
            bell.wait_for(lambda: taken, _RETRY_SECONDS)
        if taken:
            bell.wait_for(lambda: results or errors)
        if not results:
            raise errors[0] if errors else ProcessLookupError
        return results[0]
