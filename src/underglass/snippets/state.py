"""State that snippets change and Python reads.

An object starts in private memory, moves to memory shared with a target when a snippet that uses it is
inserted, and moves back when the target is let go; see storage.py. All of it is signed 64-bit words.
"""

import operator
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn, overload

from underglass.errors import SnippetError
from underglass.ir.operations import LOWEST, MASK, wrap
from underglass.snippets.layouts import TABLE_MULTIPLIER, Table

ALIGNMENT = 64  # a cache line, so that threads that use different objects do not slow each other
_LARGEST = 1 << 24  # elements or keys


def only_in_snippets(name: str) -> NoReturn:
    raise SnippetError(f"{name} runs only inside the target: use it in a function marked @ug.snippet")


def _checked_length(what: str, length: int) -> int:
    if not isinstance(length, int) or not 1 <= length <= _LARGEST:
        raise SnippetError(f"{what} must be an integer from 1 to {_LARGEST:,}, not {length!r}")
    return length


class State:
    """`name` labels the object when a rewritten program saves it. The default is the snippet's word."""

    def __init__(self, size: int, name: str, format: str = "q", options: tuple[Any, ...] = ()) -> None:
        self.name = name
        self._format = format
        self._options = options  # the constructor's arguments that fix the layout
        self._owner: object = None
        self._size = size
        self._stride = size + -size % ALIGNMENT
        self._use(memoryview(bytearray(size)))

    def _use(self, memory: memoryview) -> None:
        self._memory = memory
        self._words: Any = memory.cast(self._format)  # type: ignore[call-overload]

    def _contents(self) -> bytearray:
        return bytearray(self._memory)

    def _set(self, index: int, value: float) -> None:
        if self._format == "q":
            if not isinstance(value, int) or not LOWEST <= value <= MASK:
                raise SnippetError(f"{value!r} is not a 64-bit integer; for floats, start from 0.0")
            value = wrap(value)
        self._words[index] = value


class Tally(State):
    """Words that snippets only add to. In a process each is the sum of several lanes, a stride apart."""

    def _sum(self, index: int) -> int:
        return wrap(sum(self._words[index :: self._stride // 8]))

    def _contents(self) -> bytearray:
        count = self._size // 8
        return bytearray(struct.pack(f"{count}q", *map(self._sum, range(count))))


class Counter(Tally):
    """A sum that is exact however many threads add to it."""

    def __init__(self, *, name: str = "") -> None:
        super().__init__(8, name)

    def add(self, amount: int = 1) -> None:
        """In a snippet: add atomically."""
        only_in_snippets("Counter.add")

    @property
    def value(self) -> int:
        return self._sum(0)

    def __repr__(self) -> str:
        return f"<Counter {self.value}>"


class Variable(State):
    """An integer or a float, as `initial` is, that both snippets and Python may read and assign.

    In a snippet, `v.value += x`, the other augmented assignments and `v.value = max(v.value, x)` are atomic.
    """

    def __init__(self, initial: float = 0, *, name: str = "") -> None:
        is_float = isinstance(initial, float)
        super().__init__(8, name, "qd"[is_float], (0.0 if is_float else 0,))
        self.value = initial

    @property
    def value(self) -> Any:
        return self._words[0]

    @value.setter
    def value(self, value: float) -> None:
        self._set(0, value)

    def __repr__(self) -> str:
        return f"<Variable {self.value}>"


class Array(State):
    """A fixed number of elements, each like a Variable. An index out of range abandons a snippet."""

    def __init__(self, length: int, initial: float = 0, *, name: str = "") -> None:
        is_float = isinstance(initial, float)
        size = 8 * _checked_length("the length of an Array", length)
        super().__init__(size, name, "qd"[is_float], (length, 0.0 if is_float else 0))
        self[0] = initial
        if any(first := bytes(self._memory[:8])):
            self._memory[:] = first * length

    def __len__(self) -> int:
        return len(self._words)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._words[index].tolist() if isinstance(index, slice) else self._words[index]

    def __setitem__(self, index: int, value: float) -> None:
        self._set(operator.index(index), value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self[:])

    def __repr__(self) -> str:
        return f"<Array of {len(self)}>"


class Histogram(Tally):
    """Counts integers by power of two."""

    # Word n counts the values of n bits, which puts negative ones in word 64.
    _TOTAL = 65

    def __init__(self, *, name: str = "") -> None:
        super().__init__(8 * (self._TOTAL + 1), name)

    def add(self, value: int) -> None:
        """In a snippet: count one value."""
        only_in_snippets("Histogram.add")

    @property
    def buckets(self) -> dict[range, int]:
        """The count of each range that has any, in rising order."""
        *counts, negative = map(self._sum, range(self._TOTAL))
        ranges = [range(LOWEST, 0), *(range(1 << bits >> 1, 1 << bits) for bits in range(len(counts)))]
        return {values: count for values, count in zip(ranges, [negative, *counts], strict=True) if count}

    @property
    def count(self) -> int:
        return sum(self.buckets.values())

    @property
    def total(self) -> int:
        """The sum of the values."""
        return self._sum(self._TOTAL)

    def __str__(self) -> str:
        rows = {
            "negative" if values.start < 0 else f"{values.start:,} to {values.stop - 1:,}": count
            for values, count in self.buckets.items()
        }
        width, most = max(map(len, rows), default=0), max(rows.values(), default=0)
        return "\n".join(
            f"{label:>{width}}  {count:>{len(f'{most:,}')},}  {'#' * -(-40 * count // most)}"
            for label, count in rows.items()
        )

    def __repr__(self) -> str:
        return f"<Histogram of {self.count}>"


class HashMap(State, Mapping[int, int]):
    """Maps integers to integers. Snippets change it as they would a dict, and Python reads it as one.

    `m[key] += n` is atomic and starts from 0. Adding a key past `capacity` abandons the snippet.
    """

    _HEAD = Table.SIZE // 8

    def __init__(self, capacity: int = 16384, *, name: str = "") -> None:
        self._bits = (2 * _checked_length("the capacity of a HashMap", capacity) - 1).bit_length()
        super().__init__(Table.SIZE + (20 << self._bits), name, options=(capacity,))
        self._memory[: Table.SIZE] = bytes(Table(bits=self._bits, capacity=capacity))

    __hash__ = State.__hash__

    def __len__(self) -> int:
        return min(int(self._words[Table.offset("count") // 8]) & MASK, 1 << self._bits)

    def __getitem__(self, key: int) -> int:
        if not isinstance(key, int) or not LOWEST <= key <= MASK:
            raise KeyError(key)
        bits, size = key & MASK, 1 << self._bits
        home = ((bits ^ bits >> 32) * TABLE_MULTIPLIER & MASK) >> 64 - self._bits
        reach = self._memory[Table.SIZE + 16 * size :].cast("I")[home] & size - 1
        stored = wrap(key) ^ LOWEST
        for at in [self._HEAD + 2 * ((home + step) % size) for step in range(reach + 1)] if stored else [0]:
            found, value = self._words[at : at + 2].tolist()
            if found == (stored or 1):
                return int(value)
        raise KeyError(key)

    def copy(self) -> dict[int, int]:
        """The contents, in one pass. Keys that change meanwhile may be missed."""
        words = self._words[: self._HEAD + (2 << self._bits)].tolist()
        slots = zip(words[self._HEAD :: 2], words[self._HEAD + 1 :: 2], strict=True)
        return ({LOWEST: words[1]} if words[0] else {}) | {key ^ LOWEST: value for key, value in slots if key}

    def __iter__(self) -> Iterator[int]:
        return iter(self.copy())

    # Mapping's own would look each key up again, and fail on one that the target has removed since.
    def items(self) -> Any:
        return self.copy().items()

    def values(self) -> Any:
        return self.copy().values()

    def __repr__(self) -> str:
        return f"<HashMap of {len(self)}>"
