from collections.abc import Callable

_Three = tuple[int, int, int]

def read_body(
    text: str,
    context: bytes,
    entries: bytearray,
    names: dict[str, int],
    aliases: dict[int, int],
    layout: tuple[int, int, int, int, bytes, bool],
    /,
) -> tuple[list[tuple[int, int, int, tuple[int, ...]]], bytes]:
    """Adds to `entries`, `names` and `aliases`. Raises ValueError(a line's number from 0, the cause).

    Gives each function's name, file, object and own costs, and the context for the next text.
    """

def add_entries(sums: bytearray, index: bytearray, more: bytearray, numbers: bytes, width: int, /) -> None:
    """`numbers` is an array that gives, for each name's number in `more`, its number in `sums`."""

def unpack_entries(
    entries: bytearray,
    width: int,
    take: Callable[[_Three, _Three, tuple[_Three, _Three] | None, tuple[int, ...]], None],
    /,
) -> None:
    """`take` gets the function, the position, a call's callee and target, and the figures."""
