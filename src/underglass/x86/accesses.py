"""The memory that an instruction reads and writes, in terms of the registers as they are before it runs.

This is on the path of every first translation, so the usual instruction meets no table but one.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple

from iced_x86 import (
    CodeSize,
    Decoder,
    Instruction,
    MemorySizeExt,
    Mnemonic,
    OpAccess,
    OpKind,
    Register,
    RegisterExt,
)

from underglass.x86.codegen.registers import RAX, RCX
from underglass.x86.effects import info

# Lanes.kind
MASKED = "masked"  # lane i is at address + i * size
PACKED = "packed"  # compress and expand: the active lanes lie one after another from the address
GATHERED = "gathered"  # lane i is at address + scale * (signed element i of vector register `index`)
BIT_STRING = "bit string"  # at address + size * (signed general register `index` // (8 * size))
TABLE = "table"  # xlat: at address + the unsigned low byte of general register `index`
REPEATED = "repeated"  # one iteration, and none if general register `index`, of `index_size` bytes, is 0
LINE = "line"  # the address is rounded down to a multiple of the size
STATE = "state"  # xsave and xrstor: the header, and only the components that edx:eax asks for

# Lanes.mask_file
OPMASK = "k"  # bit i of k0 to k7
VECTOR = "vector"  # the top bit of lane i of xmm0 to ymm15
MMX = "mmx"  # the top bit of byte i of mm0 to mm7


class Lanes(NamedTuple):
    """What is irregular about an access. Only active lanes are touched, and with no mask all are active."""

    kind: str
    size: int  # of a lane
    count: int = 1  # type: ignore[assignment]
    mask_file: str = ""
    mask: int = 0  # the register's number in that file
    mask_bits: int = 0  # bit j stands for lane j % count: a broadcast has more bits than lanes
    index: int = 0  # type: ignore[assignment]
    index_size: int = 0


class Access(NamedTuple):
    """At segment + base + index * scale + displacement. A conditional write, as cmpxchg's, is a write."""

    reads: bool
    writes: bool
    size: int  # bytes; one element of a string, a gather or a scatter; for xsave, the most that it can take
    base: int | None  # a general register
    index: int | None  # type: ignore[assignment]
    scale: int
    displacement: int  # signed
    relative: bool = False  # to the end of the instruction
    segment: str = ""  # or "fs" or "gs"
    narrow: bool = False  # the sum is cut to 32 bits before the segment is added
    atomic: bool = False
    lanes: Lanes | None = None


_GENERAL = {first + n: n for first in (Register.EAX, Register.RAX) for n in range(16)}
_SEGMENTS = {Register.FS: "fs", Register.GS: "gs"}
_RELATIVE = (Register.RIP, Register.EIP)
_ONLY_READ = (OpAccess.READ, OpAccess.COND_READ)
_ONLY_WRITTEN = (OpAccess.WRITE, OpAccess.COND_WRITE)

# These read all of their operand whatever the mask: exception classes E4NF to E9NF (Intel SDM vol. 2, 2.8).
_READ_WHOLE = (
    *("VPERM", "VSHUF", "VPSHUF", "VUNPCK", "VPUNPCK", "VPACK", "VALIGN", "VPALIGNR", "VINSERT", "VDBPSADBW"),
    *("VMOVDDUP", "VMOVSHDUP", "VMOVSLDUP", "VPMADDWD", "VPMADDUBSW", "VPCONFLICT", "VPMULTISHIFT"),
    *("VGF2P8AFFINE", "VCVTNE2"),
)
_SHIFTS_BY_ONE_COUNT = {f"VPS{way}{lane}" for way in ("LL", "RL", "RA") for lane in "WDQ"}


@lru_cache(maxsize=1 << 16)
def accesses(code: bytes) -> tuple[Access, ...]:
    """For the bytes of one instruction. Hints and cache control have none, nor has an invalid instruction."""
    instruction = Decoder(64, code).decode()
    found = []
    for used in info(instruction).used_memory():
        base, index, displacement = used.base, used.index, used.displacement_i64
        narrow = used.address_size == CodeSize.CODE32
        relative = not base and instruction.memory_base in _RELATIVE
        if relative:
            displacement -= instruction.len
        if narrow:
            displacement = (displacement + (1 << 31)) % (1 << 32) - (1 << 31)
        access = used.access
        found.append(
            Access(
                access not in _ONLY_WRITTEN,
                access not in _ONLY_READ,
                MemorySizeExt.size(used.memory_size or instruction.memory_size),
                _GENERAL.get(base),
                _GENERAL.get(index),
                used.scale,
                displacement,
                relative,
                _SEGMENTS.get(used.segment, ""),
                narrow,
                instruction.has_lock_prefix,
            )
        )
    if irregular := _IRREGULAR.get(instruction.mnemonic):
        return irregular(instruction, found)
    if found and instruction.is_vsib:
        return (_gathered(instruction, found[0]),)
    if found and instruction.op_mask:
        return (_masked(instruction, found[0]),)
    return tuple(found)


@lru_cache(maxsize=1 << 10)
def compares_and_exchanges(code: bytes) -> bool:
    return mnemonic_names()[Decoder(64, code).decode().mnemonic].startswith("CMPXCHG")


@cache
def mnemonic_names() -> dict[int, str]:
    return {number: name for name, number in vars(Mnemonic).items() if name.isupper()}


def _gathered(instruction: Instruction, access: Access) -> Access:
    index, index_size = instruction.memory_index, 8 if instruction.is_vsib64 else 4
    data = instruction.op_register(1 if access.writes else 0)
    count = min(RegisterExt.size(index) // index_size, RegisterExt.size(data) // access.size)
    file, mask = (OPMASK, instruction.op_mask) if instruction.op_mask else (VECTOR, instruction.op2_register)
    number = RegisterExt.number
    lanes = Lanes(GATHERED, access.size, count, file, number(mask), count, number(index), index_size)
    return access._replace(lanes=lanes)


def _masked(instruction: Instruction, access: Access) -> Access:
    name, form = mnemonic_names()[instruction.mnemonic], instruction.op_code()
    if name.startswith(_READ_WHOLE) or (
        name in _SHIFTS_BY_ONE_COUNT and instruction.op2_kind == OpKind.MEMORY
    ):
        return access
    if form.is_lig:
        size = access.size
    else:
        size = MemorySizeExt.size(form.broadcast_memory_size) or MemorySizeExt.element_size(form.memory_size)
    whole = MemorySizeExt.size(form.memory_size)
    if "BROADCAST" in name:
        whole = RegisterExt.size(instruction.op0_register)
    kind = PACKED if "COMPRESS" in name or "EXPAND" in name else MASKED
    mask = instruction.op_mask - Register.K0
    return access._replace(lanes=Lanes(kind, size, access.size // size, OPMASK, mask, whole // size))


_Found = list[Access]


def _masked_by_signs(instruction: Instruction, found: _Found) -> tuple[Access, ...]:
    [access], mask = found, instruction.op1_register
    size = MemorySizeExt.element_size(instruction.memory_size)
    count = access.size // size
    return (access._replace(lanes=Lanes(MASKED, size, count, VECTOR, RegisterExt.number(mask), count)),)


def _masked_bytes(instruction: Instruction, found: _Found) -> tuple[Access, ...]:
    [access], mask = found, RegisterExt.number(instruction.op2_register)
    file = MMX if access.size == 8 else VECTOR
    return (access._replace(lanes=Lanes(MASKED, 1, access.size, file, mask, access.size)),)


def _bit_string(instruction: Instruction, found: _Found) -> tuple[Access, ...]:
    if not found or not instruction.op1_register:
        return tuple(found)
    [access], index = found, RegisterExt.number(instruction.op1_register)
    return (access._replace(lanes=Lanes(BIT_STRING, access.size, index=index, index_size=access.size)),)


def _table(_: Instruction, found: _Found) -> tuple[Access, ...]:
    return (found[0]._replace(lanes=Lanes(TABLE, 1, index=RAX, index_size=1)),)


def _string(instruction: Instruction, found: _Found) -> tuple[Access, ...]:
    if not (
        instruction.is_string_instruction and (instruction.has_rep_prefix or instruction.has_repne_prefix)
    ):
        return tuple(found)
    lanes = Lanes(REPEATED, found[0].size, index=RCX, index_size=4 if found[0].narrow else 8)
    return tuple(access._replace(lanes=lanes) for access in found)


def _state(_: Instruction, found: _Found) -> tuple[Access, ...]:
    from underglass.x86.extended_state import area_size  # runs cpuid, and needs ctypes

    [access], size = found, area_size()
    # xsave also reads a word of the header, but only to write it back.
    return (access._replace(reads=not access.writes, size=size, lanes=Lanes(STATE, size)),)


def _line(instruction: Instruction, _: _Found) -> tuple[Access, ...]:
    narrow = instruction.op_code().address_size == 32
    segment = _SEGMENTS.get(instruction.segment_prefix, "")
    return (Access(False, True, 64, RAX, None, 1, 0, False, segment, narrow, lanes=Lanes(LINE, 64)),)


def _atomic(_: Instruction, found: _Found) -> tuple[Access, ...]:
    return tuple(access._replace(atomic=True) for access in found)


def _nothing(_: Instruction, __: _Found) -> tuple[Access, ...]:
    return ()


_IRREGULAR: dict[int, Callable[[Instruction, _Found], tuple[Access, ...]]] = {
    getattr(Mnemonic, name): describe
    for describe, names in {
        _masked_by_signs: "VMASKMOVPS VMASKMOVPD VPMASKMOVD VPMASKMOVQ",
        _masked_bytes: "MASKMOVQ MASKMOVDQU VMASKMOVDQU",
        _bit_string: "BT BTS BTR BTC",
        _table: "XLATB",
        _string: " ".join(verb + size for verb in ("MOVS", "CMPS", "LODS", "STOS", "SCAS") for size in "BWDQ")
        + " INSB INSW INSD OUTSB OUTSW OUTSD",
        _state: "XSAVE XSAVE64 XSAVEC XSAVEC64 XSAVEOPT XSAVEOPT64 XRSTOR XRSTOR64",
        _line: "CLZERO",
        _atomic: "XCHG AADD AAND AOR AXOR "
        + " ".join(
            f"CMP{no}{cc}XADD" for no in ("", "N") for cc in ("O", "B", "Z", "BE", "S", "P", "L", "LE")
        ),
        # Cache control moves no data. The rest are privileged, or have extents that no operand gives.
        _nothing: "CLFLUSH CLFLUSHOPT CLWB CLDEMOTE MONITOR MONITORX UMONITOR XSAVES XSAVES64 "
        "XRSTORS XRSTORS64 TILELOADD TILELOADDT1 TILESTORED MONTMUL XSTORE XSTORE_ALT XSHA1 XSHA256 "
        "XSHA512 XSHA512_ALT XCRYPTECB XCRYPTCBC XCRYPTCTR XCRYPTCFB XCRYPTOFB CCS_HASH CCS_ENCRYPT",
    }.items()
    for name in names.split()
}
