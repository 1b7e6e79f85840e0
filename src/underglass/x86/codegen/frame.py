"""Where the temporaries of some code live, and the moves that bring them into registers.

Every temporary, floats too, has a general register or a slot of the frame, which starts at rsp. Two more
general registers are scratch.
"""

from collections.abc import Sequence

from underglass.ir.allocate import allocate
from underglass.ir.code import Code, Instruction, Operand, Temp
from underglass.ir.liveness import liveness
from underglass.ir.operations import float_bits
from underglass.x86.codegen.assembler import Assembler, Memory, Place
from underglass.x86.codegen.registers import RAX, RCX, RDX, RSP, register_set

# Registers that some instructions insist on. They are borrowed for the moment, so scratch cannot be one.
_FIXED = (RAX, RCX, RDX)


class Frame:
    """`registers` are those that may be used, the cheapest first. `clobbered` gathers those that are."""

    def __init__(self, code: Code, registers: Sequence[int]) -> None:
        self.asm = Assembler()
        self._scratch = [register for register in registers if register not in _FIXED][-2:]
        self._liveness = liveness(code)
        self._places, slots = allocate(code, self._liveness, [r for r in registers if r not in self._scratch])
        self.clobbered = register_set(*(place for place in self._places.values() if place >= 0))
        self.frame_size = 8 * slots
        self._pushed = 0  # bytes between rsp and the frame

    def reserve(self, size: int) -> int:
        """The offset of a new part of the frame."""
        self.frame_size += size
        return self.frame_size - size

    def _spare(self, which: int) -> int:
        register = self._scratch[which]
        self.clobbered |= 1 << register
        return register

    def _place(self, temp: Temp | None) -> Place:
        assert temp is not None
        place = self._places[temp.number]
        return place if place >= 0 else (RSP, 8 * ~place + self._pushed)

    def _move(self, register: int, operand: Operand) -> None:
        if isinstance(operand, Temp):
            self.asm.move(register, self._place(operand))
        else:
            self.asm.move_constant(register, float_bits(operand) if isinstance(operand, float) else operand)

    def _in_register(self, operand: Operand, spare: int) -> int:
        if isinstance(operand, Temp) and (place := self._places[operand.number]) >= 0:
            return place
        register = self._spare(spare)
        self._move(register, operand)
        return register

    def _in_place(self, operand: Operand, spare: int) -> Place:
        return self._place(operand) if isinstance(operand, Temp) else self._in_register(operand, spare)

    def _output(self, result: Temp | None, unless: Operand = 0) -> int:
        """A register in which to make `result`, other than the one that holds `unless`."""
        place = self._place(result)
        if isinstance(place, int) and not (isinstance(unless, Temp) and self._place(unless) == place):
            return place
        return self._spare(0)

    def _finish(self, result: Temp | None, register: int) -> None:
        self.asm.move(self._place(result), register)

    def _memory(self, instruction: Instruction) -> Memory:
        base, offset = instruction.arguments[:2]
        assert isinstance(offset, int)
        return self._in_register(base, 0), offset

    def _push(self, *registers: int) -> None:
        for register in registers:
            self.asm.push(register)
            self._pushed += 8

    def _pop(self, *registers: int) -> None:
        for register in reversed(registers):
            self.asm.pop(register)
            self._pushed -= 8
