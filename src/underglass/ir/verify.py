"""The rules that all code obeys. A breach is a fault in whatever made the code, not in a user's input."""

from underglass.ir.code import Code, Instruction, Temp, type_of
from underglass.ir.liveness import liveness
from underglass.ir.operations import CONDITIONS, ENDS_FLOW, INT, OPERATIONS, Width, wrap

_WITH_OFFSET = {
    *("load", "store", "atomic_add", "solo_add", "compare_swap"),
    *("local_load", "local_store", "local_add", "count"),
}


class InvalidCode(Exception):
    pass


def verify(code: Code) -> None:
    labels = [instruction.label for instruction in code if instruction.op == "label"]
    placed = set(labels)
    if len(placed) != len(labels):
        raise InvalidCode("a label is placed twice")
    if not code or code[-1].op not in ENDS_FLOW:
        raise InvalidCode("control runs off the end")
    for index, instruction in enumerate(code):
        if fault := _fault(instruction, placed):
            raise InvalidCode(f"instruction {index}, `{str(instruction).strip()}`: {fault}")
    if unset := liveness(code).at_start:
        raise InvalidCode(f"temporary {unset.bit_length() - 1} may be read before it is assigned")


def _fault(instruction: Instruction, labels: set[int]) -> str | None:
    op, result, arguments, detail, label = instruction
    if op not in OPERATIONS:
        return "no such operation"
    operation = OPERATIONS[op]
    expected = INT * min(max(len(arguments), 1), 7) if operation.arguments is None else operation.arguments
    if "".join(map(type_of, arguments)) != expected:
        return f"the arguments must have the types '{expected}'"
    if (result and result.type) != operation.result:
        return f"the result must have the type {operation.result!r}"
    if any(isinstance(argument, int) and wrap(argument) != argument for argument in arguments):
        return "a constant is not a signed 64-bit number"
    if (label or op in ("jump", "branch")) and label not in labels:
        return "its label is not placed"
    if label and op not in ("label", "jump", "branch", "load", "store"):
        return "it cannot have a label"
    if op in ("compare", "fcompare", "branch") and detail not in CONDITIONS:
        return "no such condition"
    if op in ("load", "store", "extend") and not (isinstance(detail, Width) and detail.size in (1, 2, 4, 8)):
        return "it needs a width of 1, 2, 4 or 8 bytes"
    if op in _WITH_OFFSET and (isinstance(arguments[1], Temp) or not -(1 << 31) <= arguments[1] < 1 << 31):
        return "the offset must be a 32-bit constant"
    return None
