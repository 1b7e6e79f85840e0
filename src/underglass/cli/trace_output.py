"""Where `underglass trace` writes."""

import os
import select
import stat

from underglass.errors import InputError

_STANDARD_ERROR = 2


class Output:
    """A file keeps its contents until there is a trace to replace them."""

    def __init__(self, paths: list[str]) -> None:
        self.name = paths[-1] if paths else "standard error"
        self._is_ours = bool(paths)
        try:
            self._descriptor = (
                os.open(self.name, os.O_WRONLY | os.O_CREAT, 0o666) if paths else _STANDARD_ERROR
            )
            os.fstat(self._descriptor)
        except OSError as error:
            raise InputError(f"{self.name}: {error.strerror}; give -o a file that can be written") from None

    def empty(self) -> None:
        if self._is_ours and stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            os.ftruncate(self._descriptor, 0)

    def write(self, piece: bytes) -> None:
        rest = memoryview(piece)
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:  # the program shares standard error, and may have set O_NONBLOCK on it
                select.select([], [self._descriptor], [])
            except BrokenPipeError:
                raise
            except OSError as error:
                raise InputError(
                    f"{self.name}: {error.strerror}, so the trace is cut short; use -o elsewhere"
                ) from None
