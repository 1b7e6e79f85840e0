"""The functions and source lines of a module's instructions, many at a time."""

import copy
import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cache

from underglass import GuestProcess
from underglass.analysis.caches.functions import functions_of
from underglass.symbols.demangle import demangle
from underglass.symbols.module import Module

# The start of its function, its file or "???", its line or 0, and if that is wanted its own address.
Position = tuple[int, str, int, int]

_DETACHED = re.compile(r"\.cold(\.\d+)?$")


@cache
def _tidy(path: str | None) -> str:
    return os.path.normpath(path) if path else "???"


class Atlas:
    """Of one module by link address, or with None of all other code.

    Inlined code has its own file and line, and its host's function.
    """

    def __init__(self, process: GuestProcess, module: Module | None) -> None:
        self.module, self.bias = module, module.bias if module else 0
        self.functions = functions_of(module.file if module else None)
        self.starts = self.functions.starts
        self._symbolizer = process.symbolizer(module) if module else None
        self._by_instruction, self._demangles = False, process.report.log.options.demangle
        self._names: dict[int, str] = {}
        self._symbols: dict[int, list[str]] = {}

    def refined(self, entries: Iterable[int], by_instruction: bool) -> "Atlas":
        """A copy in which functions also start at `entries`, and instructions may each have a position."""
        atlas = copy.copy(self)
        atlas.starts, atlas._by_instruction = sorted({*self.starts, *entries}), by_instruction
        return atlas

    @property
    def is_coarse(self) -> bool:
        """Whether a function has just one position."""
        return not (self._by_instruction or (self._symbolizer and self._symbolizer.info))

    def positions(self, addresses: Iterable[int]) -> dict[int, Position]:
        ordered, starts = sorted(set(addresses)), self.starts
        info = self._symbolizer.info if self._symbolizer else None
        lines = info.lines_of(ordered) if info else [(None, 0)] * len(ordered)
        found, first, own = list[Position](), 0, self._by_instruction
        while first < len(ordered):
            following = bisect_right(starts, ordered[first])
            function, end = starts[following - 1], bisect_left(ordered, starts[following], first)
            found += [
                (function, _tidy(path if line else None), line, address if own else 0)
                for address, (path, line) in zip(ordered[first:end], lines[first:end], strict=True)
            ]
            first = end
        return dict(zip(ordered, found, strict=True))

    def symbols(self, function: int) -> list[str]:
        """Its names, the best known first, as the file has them."""
        if named := self.functions.symbols.get(function):
            return [symbol.name for symbol in named]
        if function not in self._symbols:
            found = self._symbolizer.symbols.at(function) if self._symbolizer else None
            self._symbols[function] = [found[0].name.partition("@")[0]] if found else []
        return self._symbols[function]

    def is_detached(self, function: int) -> bool:
        """Whether it is only the rarely run part of another, whose name it takes."""
        return any(map(_DETACHED.search, self.symbols(function)))

    def name(self, function: int) -> str:
        """Empty if it has none."""
        if function not in self._names:
            name = _DETACHED.sub("", next(iter(self.symbols(function)), ""))
            self._names[function] = demangle(name) if self._demangles else name
        return self._names[function]

    def readable_names(self, function: int) -> list[str]:
        """All that a user might call it by."""
        return [spelling for name in self.symbols(function) for spelling in (name, demangle(name))]


class Atlases(dict[Module | None, Atlas]):
    """Of a process. `modules` may grow, and of two at one address the later counts."""

    def __init__(self, process: GuestProcess, modules: list[Module]) -> None:
        self._process, self._modules = process, modules

    def __missing__(self, module: Module | None) -> Atlas:
        return self.setdefault(module, Atlas(self._process, module))

    def module_at(self, address: int) -> Module | None:
        for module in reversed(self._modules):
            if module.start <= address < module.end:
                return module
        return None

    def at(self, address: int) -> Atlas:
        return self[self.module_at(address)]
