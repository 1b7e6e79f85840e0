"""Whether a function's code takes its arguments as the platform's convention says.

DWARF gives a function's signature as the source has it. That says where the arguments are only if the
function follows the convention, so one that may not follow it gets no prototype at all.
"""

import re

from underglass.dwarf import constants as dw
from underglass.dwarf.declarations import Function
from underglass.elf.structures import STB_LOCAL
from underglass.elf.symbols import SymbolTable
from underglass.symbols.demangle import demangle

_IN_FRAME = tuple(bytes([operation]) for operation in (dw.DW_OP_fbreg, dw.DW_OP_breg6, dw.DW_OP_breg7))
# A suffix marks a copy. These only rename it, or choose its instruction set; any other, such as .isra,
# .constprop, .part or .cold, may take other arguments. A _ZT symbol is a thunk.
_ORIGINAL = r"(?!_ZT)[^.]+(\.(\d+|lto_priv|llvm|__uniq|localalias|default|(arch_|sse|ssse|avx|fma)\w*))*"


def follows_convention(function: Function, dynamic: SymbolTable, static: SymbolTable) -> bool:
    if function.states_other_convention or function.language not in ("C", "C++", "Rust"):
        return False
    if (address := function.link_address) is None:
        return True
    is_from_gcc = function.entry.unit.is_from_gcc
    if not is_from_gcc and _lacks_parameters(function):
        return False
    is_exported = any(symbol.is_defined_function for symbol in dynamic.at(address))
    if is_exported and not (function.linkage_name or "").startswith("_ZT"):
        return True
    symbols = [symbol for symbol in static.at(address) if symbol.is_defined_function]
    if symbols and not any(re.fullmatch(_ORIGINAL, symbol.name) for symbol in symbols):
        return False
    if is_from_gcc:  # It names every copy, and each has an origin.
        return bool(symbols) or dw.DW_AT_abstract_origin not in function.entry.attributes
    # LLVM changes a local function in place, and seldom says so.
    return any(symbol.binding != STB_LOCAL for symbol in symbols) or _is_unoptimised(function)


def _lacks_parameters(function: Function) -> bool:
    """Clang leaves out an unused parameter of a class with a destructor. The mangled name still has it."""
    if function.language != "C++" or not function.signature:
        return False
    text = demangle(function.linkage_name or "")
    listed = text[: text.rfind(")")]
    while (shorter := re.sub(r"\([^()]*\)|<[^<>()]*>", "", listed)) != listed:
        listed = shorter
    named = [each for each in listed.rpartition("(")[2].split(", ") if each not in ("", "...")]
    described = sum(not each.is_artificial for each in function.signature.parameters)
    return "(" in listed and len(named) > described


def _is_unoptimised(function: Function) -> bool:
    """LLVM lists calls only when it optimises, and otherwise keeps every parameter in the frame."""
    entry = function.entry
    if dw.DW_AT_call_all_calls in entry.attributes or dw.DW_AT_GNU_all_call_sites in entry.attributes:
        return False
    places = [each.value(dw.DW_AT_location) for each in entry.children(dw.DW_TAG_formal_parameter)]
    return bool(places) and all(isinstance(place, bytes) and place.startswith(_IN_FRAME) for place in places)
