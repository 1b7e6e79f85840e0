"""What the writer must know of an instruction to put probes around it."""

from functools import lru_cache
from typing import NamedTuple

from iced_x86 import Decoder, FlowControl, Mnemonic, OpAccess, OpKind, Register

from underglass.x86.effects import STATUS, info
from underglass.x86.translate import sequences
from underglass.x86.translate.translations import Source


def _mnemonics(names: str) -> frozenset[object]:
    return frozenset(getattr(Mnemonic, name) for name in names.split())


_SHIFTS = _mnemonics("SHL SAL SHR SAR ROL ROR RCL RCR SHLD SHRD")  # by zero, they leave the flags alone
_MAY_NOT_WRITE = _mnemonics("BSF BSR TZCNT LZCNT RDSSPD RDSSPQ")
_ONLY_SET_FLAGS = _mnemonics("CMP TEST BT STC CLC CMC SAHF POPFQ COMISD COMISS UCOMISD UCOMISS PTEST")
_READS = (OpAccess.READ, OpAccess.COND_READ)
_GENERAL: dict[object, tuple[int, bool]] = {  # the bit of each, and whether to write it is to write all 64
    **{
        first + n: (1 << n, first != Register.AX)
        for first in (Register.RAX, Register.EAX, Register.AX)
        for n in range(16)
    },
    **{Register.AL + n: (1 << (n if n < 4 else n - 4), False) for n in range(20)},
}
_FOLLOWED = (FlowControl.UNCONDITIONAL_BRANCH, FlowControl.CALL)
_MODE_NOTES: dict[object, bytes] = {
    Mnemonic.CLD: sequences.note_direction(False),
    Mnemonic.STD: sequences.note_direction(True),
    Mnemonic.POPF: sequences.note_popped_flags(2),
    Mnemonic.POPFQ: sequences.note_popped_flags(8),
}
_SEARCH_LIMIT = 24  # instructions


class Shape(NamedTuple):
    """Sets of general registers, and of status flags."""

    needs: int  # read, or not wholly written
    writes: int
    flags_read: int
    flags_written: int  # perhaps
    flags_replaced: int  # surely
    only_sets_flags: bool
    frees_frame: bool  # add rsp, ...: nobody wants the flags of that
    mode_note: bytes = b""  # code to run first, which keeps the direction and alignment flags in the Guest


@lru_cache(maxsize=1 << 17)
def shape_of(code: bytes) -> Shape:
    instruction = Decoder(64, code).decode()
    mnemonic = instruction.mnemonic
    needs = writes = 0
    for used in info(instruction).used_registers():
        if general := _GENERAL.get(used.register):
            bit, whole = general
            access = used.access
            if access != OpAccess.WRITE or not whole or mnemonic in _MAY_NOT_WRITE:
                needs |= bit
            if access not in _READS:
                writes |= bit
    written: int
    replaced: int
    written = replaced = instruction.rflags_modified & STATUS
    if written:
        by_register = mnemonic in _SHIFTS and instruction.op_kind(instruction.op_count - 1) == OpKind.REGISTER
        replaced = 0 if by_register or instruction.is_string_instruction else written
    frees_frame = mnemonic == Mnemonic.ADD and instruction.op0_register == Register.RSP
    read = instruction.rflags_read & STATUS
    only_sets_flags, note = mnemonic in _ONLY_SET_FLAGS, _MODE_NOTES.get(mnemonic, b"")
    return Shape(needs, writes, read, written, replaced, only_sets_flags, frees_frame, note)


def live_flags(source: Source, address: int) -> int:
    """The status flags that may be read from `address` on. No calling convention is trusted."""
    data, start, end, _ = source
    decoder = Decoder(64, data)
    live, unknown = 0, STATUS
    for _ in range(_SEARCH_LIMIT):
        if not start <= address < end:
            break
        decoder.position, decoder.ip = address - start, address
        instruction = decoder.decode()
        if instruction.rflags_modified or instruction.rflags_read:
            shape = shape_of(data[address - start : instruction.next_ip - start])
            live |= unknown & shape.flags_read
            unknown &= ~shape.flags_replaced
            if live or not unknown:
                break
        if instruction.flow_control == FlowControl.NEXT:
            address = instruction.next_ip
        elif instruction.flow_control in _FOLLOWED and instruction.near_branch_target:
            address = instruction.near_branch_target
        else:
            break
    return live | unknown
