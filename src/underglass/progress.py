"""A line on the terminal while long work goes on. Only the commands turn it on."""

import os
import time
from _thread import allocate_lock, start_new_thread

_PATIENCE = 1.5  # seconds of unbroken work before it shows
_TICK = 0.25
_LONGEST_GAP = 0.03
_ERASE = "\x1b[K"
_IN_PLACE = "\x1b7\x1b[?7l{}\x1b[?7h\x1b8"  # the line does not wrap, and the cursor stays where it was


class Progress:
    """Work is under way inside `with progress.doing(...)`, and in the short gaps between such blocks.

    In a gap the program runs, and may write to the same terminal. So the line shows only within a block.
    """

    def __init__(self) -> None:
        self.is_wanted = False
        self._what = ""
        self._depth = 0
        self._since = self._last = 0.0
        self._is_shown = False
        self._ticker = 0  # the process that has the thread
        self._lock = allocate_lock()

    def doing(self, what: str) -> "Progress":
        self._what = what
        return self

    def __enter__(self) -> None:
        if not self.is_wanted:
            return
        if self._ticker != os.getpid():
            self._ticker, self._lock = os.getpid(), allocate_lock()
            start_new_thread(self._tick, ())
        if not self._depth and time.monotonic() > self._last + _LONGEST_GAP:
            self._since = time.monotonic()
        self._depth += 1
        self._draw()

    def __exit__(self, *_: object) -> None:
        if self.is_wanted:
            self._depth, self._last = self._depth - 1, time.monotonic()
            if not self._depth:
                self.erase()

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            self._draw()

    def _draw(self) -> None:
        with self._lock:
            if self._depth and (spent := time.monotonic() - self._since) > _PATIENCE:
                self._is_shown = True
                _write(_IN_PLACE.format(f"underglass: {self._what}, {spent:.0f} s"))

    def erase(self) -> None:
        """Before anything else is written there."""
        with self._lock:
            if self._is_shown:
                self._is_shown = False
                _write(_ERASE)


def _write(text: str) -> None:
    try:  # noqa: SIM105, as contextlib is slow to import
        os.write(2, os.fsencode(text))
    except OSError:
        pass


progress = Progress()
