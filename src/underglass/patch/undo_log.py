"""A list, kept in the target, of the code that we have overwritten.

A controller that is killed leaves its patches behind. The next one to attach undoes them by this list.
"""

import struct
from collections.abc import Iterator

from underglass.process.space import Space
from underglass.runtime.layouts import PAGE_SIZE

_SPAN = struct.Struct("<QQ")  # a start and an end; the first of a page holds the address of the page before
_MOST_PAGES = 1 << 16


class UndoLog:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._free = range(0)

    def add(self, start: int, end: int) -> None:
        """Call this before the write."""
        space = self._space
        if not self._free:
            page = space.allocate(PAGE_SIZE)
            space.memory.write_word(page, space.memory.read_word(space.lasting_word))
            space.memory.write_word(space.lasting_word, page)
            self._free = range(page, page + PAGE_SIZE, _SPAN.size)[1:]
        space.memory.write(self._free[0], _SPAN.pack(start, end))
        self._free = self._free[1:]

    def spans(self) -> Iterator[range]:
        page = self._space.memory.read_word(self._space.lasting_word)
        for _ in range(_MOST_PAGES):
            if not page or len(data := self._space.memory.read_some(page, PAGE_SIZE)) < PAGE_SIZE:
                return
            (page, _), *rows = _SPAN.iter_unpack(data)
            yield from (range(start, end) for start, end in rows if start)

    def clear(self) -> None:
        self._space.memory.write_word(self._space.lasting_word, 0)
        self._free = range(0)
