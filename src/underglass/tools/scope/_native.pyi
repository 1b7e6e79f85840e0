from collections.abc import Callable
from typing import TypeAlias, TypeVar

_Process = TypeVar("_Process")

# A str is JSON already. Bytes become a string, and a float has three decimals.
_Piece: TypeAlias = str | bytes | int | float | tuple[_Piece, ...]

class Lines:
    def add(self, *pieces: _Piece) -> None: ...
    def add_event(
        self, start: str, middle: str, time: int, channel: int, type: str, source: str, /, *data: _Piece
    ) -> None:
        """`start` is the line up to its id, and `middle` the members that tell of the process."""

    def take(self) -> bytes: ...

class Counted:
    reads: int
    bytes_read: int
    writes: int
    bytes_written: int
    has_ended: bool  # a read has given nothing

def dispatch(
    messages: list[tuple[int, int, int, int, int, int, bytes]],
    processes: dict[int, _Process],
    handlers: dict[int, Callable[[_Process, int, int, int, int, bytes], None]],
    otherwise: Callable[[int, int, int, int, int, int, bytes], None],
    /,
) -> None:
    """A transfer is counted in one of its process's `descriptors`, and given to any `listen` of that."""
