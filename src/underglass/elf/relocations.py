"""Load-time relocations, and the GOT slots through which a module calls functions."""

from collections.abc import Iterator
from typing import NamedTuple

from underglass.elf import structures as elf
from underglass.elf.file import ElfFile, whole_rows
from underglass.elf.structures import Relocation
from underglass.elf.symbols import dynamic_symbols

_MAY_BE_CALLED = (*elf.FUNCTION_TYPES, elf.STT_NOTYPE)


class Slot(NamedTuple):
    """A GOT entry that holds a function's address once it is bound."""

    link_address: int
    type: int  # R_X86_64_JUMP_SLOT, R_X86_64_GLOB_DAT or R_X86_64_IRELATIVE
    name: str  # empty for IRELATIVE
    resolver: int  # the link address of an IRELATIVE slot's resolver, else 0


def _tables(file: ElfFile) -> list[memoryview]:
    if file.dynamic:
        places = ((elf.DT_RELA, elf.DT_RELASZ), (elf.DT_JMPREL, elf.DT_PLTRELSZ))
        tables = [
            file.read(file.tags.get(start, 0), file.tags.get(size, 0), "the relocation table")
            for start, size in places
        ]
    else:  # A static program applies its IRELATIVE relocations itself; only its sections list them.
        loaded = (section for section in file.sections if section.flags & elf.SHF_ALLOC)
        tables = [file.section_data(section) for section in loaded if section.type == elf.SHT_RELA]
    return [whole_rows(table, elf.RELOCATION) for table in tables]


def relocations(file: ElfFile) -> Iterator[Relocation]:
    for table in _tables(file):
        yield from map(Relocation._make, elf.RELOCATION.iter_unpack(table))


def function_slots(file: ElfFile) -> list[Slot]:
    symbols = dynamic_symbols(file)
    slots = {}
    for table in _tables(file):
        # A large library has hundreds of thousands of relative ones, and linkers put those first.
        types = bytes(table[8 :: elf.RELOCATION.size])
        skipped = len(types) - len(types.lstrip(bytes([elf.R_X86_64_RELATIVE])))
        rest = table[skipped * elf.RELOCATION.size :]
        for address, type, index, addend in elf.RELOCATION.iter_unpack(rest):
            if type == elf.R_X86_64_IRELATIVE:
                slots[address] = Slot(address, type, "", addend)
            elif type in (elf.R_X86_64_JUMP_SLOT, elf.R_X86_64_GLOB_DAT):
                if index >= len(symbols):
                    raise file.damaged("the relocation", address, f"names symbol {index} of {len(symbols)}")
                if (symbol := symbols[index]).type in _MAY_BE_CALLED:
                    slots[address] = Slot(address, type, symbol.name, 0)
    return list(slots.values())
