"""Which registers an instruction touches, as bits of the dirty mask."""

from functools import lru_cache
from typing import NamedTuple

from underglass.analysis.definedness.layouts import DIRTY_FLAGS, DIRTY_OPMASKS, DIRTY_VECTORS, DIRTY_X87
from underglass.x86.accesses import REPEATED, STATE, accesses
from underglass.x86.dataflow import REGISTERS, flows
from underglass.x86.dataflow import register_file as file

_X87 = file.X87_CODES.part(0, file.OPMASK_OFFSET - file.X87_CODES_OFFSET)
_REGISTERS = {
    **{number: file.general(number) for number in range(16)},
    DIRTY_FLAGS: file.FLAGS,
    DIRTY_X87: _X87,
    **{DIRTY_OPMASKS + number: file.opmask(number) for number in range(8)},
    **{DIRTY_VECTORS + number: file.vector(number) for number in range(32)},
}
_BY_WORD = {
    word: bit
    for bit, place in _REGISTERS.items()
    for word in range(place.offset // 8, (place.offset + place.size + 7) // 8)
}


class Touched(NamedTuple):
    read: int  # whose shadows matter, to a result, an address or a branch
    overwritten: int  # nothing of their old shadows is left, unless they are also read
    updated: int  # written in part, or not for certain


@lru_cache(maxsize=1 << 16)
def touched(code: bytes) -> Touched:
    read = 0
    written: dict[int, int] = {}  # a bit for each byte of each register
    for flow in flows(code):
        for space, offset, size, _ in flow.sources:
            if space == REGISTERS and offset < file.TEMPORARY_OFFSET:
                bit = _BY_WORD[offset // 8]
                if (1 << size) - 1 << offset - _REGISTERS[bit].offset & ~written.get(bit, 0):
                    read |= 1 << bit
        space, offset, size, _ = flow.destination
        if space == REGISTERS and size and offset < file.TEMPORARY_OFFSET:
            bit = _BY_WORD[offset // 8]
            written[bit] = written.get(bit, 0) | (1 << size) - 1 << offset - _REGISTERS[bit].offset
    certain = not any(access.lanes and access.lanes.kind in (REPEATED, STATE) for access in accesses(code))
    whole = sum(1 << bit for bit, run in written.items() if certain and run + 1 == 1 << _REGISTERS[bit].size)
    return Touched(read, whole, sum(1 << bit for bit in written) & ~whole)
