"""The controller's side of the runtime's hash tables, which threads read without a lock."""

from collections.abc import Callable

from underglass.linux.proc import Memory
from underglass.runtime.layouts import MAP_MULTIPLIER, Map, MapEntry

_FIRST_CAPACITY = 128


class TargetMap:
    """Maps (key, tag) to a value other than 0. The word at `anchor` leads the runtime to the table.

    A table that fills up is replaced and never freed, since a thread may still be reading it.
    """

    def __init__(self, memory: Memory, allocate: Callable[[int], int], anchor: int) -> None:
        self._memory = memory
        self._allocate = allocate
        self._anchor = anchor
        self.values: dict[tuple[int, int], int] = {}
        self._rebuild()

    def set(self, key: int, tag: int, value: int) -> None:
        if self.values.get((key, tag), 0) == value:
            return
        self.values[key, tag] = value
        if 2 * len(self.values) > self._capacity:
            self._rebuild()
            return
        entry = self._table + self._place(key, tag)
        for field, word in (("key", key), ("value", value), ("tag", tag)):  # the tag publishes the entry
            self._memory.write_word(entry + MapEntry.offset(field), word)

    def _place(self, key: int, tag: int) -> int:
        """The entry's offset in the table, by the probe sequence of ug_look_up."""
        index = ((key + (tag << 4)) * MAP_MULTIPLIER % 2**64 >> 24) % self._capacity
        while self._taken.setdefault(index, (key, tag)) != (key, tag):
            index = (index + 1) % self._capacity
        return Map.SIZE + index * MapEntry.SIZE

    def _rebuild(self) -> None:
        self.values = {key: value for key, value in self.values.items() if value}
        self._capacity = max(_FIRST_CAPACITY, 1 << (4 * len(self.values)).bit_length())
        self._taken: dict[int, tuple[int, int]] = {}
        table = bytearray(Map(self._capacity - 1)) + bytes(self._capacity * MapEntry.SIZE)
        for (key, tag), value in self.values.items():
            offset = self._place(key, tag)
            table[offset : offset + MapEntry.SIZE] = bytes(MapEntry(key, tag, value))
        self._table = self._allocate(len(table))
        self._memory.write(self._table, table)
        self._memory.write_word(self._anchor, self._table)
