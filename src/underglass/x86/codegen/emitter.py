"""Turns IR into instructions, one at a time, and notes what they clobber.

Two vector registers are scratch. How the frame is entered and left, and where the program's registers are
meanwhile, is for a subclass to say.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from underglass.ir.code import Buffer, Code, Instruction, Operand, Temp
from underglass.ir.operations import Width
from underglass.x86.codegen import assembler as x86
from underglass.x86.codegen.assembler import BYTE, LOCK, NARROW, WIDE, fits32
from underglass.x86.codegen.frame import Frame
from underglass.x86.codegen.registers import (
    ARGUMENTS,
    CALLER_SAVED,
    FLAGS,
    R11,
    RAX,
    RBP,
    RCX,
    RDX,
    RSP,
    XMM0,
)

_ARITHMETIC = {"add": x86.ADD, "sub": x86.SUB, "and": x86.AND, "or": x86.OR, "xor": x86.XOR}
_SHIFTS = {"shl": 4, "shr": 5, "sar": 7}
_DIVISIONS = {"div": (7, RAX), "rem": (7, RDX), "udiv": (6, RAX), "urem": (6, RDX)}
_FLOAT_ARITHMETIC = {"fadd": b"\x0f\x58", "fmul": b"\x0f\x59", "fsub": b"\x0f\x5c", "fdiv": b"\x0f\x5e"}
_EXTENSIONS = {
    Width(1): (b"\x0f\xb6", BYTE),
    Width(2): (b"\x0f\xb7", NARROW),
    Width(4): (b"\x8b", NARROW),
    Width(8): (b"\x8b", WIDE),
    Width(1, True): (b"\x0f\xbe", WIDE),
    Width(2, True): (b"\x0f\xbf", WIDE),
    Width(4, True): (b"\x63", WIDE),
    Width(8, True): (b"\x8b", WIDE),
}
_STORES = {
    1: (b"\x88", BYTE, b""),
    2: (b"\x89", NARROW, b"\x66"),
    4: (b"\x89", NARROW, b""),
    8: (b"\x89", WIDE, b""),
}
_KEEP_FLAGS = {
    *("copy", "fcopy", "from_bits", "to_bits", "extend", "address", "data", "buffer"),
    *("get", "put", "load", "store", "label", "jump", "exit"),
}
_VECTOR_A, _VECTOR_B = 14, 15
_DOUBLE, _SINGLE, _PACKED = b"\xf2", b"\xf3", b"\x66"


class Emitter(Frame, ABC):
    """The registers in the set `live` matter to the program.

    With `relative`, symbols are reached by their distance from the code, else by 64-bit addresses.
    """

    def __init__(self, code: Code, registers: Sequence[int], live: int, relative: bool) -> None:
        super().__init__(code, registers)
        self.references: list[tuple[int, Hashable]] = []  # where each symbol's field ends
        self.labels: dict[int, int] = {}
        self.faults: list[tuple[int, int]] = []  # an instruction that may fault, and its label
        self.data: list[tuple[int, bytes]] = []  # where a 32-bit distance to constant bytes ends
        self.live = live
        self._code = code
        self._relative = relative
        self._buffers: dict[Buffer, int] = {}
        self._jumps: list[tuple[int, int]] = []
        self._index = 0

    @abstractmethod
    def get(self, to: int, register: int) -> None:
        """Copy one of the program's registers."""

    @abstractmethod
    def put(self, register: int, source: int) -> None:
        """Assign one of the program's registers."""

    @abstractmethod
    def exit(self, detail: Any) -> None: ...

    def emit(self) -> None:
        for self._index, instruction in enumerate(self._code):  # noqa: B020
            RULES[instruction.op](self, instruction)
        if any(instruction.op not in _KEEP_FLAGS for instruction in self._code):
            self.clobbered |= 1 << FLAGS

    def resolve_jumps(self) -> None:
        for end, label in self._jumps:
            self.asm.patch32(end, self.labels[label] - end)

    def jump(self, label: int, condition: str | None = None) -> None:
        opcode = (0x0F, 0x80 | x86.CONDITION_CODES[condition]) if condition else (0xE9,)
        self.asm.code += bytes((*opcode, 0, 0, 0, 0))
        self._jumps.append((len(self.asm.code), label))

    def load_address(self, register: int, symbol: Hashable) -> None:
        if self._relative:
            self.asm.lea_relative(register)
        else:
            self.asm.move_wide_constant(register, 0)
        self.references.append((len(self.asm.code), symbol))

    def call_aligned(self, register: int) -> None:
        """Call with the stack aligned and the direction flag clear, as C expects (ABI 3.2.1, 3.2.2)."""
        asm = self.asm
        asm.code += b"\x9c\xfc"  # pushfq; cld
        asm.push(RBP)
        asm.move(RBP, RSP)
        asm.arithmetic_constant(x86.AND, RSP, -16)
        asm.encode(b"\xff", 2, register, NARROW)
        # popfq is slow, so set the one flag by hand.
        asm.code += b"\xc9\x59\xf6\xc5\x04\x74\x01\xfd"  # leave; pop rcx; test ch, 4; jz over; std

    # Integers

    def _combine(self, operation: int, register: int, operand: Operand) -> None:
        if isinstance(operand, int) and fits32(operand):
            self.asm.arithmetic_constant(operation, register, operand)
        else:
            self.asm.arithmetic(operation, register, self._in_place(operand, 1))

    def _copy(self, instruction: Instruction) -> None:
        output = self._output(instruction.result)
        self._move(output, instruction.arguments[0])
        self._finish(instruction.result, output)

    def _arithmetic(self, instruction: Instruction) -> None:
        op, result, (a, b), _, _ = instruction
        if op != "sub" and isinstance(b, Temp) and self._place(b) == self._place(result):
            a, b = b, a
        output = self._output(result, unless=b)
        self._move(output, a)
        if op == "mul" and isinstance(b, int) and fits32(b):
            self.asm.encode(b"\x69", output, output)
            self.asm.code += x86.int32(b)
        elif op == "mul":
            self.asm.encode(b"\x0f\xaf", output, self._in_place(b, 1))
        else:
            self._combine(_ARITHMETIC[op], output, b)
        self._finish(result, output)

    def _shift(self, instruction: Instruction) -> None:
        op, result, (a, count), _, _ = instruction
        output = self._output(result) if isinstance(count, int) else self._spare(0)
        self._move(output, a)
        if isinstance(count, int):
            self.asm.encode(b"\xc1", _SHIFTS[op], output)
            self.asm.code.append(count & 63)
        else:
            self._push(RCX)
            self._move(RCX, count)
            self.asm.encode(b"\xd3", _SHIFTS[op], output)
            self._pop(RCX)
        self._finish(result, output)

    def _divide(self, instruction: Instruction) -> None:
        op, result, (a, b), _, _ = instruction
        digit, answer = _DIVISIONS[op]
        spare = self._spare(0)
        self._move(spare, b)
        self._push(RAX, RDX)
        self._move(RAX, a)
        self.asm.code += b"\x48\x99" if op in ("div", "rem") else b"\x31\xd2"  # cqo, or xor edx, edx
        self.asm.encode(b"\xf7", digit, spare)
        self.asm.move(spare, answer)
        self._pop(RAX, RDX)
        self._finish(result, spare)

    def _bit_length(self, instruction: Instruction) -> None:
        output, minus_one = self._output(instruction.result), self._spare(1)
        self.asm.encode(b"\x0f\xbd", output, self._in_place(instruction.arguments[0], 0))  # bsr
        self.asm.move_constant(minus_one, -1)
        self.asm.encode(b"\x0f\x44", output, minus_one)  # cmovz
        self.asm.arithmetic_constant(x86.ADD, output, 1)
        self._finish(instruction.result, output)

    def _extend(self, instruction: Instruction) -> None:
        opcode, rex = _EXTENSIONS[instruction.detail]
        output = self._output(instruction.result)
        self.asm.encode(opcode, output, self._in_place(instruction.arguments[0], 0), rex)
        self._finish(instruction.result, output)

    def _compare(self, instruction: Instruction) -> None:
        op, result, (a, b), condition, label = instruction
        self._combine(x86.CMP, self._in_register(a, 0), b)
        if op == "branch":
            self.jump(label, condition)
        else:
            output = self._output(result)
            self.asm.set_if(condition, output)
            self._finish(result, output)

    # Floats. Legacy SSE encodings leave the upper parts of the vector registers alone.

    def _to_vector(self, vector: int, operand: Operand) -> None:
        self.clobbered |= 1 << XMM0 + vector
        self.asm.encode(b"\x0f\x6e", vector, self._in_place(operand, 0), WIDE, _PACKED)  # movq

    def _from_vector(self, result: Temp | None, rex: int = WIDE) -> None:
        output = self._output(result)
        self.asm.encode(b"\x0f\x7e", _VECTOR_A, output, rex, _PACKED)  # movq or movd
        self._finish(result, output)

    def _float_arithmetic(self, instruction: Instruction) -> None:
        self._to_vector(_VECTOR_A, instruction.arguments[0])
        self._to_vector(_VECTOR_B, instruction.arguments[1])
        self.asm.encode(_FLOAT_ARITHMETIC[instruction.op], _VECTOR_A, _VECTOR_B, NARROW, _DOUBLE)
        self._from_vector(instruction.result)

    def _float_compare(self, instruction: Instruction) -> None:
        _, result, (a, b), condition, _ = instruction
        if condition in ("gt", "ge"):
            a, b, condition = b, a, "l" + condition[1]
        self._to_vector(_VECTOR_A, a)
        self._to_vector(_VECTOR_B, b)
        self.asm.encode(b"\x0f\xc2", _VECTOR_A, _VECTOR_B, NARROW, _DOUBLE)  # cmpsd
        self.asm.code.append({"eq": 0, "lt": 1, "le": 2, "ne": 4}[condition])
        self._from_vector(result)
        self.asm.arithmetic_constant(x86.AND, self._place(result), 1)

    def _convert(self, instruction: Instruction) -> None:
        op, result, (a,), _, _ = instruction
        self._to_vector(_VECTOR_A, a)
        if op == "to_int":
            output = self._output(result)
            self.asm.encode(b"\x0f\x2c", output, _VECTOR_A, WIDE, _DOUBLE)  # cvttsd2si
            self._finish(result, output)
            return
        if op == "to_float":
            self.asm.encode(b"\x0f\x2a", _VECTOR_A, self._in_place(a, 0), WIDE, _DOUBLE)  # cvtsi2sd
        else:  # cvtss2sd or cvtsd2ss
            self.asm.encode(
                b"\x0f\x5a", _VECTOR_A, _VECTOR_A, NARROW, _DOUBLE if op == "to_bits32" else _SINGLE
            )
        self._from_vector(result, NARROW if op == "to_bits32" else WIDE)

    # Addresses, registers and memory

    def _source(self, instruction: Instruction) -> None:
        op, result, _, detail, _ = instruction
        output = self._output(result)
        if op == "get":
            self.get(output, detail)
        elif op == "thread_pointer":
            self.asm.encode(b"\x0f\xae", 0, output, WIDE, b"\xf3")  # rdfsbase
        elif op == "address":
            self.load_address(output, detail)
        elif op == "data":
            self.asm.lea_relative(output)
            self.data.append((len(self.asm.code), detail))
        else:
            if detail not in self._buffers:
                self._buffers[detail] = self.reserve(detail.size + 7 & -8)
            self.asm.lea(output, (RSP, self._buffers[detail]))
        self._finish(result, output)

    def _put(self, instruction: Instruction) -> None:
        self.put(instruction.detail, self._in_register(instruction.arguments[0], 0))

    def _load(self, instruction: Instruction) -> None:
        opcode, rex = _EXTENSIONS[instruction.detail]
        memory, output = self._memory(instruction), self._output(instruction.result)
        if instruction.label:
            self.faults.append((len(self.asm.code), instruction.label))
        self.asm.encode(opcode, output, memory, rex)
        self._finish(instruction.result, output)

    def _store(self, instruction: Instruction) -> None:
        opcode, rex, prefix = _STORES[instruction.detail.size]
        memory, source = self._memory(instruction), self._in_register(instruction.arguments[2], 1)
        if instruction.label:
            self.faults.append((len(self.asm.code), instruction.label))
        self.asm.encode(opcode, source, memory, rex, prefix)

    def _add_to_memory(self, instruction: Instruction) -> None:
        memory, amount = self._memory(instruction), instruction.arguments[2]
        prefix = LOCK if instruction.op == "atomic_add" else b""
        if isinstance(amount, int) and fits32(amount):
            self.asm.arithmetic_constant(x86.ADD, memory, amount, prefix)
        else:
            self.asm.encode(b"\x01", self._in_register(amount, 1), memory, WIDE, prefix)

    def _compare_swap(self, instruction: Instruction) -> None:
        base, offset, expected, new = instruction.arguments
        assert isinstance(offset, int)
        first, second = self._spare(0), self._spare(1)
        self._move(first, base)
        self._move(second, new)
        self._push(RAX)
        self._move(RAX, expected)
        self.asm.encode(b"\x0f\xb1", second, (first, offset), WIDE, LOCK)  # cmpxchg
        self.asm.move(first, RAX)
        self._pop(RAX)
        self._finish(instruction.result, first)

    # Control

    def _call(self, instruction: Instruction) -> None:
        """Registers are saved here, so that a path that makes no call does not pay for one."""
        _, result, arguments, _, _ = instruction
        assert result is not None
        needed = self.live & ~self.clobbered
        waiting = self._liveness.after[self._index] & ~result.bit
        while waiting:
            number = waiting.bit_length() - 1
            waiting ^= 1 << number
            if self._places[number] >= 0:
                needed |= 1 << self._places[number]
        saved = [register for register in CALLER_SAVED if needed >> register & 1]
        self._push(*saved)
        for argument in arguments:  # through the stack, since one may be in the register of another
            if isinstance(argument, Temp):
                self.asm.encode(b"\xff", 6, self._place(argument), NARROW)  # push
                self._pushed += 8
        for register, argument in reversed(list(zip((R11, *ARGUMENTS), arguments, strict=False))):
            if isinstance(argument, Temp):
                self._pop(register)
            else:
                self._move(register, argument)
        self.call_aligned(R11)
        self._finish(result, RAX)
        self._pop(*saved)

    def _label(self, instruction: Instruction) -> None:
        self.labels[instruction.label] = len(self.asm.code)

    def _jump(self, instruction: Instruction) -> None:
        self.jump(instruction.label)

    def _exit(self, instruction: Instruction) -> None:
        self.exit(instruction.detail)


RULES: dict[str, Callable[[Emitter, Instruction], None]] = {
    op: rule
    for rule, ops in {
        Emitter._copy: "copy fcopy from_bits to_bits",
        Emitter._arithmetic: "add sub mul and or xor",
        Emitter._shift: "shl shr sar",
        Emitter._divide: "div rem udiv urem",
        Emitter._bit_length: "bit_length",
        Emitter._extend: "extend",
        Emitter._compare: "compare branch",
        Emitter._float_arithmetic: "fadd fsub fmul fdiv",
        Emitter._float_compare: "fcompare",
        Emitter._convert: "to_float to_int from_bits32 to_bits32",
        Emitter._source: "get thread_pointer address data buffer",
        Emitter._put: "put",
        Emitter._load: "load",
        Emitter._store: "store",
        Emitter._add_to_memory: "atomic_add solo_add",
        Emitter._compare_swap: "compare_swap",
        Emitter._call: "call",
        Emitter._label: "label",
        Emitter._jump: "jump",
        Emitter._exit: "exit",
    }.items()
    for op in ops.split()
}
# These read the rounding mode and set the exception flags in MXCSR.
FLOAT_OPERATIONS = frozenset(
    op
    for op, rule in RULES.items()
    if rule in (Emitter._float_arithmetic, Emitter._float_compare, Emitter._convert)
)
