"""Who refers to a module's code and to its GOT, found without decoding. All addresses are link addresses."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Literal, NamedTuple

from underglass.elf import structures as elf
from underglass.elf.file import ElfFile
from underglass.errors import ElfError
from underglass.x86 import _scan

SLOT_TRANSFER_SIZE, SLOT_LOAD_SIZE = 6, 7
_KINDS: dict[int, Literal["call", "jump", "load"]] = {0x15: "call", 0x25: "jump", 0: "load"}
_SHORT_BRANCHES = frozenset([*range(0x70, 0x80), *range(0xE0, 0xE4), 0xEB])
_LONG_BRANCH = re.compile(rb"\xe9|\x0f[\x80-\x8f]")
_SHORT_REACH = range(-128, 128)
_WIDEST_CODE = 2 << 30  # which a 32-bit displacement crosses


class References:
    """Errs only towards more references than there are."""

    def __init__(self, file: ElfFile, with_calls: bool = True) -> None:
        """Without `with_calls`, a direct call does not count as taking an address."""
        loads = [segment for segment in file.loads if len(file.segment_data(segment))]
        code = [segment for segment in loads if segment.flags & elf.PF_X]
        self._file = file
        self._start = min(segment.link_address for segment in code)
        end = max(segment.link_address + segment.file_size for segment in code)
        if len(loads) > _scan.MOST_SEGMENTS or end - self._start > _WIDEST_CODE:
            raise ElfError(
                f"{file.path}: it has over {_scan.MOST_SEGMENTS} loaded segments, or code that spans over "
                f"{_WIDEST_CODE >> 30} GiB, so it cannot be patched; link it with the usual layout"
            )
        rows = tuple((each.file_offset, each.link_address, each.file_size, each in code) for each in loads)
        self._marks = _scan.references(
            file.data, rows, self._start, end, file.header.type == elf.ET_EXEC, with_calls
        )

    def is_taken(self, address: int) -> bool:
        """Whether it is called, or its address is in an instruction, in data or in a jump table."""
        return self._marks[address - self._start] >= _scan.TAKEN

    def long_jumps_to(self, address: int) -> int:
        return self._marks[address - self._start] % _scan.TAKEN

    @cached_property
    def long_jump_ends(self) -> dict[int, list[int]]:
        """What `long_jumps_to` counts, by target. Far slower."""
        found: dict[int, list[int]] = {}
        for segment in (each for each in self._file.loads if each.flags & elf.PF_X):
            code = self._file.segment_data(segment)
            for offset in (match.end() for match in _LONG_BRANCH.finditer(code)):
                end = segment.link_address + offset + 4
                distance = int.from_bytes(code[offset : offset + 4], "little", signed=True)
                found.setdefault(end + distance, []).append(end)
        return found

    def short_jumps_to(self, address: int, outside: range) -> list[int]:
        """The ends of what may be branches with 8-bit displacements, but for those that end in `outside`."""
        before = range(max(address - _SHORT_REACH[-1], self._start + 2), outside.start + 1)
        after = range(outside.stop + 1, address - _SHORT_REACH[0] + 1)
        found = []
        for ends in filter(None, (before, after)):
            code = self._file.view_from(ends.start - 2)
            rows = zip(ends, code, code[1:], strict=False)
            found += [end for end, op, by in rows if op in _SHORT_BRANCHES and (address - end) & 0xFF == by]
        return found


class SlotUse(NamedTuple):
    end: int  # of the instruction
    kind: Literal["call", "jump", "load"]
    slot: int
    register: int = 0  # of a load that is to be redirected


def slot_uses(file: ElfFile, slots: Collection[int]) -> list[SlotUse]:
    """A PLT entry of any style is a jump. Code built with -fno-plt has all three kinds."""
    return [
        SlotUse(end, _KINDS[kind], slot)
        for segment in file.loads
        if slots and segment.flags & elf.PF_X
        for end, kind, slot in _scan.slot_uses(
            file.segment_data(segment), segment.link_address, min(slots), max(slots)
        )
        if slot in slots
    ]


def redirect(use: SlotUse, distance: int) -> bytes:
    """The last six bytes of the direct form. A REX.W pads a call or a jump, and a load becomes a lea."""
    start = {"call": (0x48, 0xE8), "jump": (0x48, 0xE9), "load": (0x8D, use.register % 8 << 3 | 5)}[use.kind]
    return bytes(start) + distance.to_bytes(4, "little", signed=True)
