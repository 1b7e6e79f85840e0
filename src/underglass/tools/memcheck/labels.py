"""The ranges of memory that a program has named with CREATE_BLOCK."""

from struct import Struct
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from underglass import GuestProcess

_ARGUMENTS = Struct("<3Q")


class Label(NamedTuple):
    address: int
    size: int
    text: str
    stack: int  # an id


class Labels:
    """Those of one process, by their handles."""

    def __init__(self) -> None:
        self._labels: dict[int, Label] = {}
        self._next = 0

    def copy(self) -> "Labels":
        other = Labels()
        other._labels, other._next = dict(self._labels), self._next
        return other

    def add(self, process: "GuestProcess", arguments: int, stack: int) -> int:
        """`arguments` is the address of the request's."""
        address, size, text = _ARGUMENTS.unpack(process.read(arguments, _ARGUMENTS.size))
        handle, self._next = self._next, self._next + 1
        self._labels[handle] = Label(address, size, (text and process.read_string(text)) or "block", stack)
        return handle

    def remove(self, handle: int) -> bool:
        return self._labels.pop(handle, None) is not None

    def near(self, address: int, margin: int) -> Label | None:
        """The latest that holds an address, or else the latest that is within so many bytes of it."""
        for slack in 0, margin:
            for label in reversed(self._labels.values()):
                if -slack <= address - label.address < label.size + slack:
                    return label
        return None
