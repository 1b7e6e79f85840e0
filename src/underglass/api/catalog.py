"""What one file calls its functions, globals and types. All addresses are link addresses."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from underglass.elf import structures as elf
from underglass.elf.structures import Symbol
from underglass.elf.symbols import SymbolTable, static_symbols
from underglass.elf.versions import VERSYM_HIDDEN, version_indexes
from underglass.errors import warn
from underglass.snippets.types import Signature, Type
from underglass.symbols.demangle import demangle
from underglass.symbols.module import ModuleFile

if TYPE_CHECKING:
    from underglass.dwarf.info import DebugInfo
    from underglass.symbols.symbolizer import Symbolizer

FUNCTIONS_AND_GLOBALS = (*elf.FUNCTION_TYPES, elf.STT_OBJECT)
_COPY = re.compile(r"(.+?)(?:\.(?:isra|constprop|part|lto_priv|llvm|argprom|argelim|specialized)(?:\.\d+)?)+")


class Catalog:
    """Each part is read when it is first needed, debug information last."""

    def __init__(self, file: ModuleFile) -> None:
        self.file = file

    @cached_property
    def symbolizer(self) -> "Symbolizer":
        from underglass.symbols.symbolizer import Symbolizer

        return Symbolizer(self.file.elf)

    @property
    def info(self) -> "DebugInfo | None":
        return self.symbolizer.info

    @cached_property
    def _exports(self) -> dict[str, Symbol]:
        table = self.file.dynamic_symbols
        versions = version_indexes(self.file.elf, len(table))
        oldest_first = sorted(zip(table, versions, strict=True), key=lambda row: row[1] < VERSYM_HIDDEN)
        return {symbol.name: symbol for symbol, _ in oldest_first if _is_function_or_global(symbol)}

    @cached_property
    def _own(self) -> dict[str, list[Symbol]]:
        return self._by_name(self.file.static_symbols)

    @cached_property
    def _all(self) -> dict[str, list[Symbol]]:
        """With the symbols of the separate debug file, if this one is stripped."""
        if len(self.file.static_symbols) or not (files := self.symbolizer.debug_files):
            return self._own
        return self._by_name(static_symbols(files.file))

    def _by_name(self, table: SymbolTable) -> dict[str, list[Symbol]]:
        found = {name: [symbol] for name, symbol in self._exports.items()}
        for symbol in filter(_is_function_or_global, table):
            same = found.setdefault(symbol.name, [])
            if all(each.link_address != symbol.link_address for each in same):
                same.append(symbol)
        return found

    @cached_property
    def _readable(self) -> dict[str, list[Symbol]]:
        found: dict[str, list[Symbol]] = {}
        for name, symbols in self._all.items():
            if name.startswith(("_Z", "_R")) and "." not in name.replace("..", "").partition(".llvm.")[0]:
                for spelling in {demangle(name), demangle(name, parameters=False)}:
                    found.setdefault(spelling, []).extend(symbols)
        return found

    @cached_property
    def _copies(self) -> dict[str, list[Symbol]]:
        found: dict[str, list[Symbol]] = {}
        for name, symbols in self._own.items():
            if "." in name and symbols[0].type == elf.STT_FUNC and (copy := _COPY.fullmatch(name)):
                for spelling in {copy[1], demangle(copy[1]), demangle(copy[1], parameters=False)}:
                    found.setdefault(spelling, []).extend(symbols)
        return found

    def copies(self, name: str) -> list[Symbol]:
        """What the optimiser made of a function under other names, such as `parse.isra.0`."""
        return self._copies.get(name, [])

    def own(self, name: str) -> list[Symbol]:
        return self._own.get(name, [])

    def exported(self, name: str) -> list[Symbol]:
        return [self._exports[name]] if name in self._exports else []

    def versions(self, name: str) -> list[Symbol]:
        """Every exported function of this name."""
        table = self.file.dynamic_symbols if name in self._exports else ()
        return [it for it in table if it.name == name and it.is_placed and it.type in elf.FUNCTION_TYPES]

    def find(self, name: str) -> list[Symbol]:
        """By symbol or by demangled name, in the separate debug file too."""
        return self._all.get(name) or self._readable.get(name, [])

    def spellings(self) -> Iterator[tuple[str, Symbol]]:
        """Every name that `find` knows."""
        for table in (self._all, self._readable):
            yield from ((name, symbol) for name, symbols in table.items() for symbol in symbols)

    @cached_property
    def functions(self) -> dict[int, list[Symbol]]:
        """The names at each address, the plainest first."""
        found: dict[int, list[Symbol]] = {}
        for symbols in self._all.values():
            for symbol in symbols:
                if symbol.type in elf.FUNCTION_TYPES:
                    found.setdefault(symbol.link_address, []).append(symbol)
        return {address: sorted(found[address], key=lambda it: it.obscurity) for address in sorted(found)}

    def signature(self, address: int) -> Signature | None:
        from underglass.snippets.debug_types import convert_signature, is_altered

        if not (function := self.info.function_entered_at(address) if self.info else None):
            return None
        found = self.symbolizer.symbols.at(address)
        name, is_local = (found[0].name, found[0].binding == elf.STB_LOCAL) if found else ("", False)
        if function.signature and is_altered(function, name):
            warn(
                f"{self.file.path}: {demangle(name) or function.name} is not called as its source says, "
                "so its arguments and result are plain registers"
            )
        return convert_signature(function, name, is_local)

    def declared_signature(self, name: str) -> Signature | None:
        """Of a function that the file may only import."""
        from underglass.snippets.debug_types import convert_signature

        function = self.info.function(name) if self.info else None
        return convert_signature(function) if function else None

    def variable_type(self, name: str, address: int | None) -> Type | None:
        """A declaration serves where there is no definition at the address."""
        from underglass.snippets.debug_types import convert_type

        variables = list(self.info.variables(name)) if self.info else []
        defined = [each for each in variables if address is not None and each.link_address == address]
        declared = [each for each in variables if each.link_address is None and each.is_external]
        return next((convert_type(each.type) for each in defined or declared), None)

    def type(self, name: str) -> Type | None:
        from underglass.snippets.debug_types import convert_type

        type = self.info.type(name) if self.info else None
        return convert_type(type) if type else None

    def enumerator(self, name: str) -> int | None:
        return self.info.enumerator(name) if self.info else None


def _is_function_or_global(symbol: Symbol) -> bool:
    return symbol.type in FUNCTIONS_AND_GLOBALS and symbol.is_placed
