"""The names that have a meaning only inside a snippet. The compiler knows them by identity."""

from collections.abc import Callable
from typing import Any

from underglass.snippets.state import only_in_snippets


def stop() -> None:
    """Stop the process when this snippet ends, as at a breakpoint."""
    only_in_snippets("ug.stop")


def emit(callback: Callable[..., object], *values: Any) -> None:
    """Have Python call `callback(*values)` later. The target goes on at once, and no event is dropped."""
    only_in_snippets("ug.emit")


def thread_id() -> int:
    """The kernel's id of the running thread."""
    only_in_snippets("ug.thread_id")


def clock() -> int:
    """Nanoseconds on the clock of `time.monotonic_ns`."""
    only_in_snippets("ug.clock")


def string(address: Any, limit: int = 256) -> str:
    """The C string at an address, to compare or to emit. An event carries at most `limit` bytes of it."""
    only_in_snippets("ug.string")


def buffer(address: Any, size: int, limit: int = 256) -> bytes:
    """The bytes at an address, to emit. An event carries at most `limit` of them."""
    only_in_snippets("ug.buffer")


def cast(type: str, value: Any) -> Any:
    """Convert as C would, to a type such as "int", "double" or "struct node *"."""
    only_in_snippets("ug.cast")


def address_of(place: Any) -> Any:
    """A pointer to a global, a field or an element, or the address of one of the target's functions."""
    only_in_snippets("ug.address_of")


class _Namespace:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        only_in_snippets(self._name)

    def __getitem__(self, key: object) -> Any:
        only_in_snippets(self._name)


target: Any = _Namespace("ug.target")
"""The program's globals and functions: `target.verbose`, `target.puts("hi")`, `target["ns::name"]`."""

memory: Any = _Namespace("ug.memory")
"""The program's memory, to read and assign: `memory.i32[address]`, from `i8` and `u8` to `u64` and `f64`."""
