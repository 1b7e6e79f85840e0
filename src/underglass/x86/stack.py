"""How an instruction moves the stack pointer."""

from functools import lru_cache
from typing import Literal

from iced_x86 import Code, Decoder, Mnemonic, Register, RegisterExt

from underglass.ir.operations import wrap
from underglass.x86.effects import written_registers

_SIGNS = {Code.ADD_RM64_IMM8: 1, Code.ADD_RM64_IMM32: 1, Code.SUB_RM64_IMM8: -1, Code.SUB_RM64_IMM32: -1}


@lru_cache(maxsize=1 << 16)
def stack_move(code: bytes) -> int | Literal["computed"]:
    """What the bytes of one instruction add to it."""
    instruction = Decoder(64, code).decode()
    is_operand = RegisterExt.full_register(instruction.op0_register) == Register.RSP
    if instruction.stack_pointer_increment and not (is_operand and instruction.mnemonic == Mnemonic.POP):
        return instruction.stack_pointer_increment
    if is_operand and instruction.code in _SIGNS:
        return _SIGNS[instruction.code] * wrap(instruction.immediate(1))
    is_sum = instruction.memory_base == Register.RSP and not instruction.memory_index
    if is_operand and is_sum and instruction.code == Code.LEA_R64_M:
        return wrap(instruction.memory_displacement)
    return "computed" if Register.RSP in written_registers(instruction) else 0
