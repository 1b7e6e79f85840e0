"""Finds `syscall` instructions, and works out which calls they make."""

import re
from collections.abc import Iterator, Mapping, Sequence

from iced_x86 import InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register, RegisterExt

from underglass.x86.flow import CALLS, Flow, Sweep

_SYSCALL = re.compile(rb"\x0f\x05")
_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_CONSTANTS = (OpKind.IMMEDIATE32, OpKind.IMMEDIATE32TO64, OpKind.IMMEDIATE64)
_LOST_IN_CALLS = (Register.RAX, Register.RCX, Register.R11)  # and in system calls
_MOST_STEPS = 2000


def candidates(code: memoryview) -> Iterator[int]:
    """The offsets of those bytes, which may also be part of another instruction."""
    return (match.start() for match in _SYSCALL.finditer(code))


def numbers(code: Sweep, sources: Mapping[int, Sequence[int]], index: int) -> list[int] | None:
    """What rax may hold at an instruction, by every way there. None unless each way sets a constant.

    `sources` gives the branches that lead to each instruction.
    """
    factory, found = InstructionInfoFactory(), set()
    waiting = [(index, Register.RAX)]
    seen = set(waiting)
    while waiting:
        index, register = waiting.pop()
        ways = [*sources.get(index, ()), *[index - 1] * (index > 0 and code.flows[index - 1].falls_through)]
        if not index or len(seen) > _MOST_STEPS or not (ways or code.is_padding(index)):
            return None
        for way in ways:
            if code.flows[way] in (*CALLS, Flow.KERNEL) and register in _LOST_IN_CALLS:
                return None
            instruction, origin = code.decode(way), register
            used = factory.info(instruction).used_registers()
            if any(
                it.access in _WRITES and RegisterExt.full_register(it.register) == register for it in used
            ):
                is_whole = RegisterExt.size(instruction.op0_register) >= 4
                is_move = is_whole and instruction.mnemonic == Mnemonic.MOV
                if is_move and instruction.op1_kind in _CONSTANTS:
                    found.add(instruction.immediate(1) % 2**32)
                    continue
                is_zeroing = instruction.op0_register == instruction.op1_register
                if is_whole and is_zeroing and instruction.mnemonic == Mnemonic.XOR:
                    found.add(0)
                    continue
                if not (is_move and instruction.op1_kind == OpKind.REGISTER):
                    return None
                origin = RegisterExt.full_register(instruction.op1_register)
            if (way, origin) not in seen:
                seen.add((way, origin))
                waiting.append((way, origin))
    return sorted(found) or None
