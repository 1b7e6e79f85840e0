"""A line on the terminal while long work goes on. Only the commands turn it on."""

import os
import time

_PATIENCE = 1.5  # seconds of unbroken work before it shows
_TICK = 0.25
_ERASE = "\r\x1b[K"


class Progress:
    """Work is under way inside `with progress.doing(...)`, and in the short gaps between such blocks."""

    def __init__(self) -> None:
        self.is_wanted = False
        self._what = ""
        self._depth = 0
        self._since = self._last = 0.0
        self._is_shown = False
        self._ticker = 0  # the process that has the thread

    def doing(self, what: str) -> "Progress":
        self._what = what
        return self

    def __enter__(self) -> None:
        if not self.is_wanted:
            return
        if not self._is_busy():
            self._since = time.monotonic()
        self._depth += 1
        if self._ticker != os.getpid():
            from threading import Thread

            self._ticker = os.getpid()
            Thread(target=self._tick, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        if self.is_wanted:
            self._depth, self._last = self._depth - 1, time.monotonic()

    def _is_busy(self) -> bool:
        return self._depth > 0 or time.monotonic() < self._last + _TICK / 8

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK)
            if self._is_busy() and (spent := time.monotonic() - self._since) > _PATIENCE:
                self._is_shown = True
                _write(f"{_ERASE}underglass: {self._what}, {spent:.0f} s\r")
            else:
                self.erase()

    def erase(self) -> None:
        """Before anything else is written there."""
        if self._is_shown:
            self._is_shown, self._last = False, 0.0
            _write(_ERASE)


def _write(text: str) -> None:
    try:  # noqa: SIM105, as contextlib is slow to import
        os.write(2, os.fsencode(text))
    except OSError:
        pass


progress = Progress()
