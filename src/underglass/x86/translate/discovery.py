"""Finds the blocks that can be reached from an address, and the instructions that cannot just be copied."""

from collections.abc import Container
from typing import NamedTuple

from iced_x86 import Code, Decoder, FlowControl, Instruction, Mnemonic, Register

from underglass.x86.translate.translations import Source

# Those before BRANCH go on to the next instruction, in the same block.
(
    PLAIN,
    RELATIVE,  # has an operand at a distance from rip
    SETS_FS,
    BRANCH,
    COUNTED,  # loop and jrcxz, which have only a short form
    CALL,
    CALL_THROUGH,
    SYSTEM_CALL,
    REQUEST,
    TRAP,
    REPEATED,  # a block of its own, as a signal can stop it half way
    PUSHES_FLAGS,  # a block of its own, lest it push the trap flag with which a signal steps to a block's end
    JUMP,  # from here on, control does not reach the next instruction
    JUMP_THROUGH,
    RETURN,
    ABORT,  # xbegin
    FAULT,
    INVALID,
    UNSUPPORTED,
    _STRING,
    _ROTATION,
) = range(21)

LONGEST_BLOCK = 64  # instructions. A signal waits for the end of one.
REQUEST_MARK = bytes.fromhex("48c1c703 48c1c70d 48c1c73d 48c1c733 4887db")

_BY_FLOW = {
    FlowControl.CONDITIONAL_BRANCH: BRANCH,
    FlowControl.UNCONDITIONAL_BRANCH: JUMP,
    FlowControl.CALL: UNSUPPORTED,  # sysenter, and the like
    FlowControl.INDIRECT_CALL: UNSUPPORTED,  # far
    FlowControl.INDIRECT_BRANCH: UNSUPPORTED,
    FlowControl.RETURN: UNSUPPORTED,
    FlowControl.INTERRUPT: TRAP,
    FlowControl.EXCEPTION: FAULT,
}
_BY_CODE = {
    Code.INVALID: INVALID,
    Code.CALL_REL32_64: CALL,
    Code.CALL_RM64: CALL_THROUGH,
    Code.JMP_RM64: JUMP_THROUGH,
    Code.RETNQ: RETURN,
    Code.RETNQ_IMM16: RETURN,
    Code.SYSCALL: SYSTEM_CALL,
    Code.XBEGIN_REL32: ABORT,
    Code.HLT: FAULT,
    Code.PUSHFQ: PUSHES_FLAGS,
    Code.PUSHFW: PUSHES_FLAGS,
    Code.ROL_RM64_IMM8: _ROTATION,
}
_BY_MNEMONIC = {
    Mnemonic.WRFSBASE: SETS_FS,
    Mnemonic.RDGSBASE: UNSUPPORTED,
    Mnemonic.WRGSBASE: UNSUPPORTED,
    Mnemonic.VMCALL: PLAIN,
    Mnemonic.VMMCALL: PLAIN,
    **dict.fromkeys([Mnemonic.LOOP, Mnemonic.LOOPE, Mnemonic.LOOPNE], COUNTED),
    **dict.fromkeys([Mnemonic.JRCXZ, Mnemonic.JECXZ], COUNTED),
}
_DIRECT = (BRANCH, COUNTED, CALL, JUMP, ABORT)

# A kind; the target of a branch or of an operand; and where that operand's displacement starts, or 0.
Special = tuple[int, int, int]


class Found(NamedTuple):
    ends: dict[int, int]  # of each instruction, by its address
    specials: dict[int, Special]
    heads: set[int]


def branch_opcode(code: bytes) -> int:
    """The byte before a conditional branch's distance. That of a Jcc has its condition in the low 4 bits."""
    return code[-5 if len(code) >= 6 and code[-6] == 0x0F else -2]


def _classify(instruction: Instruction) -> int:
    if instruction.is_string_instruction:
        return _STRING
    by_flow = _BY_FLOW.get(instruction.flow_control, PLAIN)
    return _BY_CODE.get(instruction.code, _BY_MNEMONIC.get(instruction.mnemonic, by_flow))


_kinds: dict[object, int] = {}  # by iced's code, as they are met


def discover(source: Source, address: int, known: Container[int], budget: int) -> Found:
    """Stops at `known` blocks, and starts no new one after `budget` instructions. Calls are not followed."""
    data, start, limit, _ = source
    decoder, instruction = Decoder(64, data), Instruction()
    decode, kinds, gs = decoder.decode_out, _kinds, Register.GS
    ends: dict[int, int] = {}
    specials: dict[int, Special] = {}
    heads, waiting = set(), [address]
    while waiting:
        at = waiting.pop()
        if at in ends:
            heads.add(at)
            continue
        if ends and (len(ends) > budget or at in known or not start <= at < limit):
            continue
        heads.add(first := at)
        kind: int = PLAIN
        decoder.position, decoder.ip = at - start, at
        for _ in range(LONGEST_BLOCK):
            decode(instruction)
            end = instruction.next_ip
            try:
                kind = kinds[instruction.code]
            except KeyError:
                kind = kinds[instruction.code] = _classify(instruction)
            if instruction.segment_prefix == gs:
                kind = UNSUPPORTED
            elif kind == _STRING:
                kind = REPEATED if instruction.has_rep_prefix or instruction.has_repne_prefix else PLAIN
            elif kind == _ROTATION:
                kind = PLAIN
                if data.startswith(REQUEST_MARK, at - start):
                    kind, end = REQUEST, at + len(REQUEST_MARK)
            if instruction.is_ip_rel_memory_operand:
                offset = decoder.get_constant_offsets(instruction).displacement_offset
                specials[at] = kind or RELATIVE, instruction.ip_rel_memory_address, offset
            elif kind in _DIRECT:
                specials[at] = kind, instruction.near_branch_target, 0
                if kind != CALL:
                    waiting.append(instruction.near_branch_target)
            elif kind:
                specials[at] = kind, 0, 0
                if kind in (REPEATED, PUSHES_FLAGS) and at != first:
                    heads.add(at)
            ends[at], at = end, end
            if kind >= BRANCH or at in ends or at in known or at >= limit:
                break
        if kind < JUMP:
            waiting.append(at)
    return Found(ends, specials, heads)
