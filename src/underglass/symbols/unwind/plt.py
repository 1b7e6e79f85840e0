"""Frame descriptions for PLTs, in the form of .debug_frame. LLD writes none, nor does a static link."""

import struct

from underglass.elf.file import ElfFile

_SECTIONS = (".plt", ".plt.sec", ".plt.got", ".iplt")
_PUSH_FROM_GOT = b"\xff\x35"
_ENDBR64 = b"\xf3\x0f\x1e\xfa"

_CIE = bytes.fromhex(
    "ffffffff 01 00"  # a CIE of version 1, with no augmentation
    "01 78 10"  # code alignment 1, data alignment -8, and the return address in column 16
    "0c 07 08"  # DW_CFA_def_cfa rsp + 8
    "90 01"  # DW_CFA_offset: the return address is at CFA - 8
)
# An entry of a lazy PLT pushes its index and jumps to the header, which pushes one more word.
_LAZY = (
    "0e 10 46"  # the CFA is rsp + 16 for 6 bytes,
    "0e 18 4a"  # rsp + 24 for the 10 that end the header,
    "0f 0b 77 08 80 00 3f 1a {:02x} 2a 33 24 22"  # then rsp + 8 + (((rip & 15) >= N) << 3)
)
_DW_OP_lit0 = 0x30


def describe_plts(file: ElfFile) -> bytes:
    entries = [_CIE]
    for section in file.sections:
        if section.name in _SECTIONS:
            code = bytes(file.section_data(section)[:20])
            after_push = 9 if code.endswith(_ENDBR64) else 11
            instructions = _LAZY.format(_DW_OP_lit0 + after_push) if code.startswith(_PUSH_FROM_GOT) else ""
            entries.append(
                struct.pack("<IQQ", 0, section.link_address, section.size) + bytes.fromhex(instructions)
            )
    return b"".join(struct.pack("<I", len(entry)) + entry for entry in entries)
