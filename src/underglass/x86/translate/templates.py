"""Compiles a probe's IR, once, to code that can be copied to any site.

A probe finds its input in r11, and has that and r10 to itself. Other registers, the stack pointer among them,
are borrowed if it needs more. An `exit` with a detail leaves by a jump, which the site fills in.
"""

from collections import Counter
from typing import Any, NamedTuple

from underglass.ir.code import Code, Instruction, Temp
from underglass.ir.operations import OPPOSITE, Width, extend
from underglass.ir.passes import optimize
from underglass.x86.codegen import assembler as x86
from underglass.x86.codegen.assembler import NARROW, WIDE, Assembler, Memory, Place, fits32
from underglass.x86.codegen.emitter import RULES, Emitter
from underglass.x86.codegen.registers import FLAGS, R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RSP, TAG
from underglass.x86.translate import sequences
from underglass.x86.translate.sequences import SCRATCH

_REGISTERS = (R11, R10, RSI, RDI, R8, R9, R12, R13, R14, R15)
_LOCAL = {  # operations on the thread's block, and the rule that each shares with ordinary memory
    "local_load": "load",
    "local_store": "store",
    "local_add": "solo_add",
    "local_operand": "operand",
    "count": "solo_add",
}
_TAKE_OPERANDS = {"add": x86.ADD, "sub": x86.SUB, "and": x86.AND, "or": x86.OR, "xor": x86.XOR}
_LOADS = ("load", "local_load")
_NO_BASE = -1
_COUNTER_BIAS = 1 << 20  # makes a displacement take four bytes
_SIZES = {1: (NARROW, b""), 2: (NARROW, b"\x66"), 4: (NARROW, b""), 8: (WIDE, b"")}
_EQUALITY = ("eq", "ne")


class Template(NamedTuple):
    stack_switch: bytes  # comes first, once the borrowed registers are in their homes
    borrowed: int  # The code gives them back on each way out.
    code: bytes
    exits: tuple[tuple[int, Any], ...]  # the end of each jump, and its exit's detail
    counters: tuple[tuple[int, int], ...]  # the end of each displacement, and its counter's offset
    keeps_flags: bool
    always: Any  # the detail of an exit that is the whole probe
    gentle: "Template | None" = None  # does the same and keeps the flags, for where they are live


class _InThread(NamedTuple):
    base: int
    displacement: int


class _Assembler(Assembler):
    def encode(self, opcode: bytes, reg: int, rm: Place, rex: int = WIDE, prefix: bytes = b"") -> None:
        if not isinstance(rm, _InThread):
            super().encode(opcode, reg, rm, rex, prefix)
        elif rm.base == _NO_BASE:
            self.code += sequences.in_thread(opcode, reg, rm.displacement, rex, prefix)
        else:
            super().encode(opcode, reg, rm, rex, sequences.GS + prefix)
        self.operand_end = len(self.code)


class _ProbeEmitter(Emitter):
    asm: _Assembler

    def __init__(self, code: Code, borrowed: int) -> None:
        super().__init__(code, _REGISTERS, 0, relative=False)
        self.asm = _Assembler()
        self.borrowed = borrowed
        self.exits: list[tuple[int, Any]] = []
        self.counters: list[tuple[int, int]] = []

    def get(self, to: int, register: int) -> None:
        if register == TAG:
            self.asm.move(to, R11)
        elif (self.borrowed | SCRATCH) >> register & 1:
            self.asm.code += sequences.in_thread(b"\x8b", to, 8 * register)
        else:
            self.asm.move(to, register)

    def put(self, register: int, source: int) -> None:
        raise AssertionError("only a helper changes the program's registers")

    def exit(self, detail: Any) -> None:
        self.asm.code += sequences.restore(self.borrowed)
        if detail is not None:
            self._leave(b"\xe9", detail)
        elif self._index < len(self._code) - 1:
            self.jump(0)

    def _leave(self, opcode: bytes, detail: Any) -> None:
        self.asm.code += opcode + bytes(4)
        self.exits.append((len(self.asm.code), detail))
        self.clobbered |= 1 << FLAGS

    def emit(self) -> None:
        self._index = 0
        while self._index < len(self._code):
            self._index += self._fused_branch() or self._single(self._code[self._index])
        self.labels[0] = len(self.asm.code)
        self.resolve_jumps()
        if self.frame_size:
            self.clobbered |= 1 << RSP

    def _single(self, instruction: Instruction) -> int:
        op, result, arguments, detail, _ = instruction
        rule = _LOCAL.get(op, op)
        last = arguments[-1] if arguments else None
        if rule == "store" and isinstance(last, int) and fits32(last):
            self._with_constant(0xC6, 0, self._memory(instruction), detail, last)
        elif rule == "operand":
            assert last is not None and isinstance(arguments[1], int)
            self._move(output := self._output(result, unless=arguments[0]), last)
            base = self._in_register(arguments[0], 1) if arguments[0] else _NO_BASE
            offset = arguments[1]
            self.asm.arithmetic(detail, output, (_InThread(base, offset) if op in _LOCAL else (base, offset)))
            self._finish(result, output)
        elif op == "xor" and isinstance(last, int) and last > 1 << 31 and last.bit_count() == 1:
            self._move(output := self._output(result), arguments[0])
            self.asm.encode(b"\x0f\xba", 7, output)  # btc
            self.asm.code.append(last.bit_length() - 1)
            self._finish(result, output)
        else:
            RULES[rule](self, instruction)
        if op == "count" and isinstance(arguments[1], int):
            self.counters.append((self.asm.operand_end, arguments[1]))
        if rule not in ("copy", "extend", "get", "load", "store", "label", "jump", "exit"):
            self.clobbered |= 1 << FLAGS
        return 1

    def _memory(self, instruction: Instruction) -> Memory:
        if instruction.op not in _LOCAL:
            return super()._memory(instruction)
        base, offset = instruction.arguments[:2]
        assert isinstance(offset, int)
        offset += _COUNTER_BIAS * (instruction.op == "count")
        return _InThread(self._in_register(base, 0), offset) if base else _InThread(_NO_BASE, offset)

    def _push(self, *registers: int) -> None:
        self.clobbered |= 1 << RSP
        super()._push(*registers)

    def _with_constant(self, opcode: int, digit: int, place: Place, width: Width, number: int) -> None:
        """`opcode` is that of the form for bytes."""
        size = min(width.size, 4)
        if opcode == 0x80 and size > 1 and -128 <= number < 128:
            opcode, size = 0x82, 1
        self.asm.encode(bytes((opcode + (width.size > 1),)), digit, place, *_SIZES[width.size])
        self.asm.code += (number % (1 << 8 * size)).to_bytes(size, "little")

    def _fused_branch(self) -> int:
        """[load,] [and,] branch[, exit, label] as one comparison and one jump. Gives the number done."""
        code, index = self._code, self._index
        load = code[index] if code[index].op in _LOADS else None
        index += load is not None
        mask = code[index] if code[index].op == "and" else None
        index += mask is not None
        op, _, compared, condition, label = code[index]
        if op != "branch" or not isinstance(subject := compared[0], Temp):
            return 0
        other, needed = compared[1], self._liveness.after[index] | self._liveness.at_label[label]
        bits = mask.arguments[1] if mask else None
        if mask:
            fits = (
                (fits32(bits) if isinstance(bits, int) else not load)
                and other == 0
                and condition in _EQUALITY
            )
            if not fits or mask.result is not subject or needed & subject.bit:
                return 0
            assert isinstance(mask.arguments[0], Temp)
            subject = mask.arguments[0]
        width, constant = load.detail if load else Width(8), bits if mask else other
        if load:
            is_exact = isinstance(constant, int) and fits32(constant) and extend(constant, width) == constant
            if load.result is not subject or other is subject or needed & subject.bit:
                return 0
            if not (width.size == 8 or (is_exact and condition in _EQUALITY)):
                return 0
        place = self._memory(load) if load else self._place(subject)
        if isinstance(constant, int) and fits32(constant):
            self._with_constant(*((0xF6, 0) if mask else (0x80, x86.CMP)), place, width, constant)
        else:
            assert constant is not None
            self.asm.encode(b"\x85" if mask else b"\x39", self._in_register(constant, 1), place)  # test; cmp
        self.clobbered |= 1 << FLAGS
        leaving, following = [*code[index + 1 : index + 3], None][:2]
        skips_exit = following and following.op == "label" and following.label == label
        if skips_exit and leaving and leaving.op == "exit" and leaving.detail and not self.borrowed:
            self._leave(bytes((0x0F, 0x80 | x86.CONDITION_CODES[OPPOSITE[condition]])), leaving.detail)
            index += 1
        else:
            self.jump(label, condition)
        return index + 1 - self._index


def _with_operands_in_memory(code: Code) -> Code:
    """A word that is loaded only for the very next operation then takes no register."""
    uses = Counter(argument for instruction in code for argument in instruction.arguments)
    fused = code[:1]
    for instruction in code[1:]:
        load, (op, _, arguments, _, _) = fused[-1], instruction
        is_word = load.op in _LOADS and load.detail.size == 8 and (load.arguments[0] or load.op in _LOCAL)
        if is_word and op in _TAKE_OPERANDS and arguments[1] is load.result and uses[arguments[1]] == 1:
            name, operands = load.op.replace("load", "operand"), (*load.arguments, arguments[0])
            fused[-1] = instruction._replace(op=name, arguments=operands, detail=_TAKE_OPERANDS[op])
        else:
            fused.append(instruction)
    return fused


def compile_probe(code: Code) -> Template:
    code = _with_operands_in_memory(optimize(code))
    if len(code) == 1 and code[0].detail:
        return Template(b"", 0, b"", (), (), False, code[0].detail)
    borrowed = 0
    while True:
        emitter = _ProbeEmitter(code, borrowed)
        emitter.emit()
        needed = emitter.clobbered & 0xFFFF & ~SCRATCH
        if not needed & ~borrowed:
            break
        borrowed |= needed
    start = Assembler()
    if borrowed >> RSP & 1:
        start.code += sequences.load_field(RSP, "stack")
        start.lea(RSP, (RSP, -emitter.frame_size))
    keeps_flags = not emitter.clobbered >> FLAGS & 1
    body, exits, counters = bytes(emitter.asm.code), tuple(emitter.exits), tuple(emitter.counters)
    return Template(bytes(start.code), borrowed, body, exits, counters, keeps_flags, None, _gentle(code))


def _gentle(code: Code) -> Template | None:
    """For a probe that only adds a constant to a counter. To save the flags would cost several times more."""
    if len(code) != 2 or code[0].op not in ("count", "local_add") or code[1].detail:
        return None
    base, offset, amount = code[0].arguments
    if base or not (isinstance(offset, int) and isinstance(amount, int) and fits32(amount)):
        return None
    asm = Assembler()
    asm.code += (load := sequences.in_thread(b"\x8b", R10, offset))
    asm.lea(R10, (R10, amount))
    asm.code += sequences.in_thread(b"\x89", R10, offset)
    counters = ((len(load), offset), (len(asm.code), offset)) if code[0].op == "count" else ()
    return Template(b"", 0, bytes(asm.code), (), counters, True, None)
