"""Which version of each import a file asks for, and of which library (LSB Core, "Symbol Versioning")."""

from struct import Struct
from typing import NamedTuple

from underglass.elf.file import ElfFile, string_at
from underglass.elf.structures import DT_VERNEED, DT_VERSYM

_VERNEED = Struct("<HHIII")
_VERNAUX = Struct("<IHHII")
VERSYM_HIDDEN = 0x8000  # in an index: the version is kept only for programs that were linked long ago


class Need(NamedTuple):
    version: str
    library: str  # as in DT_NEEDED


def version_indexes(file: ElfFile, symbol_count: int) -> list[int]:
    """For each dynamic symbol, in order."""
    if DT_VERSYM not in file.tags:
        return [0] * symbol_count
    table = file.read(file.tags[DT_VERSYM], 2 * symbol_count, "the table of symbol versions")
    return table.cast("H").tolist()


def needed_versions(file: ElfFile, symbol_count: int) -> list[Need | None]:
    """For each dynamic symbol, in order."""
    if DT_VERNEED not in file.tags:
        return [None] * symbol_count
    needs, strings, part = {}, file.dynamic_strings, "the table of needed versions"
    address, step = file.tags[DT_VERNEED], 1
    while step:
        _, count, library, first, step = _VERNEED.unpack(file.read(address, _VERNEED.size, part))
        auxiliary = address + first
        for _ in range(count):
            _, _, index, version, following = _VERNAUX.unpack(file.read(auxiliary, _VERNAUX.size, part))
            needs[index & ~VERSYM_HIDDEN] = Need(string_at(strings, version), string_at(strings, library))
            auxiliary += following
            if not following:
                break
        address += step
    return [needs.get(index & ~VERSYM_HIDDEN) for index in version_indexes(file, symbol_count)]
