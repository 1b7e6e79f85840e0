"""Conditions, branches, the stack and the string instructions."""

from functools import partial

from iced_x86 import ConditionCode, Register

from underglass.x86.codegen.registers import R11, RAX, RBP, RCX, RSP
from underglass.x86.dataflow.description import PLACES, Description, Row
from underglass.x86.dataflow.fallback import mix, produce
from underglass.x86.dataflow.register_file import AF, CF, FLAGS, OF, PF, SF, ZF, general
from underglass.x86.dataflow.terms import CONSTANT, NOWHERE, A, B, Place, Rule, constant

# The flags that a condition reads, and its truth table. The code that follows each is its negation.
CONDITIONS: dict[int, tuple[Place, int]] = {
    ConditionCode.O: (OF, 0b10),
    ConditionCode.B: (CF, 0b10),
    ConditionCode.E: (ZF, 0b10),
    ConditionCode.BE: (ZF.part(0, 2), 0b1110),
    ConditionCode.S: (SF, 0b10),
    ConditionCode.P: (PF, 0b10),
    ConditionCode.L: (OF.part(0, 2), 0b0110),
    ConditionCode.LE: (OF.part(0, 3), 0b11110110),
}
CONDITIONS |= {code + 1: (on, table ^ (1 << (1 << on.size)) - 1) for code, (on, table) in CONDITIONS.items()}
_CODES = "{o,no,b,ae,e,ne,be,a,s,ns,p,np,l,ge,le,g}"
_FLAG_BITS = {CF: 0, PF: 2, AF: 4, ZF: 6, SF: 7, OF: 11}  # in rflags


def _branch(d: Description) -> None:
    flags, table = CONDITIONS[d.instruction.condition_code]
    d.emit(Rule.BRANCH, NOWHERE, (flags,), detail=table)


def _set(d: Description) -> None:
    flags, table = CONDITIONS[d.instruction.condition_code]
    d.emit(Rule.CONDITION, d.operands[0], (flags,), detail=table)


def _move_if(d: Description) -> None:
    flags, table = CONDITIONS[d.instruction.condition_code]
    to, value = d.operands
    d.write(Rule.CHOOSE, to, (flags, value, to), detail=table)


def _step(d: Description, register: Place, distance: int) -> None:
    d.write(Rule.ADD, register, (register, constant(distance, register.size)))


def _branch_on_count(d: Description) -> None:
    count = general(RCX, d.instruction.op_code().address_size // 8)
    d.emit(Rule.BRANCH, NOWHERE, (count,))
    if d.instruction.is_loopcc:
        _branch(d)
    if d.name.startswith("loop"):
        _step(d, count, -1)


def _move_stack(d: Description) -> None:
    _step(d, general(RSP), d.instruction.stack_pointer_increment)


def _jump(d: Description) -> None:
    if d.operands:
        d.emit(Rule.TARGET, NOWHERE, (d.operands[0].part(0, min(d.operands[0].size, 8)),))


def _call(d: Description) -> None:
    _jump(d)
    for number, access in enumerate(d.accesses):
        if access.writes:
            d.clear(d.memory(number))
    _move_stack(d)


def _return(d: Description) -> None:
    d.emit(Rule.TARGET, NOWHERE, (d.memory(0),))
    _move_stack(d)


def _push(d: Description) -> None:
    d.emit(Rule.COPY, d.memory(len(d.accesses) - 1), d.inputs(1))
    _move_stack(d)


def _pop(d: Description) -> None:
    _move_stack(d)
    if d.operands[0].space != CONSTANT:
        d.emit(Rule.COPY, d.operands[0], (d.memory(len(d.accesses) - 1),))


def _enter(d: Description) -> None:
    size = d.accesses[0].size
    frame = general(RBP, size)
    d.emit(Rule.COPY, d.memory(0), (frame,))
    # With nesting, each outer frame pointer is read and pushed, and then the new one.
    for number in range(1, len(d.accesses)):
        if d.accesses[number].writes:
            outer = d.accesses[number - 1].reads
            d.emit(Rule.COPY, d.memory(number), (d.memory(number - 1) if outer else general(RSP, size),))
    d.emit(Rule.ADD, frame, (general(RSP, size), constant(-size, size)))
    _move_stack(d)


def _leave(d: Description) -> None:
    saved = d.memory(0)
    d.emit(Rule.ADD, general(RSP), (general(RBP), constant(saved.size, 8)))
    d.emit(Rule.COPY, general(RBP, saved.size), (saved,))


def _store_flags(d: Description, to: Place) -> None:
    d.clear(to)
    for flag, bit in _FLAG_BITS.items():
        if bit < 8 * to.size:
            moved = d.emit(Rule.SHIFT_LEFT, d.temporary(1), (flag, constant(bit % 8), constant(0)))
            d.emit(Rule.XOR, to.part(bit // 8, 1), (to.part(bit // 8, 1), moved))


def _load_flags(d: Description, source: Place) -> None:
    for flag, bit in _FLAG_BITS.items():
        if bit < 8 * source.size:
            d.emit(Rule.TEST, flag, (source.part(bit // 8, 1), constant(1 << bit % 8)), detail=A & B)


def _push_flags(d: Description) -> None:
    _store_flags(d, d.memory(0))
    _move_stack(d)


def _pop_flags(d: Description) -> None:
    _load_flags(d, d.memory(0))
    _move_stack(d)


def _return_from_interrupt(d: Description) -> None:
    d.emit(Rule.TARGET, NOWHERE, (d.memory(0),))
    _load_flags(d, d.memory(2))
    d.emit(Rule.COPY, general(RSP), (d.memory(3),))


def _look_up(d: Description) -> None:
    d.emit(Rule.COPY, general(RAX, 1), (d.memory(0),))


def _copy_line(d: Description) -> None:
    d.emit(Rule.COPY, d.memory(1), (d.memory(0),))


def _system_call(clobbered: tuple[int, ...], d: Description) -> None:
    """What the kernel reads and writes besides depends on the call, and is for the engine to say."""
    for register in clobbered:
        d.clear(general(register))


def _nothing(d: Description) -> None:
    pass


def string(d: Description) -> None:
    """One iteration. The pointers are shown to rise, though the direction flag may make them fall."""
    size, repeated = 4 if d.accesses[0].narrow else 8, d.accesses[0].lanes is not None
    if repeated:
        d.emit(Rule.BRANCH, NOWHERE, (general(RCX, size),))
    if d.name.startswith(("cmps", "scas")):
        d.emit(Rule.SUBTRACT, FLAGS, d.inputs(2), status=True)
        if repeated:
            d.emit(Rule.BRANCH, NOWHERE, (ZF,))
    elif d.name.startswith("ins"):
        d.clear(d.operands[0])
    else:
        d.write(Rule.COPY, NOWHERE if d.name.startswith("outs") else d.operands[0], d.inputs(1))
    for access in d.accesses:
        assert access.base is not None
        _step(d, general(access.base, size), access.size)
    if repeated:
        _step(d, general(RCX, size), -1)


def _interrupt(d: Description) -> None:
    if d.immediate == 0x80:
        _system_call((RAX,), d)
    else:
        mix(d)


ROWS: dict[Row, str] = {
    _branch: "j" + _CODES,
    _set: "set" + _CODES,
    _move_if: "cmov" + _CODES,
    _branch_on_count: "jrcxz jecxz loop loope loopne",
    _jump: "jmp",
    _call: "call",
    _return: "ret retf",
    _return_from_interrupt: "iret iretd iretq",
    _push: "push",
    _pop: "pop",
    _enter: "enter",
    _leave: "leave",
    _push_flags: "pushf pushfq",
    _pop_flags: "popf popfq",
    lambda d: _store_flags(d, PLACES[Register.AH]): "lahf",
    lambda d: _load_flags(d, PLACES[Register.AH]): "sahf",
    _look_up: "xlatb",
    _copy_line: "movdir64b",
    partial(_system_call, (RAX, RCX, R11)): "syscall",
    _interrupt: "int",
    produce: "cpuid xgetbv rdpmc rdpru rdpkru xbegin clzero",
    # Without a shadow stack, rdssp leaves its operand alone.
    _nothing: "nop reservednop endbr{32,64} pause rdssp{d,q} prefetch{,w,wt1,nta,t0,t1,t2,it0,it1} "
    "clflush{,opt} clwb cldemote",
}
