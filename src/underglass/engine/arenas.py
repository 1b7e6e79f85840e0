"""Which translations one process has, and the sending of more."""

import copy
import operator
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from underglass.engine import layouts
from underglass.engine.layouts import Arena, Parcel
from underglass.engine.store import Stretch
from underglass.errors import ProcessError
from underglass.symbols.module import Module
from underglass.x86.translate.translations import Translations

if TYPE_CHECKING:
    from underglass.linux.proc import Memory

_CHANGING_SIZE = 16 << 20
_MARGIN = 1 << 20  # more than one request can add
_MOST_COUNTER_BYTES = 128 << 20  # for one arena


class Installed:
    """An arena of a process. `stretch` and `module` are None for code that may change."""

    def __init__(self, index: int, arena: Arena, stretch: Stretch | None, module: Module | None) -> None:
        self.index, self.stretch, self.module = index, stretch, module
        self.code, self.size, self.counters = arena.code, arena.size, arena.counters
        self.start, self.end, self.bias = arena.start, arena.end, arena.bias
        self.translations = stretch.translations if stretch else Translations()
        self.counter_room = 0
        self.counter_bytes = 0
        self.sent = (0, 0, 0, 0, 0)  # how much it has of the code, places, entries, relocations and links

    def has_room(self) -> bool:
        translations = self.translations
        used = max(len(translations.code), 8 * len(translations.places))
        return (
            used + _MARGIN < self.size
            and translations.counter_bytes + _MARGIN // 4 * bool(self.counter_room) <= self.counter_room
        )

    def resend_entries(self) -> None:
        code, places, _, relocations, links = self.sent
        self.sent = code, places, 0, relocations, links

    def send(self, memory: "Memory") -> int:
        """Write what the process lacks, and give the address of the Parcel for ug_install."""
        translations = self.translations
        translations.code += bytes(-len(translations.code) % 16)
        parts = (
            translations.code,
            translations.places,
            translations.entries,
            translations.relocations,
            translations.links,
        )
        sizes = len(parts[0]), len(parts[1]), len(parts[2]), len(parts[3]), len(parts[4])
        _, places, entries, relocations, links = map(operator.sub, sizes, self.sent)
        if max(sizes[0], 8 * sizes[1]) > self.size or translations.counter_bytes > self.counter_room:
            raise ProcessError("the tool has added more to one block than fits; attach less, or set `counts`")
        self.counter_bytes = translations.counter_bytes
        arena = Arena(
            self.code,
            self.size,
            self.start,
            self.end,
            self.bias,
            self.counters,
            self.counter_bytes,
            sizes[1] // 2,
        )
        parcel = Parcel(arena, self.index, places // 2, entries // 2, relocations, links // 2)
        code, *tables = (memoryview(part)[sent:] for part, sent in zip(parts, self.sent, strict=True))  # type: ignore[arg-type]
        buffers: list[Any] = [code, parcel, *tables]
        size = Parcel.SIZE + sum(each.nbytes for each in (code, *tables))
        try:
            if os.pwritev(memory.fileno(), buffers, self.code + self.sent[0]) < size:
                raise ProcessLookupError(memory.pid)
        finally:
            for view in code, *tables:  # A traceback would keep them, and the translations could not grow.
                view.release()
        self.sent = sizes
        return self.code + sizes[0]


class Arenas:
    """`reserve(size, start, end)` gives room in the process near that range, or 0."""

    def __init__(self, counters_start: int, counter_space: int) -> None:
        self.all: list[Installed] = []
        self.current: list[Installed] = []  # of modules
        self._changing: Installed | None = None
        self._next_counters, self._counters_end = counters_start, counters_start + counter_space
        self._counts = bool(counter_space)

    def fork(self) -> "Arenas":
        """The child starts a new arena for code that may change, as its code may change otherwise."""
        child = copy.copy(self)
        child.all = list(map(copy.copy, self.all))
        child.current = [child.all[each.index] for each in self.current]
        child._changing = None
        return child

    def at(self, address: int) -> Installed | None:
        for each in self.current:
            if each.start <= address < each.end:
                return each
        return None

    def retire(self, start: int, end: int) -> None:
        self.current = [each for each in self.current if not (each.start < end and start < each.end)]

    def for_module(
        self, module: Module, stretch: Stretch, reserve: Callable[[int, int, int], int]
    ) -> Installed | None:
        """None if there is no room near the module. One that is back in its old place gets its old one."""
        found = next(
            (each for each in self.all if each.stretch is stretch and each.bias == module.bias), None
        )
        if found:
            found.resend_entries()
        else:
            start = module.bias + stretch.segment.link_address
            arena = Arena(0, stretch.arena_size, start, start + stretch.segment.file_size, module.bias)
            near = (0, 0) if stretch.is_low else (module.start, module.end)
            found = self._add(arena, lambda: reserve(arena.size, *near), stretch, module, spare=1 / 4)
        if found:
            self.current.append(found)
        return found

    def for_changing_code(self, reserve: Callable[[int, int, int], int]) -> Installed:
        if not (self._changing and self._changing.has_room()):
            self._changing = self._add(
                Arena(0, _CHANGING_SIZE), lambda: reserve(_CHANGING_SIZE, 0, 0), None, None, spare=0
            )
        if not self._changing:
            raise ProcessError(
                f"there is no room for more translations, after {len(self.all):,} arenas; if ulimit -v is "
                "set, raise it, or else have the program generate and load less code"
            )
        return self._changing

    def _add(
        self,
        arena: Arena,
        reserve: Callable[[], int],
        stretch: Stretch | None,
        module: Module | None,
        spare: float,
    ) -> Installed | None:
        """The share `spare` of the arenas and the counters is left for code that may change."""
        room = min(arena.size // 4, _MOST_COUNTER_BYTES) * self._counts
        counters_end = self._counters_end - spare * layouts.COUNTER_SPACE * self._counts
        if len(self.all) >= layouts.MOST_ARENAS * (1 - spare) or self._next_counters + room > counters_end:
            return None
        arena.code, arena.counters = reserve(), self._next_counters
        if not arena.code:
            return None
        self._next_counters += room
        self.all.append(added := Installed(len(self.all), arena, stretch, module))
        added.counter_room = room
        return added

    def with_counters(self) -> Iterator[Installed]:
        return (each for each in self.all if each.counter_bytes)
