"""Encodes every form of instruction that a program may run, with operands drawn from a seeded generator.

Memory operands are [rbx], with rsi as an index at times, so that a test can aim them.
"""

import re

from iced_x86 import (
    Code,
    Decoder,
    Encoder,
    EncodingKind,
    Instruction,
    OpCodeInfo,
    OpCodeOperandKind,
    OpKind,
    Register,
)

KINDS = {number: name for name, number in vars(OpCodeOperandKind).items() if name.isupper()}
GENERAL = (0, 1, 2, 9)
REGISTERS = {
    "R8": [Register.AL, Register.CL, Register.DL, Register.AH, Register.CH],
    **{f"R{bits}": [first + n for n in GENERAL] for bits, first in ((16, 21), (32, 37), (64, 53))},
    **{name: [getattr(Register, f"{name}{n}") for n in (0, 1, 2, 11)] for name in ("XMM", "YMM", "ZMM")},
    **{name: [getattr(Register, f"{name}{n}") for n in (0, 1, 2, 7)] for name in ("K", "MM")},
    "STI": [Register.ST0, Register.ST1, Register.ST2],
    "SEG": [Register.DS],
}
IMMEDIATES = {
    "IMM8": OpKind.IMMEDIATE8,
    "IMM8_CONST_1": OpKind.IMMEDIATE8,
    "IMM8SEX16": OpKind.IMMEDIATE8TO16,
    "IMM8SEX32": OpKind.IMMEDIATE8TO32,
    "IMM8SEX64": OpKind.IMMEDIATE8TO64,
    "IMM16": OpKind.IMMEDIATE16,
    "IMM32": OpKind.IMMEDIATE32,
    "IMM32SEX64": OpKind.IMMEDIATE32TO64,
    "IMM64": OpKind.IMMEDIATE64,
}
POINTERS = {"SEG_RSI": OpKind.MEMORY_SEG_RSI, "ES_RDI": OpKind.MEMORY_ESRDI, "SEG_RDI": OpKind.MEMORY_SEG_RDI}


def forms():
    for name, code in vars(Code).items():
        if name.isupper():
            form = OpCodeInfo(code)
            usable = form.is_instruction and form.mode64 and form.cpl3 and not form.decoder_option
            if usable and form.encoding != EncodingKind.MVEX and not form.fwait:
                yield form


def _operand(instruction, form, n, kind, memory, random):
    family = kind.split("_")[0]
    if kind in IMMEDIATES:
        second = n and instruction.op_kind(n - 1) in IMMEDIATES.values()
        instruction.set_op_kind(n, OpKind.IMMEDIATE8_2ND if second else IMMEDIATES[kind])
        value = random.choice([random.randrange(8), random.randrange(40), random.randrange(256)])
        instruction.set_immediate_i64(n, 1 if "CONST" in kind else value - 100 if "SEX" in kind else value)
    elif kind in POINTERS:
        instruction.set_op_kind(n, POINTERS[kind])
    elif family.startswith(("BR", "XBEGIN")):
        instruction.set_op_kind(n, OpKind.NEAR_BRANCH64)
        instruction.near_branch64 = 16
    elif family == "MEM" or kind == "SEG_RBX_AL" or (memory and "_OR_MEM" in kind):
        instruction.set_op_kind(n, OpKind.MEMORY)
        instruction.memory_base = Register.RBX
        instruction.is_broadcast = form.can_broadcast and random.random() < 0.4
        if match := re.fullmatch(r"MEM_VSIB\d+(.)", kind):
            instruction.memory_index = getattr(Register, match[1] + "MM5")
        elif kind == "SEG_RBX_AL":
            instruction.memory_index = Register.AL
    elif family in REGISTERS:
        choices = REGISTERS[family]
        if form.encoding == EncodingKind.EVEX and family.endswith("MM"):
            choices = [*choices, choices[0] + 19]
        instruction.set_op_register(n, random.choice(choices))
    else:
        instruction.set_op_register(n, getattr(Register, kind))


def encode(form, memory, random):
    """The bytes of one instruction of this form, or None if no operands that we try will do."""
    for _ in range(8):
        instruction = Instruction()
        instruction.code = form.code
        try:
            for n, kind in enumerate(form.op_kinds()):
                _operand(instruction, form, n, KINDS[kind], memory, random)
            if form.require_op_mask_register or (form.can_use_op_mask_register and random.random() < 0.6):
                instruction.op_mask = Register.K1
                to_register = instruction.op0_kind == OpKind.REGISTER
                instruction.zeroing_masking = (
                    form.can_use_zeroing_masking and to_register and random.random() < 0.5
                )
            instruction.has_rep_prefix = instruction.is_string_instruction and random.random() < 0.5
            encoder = Encoder(64)
            encoder.encode(instruction, 0)
        except (ValueError, AttributeError):
            continue
        code = bytes(encoder.take_buffer())
        if Decoder(64, code).decode().code == form.code:
            return code
    return None


def samples(random, repeats=1):
    """Each form, with a register and with memory where it takes either."""
    for form in forms():
        either = any("_OR_MEM" in KINDS[kind] for kind in form.op_kinds())
        for memory in (False, True)[: 1 + either] * repeats:
            if code := encode(form, memory, random):
                yield code
