"""Places the probes. While a process has one thread, a block only tests for that; otherwise it switches to a
variant that checks each access against the cells, and calls a helper unless one of them already covers it."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import cache
from typing import Any

from underglass import Access, GuestBlock, GuestInstruction, ProbeCode, Tool, Value, probe
from underglass.analysis.errors.layouts import LOCAL_SIZE
from underglass.tools.helgrind import roles
from underglass.tools.helgrind.functions import caller_wrappers, library_wrappers
from underglass.tools.helgrind.layouts import (
    MOVES,
    SHORTCUT_PLANES,
    SHORTCUT_SITES,
    WRITES,
    Shortcut,
    Touch,
    Watch,
)

_CHECKED = 1  # the variant
_RSP, _RBP = 4, 5
_WRITABLE = 2  # PF_W
_CHANGES_FRAME = ("call", "indirect call", "return")
_PLANES_IN_LINE = {False: 3, True: 2}  # by whether it writes
_PAGE_BITS = 12
_SCATTERS = 0x61C8_8647  # a multiplier that sets the tags of different loops far apart
_SCALARS = (1, 2, 4, 8)


def _field(name: str) -> int:
    return LOCAL_SIZE + Watch.offset(name)


@probe
def _switch_if_threaded(code: ProbeCode) -> None:
    with code.when(code.load(code.local + _field("is_on"), 4) != 0):
        code.switch(_CHECKED)


@probe
def _forget_callers(code: ProbeCode) -> None:
    code.store(code.local + _field("callers"), 0, 4)


@probe
def _check(code: ProbeCode, size: int, writes: bool, shortcut: int) -> None:
    local, row = code.local, 4 * writes + _SCALARS.index(min(size, 8))
    needed = code.load(local + (_field("needed") + 64 * row) + ((code.input & 7) << 3))
    cell = (code.input & code.load(local + _field("fold"))) + code.load(local + _field("first_plane"))
    for offset in range(0, size, 8):
        with ExitStack() as misses:
            place = cell
            for plane in range(_PLANES_IN_LINE[writes] if size <= 8 else 2):
                if plane:
                    place = place + code.load(local + _field("plane_stride"))
                difference = code.load(place + offset) ^ code.load(local + _field("own"))
                misses.enter_context(code.when(difference & needed != 0))
            if shortcut:
                _take_shortcut(code, shortcut)
            else:
                code.call("touch")


@probe
def _enter_loop(code: ProbeCode) -> None:
    code.store(code.local + _field("loop"), code.input * _SCATTERS)


def _take_shortcut(code: ProbeCode, number: int) -> None:
    """Calls the helper unless the word's cells are as this site last found those of another word."""

    def own(name: str, size: int = 8) -> Value:
        return code.load(code.local + _field(name), size)

    def kept(name: str, plane: int = 0) -> Value:
        start = _field("shortcuts") + 8 * (number - 1) * Shortcut.SIZE + Shortcut.offset(name) + 8 * plane
        return code.load(code.local + start + row)

    def cells() -> Iterator[tuple[int, Value]]:
        place = (code.input & own("fold")) + own("first_plane")
        for plane in range(SHORTCUT_PLANES):
            place = place + own("plane_stride") if plane else place
            yield plane, place

    row = (code.input & 7) * Shortcut.SIZE
    difference = code.load(((code.input & own("fold")) >> _PAGE_BITS) + own("depths"), 1) ^ kept("depth")
    difference |= (own("callers", 4) + own("own") + own("loop")) ^ kept("tag")
    for plane, place in cells():
        difference |= code.load(place) ^ kept("before", plane)
    with code.when(difference != 0):
        code.call("touch")
    for plane, place in cells():
        after = kept("after", plane)
        with code.when(code.load(place) != after):
            code.store(place, after)


@cache
def _data(size: int, does: int, shortcut: int) -> bytes:
    return bytes(Touch(size, does, shortcut))


@cache
def _constant_ranges(file: Any) -> list[range]:
    loads = (each for each in file.elf.loads if not each.flags & _WRITABLE)
    return [range(each.link_address, each.link_address + each.memory_size) for each in loads]


def _operand(instruction: GuestInstruction, access: Access) -> object:
    """Equal for two accesses that name their memory in the same way."""
    if access.relative:
        return instruction.address + len(instruction.code) + access.displacement
    return access.base, access.index, access.scale, access.displacement, access.segment


def _is_private(block: GuestBlock, instruction: GuestInstruction, access: Access) -> bool:
    """Pushes, pops, return addresses, the locked instruction that serves as a fence, and constants."""
    if access.base == _RSP and access.index is None:
        if access.displacement in (0, -8) and instruction.stack_move:
            return True
        return access.atomic and access.reads and not access.displacement and instruction.code[-1] == 0
    if access.writes or not access.relative or not block.module:
        return bool(access.lanes and access.lanes.kind == "state")
    target = instruction.address + len(instruction.code) + access.displacement
    target += block.link_address - block.address
    return instruction.kind != "plain" or any(target in each for each in _constant_ranges(block.module))


class Checker:
    def __init__(self, tool: Tool) -> None:
        self._library, self._callers = library_wrappers(tool), caller_wrappers(tool)

    def check(self, block: GuestBlock) -> None:
        last = block.instructions[-1]
        if roles.has_c_library(block.module):
            self._library.instrument(block)
        elif last.kind != "return":
            self._callers.instrument(block)
        role = roles.role_at(block.module, block.link_address)
        shared = (
            (instruction, access)
            for instruction in (block.instructions if role != roles.C_LIBRARY else ())
            for access in instruction.accesses
            if not _is_private(block, instruction, access)
        )
        if block.variant:
            loaded: set[object] = set()
            is_loop = last.kind == "branch" and last.target == block.address
            if is_loop:
                block.before(_enter_loop(), block.address)
            for number, (instruction, access) in enumerate(shared, 1):
                shortcut = number if is_loop and number <= SHORTCUT_SITES and access.size in _SCALARS else 0
                _attach(instruction, access, role, _operand(instruction, access) in loaded, shortcut)
                if role == roles.PROGRAM and _may_release(block, instruction, access):
                    instruction.before("published")
                if access.reads:
                    loaded.add(_operand(instruction, access))
        elif any(shared):
            block.before(_switch_if_threaded())
        if last.kind == "repeated" and (not block.variant or _is_whole(last)):
            last.run_whole()
        if last.kind in _CHANGES_FRAME:
            last.before(_forget_callers())


def _may_release(block: GuestBlock, instruction: GuestInstruction, access: Access) -> bool:
    is_store = access.writes and not access.reads and access.size in _SCALARS and instruction.kind == "plain"
    is_local = access.base == _RSP or (access.base == _RBP and access.displacement < 0)
    if not is_store or is_local or not block.module or not block.module.elf.section(".debug_line"):
        return False
    from underglass.tools.helgrind.sources import may_release

    return may_release(block.module, block.link_address + instruction.address - block.address)


def _is_whole(instruction: GuestInstruction) -> bool:
    """A repeated instruction that writes has no way to end early."""
    return any(access.writes for access in instruction.accesses)


def _attach(
    instruction: GuestInstruction, access: Access, role: int, was_loaded: bool, shortcut: int
) -> None:
    is_scalar = access.size in _SCALARS and not access.lanes
    is_update = access.writes and (access.reads or was_loaded)
    data = _data(access.size, WRITES * access.writes | MOVES * (is_scalar and not is_update), shortcut)
    if role == roles.OPENMP:
        if is_scalar and access.base != _RSP:
            instruction.before("ordering", access, data=data)
    elif access.atomic:
        instruction.before("locked", access, data=data)
    elif instruction.kind == "repeated":
        instruction.before("touch_repeated" if _is_whole(instruction) else "touch", access, data=data)
    elif access.lanes:
        instruction.before("touch_lanes", access, data=instruction.describe(access))
    elif is_scalar or access.size in (16, 32):
        instruction.before(_check(access.size, access.writes, shortcut), access, data=data)
    else:
        instruction.before("touch", access, data=data)
