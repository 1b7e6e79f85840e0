"""Lets one function stand in for another whose callers know which registers it leaves alone.

GCC's -fipa-ra, which -O2 turns on, keeps values in caller-saved registers across a direct call to a function
that is known not to write them. It can know that only of a function that makes none but direct calls.
"""

from collections.abc import Callable

from iced_x86 import Register

from underglass.x86.codegen.assembler import AND, NARROW, SUB, Assembler
from underglass.x86.codegen.registers import CALLER_SAVED, R11, RBP, RSP, XMM0, register_set
from underglass.x86.effects import written_registers
from underglass.x86.flow import Flow, Sweep

_SCRATCH = register_set(*CALLER_SAVED, *range(XMM0, XMM0 + 16))
_MOST_ROUTINES = 256
STACK_ARGUMENT_WORDS = 32


def left_alone(address: int, routine_at: Callable[[int], Sweep | None]) -> int:
    """The caller-saved registers that a function and its callees never write.

    `routine_at` gives None for code that a compiler cannot have looked into, such as a PLT.
    """
    unwritten = _SCRATCH
    waiting = [address]
    seen: set[int] = set()
    while waiting and unwritten:
        routine = routine_at(waiting.pop())
        if routine is None or Flow.INDIRECT_CALL in routine.flows or len(seen) > _MOST_ROUTINES:
            return 0
        if routine.start in seen:
            continue
        seen.add(routine.start)
        waiting += routine.targets.values()
        for index, flow in enumerate(routine.flows):
            if flow == Flow.INDIRECT_JUMP and routine.memory_target(index) is not None:  # through a GOT slot
                return 0
            for register in written_registers(routine.decode(index)):
                if Register.RAX <= register <= Register.R15:
                    unwritten &= ~(1 << register - Register.RAX)
                elif Register.ZMM0 <= register <= Register.ZMM31:
                    unwritten &= ~(1 << XMM0 + register - Register.ZMM0)
    return unwritten


def keeping_call(function: int, kept: int, has_stack_arguments: bool = True) -> bytes:
    """Code that passes its arguments on to a function, and keeps the `kept` registers from it."""
    registers = [each for each in range(XMM0 + 16) if kept >> each & 1]
    arguments, asm = 8 * STACK_ARGUMENT_WORDS * has_stack_arguments, Assembler()

    def move_all(opcode: bytes, vector_opcode: bytes) -> None:
        for index, register in enumerate(registers):
            home = (RSP, arguments + 16 * index)
            if register < XMM0:
                asm.encode(opcode, register, home)
            else:
                asm.encode(vector_opcode, register - XMM0, home, NARROW)

    asm.push(RBP)
    asm.move(RBP, RSP)
    asm.arithmetic_constant(SUB, RSP, arguments + 16 * len(registers))
    asm.arithmetic_constant(AND, RSP, -16)  # the same callers may know that it needs no alignment
    move_all(b"\x89", b"\x0f\x11")  # mov and movups, to memory
    for offset in range(0, arguments, 8):
        asm.move(R11, (RBP, 16 + offset))
        asm.move((RSP, offset), R11)
    asm.move_wide_constant(R11, function)
    asm.encode(b"\xff", 2, R11, NARROW)  # call
    move_all(b"\x8b", b"\x0f\x10")
    asm.code += b"\xc9\xc3"  # leave; ret
    return bytes(asm.code)
