"""The check with which a block of code that may change makes sure that it has not."""

import struct

from underglass.x86.codegen.assembler import int32

_POLYNOMIAL = 0x82F63B78  # CRC-32C, reflected, as the crc32 instruction has it
_OPCODES = {8: "f2490f38f1", 4: "f2410f38f1", 2: "66f2410f38f1", 1: "f2410f38f0"}  # crc32 rcx, [r11 + ...]


def _table_entry(byte: int) -> int:
    for _ in range(8):
        byte = byte >> 1 ^ _POLYNOMIAL * (byte & 1)
    return byte


_TABLE = list(map(_table_entry, range(256)))


def check(address: int, original: bytes) -> bytes:
    """Code that leaves rcx zero if the bytes at `address` have the checksum of `original`. It uses r11."""
    code = b"\x49\xbb" + struct.pack("<Q", address) + b"\xb9\xff\xff\xff\xff"  # mov r11, address; mov ecx, -1
    done = 0
    for size, opcode in _OPCODES.items():
        while len(original) - done >= size:
            code += bytes.fromhex(opcode) + (bytes((0x4B, done)) if done < 128 else b"\x8b" + int32(done))
            done += size
    remainder = 0xFFFF_FFFF
    for byte in original:
        remainder = remainder >> 8 ^ _TABLE[remainder & 0xFF ^ byte]
    return code + b"\x8d\x89" + struct.pack("<I", -remainder & 0xFFFF_FFFF)  # lea ecx, [rcx - remainder]
