"""The functions, IFUNCs and imports of one file."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from underglass.dwarf.damage import skipping
from underglass.dwarf.info import DebugInfo
from underglass.elf import structures as elf
from underglass.elf.structures import Symbol
from underglass.elf.symbols import static_symbols
from underglass.elf.versions import needed_versions
from underglass.symbols.debug_files import find_debug_files, has_debug_info
from underglass.symbols.module import ModuleFile

Filter = Callable[[str], bool]


class Function(NamedTuple):
    link_address: int
    size: int
    names: list[str]  # the best known first
    signature: str | None  # as the source declares it
    path: str | None
    line: int | None


class Import(NamedTuple):
    name: str
    version: str | None
    library: str | None  # known only if there is a version
    is_weak: bool


class Contents:
    def __init__(self, file: ModuleFile) -> None:
        self.file = file
        self.debug_files = find_debug_files(file.elf)

    @property
    def has_dwarf(self) -> bool:
        return self.debug_files is not None and has_debug_info(self.debug_files.file)

    @property
    def kind(self) -> str:
        header, interpreter = self.file.elf.header, self.file.elf.interpreter
        if (text := self.file.elf.section(".text")) and text.type == elf.SHT_NOBITS:
            return "debug file"
        if header.type == elf.ET_EXEC:
            return "executable" if interpreter else "static executable"
        if self.file.elf.tags.get(elf.DT_FLAGS_1, 0) & elf.DF_1_PIE:
            return "position-independent " + ("executable" if interpreter else "static executable")
        return "shared library"

    @cached_property
    def symbols(self) -> dict[int, list[Symbol]]:
        """Those of functions, by link address. A stripped file's are in its debug file."""
        if self.file.static_symbols or not self.debug_files:
            return self.file.functions
        joined = ModuleFile(self.file.elf)
        joined.static_symbols = static_symbols(self.debug_files.file)
        return joined.functions

    @cached_property
    def _info(self) -> DebugInfo | None:
        with skipping("signatures and source lines"):
            return self.debug_files.open() if self.debug_files else None
        return None

    def functions(self, wanted: Filter) -> list[Function]:
        return self._described(elf.STT_FUNC, wanted)

    def ifuncs(self, wanted: Filter) -> list[Function]:
        """All but the names are the resolver's."""
        return self._described(elf.STT_GNU_IFUNC, wanted)

    def _described(self, type: int, wanted: Filter) -> list[Function]:
        found = []
        for address, symbols in sorted(self.symbols.items()):
            names = [symbol.name for symbol in symbols if symbol.type == type]
            if any(map(wanted, names)):
                size = max(symbol.size for symbol in symbols)
                found.append(Function(address, size, names, *self._source(address)))
        return found

    def _source(self, link_address: int) -> tuple[str | None, str | None, int | None]:
        if not self._info:
            return None, None, None
        with skipping(f"the source of the function at {link_address:#x}"):
            function = self._info.function_at(link_address)
            is_entry = function is not None and function.link_address == link_address
            signature = str(function) if function and is_entry and function.signature else None
            if function and is_entry and function.path and function.line:
                return signature, function.path, function.line
            for frame in self._info.frames(link_address)[-1:]:
                return signature, frame.path, frame.line or None
        return None, None, None

    def imports(self, wanted: Filter) -> list[Import]:
        """Of functions and data alike."""
        symbols = self.file.dynamic_symbols
        found = [
            Import(
                symbol.name,
                need.version if need else None,
                need.library if need else None,
                symbol.binding == elf.STB_WEAK,
            )
            for symbol, need in zip(symbols, needed_versions(self.file.elf, len(symbols)), strict=True)
            # Data that the loader copies into a program counts as defined there, but keeps its version.
            if symbol.name and (need or symbol.section_index == elf.SHN_UNDEF) and wanted(symbol.name)
        ]
        return sorted(found, key=lambda each: each.name)
