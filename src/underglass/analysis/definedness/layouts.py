"""The program of an instruction, which compiler.py writes and propagate.h runs.

It is a ShadowProgram, then steps up to STEP_END. Each is a RuleStep or a TransferStep, in whole words.
"""

from ctypes import c_uint8
from typing import Annotated

from underglass.layout import SharedStruct, i64, u8, u16, u32, u64
from underglass.x86.dataflow import register_file as _file
from underglass.x86.dataflow import terms as _terms
from underglass.x86.dataflow.terms import Rule

SHADOW_SIZE = _file.REGISTER_FILE_SIZE
SHADOW_FLAGS = _file.FLAGS_OFFSET
SHADOW_X87_CODES = _file.X87_CODES_OFFSET
SHADOW_X87 = _file.X87_OFFSET
SHADOW_OPMASKS = _file.OPMASK_OFFSET
SHADOW_VECTORS = _file.VECTOR_OFFSET
FLAG_AF, FLAG_PF, FLAG_OF, FLAG_SF, FLAG_ZF, FLAG_CF = (
    flag.offset - SHADOW_FLAGS for flag in (_file.AF, _file.PF, _file.OF, _file.SF, _file.ZF, _file.CF)
)

# Bits of the mask of registers that hold undefined bits. The general registers have the first 16.
DIRTY_FLAGS = 16
DIRTY_X87 = 17  # the stack, its condition codes and the MMX registers
DIRTY_OPMASKS = 18
DIRTY_VECTORS = 32

# The kind of a step: a rule, which is then applied to one lane of at most 8 bytes, or one of the following.
globals().update({f"RULE_{rule.name}": rule.value for rule in Rule})
(
    STEP_END,
    STEP_LANES,  # `rule`, on each lane
    STEP_COPY,  # of more than 8 bytes
    STEP_FETCH,  # the value of a register that is not a general one; `detail` is a FETCH_ plus its number
    STEP_REPEAT,  # decides on a count, and ends the program if that is zero
    STEP_LOAD,
    STEP_STORE,
    STEP_IRREGULAR,
) = range(len(Rule), len(Rule) + 8)

TABLE_AND, TABLE_OR, TABLE_XOR = _terms.A & _terms.B, _terms.A | _terms.B, _terms.A ^ _terms.B

FETCH_XMM, FETCH_YMM, FETCH_ZMM, FETCH_OPMASK, FETCH_MMX, FETCH_FLAGS = 0, 16, 32, 64, 72, 80

IN_STEP = 0x8000  # in ShadowOperand.at: a constant, so many bytes from the start of its step
NO_REGISTER = 16

# RuleStep.detail of a PERMUTE, above the size of a group
INDEX_SHIFTED = 0x100
INDEX_CLEARS = 0x200

# TransferStep.form
FORM_RELATIVE, FORM_FS, FORM_GS, FORM_NARROW, FORM_VALUES, FORM_STORES, FORM_COMPACTS = (
    1 << n for n in range(7)
)

# TransferStep.lanes_kind
LANES_MASKED, LANES_PACKED, LANES_GATHERED, LANES_BIT_STRING, LANES_TABLE, LANES_LINE, LANES_STATE = range(7)


class ShadowProgram(SharedStruct):
    touched: u64  # registers, as in the dirty mask
    written: u64
    addressing: u32  # if none of these is dirty, the steps that check them are passed over
    checks_size: u32


class ShadowOperand(SharedStruct):
    at: u16  # an offset in the register file
    size: u8  # of a lane
    stride: u8


class RuleStep(SharedStruct):
    """Its constants follow, or the offsets of a shuffle's bytes. A source that it lacks has size 0."""

    kind: u8
    words: u8
    rule: u8
    lanes: u8
    source_count: u8
    width: u8  # of the result, which `to` may extend with zeros
    status: u8  # a bit for each flag to write
    unused: u8
    detail: u32
    to: ShadowOperand
    sources: Annotated[list[ShadowOperand], ShadowOperand * 4]


class TransferStep(SharedStruct):
    """Moves shadow between memory and the register file. Only STEP_IRREGULAR goes beyond `displacement`."""

    kind: u8
    form: u8
    base: u8
    index: u8
    shift: u8
    size: u8
    buffer: u16  # in the register file
    displacement: i64
    lanes_kind: u8
    lane_size: u8
    mask_bits: u8
    components: u8  # of saved state, the bits of eax that ask for this piece; 0 for the header
    within: u16  # the piece's offset in the area's standard format
    component_start: u16
    mask: ShadowOperand  # with a stride, the lanes whose top bits count
    lane_index: ShadowOperand


# guards.py writes these, and guards.h runs them.
(
    GUARD_COPY,
    GUARD_SIGN_EXTEND,
    GUARD_SET,  # to whether `condition` holds
    GUARD_AND,
    GUARD_OR,
    GUARD_XOR,
    GUARD_ADD,
    GUARD_SUBTRACT,
    GUARD_SHIFT_LEFT,
    GUARD_SHIFT_RIGHT,
    GUARD_TEST_BIT,
    GUARD_LEAVE,  # for where the first branch leads its other way, if `condition` holds
    GUARD_END,
) = range(13)
GUARD_CONSTANT, GUARD_MEMORY, GUARD_ADDRESS = range(16, 19)  # operands other than general registers
GUARD_FROM_BRANCH = 17  # as a base: the address of the first branch


class GuardStep(SharedStruct):
    operation: u8
    keeps_result: u8  # in `left`
    condition: u8  # as an opcode has it
    left: u8
    left_size: u8
    right: u8
    right_size: u8
    base: u8
    index: u8
    shift: u8
    unused: Annotated[list[int], c_uint8 * 6]
    displacement: i64
    constant: i64


class Guard(SharedStruct):
    """One way on from a branch. Its steps follow, up to GUARD_END."""

    size: u32  # with them
    is_taken: u32
    distance: i64  # from the branch to where this way starts
