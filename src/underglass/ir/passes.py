"""Passes: each takes valid code and gives valid code that does the same."""

from collections import Counter

from underglass.ir.code import Code, Instruction, Operand, Temp, constant_result
from underglass.ir.liveness import liveness
from underglass.ir.operations import CONDITIONS, COPY, ENDS_FLOW, OPERATIONS, OPPOSITE

_COPIES = frozenset(COPY.values())
_COMMUTATIVE = frozenset({"add", "mul", "and", "or", "xor"})
# The right operand that leaves the left one as it is.
_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "sar": 0, "mul": 1, "and": -1}


def fold(code: Code) -> Code:
    """Propagate constants and copies, and work out what depends on constants alone."""
    assignments = Counter(instruction.result for instruction in code)
    always: dict[Operand, Operand] = {}  # constants that are assigned once
    known: dict[Operand, Operand] = {}  # holds until the next label
    folded = []
    for op, result, arguments, detail, label in code:
        if op == "label":
            known = {}
        if known or always:
            arguments = tuple([known.get(a, always.get(a, a)) for a in arguments])
        if result is not None:
            op, arguments, detail = _simplify(op, result, arguments, detail)
            if assignments[result] > 1 and known:
                known = {to: of for to, of in known.items() if to is not result and of is not result}
            if op in _COPIES:
                lasts = assignments[result] == 1 and type(arguments[0]) is not Temp
                (always if lasts else known)[result] = arguments[0]
        elif op == "branch" and Temp not in map(type, arguments):
            if not CONDITIONS[detail](*arguments):
                continue
            op, arguments, detail = "jump", (), None
        folded.append(Instruction(op, result, arguments, detail, label))
    return folded


def _simplify(
    op: str, result: Temp, arguments: tuple[Operand, ...], detail: object
) -> tuple[str, tuple[Operand, ...], object]:
    constant = constant_result(op, arguments, detail)
    if constant is not None:
        return COPY[result.type], (constant,), None
    if op in _COMMUTATIVE and type(arguments[0]) is int:
        arguments = arguments[::-1]
    if op in _NEUTRAL and type(right := arguments[1]) is int:
        if right == _NEUTRAL[op]:
            return "copy", arguments[:1], None
        if op == "mul" and right > 0 and right.bit_count() == 1:
            return "shl", (arguments[0], right.bit_length() - 1), None
    return op, arguments, detail


def remove_unreachable(code: Code) -> Code:
    """Drop what control cannot reach, jumps to the next instruction, and labels that nothing names."""
    places = {instruction.label: index for index, instruction in enumerate(code) if instruction.op == "label"}
    reached = [False] * len(code)
    starts = [0]
    while starts:
        index = starts.pop()
        while not reached[index]:
            reached[index] = True
            op, _, _, _, label = code[index]
            if label and op != "label":
                starts.append(places[label])
            if op in ENDS_FLOW:
                break
            index += 1
    kept: Code = []
    for instruction, is_reached in zip(code, reached, strict=True):
        if not is_reached:
            continue
        if instruction.op == "label":
            _fall_through(kept, instruction.label)
        kept.append(instruction)
    named = {instruction.label for instruction in kept if instruction.op != "label"}
    return [instruction for instruction in kept if instruction.op != "label" or instruction.label in named]


def _fall_through(code: Code, label: int) -> None:
    """`label` comes next. Drop a jump to it, or turn round a branch to it that only skips a jump."""
    last = len(code) - 1
    while last >= 0 and code[last].op == "label":
        last -= 1
    if last < 0 or code[last].op != "jump":
        return
    if code[last].label == label:
        del code[last]
    elif last and code[last - 1].op == "branch" and code[last - 1].label == label and last == len(code) - 1:
        jump = code.pop()
        code[-1] = code[-1]._replace(detail=OPPOSITE[code[-1].detail], label=jump.label)


def remove_unused(code: Code) -> Code:
    """Drop instructions that only give a result that nothing reads."""
    at_label = liveness(code).at_label
    live = 0
    kept = []
    for instruction in reversed(code):
        op, result, arguments, _, label = instruction
        if result is not None:
            if not (live & result.bit or label or OPERATIONS[op].effect):
                continue
            live &= ~result.bit
        elif op in ENDS_FLOW:
            live = 0
        if label and op != "label":
            live |= at_label[label]
        for argument in arguments:
            if type(argument) is Temp:
                live |= argument.bit
        kept.append(instruction)
    return kept[::-1]


PASSES = (fold, remove_unreachable, remove_unused)


def optimize(code: Code) -> Code:
    for step in PASSES:
        code = step(code)
    return code
