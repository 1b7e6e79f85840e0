"""Finds the tests that may make a branch on an undefined value harmless.

A compiler may test B first in `A && B`, if neither has an effect. Where A is false, B may be undefined, and
both ways from its branch then lead to the same place. So a guard is a way from a branch, through a few
instructions that only load and compute, to other branches that lead where the first does its other way.
"""

from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING

from iced_x86 import Decoder, FlowControl, Instruction, MemorySizeExt, Mnemonic, OpKind, Register, RegisterExt

from underglass.analysis.definedness import layouts
from underglass.analysis.definedness.layouts import Guard, GuardStep
from underglass.ir.operations import wrap
from underglass.symbols.module import ModuleFile

if TYPE_CHECKING:
    from iced_x86 import Register_

_LONGEST = 16  # instructions
_MOST_JUMPS = 4
_LONGEST_INSTRUCTION = 15

# The operation, and whether its result is kept.
_OPERATIONS = {
    **dict.fromkeys((Mnemonic.MOV, Mnemonic.MOVZX, Mnemonic.LEA), (layouts.GUARD_COPY, True)),
    **dict.fromkeys((Mnemonic.MOVSX, Mnemonic.MOVSXD), (layouts.GUARD_SIGN_EXTEND, True)),
    **{
        getattr(Mnemonic, f"SET{it}"): (layouts.GUARD_SET, True)
        for it in ["B", "AE", "E", "NE", "BE", "A", "S", "NS", "L", "GE", "LE", "G"]
    },
    Mnemonic.AND: (layouts.GUARD_AND, True),
    Mnemonic.TEST: (layouts.GUARD_AND, False),
    Mnemonic.OR: (layouts.GUARD_OR, True),
    Mnemonic.XOR: (layouts.GUARD_XOR, True),
    Mnemonic.ADD: (layouts.GUARD_ADD, True),
    Mnemonic.SUB: (layouts.GUARD_SUBTRACT, True),
    Mnemonic.CMP: (layouts.GUARD_SUBTRACT, False),
    Mnemonic.SHL: (layouts.GUARD_SHIFT_LEFT, True),
    Mnemonic.SHR: (layouts.GUARD_SHIFT_RIGHT, True),
    Mnemonic.BT: (layouts.GUARD_TEST_BIT, False),
}
_HIGH_BYTES = (Register.AH, Register.CH, Register.DH, Register.BH)


@cache
def _segments(file: ModuleFile) -> list[tuple[int, memoryview]]:
    return [(each.link_address, memoryview(file.elf.segment_data(each))) for each in file.code]


def _decode(file: ModuleFile, address: int) -> Instruction:
    for start, data in _segments(file):
        if 0 <= (at := address - start) < len(data):
            return Decoder(64, bytes(data[at : at + _LONGEST_INSTRUCTION]), ip=address).decode()
    return Instruction()


def _landing(file: ModuleFile, address: int) -> Instruction:
    """The first instruction from there on that does something."""
    instruction = _decode(file, address)
    for _ in range(_MOST_JUMPS):
        if instruction.flow_control == FlowControl.UNCONDITIONAL_BRANCH:
            instruction = _decode(file, instruction.near_branch_target)
        elif instruction.mnemonic == Mnemonic.NOP:
            instruction = _decode(file, instruction.next_ip)
    return instruction


def _number(register: "Register_") -> int:
    """Of a general register; KeyError for any other."""
    if not RegisterExt.is_gpr(register) or register in _HIGH_BYTES:
        raise KeyError(register)
    return int(RegisterExt.number(RegisterExt.full_register(register)))


def _operand(instruction: Instruction, index: int, step: GuardStep, branch: int) -> tuple[int, int]:
    """What it is, and its size. The rest goes into the step."""
    kind = instruction.op_kind(index)
    if kind == OpKind.REGISTER:
        return _number(register := instruction.op_register(index)), RegisterExt.size(register)
    if kind != OpKind.MEMORY:
        step.constant = wrap(instruction.immediate(index))
        return layouts.GUARD_CONSTANT, step.left_size
    registers = instruction.memory_base, instruction.memory_index
    if instruction.segment_prefix in (Register.FS, Register.GS) or any(map(RegisterExt.is_gpr32, registers)):
        raise KeyError(instruction)
    step.displacement = wrap(instruction.memory_displacement)
    if instruction.is_ip_rel_memory_operand:
        step.base, step.index = layouts.GUARD_FROM_BRANCH, layouts.NO_REGISTER
        step.displacement -= branch
    else:
        step.base, step.index = (_number(it) if it else layouts.NO_REGISTER for it in registers)
        step.shift = instruction.memory_index_scale.bit_length() - 1
    if instruction.mnemonic == Mnemonic.LEA:
        return layouts.GUARD_ADDRESS, 8
    return layouts.GUARD_MEMORY, MemorySizeExt.size(instruction.memory_size)


def _step(instruction: Instruction, branch: int) -> GuardStep:
    """KeyError for an instruction that cannot be part of a guard."""
    step = GuardStep(*_OPERATIONS[instruction.mnemonic], max(instruction.condition_code - 1, 0))
    step.left, step.left_size = _operand(instruction, 0, step, branch)
    step.right, step.right_size = layouts.GUARD_CONSTANT, 1
    if instruction.op_count > 1:
        step.right, step.right_size = _operand(instruction, 1, step, branch)
    if step.left == layouts.GUARD_MEMORY and (step.keeps_result or step.operation == layouts.GUARD_TEST_BIT):
        raise KeyError(instruction)
    return step


def _steps(file: ModuleFile, address: int, goal: int, branch: int) -> Iterator[GuardStep]:
    for _ in range(_LONGEST):
        instruction = _landing(file, address)
        address = instruction.next_ip
        if not instruction.is_jcc_short_or_near:
            try:
                yield _step(instruction, branch)
            except KeyError:
                return
        elif _landing(file, instruction.near_branch_target).ip == goal:
            yield GuardStep(layouts.GUARD_LEAVE, condition=instruction.condition_code - 1)
        elif _landing(file, address).ip == goal:
            yield GuardStep(layouts.GUARD_LEAVE, condition=instruction.condition_code - 1 ^ 1)
            address = instruction.near_branch_target
        else:
            return


def guards(file: ModuleFile, link_address: int) -> bytes:
    """Those of the branch there, ended by one of size 0; or nothing if it has none."""
    branch, found = _decode(file, link_address), b""
    ways = (branch.next_ip, branch.near_branch_target) if branch.is_jcc_short_or_near else ()
    for is_taken, start in enumerate(ways):
        steps = list(_steps(file, start, _landing(file, ways[not is_taken]).ip, link_address))
        while steps and steps[-1].operation != layouts.GUARD_LEAVE:
            steps.pop()
        if steps:
            body = b"".join(map(bytes, [*steps, GuardStep(layouts.GUARD_END)]))
            found += bytes(Guard(Guard.SIZE + len(body), is_taken, start - link_address)) + body
    return found and found + bytes(Guard())
