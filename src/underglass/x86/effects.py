"""What the decoder knows of the operands of an instruction, those that it does not name too."""

from iced_x86 import Instruction, InstructionInfoFactory, OpAccess, OpKind, RegisterExt, RflagsBits

IMMEDIATES = range(OpKind.IMMEDIATE8, OpKind.IMMEDIATE32TO64 + 1)  # kinds of operand
WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
STATUS: int = RflagsBits.OF | RflagsBits.SF | RflagsBits.ZF | RflagsBits.AF | RflagsBits.CF | RflagsBits.PF

info = InstructionInfoFactory().info


def written_registers(instruction: Instruction) -> list[int]:
    """The whole registers of which it may write any part, by the decoder's numbers."""
    used = info(instruction).used_registers()
    return [RegisterExt.full_register(each.register) for each in used if each.access in WRITES]
