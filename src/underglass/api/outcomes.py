"""What `Process.wait` can find."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from underglass.errors import printable


class Exited(NamedTuple):
    """The process has ended. `status` is its exit status, or minus the signal that killed it."""

    status: int


class Frame(NamedTuple):
    """A call in progress; an inlined one has the `address` of its caller. What is not known is None or 0."""

    address: int
    function: str | None
    path: str | None
    line: int
    module: str | None

    def __str__(self) -> str:
        place = f"{os.path.normpath(self.path)}:{self.line}" if self.path and self.line else self.module
        text = f"{self.function or hex(self.address)} ({place or 'in no file'})"
        return printable(text)


class Stopped:
    """All threads are held. `thread` is the id of the one that stopped them.

    `registers` are the program's own in that thread, by name, from "rax" to "rip" and "eflags".
    """

    def __init__(self, thread: int, registers: dict[str, int], stack: Callable[[], list[Frame]]) -> None:
        self.thread = thread
        self.registers = registers
        self._stack = stack

    @cached_property
    def stack(self) -> list[Frame]:
        """Innermost first, as it was at the stop."""
        return self._stack()

    def __str__(self) -> str:
        return "\n".join([f"thread {self.thread} stopped", *(f"    at {frame}" for frame in self.stack)])

    def __repr__(self) -> str:
        return f"<Stopped thread {self.thread} at {self.registers['rip']:#x}>"
