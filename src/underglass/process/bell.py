"""Waiting that Ctrl-C can interrupt at any moment.

A KeyboardInterrupt inside threading.Condition can leave its lock held, or have it released twice.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue


class Bell:
    """Change what a condition reads, then `ring`. Any thread may do either."""

    def __init__(self) -> None:
        self._sleepers: set[SimpleQueue[None]] = set()

    def ring(self) -> None:
        for sleeper in self._sleepers.copy():
            sleeper.put(None)

    def wait_for(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """False if `timeout` seconds pass first."""
        deadline = None if timeout is None else time.monotonic() + timeout
        sleeper: SimpleQueue[None] = SimpleQueue()
        try:
            self._sleepers.add(sleeper)
            while not condition():
                left = None if deadline is None else deadline - time.monotonic()
                if left is not None and left <= 0:
                    return False
                with suppress(Empty):
                    sleeper.get(timeout=left)
            return True
        finally:
            self._sleepers.discard(sleeper)
