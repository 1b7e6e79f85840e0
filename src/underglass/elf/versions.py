"""Which version of each import a file asks for, and of which library (LSB Core, "Symbol Versioning")."""

from struct import Struct
from typing import NamedTuple

from underglass.elf.file import ElfFile, string_at

DT_VERSYM, DT_VERNEED = 0x6FFFFFF0, 0x6FFFFFFE
_VERNEED = Struct("<HHIII")
_VERNAUX = Struct("<IHHII")
_INDEX_MASK = 0x7FFF


class Need(NamedTuple):
    version: str
    library: str  # as in DT_NEEDED


def needed_versions(file: ElfFile, symbol_count: int) -> list[Need | None]:
    """For each dynamic symbol, in order."""
    if DT_VERSYM not in file.tags or DT_VERNEED not in file.tags:
        return [None] * symbol_count
    needs, strings, part = {}, file.dynamic_strings, "the table of needed versions"
    address, step = file.tags[DT_VERNEED], 1
    while step:
        _, count, library, first, step = _VERNEED.unpack(file.read(address, _VERNEED.size, part))
        auxiliary = address + first
        for _ in range(count):
            _, _, index, version, following = _VERNAUX.unpack(file.read(auxiliary, _VERNAUX.size, part))
            needs[index & _INDEX_MASK] = Need(string_at(strings, version), string_at(strings, library))
            auxiliary += following
            if not following:
                break
        address += step
    indexes = file.read(file.tags[DT_VERSYM], 2 * symbol_count, "the table of symbol versions").cast("H")
    return [needs.get(index & _INDEX_MASK) for index in indexes]
