"""Code that puts a probe's input into r11. It may use r10, and keeps the flags."""

from functools import lru_cache

from underglass.x86.accesses import Access
from underglass.x86.codegen.assembler import int32
from underglass.x86.codegen.registers import R10, R11, RBP, RSP
from underglass.x86.translate import sequences
from underglass.x86.translate.discovery import branch_opcode
from underglass.x86.translate.sequences import SCRATCH

_ADD_FS_BASE = sequences.load_field(R10, "fs_base") + bytes.fromhex("4f8d1c13")  # lea r11, [r11 + r10]
KEEP_TAKEN, KEPT_TAKEN = sequences.store_field("taken", R11), sequences.load_field(R11, "taken")


@lru_cache(maxsize=1 << 16)
def address_of(access: Access) -> bytes:
    """For an access that is not relative to rip."""
    base, index, displacement = access.base, access.index, access.displacement
    code = sequences.restore(SCRATCH & sum(1 << each for each in {base, index} if each is not None))
    if base is None and index is None:
        code += b"\x49\xbb" + (displacement % (1 << 64)).to_bytes(8, "little")
    else:
        rex = (0x44 if access.narrow else 0x4C) | ((index or 0) & 8) >> 2 | (base or 0) >> 3
        sib = access.scale.bit_length() - 1 << 6 | ((RSP if index is None else index) & 7) << 3
        if base is None:
            operand = bytes((0x1C, sib | RBP)) + int32(displacement)
        else:
            is_short = -128 <= displacement < 128
            modrm = 0x58 if is_short else 0x98
            needs_sib = index is not None or base & 7 == RSP
            operand = bytes((modrm | RSP, sib | base & 7) if needs_sib else (modrm | base & 7,))
            operand += int32(displacement)[: 1 if is_short else 4]
        code += bytes((rex, 0x8D)) + operand  # lea
    return code + _ADD_FS_BASE if access.segment == "fs" else code


def taken(original: bytes) -> bytes:
    """1 if the conditional branch will be taken, else 0."""
    opcode = branch_opcode(original)
    clear, set = bytes.fromhex("41bb00000000"), bytes.fromhex("41bb01000000")  # mov r11d, ...
    if opcode < 0xE0:
        return clear + bytes((0x41, 0x0F, 0x90 | opcode & 15, 0xC3))  # setcc r11b
    # Try the instruction itself, with rcx kept in r10.
    return b"\x49\x89\xca" + set + original[:-1] + bytes((len(clear),)) + clear + b"\x4c\x89\xd1"
