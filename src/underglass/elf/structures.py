"""The records and constants of 64-bit little-endian ELF, in the System V ABI's spellings."""

from struct import Struct
from typing import NamedTuple

ET_REL, ET_EXEC, ET_DYN = 1, 2, 3
EM_X86_64 = 62

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 1, 2, 3, 4, 6, 7
PT_GNU_EH_FRAME, PT_GNU_PROPERTY = 0x6474E550, 0x6474E553
PF_X, PF_W, PF_R = 1, 2, 4

SHT_PROGBITS, SHT_SYMTAB, SHT_RELA, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 1, 2, 4, 7, 8, 11
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 0x1, 0x2, 0x4, 0x800
SHN_UNDEF, SHN_LORESERVE, SHN_ABS, SHN_XINDEX = 0, 0xFF00, 0xFFF1, 0xFFFF

STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_FILE, STT_TLS, STT_GNU_IFUNC = 0, 1, 2, 4, 6, 10
FUNCTION_TYPES = (STT_FUNC, STT_GNU_IFUNC)
STB_LOCAL, STB_WEAK = 0, 2

DT_NULL, DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB = 0, 1, 2, 4, 5, 6
DT_RELA, DT_RELASZ, DT_STRSZ, DT_SONAME, DT_TEXTREL, DT_JMPREL, DT_FLAGS = 7, 8, 10, 14, 22, 23, 30
DT_FLAGS_1, DF_1_PIE = 0x6FFFFFFB, 0x08000000
DT_INIT, DT_INIT_ARRAY, DT_INIT_ARRAYSZ = 12, 25, 27
DT_GNU_HASH, DT_VERSYM, DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFE
DF_TEXTREL = 0x4

R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT, R_X86_64_RELATIVE, R_X86_64_IRELATIVE = 6, 7, 8, 37

NT_GNU_BUILD_ID = 3

HEADER = Struct("<16sHHIQQQIHHHHHH")
SEGMENT = Struct("<IIQQQQQQ")
SECTION = Struct("<IIQQQQIIQQ")
SYMBOL = Struct("<IBBHQQ")
RELOCATION = Struct("<QIIq")
DYNAMIC = Struct("<qQ")


class Header(NamedTuple):
    ident: bytes
    type: int
    machine: int
    version: int
    entry: int
    phoff: int
    shoff: int
    flags: int
    ehsize: int
    phentsize: int
    phnum: int
    shentsize: int
    shnum: int
    shstrndx: int


class Segment(NamedTuple):
    type: int
    flags: int
    file_offset: int
    link_address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class Section(NamedTuple):
    name: str
    type: int
    flags: int
    link_address: int
    file_offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Symbol(NamedTuple):
    name: str
    link_address: int
    size: int
    type: int
    binding: int
    section_index: int

    @property
    def is_defined_function(self) -> bool:
        return self.type in FUNCTION_TYPES and self.section_index != SHN_UNDEF

    @property
    def is_placed(self) -> bool:
        """Whether its value is an address in this file: it is no import, and no constant."""
        return self.section_index not in (SHN_UNDEF, SHN_ABS)

    @property
    def obscurity(self) -> tuple[bool, int, int]:
        """Among aliases, the least is the name that users know."""
        return self.binding == STB_LOCAL, len(self.name) - len(self.name.lstrip("_")), len(self.name)


class Relocation(NamedTuple):
    link_address: int
    type: int
    symbol_index: int
    addend: int
