"""Finds `syscall` instructions, and works out which calls they make."""

import re
from collections.abc import Iterator, Mapping, Sequence

from iced_x86 import Mnemonic, OpKind, Register, RegisterExt

from underglass.x86.effects import IMMEDIATES, written_registers
from underglass.x86.flow import CALLS, Flow, Sweep

_SYSCALL = re.compile(rb"\x0f\x05")
_LOST_IN_CALLS = (Register.RAX, Register.RCX, Register.R11)  # and in system calls
_MOST_STEPS = 2000


def candidates(code: memoryview) -> Iterator[int]:
    """The offsets of those bytes, which may also be part of another instruction."""
    return (match.start() for match in _SYSCALL.finditer(code))


def numbers(code: Sweep, sources: Mapping[int, Sequence[int]], index: int) -> list[int] | None:
    """What rax may hold at an instruction, by every way there. None unless each way sets a constant.

    `sources` gives the branches that lead to each instruction.
    """
    found = set()
    waiting = [(index, Register.RAX)]
    seen = set(waiting)
    while waiting:
        index, register = waiting.pop()
        ways = list(sources.get(index, ()))
        if index and code.flows[index - 1].falls_through:
            ways.append(index - 1)
        if not index or len(seen) > _MOST_STEPS or not (ways or code.is_padding(index)):
            return None
        for way in ways:
            if code.flows[way] in (*CALLS, Flow.KERNEL) and register in _LOST_IN_CALLS:
                return None
            instruction, origin = code.decode(way), register
            if register in written_registers(instruction):
                is_whole = RegisterExt.size(instruction.op0_register) >= 4
                is_move = is_whole and instruction.mnemonic == Mnemonic.MOV
                if is_move and instruction.op1_kind in IMMEDIATES:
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
