"""Lets one function stand in for another whose callers know which registers it leaves alone.

GCC's -fipa-ra, which -O2 turns on, keeps values in caller-saved registers across a direct call to a function
that is known not to write them. It can know that only of a function that makes none but direct calls.
"""

from collections.abc import Callable
from errno import EFAULT

from iced_x86 import Register

from underglass.x86.codegen.assembler import AND, CMP, NARROW, OR, SUB, Assembler
from underglass.x86.codegen.registers import (
    CALLER_SAVED,
    R10,
    R11,
    RAX,
    RBP,
    RCX,
    RDI,
    RDX,
    RSI,
    RSP,
    XMM0,
    register_set,
)
from underglass.x86.effects import written_registers
from underglass.x86.flow import Flow, Sweep
from underglass.x86.registers import SYSTEM_CALLS

_SCRATCH = register_set(*CALLER_SAVED, *range(XMM0, XMM0 + 16))
_MOST_ROUTINES = 256
_STACK_ARGUMENTS_SIZE = 256
_PAGE_SIZE = 4096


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
    arguments, asm = _STACK_ARGUMENTS_SIZE * has_stack_arguments, Assembler()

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
    if arguments:
        _copy_stack_arguments(asm)
    asm.move_wide_constant(R11, function)
    asm.encode(b"\xff", 2, R11, NARROW)  # call
    move_all(b"\x8b", b"\x0f\x10")
    asm.code += b"\xc9\xc3"  # leave; ret
    return bytes(asm.code)


def _copy_stack_arguments(asm: Assembler) -> None:
    """From rbp + 16 to rsp. A coroutine's stack may end among them, so the kernel is asked first."""
    ask, whole = Assembler(), Assembler()
    changed = (RAX, RCX, RDX, RSI, RDI, R10, R11)
    for register in changed:
        ask.push(register)
    # rt_sigprocmask reads its new mask before it rejects a bad `how`.
    for register, number in ((RAX, SYSTEM_CALLS["rt_sigprocmask"]), (RDI, -1), (RDX, 0), (R10, 8)):
        ask.move_constant(register, number)
    ask.lea(RSI, (RBP, 8 + _STACK_ARGUMENTS_SIZE))
    ask.code += b"\x0f\x05"  # syscall
    ask.arithmetic_constant(CMP, RAX, -EFAULT)
    for register in reversed(changed):
        ask.pop(register)
    whole.move_constant(R11, _STACK_ARGUMENTS_SIZE)
    ask.code += bytes((0x74, len(whole.code)))  # je over

    # r11 becomes the number of bytes to copy: at first, those in the page of the return address.
    asm.lea(R11, (RBP, 8))
    asm.arithmetic_constant(OR, R11, _PAGE_SIZE - 1)
    asm.arithmetic(SUB, R11, RBP)
    asm.arithmetic_constant(SUB, R11, 15)
    asm.arithmetic_constant(CMP, R11, _STACK_ARGUMENTS_SIZE)
    asm.code += bytes((0x73, len(ask.code))) + ask.code + whole.code  # jae over
    # again: sub r11, 8; js done; push [rbp + r11 + 16]; pop [rsp + r11]; jmp again
    asm.code += bytes.fromhex("4983eb08 780b 42ff741d10 428f041c ebef")
