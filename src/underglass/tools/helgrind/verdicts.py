"""Judges two accesses that nothing orders. On x86-64 a release store and an acquire load are plain moves, so
only the debug information can tell them from a race."""

import re
from typing import Any

from underglass import GuestProcess
from underglass.analysis.errors.stacks import Stacks
from underglass.reports.findings import Stack
from underglass.tools.helgrind import layouts, roles
from underglass.tools.helgrind.layouts import Race
from underglass.tools.helgrind.sources import ATOMIC_FILES, shows_atomic

_ATOMIC_FUNCTIONS = re.compile(r"(std::(\w+::)?_*(cxx_)?atomic|core::sync::atomic::)")
_ATOMIC_TYPES = re.compile(r"(std::(\w+::)?_*atomic|core::sync::atomic::)")
_CHARACTER_CACHES = re.compile(r"std::ctype<char>::(_M_(widen|narrow)_init|(widen|narrow)\(char[,)])")
_STANDARD_STREAMS = re.compile(r"_ZSt\dw?c(in|out|err|log)\b")
_MANIPULATORS = re.compile(r"std::(ios_base::(setf|unsetf|precision)|operator[&|]=\(std::_Ios_Fmtflags)")
# The parts of libstdc++'s containers and streams that are compiled into it. They have no atomics.
_PLAIN_FUNCTIONS = re.compile(
    r"[^(]*std::(__cxx11::basic_string<[^(]*>::|_Rb_tree_|__detail::_List_node_base::"
    r"|ostream::)[^:(]*\(|[^(]* std::__ostream_insert<"
)
ASSUMED_ATOMIC = -1


def verdict(process: GuestProcess, stacks: Stacks, race: Race) -> int:
    """One of layouts.IS_..., or ASSUMED_ATOMIC if there is no telling."""
    sides = race.now, race.earlier
    if any(is_internal(stacks, side.stack) for side in sides):
        return layouts.IS_INTERNAL
    if _is_cxx_library_state(process, race.address, [stacks.named(side.stack) for side in sides]):
        return layouts.IS_INTERNAL
    if any(side.size > 8 or side.does & layouts.AT_ENTRY for side in sides):
        return layouts.IS_RACE
    if any(
        _is_atomic_code(process, stacks.named(side.stack), bool(side.does & layouts.WRITES)) for side in sides
    ):
        return layouts.IS_ATOMIC
    if _is_atomic_variable(process, race.address):
        return layouts.IS_ATOMIC
    if any(_PLAIN_FUNCTIONS.match(stacks.named(side.stack)[0].function or "") for side in sides):
        return layouts.IS_RACE
    is_aligned = race.address % race.now.size == 0
    are_moves = all(side.does & layouts.MOVES and not stacks.named(side.stack)[0].line for side in sides)
    return ASSUMED_ATOMIC if is_aligned and are_moves else layouts.IS_RACE


def is_internal(stacks: Stacks, stack: int) -> bool:
    """Whether the C library acted for itself, as it does on the buffer of a stream that it locks."""
    callers = [(stacks.module_at(stack, each), each) for each in stacks.addresses(stack)[:2]]
    return all(it and roles.role_at(it.file, address - it.bias) != roles.PROGRAM for it, address in callers)


def _is_cxx_library_state(process: GuestProcess, address: int, stacks: list[Stack]) -> bool:
    """C++ lets threads share a locale and print to the standard streams. libstdc++ locks neither."""
    if any(_CHARACTER_CACHES.match(each.function or "") for stack in stacks for each in stack[:2]):
        return True
    module = process.module_at(address)
    found = process.symbolizer(module).symbols.at(address - module.bias) if module else None
    if not found or not _STANDARD_STREAMS.match(found[0].name):
        return False
    # A manipulator, such as std::hex, has no such promise.
    return not any(_MANIPULATORS.search(stack[0].function or "") for stack in stacks)


def _is_atomic_code(process: GuestProcess, stack: Stack, writes: bool) -> bool:
    top = stack[0]
    frames = [each for each in stack if each.address == top.address]
    if any(ATOMIC_FILES.search(it.path or "") or _ATOMIC_FUNCTIONS.match(it.function or "") for it in frames):
        return True
    # The line also reads the operands of a store, or writes the result of a load, and those may race.
    if top.path and shows_atomic(top.path, top.line, writes):
        return True
    # The macros of GCC's <stdatomic.h> leave variables of their own.
    if not (module := process.module_at(top.address)) or not (info := process.symbolizer(module).info):
        return False
    function = info.function_at(top.address - module.bias)
    variables = function.variables_at(top.address - module.bias) if function else []
    prefix = "__atomic_store" if writes else "__atomic_load"
    return any((each.entry.name or "").startswith(prefix) for each in variables)


def _is_atomic_variable(process: GuestProcess, address: int) -> bool:
    if not (module := process.module_at(address)):
        return False
    symbolizer, link_address = process.symbolizer(module), address - module.bias
    if not (found := symbolizer.symbols.at(link_address)) or not symbolizer.info:
        return False
    name, start = found[0].name.partition(".")[0], found[0].link_address
    variables = (each for each in symbolizer.info.variables(name) if each.link_address == start)
    return any(_is_atomic_part(each.type, link_address - start) for each in variables)


def _is_atomic_part(type: Any, offset: int) -> bool:
    """Whether the byte at that offset in a value of a DWARF type lies in an atomic object."""
    if type.kind == "_Atomic" or _ATOMIC_TYPES.match(type.name or ""):
        return True
    if type.kind in ("typedef", "const", "volatile"):
        return _is_atomic_part(type.target, offset)
    if type.kind == "array":
        return _is_atomic_part(type.target, offset % (type.target.size or 1))
    return any(
        _is_atomic_part(member.type, offset - member.offset)
        for member in type.members
        if member.offset is not None and 0 <= offset - member.offset < (member.type.size or 0)
    )
