"""The reference evaluator: what code means, against which passes and back ends are tested."""

from collections.abc import Callable, Hashable
from typing import Any

from underglass.ir.code import Buffer, Code, Temp, constant_result
from underglass.ir.operations import CONDITIONS, MASK, WORD, Width, extend


class Machine:
    """What code acts on. A byte that is missing from `memory` faults."""

    def __init__(self) -> None:
        self.registers: dict[int, int] = {}
        self.thread_pointer = 0
        self.memory: dict[int, int] = {}
        self.symbols: dict[Hashable, int] = {}
        self.functions: dict[int, Callable[..., int]] = {}

    def map(self, data: bytes) -> int:
        address = max(self.memory, default=0) + 4096
        self.memory.update(enumerate(data, address))
        return address

    def load(self, address: int, width: Width = WORD) -> int:
        data = bytes(self.memory[address + offset] for offset in range(width.size))
        return extend(int.from_bytes(data, "little"), width)

    def store(self, address: int, number: int, width: Width = WORD) -> None:
        self.load(address, width)
        self.memory.update(enumerate((number & MASK).to_bytes(8, "little")[: width.size], address))


def evaluate(code: Code, machine: Machine) -> Any:
    """Run `code` and give the detail of the exit that it takes."""
    places = {instruction.label: index for index, instruction in enumerate(code) if instruction.op == "label"}
    values: dict[Temp, Any] = {}
    mapped: dict[Buffer | bytes, int] = {}
    index = 0
    while True:
        op, result, operands, detail, label = code[index]
        index += 1
        arguments = [values[operand] if isinstance(operand, Temp) else operand for operand in operands]
        if op == "exit":
            return detail
        if op == "jump" or (op == "branch" and CONDITIONS[detail](*arguments)):
            index = places[label]
        elif op in ("data", "buffer") and result:
            if detail not in mapped:
                mapped[detail] = machine.map(detail if op == "data" else bytes(detail.size))
            values[result] = mapped[detail]
        elif op not in ("label", "branch"):
            try:
                value = _perform(op, arguments, detail, machine)
            except KeyError:
                if not label:
                    raise
                index = places[label]
            else:
                if result:
                    values[result] = value


def _perform(op: str, arguments: list[Any], detail: Any, machine: Machine) -> int | float | None:
    match op, arguments:
        case "address", []:
            return machine.symbols[detail]
        case "get", []:
            return machine.registers[detail]
        case "thread_pointer", []:
            return machine.thread_pointer
        case "put", [number]:
            machine.registers[detail] = number
        case "load", [base, offset]:
            return machine.load(base + offset, detail)
        case "store", [base, offset, number]:
            machine.store(base + offset, number, detail)
        case "atomic_add" | "solo_add", [base, offset, number]:
            machine.store(base + offset, machine.load(base + offset) + number)
        case "compare_swap", [base, offset, expected, new]:
            found = machine.load(base + offset)
            if found == expected:
                machine.store(base + offset, new)
            return found
        case "call", [function, *rest]:
            return machine.functions[function](*rest)
        case _:
            return constant_result(op, tuple(arguments), detail)
    return None
