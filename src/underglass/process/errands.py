"""Runs functions on a thread that spends its time waiting for tracees."""

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from underglass.linux import _native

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
        taken, done = threading.Event(), threading.Event()
        results: list[Result] = []
        errors: list[Exception] = []

        def errand() -> None:
            taken.set()
            try:
                results.append(function())
            except Exception as error:
                errors.append(error)
            finally:
                done.set()

        self.waiting.append(errand)
        while not (taken.is_set() or self._finished.is_set()):  # a signal just before the wait is lost
            with suppress(ProcessLookupError):
                _native.tgkill(os.getpid(), self._thread.native_id or 0, _native.WAKE_SIGNAL)
            taken.wait(_RETRY_SECONDS)
        if taken.is_set():
            done.wait()
        if not results:
            raise errors[0] if errors else ProcessLookupError
        return results[0]
