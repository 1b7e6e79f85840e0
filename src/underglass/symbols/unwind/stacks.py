"""The stack of a stopped thread, read from outside its process."""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from underglass.symbols.unwind import _native

_EXACT = 1 << 63  # UG_FRAME_EXACT
_CONTEXT = (*(f"r{n}" for n in range(8, 16)), "rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx", "rsp", "rip")


class Frame(NamedTuple):
    """A return address, or if `exact` the next instruction to run. Both are runtime addresses."""

    address: int
    exact: bool

    @classmethod
    def from_word(cls, word: int) -> "Frame":
        """A frame as ug_unwind stores it."""
        return cls(word & ~_EXACT, word >= _EXACT)

    @property
    def word(self) -> int:
        return self.address | _EXACT * self.exact

    @property
    def lookup_address(self) -> int:
        """Where to look for the frame's function and line: for a return address, inside the call."""
        return self.address if self.exact else self.address - 1


def lookup_addresses(words: Iterable[int]) -> list[int]:
    """The `lookup_address` of each frame that ug_unwind has stored."""
    return [word - _EXACT if word >= _EXACT else word - 1 for word in words]


class LoadedModule(NamedTuple):
    start: int
    end: int
    bias: int  # a runtime address less its link address
    table: Callable[[], bytes]  # gives build_table's result, when a stack first reaches the module


class Unwinder:
    """Unwinds in a process with these modules. Make another when they change."""

    def __init__(self, modules: Iterable[LoadedModule]) -> None:
        self._modules = sorted(modules, key=lambda module: module.start)
        self._tables: dict[int, bytes] = {}

    def unwind(
        self, registers: Mapping[str, int], read: Callable[[int, int], bytes], limit: int = 256
    ) -> list[Frame]:
        """At most `limit` frames, innermost first.

        "rip", "rsp" and "rbp" are enough at a call; the other general registers help elsewhere.
        Where memory cannot be read, `read(address, size)` gives fewer bytes or raises OSError.
        """

        def read_or_nothing(address: int, size: int) -> bytes:
            try:
                return read(address, size)
            except OSError:
                return b""

        context = struct.pack(f"<{len(_CONTEXT)}Q", *(registers.get(name, 0) for name in _CONTEXT))
        while True:
            rows = tuple((*module[:3], self._tables.get(module.start, 0)) for module in self._modules)
            words = memoryview(_native.walk(rows, context, read_or_nothing, limit)).cast("Q")
            frames = list(map(Frame.from_word, words))
            # Beyond a module whose table was not built yet, the frames are only guesses.
            if not any(self._build_table_at(frame.lookup_address) for frame in frames):
                return frames

    def _build_table_at(self, address: int) -> bool:
        index = bisect_right(self._modules, address, key=lambda module: module.start) - 1
        if index < 0 or address >= (module := self._modules[index]).end or module.start in self._tables:
            return False
        self._tables[module.start] = module.table()
        return True
