"""Finds the table behind an indirect jump, by tracing its operand back through the code before it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from iced_x86 import Instruction, MemorySizeExt, Mnemonic, OpKind, Register, RegisterExt

from underglass.x86.effects import IMMEDIATES, written_registers

_DEEPEST = 8  # definitions that lead to one jump
_FARTHEST_BOUND = 24  # instructions from a comparison to the load that it guards
_COPIES = (Mnemonic.MOV, Mnemonic.MOVSXD, Mnemonic.MOVZX, Mnemonic.CDQE)
# What to add to the constant to get the number of entries, by the branch and whether it leads to the jump.
_BOUNDS = {(Mnemonic.JA, False): 1, (Mnemonic.JAE, False): 0, (Mnemonic.JBE, True): 1, (Mnemonic.JB, True): 0}


class Table(NamedTuple):
    address: int
    entry_size: int  # 8, or 4 for signed offsets
    length: int | None  # if the code checks the index
    base: int = 0  # what is added to an entry


class Tracer:
    """`before` gives the instructions that lead straight to one. All are known by their addresses."""

    def __init__(self, decode: Callable[[int], Instruction], before: Callable[[int], Iterable[int]]) -> None:
        self._decode = decode
        self._before = before

    def table(self, jump: int) -> Table | None:
        found = self._operand(self._decode(jump), 0, 0)
        return found if isinstance(found, Table) and (found.entry_size == 8 or found.base) else None

    def _definitions(self, register: int, at: int) -> Iterator[Instruction]:
        """The nearest first."""
        waiting, seen = deque([at]), {at}
        while waiting:
            for address in self._before(waiting.popleft()):
                if address not in seen:
                    seen.add(address)
                    if register in written_registers(instruction := self._decode(address)):
                        yield instruction
                    else:
                        waiting.append(address)

    def _register(self, register: Any, at: int, depth: int) -> Table | int | None:
        if depth < _DEEPEST:
            for instruction in self._definitions(RegisterExt.full_register(register), at):
                return self._result(instruction, depth + 1)
        return None

    def _result(self, instruction: Instruction, depth: int) -> Table | int | None:
        mnemonic = instruction.mnemonic
        if mnemonic == Mnemonic.CDQE:
            return self._register(Register.RAX, instruction.ip, depth)
        if mnemonic in _COPIES:
            return self._operand(instruction, 1, depth)
        if mnemonic == Mnemonic.LEA and instruction.is_ip_rel_memory_operand:
            return instruction.ip_rel_memory_address
        if mnemonic == Mnemonic.ADD:
            first, second = (self._operand(instruction, operand, depth) for operand in (0, 1))
        elif mnemonic == Mnemonic.LEA and instruction.memory_index and instruction.memory_index_scale == 1:
            registers = instruction.memory_base, instruction.memory_index
            first, second = (self._register(each, instruction.ip, depth) for each in registers)
        else:
            return None
        for table, base in ((first, second), (second, first)):
            if isinstance(table, Table) and isinstance(base, int):
                return table._replace(base=table.base + base)
        return None

    def _operand(self, instruction: Instruction, operand: int, depth: int) -> Table | int | None:
        kind, at = instruction.op_kind(operand), instruction.ip
        if kind == OpKind.REGISTER:
            return self._register(instruction.op_register(operand), at, depth)
        if kind in IMMEDIATES:
            return instruction.immediate(operand)
        size = MemorySizeExt.size(instruction.memory_size)
        if kind != OpKind.MEMORY or size not in (4, 8) or instruction.is_ip_rel_memory_operand:
            return None
        base, index = instruction.memory_base, instruction.memory_index
        offset = instruction.memory_displacement
        if index and instruction.memory_index_scale == size:
            start = self._register(base, at, depth) if base else 0
            if isinstance(start, int):
                return Table((start + offset) % 2**64, size, self._count(index, at))
        elif index and base and instruction.memory_index_scale == 1:  # unoptimised code scales by itself
            for table, scaled in ((base, index), (index, base)):
                if isinstance(start := self._register(table, at, depth), int):
                    return Table((start + offset) % 2**64, size, self._count(scaled, at, size))
        return None

    def _count(self, register: Any, at: int, scale: int = 1) -> int | None:
        """Follows the index back along a straight path, to a comparison of that very value."""
        index: int | tuple[int, ...] = RegisterExt.full_register(register)
        extra = None
        for _ in range(_FARTHEST_BOUND):
            before = list(self._before(at))
            if len(before) != 1:
                return None
            instruction = self._decode(before[0])
            mnemonic = instruction.mnemonic
            if instruction.is_jcc_short_or_near:
                extra = _BOUNDS.get((mnemonic, instruction.next_ip != at))
            elif mnemonic == Mnemonic.CMP and _place(instruction, 0) == index and scale == 1:
                if extra is not None and instruction.op1_kind in IMMEDIATES:
                    return instruction.immediate(1) % 2**32 + extra
            elif isinstance(index, int) and index in written_registers(instruction):
                scales = mnemonic == Mnemonic.LEA and not instruction.memory_base
                if scales and instruction.memory_index_scale == scale and not instruction.memory_displacement:
                    index, scale = RegisterExt.full_register(instruction.memory_index), 1
                elif mnemonic not in _COPIES:
                    return None
                elif mnemonic != Mnemonic.CDQE:
                    index = _place(instruction, 1)
            elif instruction.rflags_modified:
                extra = None
            at = instruction.ip
        return None


def _place(instruction: Instruction, operand: int) -> int | tuple[int, ...]:
    """A whole register, or the parts of a memory operand."""
    if instruction.op_kind(operand) == OpKind.REGISTER:
        return RegisterExt.full_register(instruction.op_register(operand))
    return (
        instruction.op_kind(operand),
        instruction.memory_base,
        instruction.memory_index,
        instruction.memory_index_scale,
        instruction.memory_displacement,
    )
