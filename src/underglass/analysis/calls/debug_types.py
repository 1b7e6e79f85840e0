"""Prototypes from debug information.

DWARF gives a function's signature as the source has it. That says where the arguments are only if the
function follows the platform's convention, so one that may not follow it gets no prototype at all.
"""

import re
from functools import cached_property
from typing import TYPE_CHECKING

from underglass.analysis.calls.types import Prototype
from underglass.elf import structures as elf
from underglass.elf.file import ElfFile
from underglass.elf.structures import Symbol
from underglass.elf.symbols import SymbolTable, dynamic_symbols, static_symbols
from underglass.errors import DwarfError, ElfError, warn
from underglass.symbols.debug_files import DebugFiles, find_debug_files
from underglass.symbols.demangle import demangle

if TYPE_CHECKING:  # Imported when first used: most files have no debug information.
    from underglass.dwarf.declarations import Function
    from underglass.dwarf.info import DebugInfo

DW_AT_GNU_all_call_sites, DW_AT_call_all_calls = 0x2117, 0x7A
DW_CC_normal = 0x01
DW_OP_fbreg, DW_OP_breg6, DW_OP_breg7 = b"\x91", b"\x76", b"\x77"

# A suffix marks a copy. These only rename it, or choose its instruction set; any other, such as .isra,
# .constprop, .part or .cold, may take other arguments. A _ZT symbol is a thunk.
_ORIGINAL = r"(?!_ZT)[^.]+(\.(\d+|lto_priv|llvm|__uniq|localalias|default|(arch_|sse|ssse|avx|fma)\w*))*"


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
    def _tables(self) -> list[SymbolTable]:
        assert self._files
        return [dynamic_symbols(self._file), static_symbols(self._files.file) or static_symbols(self._file)]

    def _entered_at(self, link_address: int) -> "Function | None":
        function = self._info.function_at(link_address) if self._info else None
        return function if function and function.link_address == link_address else None

    def _named(self, name: str) -> "Function | None":
        if not self._info:
            return None
        dynamic = self._tables[0].named(name)  # one for each version
        symbols = list(filter(_is_function, dynamic))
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
        if not function or not _is_described(function) or not self._follows_convention(function):
            return None
        from underglass.analysis.calls.debug_signatures import prototype_of

        assert function.signature
        return prototype_of(function.signature, _language(function), _is_from_gcc(function))

    def _follows_convention(self, function: "Function") -> bool:
        from underglass.dwarf.constants import DW_AT_abstract_origin, DW_AT_calling_convention

        entry = function.entry
        convention = entry.holder(DW_AT_calling_convention).number(DW_AT_calling_convention)
        if convention not in (None, DW_CC_normal) or _language(function) not in ("C", "C++", "Rust"):
            return False
        if (address := function.link_address) is None:
            return True
        if not _is_from_gcc(function) and _lacks_parameters(function):
            return False
        is_exported = any(map(_is_function, self._tables[0].at(address)))
        if is_exported and not (function.linkage_name or "").startswith("_ZT"):
            return True
        symbols = list(filter(_is_function, self._tables[1].at(address)))
        if symbols and not any(re.fullmatch(_ORIGINAL, symbol.name) for symbol in symbols):
            return False
        if _is_from_gcc(function):  # It names every copy, and each has an origin.
            return bool(symbols) or DW_AT_abstract_origin not in entry.attributes
        # LLVM changes a local function in place, and seldom says so.
        return any(symbol.binding != elf.STB_LOCAL for symbol in symbols) or _is_unoptimised(function)


def _is_function(symbol: Symbol) -> bool:
    return symbol.type in (elf.STT_FUNC, elf.STT_GNU_IFUNC) and symbol.section_index != elf.SHN_UNDEF


def _is_described(function: "Function") -> bool:
    """A declaration may give a name and nothing else."""
    signature = function.signature
    if signature is None or function.ranges:
        return signature is not None
    return signature.is_prototyped and (bool(signature.parameters) or signature.result.kind != "void")


def _lacks_parameters(function: "Function") -> bool:
    """Clang leaves out an unused parameter of a class with a destructor. The mangled name still has it."""
    if _language(function) != "C++" or not function.signature:
        return False
    text = demangle(function.linkage_name or "")
    listed = text[: text.rfind(")")]
    while (shorter := re.sub(r"\([^()]*\)|<[^<>()]*>", "", listed)) != listed:
        listed = shorter
    named = [each for each in listed.rpartition("(")[2].split(", ") if each not in ("", "...")]
    return "(" in listed and len(named) > sum(
        not each.is_artificial for each in function.signature.parameters
    )


def _language(function: "Function") -> str | None:
    """After link-time optimisation the source's unit has it; after dwz, the function's own."""
    entries = [*reversed(function.entry.origins), function.entry]
    return next(filter(None, (entry.unit.language for entry in entries)), None)


def _is_from_gcc(function: "Function") -> bool:
    from underglass.dwarf.constants import DW_AT_producer

    return (function.entry.unit.root.text(DW_AT_producer) or "").startswith("GNU ")


def _is_unoptimised(function: "Function") -> bool:
    """LLVM lists calls only when it optimises, and otherwise keeps every parameter in the frame."""
    from underglass.dwarf.constants import DW_AT_location, DW_TAG_formal_parameter

    entry = function.entry
    if DW_AT_call_all_calls in entry.attributes or DW_AT_GNU_all_call_sites in entry.attributes:
        return False
    places = [each.value(DW_AT_location) for each in entry.children(DW_TAG_formal_parameter)]
    in_frame = (DW_OP_fbreg, DW_OP_breg6, DW_OP_breg7)
    return bool(places) and all(isinstance(place, bytes) and place.startswith(in_frame) for place in places)
