"""Prototypes from debug information: finds the function that an address or a symbol stands for."""

from functools import cached_property
from typing import TYPE_CHECKING

from underglass.analysis.calls.types import Prototype
from underglass.elf import structures as elf
from underglass.elf.file import ElfFile
from underglass.elf.symbols import SymbolTable, dynamic_symbols, static_symbols
from underglass.errors import DwarfError, ElfError, warn
from underglass.symbols.debug_files import DebugFiles, find_debug_files

if TYPE_CHECKING:  # Imported when first used: most files have no debug information.
    from underglass.dwarf.declarations import Function
    from underglass.dwarf.info import DebugInfo


class DebugPrototypes:
    """Of one program or library. Nothing is read until it is asked for. Damage gives a warning and None."""

    def __init__(self, file: ElfFile) -> None:
        self._file = file

    def at(self, link_address: int) -> Prototype | None:
        """Of the function that is entered there. At an IFUNC symbol, that is its resolver."""
        try:
            return self._prototype(self._entered_at(link_address))
        except (DwarfError, ElfError) as error:
            warn(f"guessing the arguments of the function at {link_address:#x}: {error}")
            return None

    def named(self, name: str) -> Prototype | None:
        """Of the function that a symbol names, which the file may define or only call."""
        try:
            return self._prototype(self._named(name))
        except (DwarfError, ElfError) as error:
            warn(f"guessing the arguments of {name}: {error}")
            return None

    @cached_property
    def _files(self) -> DebugFiles | None:
        return find_debug_files(self._file)

    @cached_property
    def _info(self) -> "DebugInfo | None":
        try:
            return self._files.open() if self._files else None
        except (DwarfError, ElfError) as error:
            warn(f"guessing the arguments of all functions: {error}")
            return None

    @cached_property
    def _tables(self) -> tuple[SymbolTable, SymbolTable]:
        """The dynamic one, and the fullest static one."""
        assert self._files
        return dynamic_symbols(self._file), static_symbols(self._files.file) or static_symbols(self._file)

    def _entered_at(self, link_address: int) -> "Function | None":
        return self._info.function_entered_at(link_address) if self._info else None

    def _named(self, name: str) -> "Function | None":
        if not self._info:
            return None
        dynamic = self._tables[0].named(name)  # one for each version
        symbols = [symbol for symbol in dynamic if symbol.is_defined_function]
        if not dynamic:  # A static function may share an import's name.
            symbols = list(filter(None, [self._tables[1].find(name)]))
        resolvers = {symbol.link_address for symbol in symbols if symbol.type == elf.STT_GNU_IFUNC}
        entries = {symbol.link_address for symbol in symbols if symbol.type == elf.STT_FUNC}
        if len(entries) > 1:  # Which version a caller gets is not known here.
            return None
        # The address spares an index of every unit. But functions with the same code may have been merged,
        # so its function is the last resort unless it has this name, as __libc_malloc has malloc.
        placed = self._entered_at(*entries) if entries else None
        if placed and any(name in (each or "") for each in (placed.linkage_name, placed.entry.name)):
            return placed
        if not placed or placed.is_external:
            for function in self._info.functions(name):
                is_symbol = function.is_external and (function.linkage_name or function.name) == name
                if is_symbol and function.link_address not in resolvers and _is_described(function):
                    return function
        return placed

    def _prototype(self, function: "Function | None") -> Prototype | None:
        if not function or not _is_described(function):
            return None
        from underglass.analysis.calls.debug_conventions import follows_convention
        from underglass.analysis.calls.debug_signatures import prototype_of

        if not follows_convention(function, *self._tables):
            return None
        assert function.signature
        return prototype_of(function.signature, function.language, function.entry.unit.is_from_gcc)


def _is_described(function: "Function") -> bool:
    """A declaration may give a name and nothing else."""
    signature = function.signature
    if signature is None or function.ranges:
        return signature is not None
    return signature.is_prototyped and (bool(signature.parameters) or signature.result.kind != "void")
