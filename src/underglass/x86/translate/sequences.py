"""Fixed pieces of translated code. Unless it says so, none changes the flags or touches the program's stack.

Each general register has a home in the thread's Guest, where its value is kept while it is borrowed.
"""

from functools import cache

from underglass.x86.codegen.assembler import WIDE, int32
from underglass.x86.codegen.registers import R10, R11, RCX, register_set
from underglass.x86.translate.layouts import Guest

GS = b"\x65"


def in_thread(opcode: bytes, register: int, offset: int, rex: int = WIDE, prefix: bytes = b"") -> bytes:
    """An instruction whose memory operand is gs:[offset]."""
    rex |= (register & 8) >> 1
    modrm = bytes(((register & 7) << 3 | 4, 0x25))
    return GS + prefix + (bytes((rex | 0x40,)) if rex else b"") + opcode + modrm + int32(offset)


def load_field(register: int, field: str) -> bytes:
    return in_thread(b"\x8b", register, Guest.offset(field))


def store_field(field: str, register: int) -> bytes:
    return in_thread(b"\x89", register, Guest.offset(field))


@cache
def save(registers: int) -> bytes:
    return b"".join(in_thread(b"\x89", each, 8 * each) for each in range(16) if registers >> each & 1)


@cache
def restore(registers: int) -> bytes:
    return b"".join(in_thread(b"\x8b", each, 8 * each) for each in range(16) if registers >> each & 1)


def note_direction(is_down: bool) -> bytes:
    """Writes the second byte of the Guest's flags, where only DF and IF matter."""
    return in_thread(b"\xc6", 0, Guest.offset("flags") + 1, rex=0) + bytes((2 | is_down << 2,))


def note_popped_flags(size: int) -> bytes:
    """Uses r11."""
    if size == 8:
        return bytes.fromhex("4c8b1c24") + store_field("flags", R11)  # mov r11, [rsp]
    return bytes.fromhex("440fb71c24") + in_thread(b"\x89", R11, Guest.offset("flags"), 0, b"\x66")


def _jump_through(field: str) -> bytes:
    return in_thread(b"\xff", 4, Guest.offset(field), rex=0)


SCRATCH = register_set(R10, R11)
LOOK_UP_REGISTERS = register_set(RCX, R10, R11)

# With the address in rcx. The table leads to an entry, which is that of the address or of another.
LOOK_UP = (
    bytes.fromhex("440fb7d9")  # movzx r11d, cx
    + load_field(R10, "jump_table")
    + bytes.fromhex("43ff24da")  # jmp [r10 + r11 * 8]
)
# With an entry's own address, negated, in r11.
ENTRY_CHECK = bytes.fromhex("4a8d0c19 e308") + _jump_through("miss")  # lea rcx, [rcx + r11]; jrcxz over

# A Site follows each of these.
_POINT_AT_SITE = bytes.fromhex("4c8d15 08000000")  # lea r10, [rip + 8]
ENTER = _POINT_AT_SITE + _jump_through("enter")
ENTER_WITH_STATUS = _POINT_AT_SITE + _jump_through("enter_with_status")

# These keep rax in r10 meanwhile.
SAVE_STATUS = bytes.fromhex("4989c2 9f 0f90c0") + store_field("status", 0) + bytes.fromhex("4c89d0")
# Adding 127 overflows if al is 1.
RESTORE_STATUS = bytes.fromhex("4989c2") + load_field(0, "status") + bytes.fromhex("047f 9e 4c89d0")

NOPS = [b"", b"\x90", b"\x66\x90", b"\x0f\x1f\x00"]
