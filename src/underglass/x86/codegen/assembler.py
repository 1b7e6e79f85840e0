"""Encodes the few instruction forms that the back end needs (Intel SDM vol. 2, chapter 2)."""

from underglass.x86.codegen.registers import RBP, RSP

Memory = tuple[int, int]  # a base register and a displacement
Place = int | Memory

# The /digit of the group 1 instructions, from which their other opcodes follow.
ADD, OR, AND, SUB, XOR, CMP = 0, 1, 4, 5, 6, 7
# The low four bits of Jcc and SETcc.
CONDITION_CODES = {
    "eq": 4, "ne": 5, "lt": 12, "ge": 13, "le": 14, "gt": 15,
    "ult": 2, "uge": 3, "ule": 6, "ugt": 7,
}  # fmt: skip
LOCK = b"\xf0"
WIDE = 0x48  # REX.W
NARROW = 0
BYTE = 0x40  # an empty REX makes registers 4 to 7 mean spl to dil, and not ah to bh


def fits32(number: int) -> bool:
    return -0x8000_0000 <= number <= 0x7FFF_FFFF


def int32(number: int) -> bytes:
    return number.to_bytes(4, "little", signed=True)


class Assembler:
    def __init__(self) -> None:
        self.code = bytearray()

    def encode(self, opcode: bytes, reg: int, rm: Place, rex: int = WIDE, prefix: bytes = b"") -> None:
        """An instruction with a ModRM byte. `reg` is a register or the opcode's /digit."""
        code = self.code
        base = rm if isinstance(rm, int) else rm[0]
        code += prefix
        rex |= (reg & 8) >> 1 | base >> 3
        if rex:
            code.append(rex | 0x40)
        code += opcode
        modrm = (reg & 7) << 3 | base & 7
        if isinstance(rm, int):
            code.append(0xC0 | modrm)
            return
        displacement = rm[1]
        if displacement == 0 and base & 7 != RBP:
            tail = b""
        elif -128 <= displacement < 128:
            modrm, tail = modrm | 0x40, bytes((displacement & 0xFF,))
        else:
            modrm, tail = modrm | 0x80, int32(displacement)
        code.append(modrm)
        if base & 7 == RSP:
            code.append(0x24)  # SIB: no index
        code += tail

    def move(self, to: Place, source: Place) -> None:
        """At most one of the two is memory."""
        if to == source:
            return
        if isinstance(to, int):
            self.encode(b"\x8b", to, source)
        else:
            assert isinstance(source, int)
            self.encode(b"\x89", source, to)

    def move_constant(self, register: int, number: int) -> None:
        """Leaves the flags alone."""
        if 0 <= number <= 0xFFFF_FFFF:
            self._with_register(0xB8, register)
            self.code += number.to_bytes(4, "little")
        elif fits32(number):
            self.encode(b"\xc7", 0, register)
            self.code += int32(number)
        else:
            self.move_wide_constant(register, number)

    def move_wide_constant(self, register: int, number: int) -> None:
        self._with_register(0xB8, register, WIDE)
        self.code += number.to_bytes(8, "little", signed=True)

    def lea(self, register: int, memory: Memory) -> None:
        self.encode(b"\x8d", register, memory)

    def lea_relative(self, register: int) -> None:
        """lea register, [rip + 0]; the caller fills in the last four bytes."""
        self.code += bytes((WIDE | (register & 8) >> 1, 0x8D, (register & 7) << 3 | 5, 0, 0, 0, 0))

    def arithmetic(self, operation: int, register: int, source: Place) -> None:
        self.encode(bytes((operation << 3 | 3,)), register, source)

    def arithmetic_constant(self, operation: int, place: Place, number: int, prefix: bytes = b"") -> None:
        if -128 <= number < 128:
            self.encode(b"\x83", operation, place, WIDE, prefix)
            self.code.append(number & 0xFF)
        else:
            self.encode(b"\x81", operation, place, WIDE, prefix)
            self.code += int32(number)

    def set_if(self, condition: str, register: int) -> None:
        """Make a whole register 0 or 1. Leaves the flags alone."""
        self.encode(bytes((0x0F, 0x90 | CONDITION_CODES[condition])), 0, register, BYTE)
        self.encode(b"\x0f\xb6", register, register, BYTE)  # movzx

    def push(self, register: int) -> None:
        self._with_register(0x50, register)

    def pop(self, register: int) -> None:
        self._with_register(0x58, register)

    def patch32(self, end: int, number: int) -> None:
        """Fill in the four bytes before `end`."""
        self.code[end - 4 : end] = int32(number)

    def _with_register(self, opcode: int, register: int, rex: int = NARROW) -> None:
        if rex or register > 7:
            self.code.append(0x40 | rex | register >> 3)
        self.code.append(opcode | register & 7)
