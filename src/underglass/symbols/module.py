"""Programs and libraries: what their files define, and where a process has loaded them."""

import os
from bisect import insort
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple, Protocol, TypeVar

from underglass.elf import structures as elf
from underglass.elf.eh_frame import FrameIndex
from underglass.elf.file import MAGIC, ElfFile
from underglass.elf.relocations import Slot, function_slots
from underglass.elf.structures import Segment, Symbol
from underglass.elf.symbols import SymbolTable, dynamic_symbols, static_symbols
from underglass.errors import ElfError
from underglass.linux import proc


class _Span(Protocol):
    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


Span = TypeVar("Span", bound=_Span)


def span_at(spans: Iterable[Span], address: int) -> Span | None:
    """The first module, mapping or routine that holds an address."""
    return next((each for each in spans if each.start <= address < each.end), None)


class ModuleFile:
    """What is known of one file, wherever it is loaded. Each part is read when it is first needed."""

    def __init__(self, file: ElfFile) -> None:
        self.elf = file
        self.path = file.path
        self.name = file.soname or os.path.basename(file.path)

    @cached_property
    def dynamic_symbols(self) -> SymbolTable:
        return dynamic_symbols(self.elf)

    @cached_property
    def static_symbols(self) -> SymbolTable:
        return static_symbols(self.elf)

    @cached_property
    def frames(self) -> FrameIndex:
        return FrameIndex(self.elf)

    @cached_property
    def slots(self) -> list[Slot]:
        return function_slots(self.elf)

    @cached_property
    def slots_by_address(self) -> dict[int, Slot]:
        return {slot.link_address: slot for slot in self.slots}

    @cached_property
    def code(self) -> list[Segment]:
        return [segment for segment in self.elf.loads if segment.flags & elf.PF_X]

    @cached_property
    def exports(self) -> dict[str, Symbol]:
        return {symbol.name: symbol for symbol in self.dynamic_symbols if symbol.is_defined_function}

    @cached_property
    def functions(self) -> dict[int, list[Symbol]]:
        """The names of each function by link address, the one that users would know it by first."""
        return _by_address(chain(self.dynamic_symbols, self.static_symbols))

    def functions_containing(self, words: Sequence[str]) -> dict[int, list[Symbol]]:
        """The same for the names that hold any of the words, which is far quicker."""
        return _by_address(self.dynamic_symbols.containing(words) + self.static_symbols.containing(words))

    @cached_property
    def indirect_functions(self) -> dict[int, list[Symbol]]:
        """The same for IFUNC symbols alone."""
        tables = (self.dynamic_symbols, self.static_symbols)
        return _by_address(symbol for table in tables for symbol in table.of_type(elf.STT_GNU_IFUNC))

    @cached_property
    def has_go(self) -> bool:
        return bool(self.elf.section(".go.buildinfo"))

    @cached_property
    def is_static_program(self) -> bool:
        return bool(self.elf.header.entry) and not (self.elf.interpreter or self.elf.soname or self.exports)

    def is_go(self, link_address: int) -> bool:
        """The C in a Go program has unwind information in .eh_frame, and the Go has none."""
        return self.has_go and not self.frames.range_at(link_address)

    def symbol(self, name: str) -> Symbol | None:
        return self.dynamic_symbols.find(name) or self.static_symbols.find(name)


def _by_address(symbols: Iterable[Symbol]) -> dict[int, list[Symbol]]:
    found: dict[int, list[Symbol]] = {}
    for symbol in symbols:
        if not symbol.is_defined_function:
            continue
        if "@" in symbol.name:
            symbol = symbol._replace(name=symbol.name.partition("@")[0])
        aliases = found.setdefault(symbol.link_address, [symbol])
        if aliases[0] is not symbol and all(symbol.name != each.name for each in aliases):
            insort(aliases, symbol, key=_resolvers_first)
    return found


def _resolvers_first(symbol: Symbol) -> tuple[bool, tuple[bool, int, int]]:
    return symbol.type != elf.STT_GNU_IFUNC, symbol.obscurity


class Module(NamedTuple):
    file: ModuleFile
    bias: int  # a runtime address less its link address
    start: int
    end: int
    is_main: bool

    @classmethod
    def at(cls, file: ModuleFile, bias: int, is_main: bool) -> "Module":
        loads = file.elf.loads
        end = max(segment.link_address + segment.memory_size for segment in loads)
        return cls(file, bias, bias + min(segment.link_address for segment in loads), bias + end, is_main)

    @property
    def name(self) -> str:
        """The SONAME, or else the base name."""
        return self.file.name

    @property
    def path(self) -> str:
        return self.file.path


class ModuleFinder:
    """Finds the modules of processes. A file that several have loaded is read once."""

    def __init__(self) -> None:
        self._files: dict[tuple[int, ...], ModuleFile] = {}

    def find(self, pid: int, mapping: proc.Mapping, entry: int) -> Module | None:
        """The module that an executable mapping belongs to, or None if it holds other code.

        `entry` is the process's AT_ENTRY. Raises ElfError if the file is out of reach or damaged.
        """
        if "x" not in mapping.permissions or "p" not in mapping.permissions or not mapping.inode:
            return None
        if not (file := self._open(pid, mapping, mapping.start <= entry < mapping.end)):
            return None
        size = mapping.end - mapping.start
        for segment in file.code:
            if -segment.file_size < segment.file_offset - mapping.file_offset < size:
                bias = mapping.start - mapping.file_offset + segment.file_offset - segment.link_address
                return Module.at(file, bias, bias + file.elf.header.entry == entry)
        return None

    def _open(self, pid: int, mapping: proc.Mapping, holds_entry: bool) -> ModuleFile | None:
        # The first two lead to the very file, even a deleted one, but map_files needs CAP_SYS_ADMIN.
        ways = ["exe"] * holds_entry + [f"map_files/{mapping.start:x}-{mapping.end:x}"]
        paths = [f"/proc/{pid}/{way}" for way in ways]
        for path in paths + [f"/proc/{pid}/root{mapping.path}", mapping.path] * (not mapping.deleted):
            try:
                status = os.stat(path)
                key = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
                if key not in self._files:
                    with open(path, "rb") as file:
                        if file.read(4) != MAGIC:
                            return None
                    self._files[key] = ModuleFile(ElfFile.open(path, mapping.path))
                return self._files[key]
            except OSError:
                continue
        cause = "was deleted after it was loaded" if mapping.deleted else "cannot be read"
        raise ElfError(f"{mapping.path}: the file {cause}; run as root to reach it")
