"""From an address to functions and source lines: by DWARF where there is some, else by ELF symbols."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from underglass.dwarf.damage import skipping
from underglass.dwarf.info import DebugInfo, Frame
from underglass.dwarf.threads import lazy
from underglass.elf.file import ElfFile
from underglass.elf.structures import STB_LOCAL, STT_FUNC, STT_OBJECT, Symbol
from underglass.errors import DwarfError, ElfError, warn
from underglass.symbols.debug_files import DEBUG_DIRECTORIES, find_debug_files
from underglass.symbols.demangle import demangle
from underglass.symbols.symbol_map import SymbolMap

if TYPE_CHECKING:
    from underglass.dwarf.declarations import Function

_UNKNOWN = Frame(None, None, 0, 0, 0)


class Symbolizer:
    """For one program or library. Any thread may use it. All addresses are link addresses.

    `debug_files` says where the debug information was found, and `info` gives the rest of it.
    Either is None if there is none.
    """

    def __init__(
        self, file: ElfFile, directories: Sequence[str] = DEBUG_DIRECTORIES, jobs: int | None = None
    ) -> None:
        self.file = file
        self.debug_files = find_debug_files(file, directories)
        self._jobs = jobs

    @lazy
    def info(self) -> DebugInfo | None:
        try:
            return self.debug_files.open(self._jobs) if self.debug_files else None
        except (DwarfError, ElfError) as error:
            warn(f"using symbols alone: {error}")
            return None

    def frames(self, link_address: int) -> list[Frame]:
        """Innermost first, as DebugInfo.frames; empty if nothing is known. Names are left mangled.

        For a return address, subtract 1 to get the line of the call.
        """
        return self._completed(link_address, self.info.frames(link_address) if self.info else [])

    def frames_of(self, link_addresses: Iterable[int]) -> dict[int, list[Frame]]:
        """`frames` for many addresses, on all cores."""
        found = self.info.frames_of(link_addresses) if self.info else {each: [] for each in link_addresses}
        for address, frames in found.items():
            self._completed(address, frames)
        return found

    def _completed(self, link_address: int, frames: list[Frame]) -> list[Frame]:
        outer = frames[-1] if frames else _UNKNOWN
        name = outer.function
        # GCC gives no linkage name to a function that is static or in an anonymous namespace.
        is_named = name and (name.startswith(("_Z", "_R")) or not self.symbols.has_mangled_names)
        if not (is_named and outer.path) and (found := self.symbols.at(link_address)):
            symbol, source = found
            if not name:
                name = symbol.name
            elif not is_named and symbol.name.startswith("_Z"):
                name = symbol.name.partition(".")[0]  # As DWARF would have it, without .cold or .isra.0.
            if not frames and symbol.type == STT_OBJECT:
                outer = self._definition(symbol)
            frames[-1:] = [outer._replace(function=name, path=outer.path or source)]
        return frames

    def _definition(self, symbol: Symbol) -> Frame:
        """Where a variable outside any function is defined."""
        # GCC gives a static one no linkage name, and link-time optimisation gives its symbol a suffix.
        name = symbol.name.partition(".")[0]
        for spelling in dict.fromkeys([name, demangle(name)]):
            with skipping(f"the definition of {spelling}"):
                for variable in self.info.variables(spelling) if self.info else ():
                    if variable.link_address == symbol.link_address:
                        return _UNKNOWN._replace(path=variable.path, line=variable.line or 0)
        return _UNKNOWN

    def function(self, name: str) -> "Function | None":
        """Like DebugInfo.function, but it also knows aliases such as libc's `puts`, and is quicker."""
        if not self.info:
            return None
        symbol = self.symbols.table.find(name)
        # At an IFUNC's address is its resolver, and a local symbol may be one of several.
        is_plain = symbol and symbol.type == STT_FUNC and symbol.binding != STB_LOCAL
        found = self.info.function_at(symbol.link_address) if symbol and is_plain else None
        with skipping(f"the definition of {name}"):
            if found and found.signature:
                return found
        return self.info.function(name) or found

    @lazy
    def symbols(self) -> SymbolMap:
        """The fullest table: that of the separate debug file, else the file's own, else its dynamic one."""
        candidates = [self.debug_files.file, self.file] if self.debug_files else [self.file]
        return next(filter(None, map(SymbolMap, candidates)), None) or SymbolMap(self.file, dynamic=True)
