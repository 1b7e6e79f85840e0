"""The x87 stack, and the instructions that save and restore whole sets of registers.

Places count from the top of the stack, so a push or a pop moves all of it. What is popped is gone.
"""

from functools import partial

from iced_x86 import ConditionCode

from underglass.x86.codegen.registers import RAX, RDX
from underglass.x86.dataflow.control import CONDITIONS
from underglass.x86.dataflow.description import Description, Row
from underglass.x86.dataflow.fallback import inputs_and_outputs, spread
from underglass.x86.dataflow.register_file import X87_CODES, X87_STACK, general, opmask, vector, x87
from underglass.x86.dataflow.terms import NOWHERE, Place, Rule

_CODE_BITS = 0x47  # C0 to C3, in the upper byte of the status word
_BELOW, _ABOVE = X87_STACK.part(16, 112), X87_STACK.part(0, 112)


def _push(d: Description) -> None:
    d.emit(Rule.COPY, _BELOW, (_ABOVE,))


def _pop(d: Description) -> None:
    for _ in range(d.instruction.fpu_stack_increment_info().increment):
        d.emit(Rule.COPY, _ABOVE, (_BELOW,))
        d.clear(x87(7))


def _compute(d: Description) -> None:
    inputs, outputs = inputs_and_outputs(d)
    if d.instruction.fpu_stack_increment_info().increment >= 0:
        spread(d, inputs, outputs)
        _pop(d)
        return
    inputs = inputs and (d.emit(Rule.ALL, d.temporary(1), inputs),)
    spread(d, inputs, outputs)
    _push(d)
    d.emit(Rule.ALL, x87(0), inputs)


def _load(d: Description) -> None:
    rule = Rule.COPY if d.operands[0].size == 10 else Rule.ALL
    value = d.emit(rule, d.temporary(10), d.inputs(1))
    _push(d)
    d.emit(Rule.COPY, x87(0), (value,))


def _store(d: Description) -> None:
    d.emit(Rule.COPY if d.operands[0].size == 10 else Rule.ALL, d.operands[0], (x87(0),))
    _pop(d)


def _exchange(d: Description) -> None:
    top = d.emit(Rule.COPY, d.temporary(10), (x87(0),))
    d.emit(Rule.COPY, x87(0), d.inputs(1))
    d.emit(Rule.COPY, d.operands[-1], (top,))


def _move_if(code: int, d: Description) -> None:
    flags, table = CONDITIONS[code + d.name.startswith("fcmovn")]
    d.emit(Rule.CHOOSE, x87(0), (flags._replace(shared=True), d.operands[1], x87(0)), 5, table)


def _rotate(up: bool, d: Description) -> None:
    leaving, entering = (x87(0), x87(7)) if up else (x87(7), x87(0))
    kept = d.emit(Rule.COPY, d.temporary(10), (leaving,))
    d.emit(Rule.COPY, _ABOVE if up else _BELOW, (_BELOW if up else _ABOVE,))
    d.emit(Rule.COPY, entering, (kept,))


def _reset(d: Description) -> None:
    d.clear(X87_STACK)
    d.clear(X87_CODES)


def _store_status(d: Description) -> None:
    d.emit(Rule.ALL, d.operands[0], (X87_CODES,), detail=_CODE_BITS << 8)


def _move(d: Description, saving: bool, register: Place, offset: int) -> None:
    memory = Place(0, offset, register.size)
    d.emit(Rule.COPY, *((memory, (register,)) if saving else (register, (memory,))))


def _move_codes(d: Description, saving: bool, size: int, offset: int) -> None:
    """The first `size` bytes are control and status words, with the condition codes at `offset`."""
    if saving:
        d.clear(Place(0, 0, size))
        d.emit(Rule.ALL, Place(0, offset, 1), (X87_CODES,), detail=_CODE_BITS)
    else:
        d.emit(Rule.ALL, X87_CODES, (Place(0, offset, 1),))


def _environment(d: Description) -> None:
    saving, size = d.accesses[0].writes, d.accesses[0].size
    header = size if size < 80 else size - 80
    _move_codes(d, saving, header, header // 7 + 1)
    if size > header:
        for number in range(8):
            _move(d, saving, x87(number), header + 10 * number)
        if saving:
            _reset(d)


def _legacy_state(d: Description) -> None:
    """Intel SDM vol. 1, 10.5.1."""
    saving = d.accesses[0].writes
    _move_codes(d, saving, 24, 3)
    if saving:
        d.clear(Place(0, 24, 8))  # mxcsr
    for number in range(8):
        if saving:
            d.clear(Place(0, 42 + 16 * number, 6))
        _move(d, saving, x87(number), 32 + 16 * number)
    for number in range(16):
        _move(d, saving, vector(number, 16), 160 + 16 * number)


def _extended_state(d: Description) -> None:
    """Offsets are those of the standard format, whichever is in use. Intel SDM vol. 1, 13.5."""
    from underglass.x86 import extended_state as state  # runs cpuid, and needs ctypes

    saving = d.accesses[0].writes
    d.emit(Rule.ADDRESS, NOWHERE, (general(RAX, 4), general(RDX, 4)))
    if saving:
        d.clear(Place(0, state.HEADER_OFFSET, 16 if d.name.startswith("xsavec") else 8))
    _legacy_state(d)
    for bit, registers in (
        (state.AVX, [vector(number).part(16, 16) for number in range(16)]),
        (state.OPMASK, [opmask(number) for number in range(8)]),
        (state.ZMM_HI256, [vector(number).part(32, 32) for number in range(16)]),
        (state.HI16_ZMM, [vector(number) for number in range(16, 32)]),
    ):
        if component := state.components().get(bit):
            for number, register in enumerate(registers):
                _move(d, saving, register, component.offset + number * register.size)


ROWS: dict[Row, str] = {
    _compute: "f{,i}{add,sub,subr,mul,div,divr}{,p} f{,i,u}com{,p,pp,i,ip} fi{ld,st,stp,sttp} fb{ld,stp} "
    "fld{1,z,pi,l2e,l2t,lg2,ln2} f{abs,chs,sqrt,rndint,scale,xtract,prem,prem1,tst,xam,freep} "
    "f{sin,cos,sincos,ptan,patan,2xm1,yl2x,yl2xp1}",
    _load: "fld",
    _store: "fst fstp fstpnce",
    _exchange: "fxch",
    partial(_move_if, ConditionCode.B): "fcmov{,n}b",
    partial(_move_if, ConditionCode.BE): "fcmov{,n}be",
    partial(_move_if, ConditionCode.E): "fcmov{,n}e",
    partial(_move_if, ConditionCode.P): "fcmov{,n}u",
    partial(_rotate, True): "fincstp",
    partial(_rotate, False): "fdecstp",
    _reset: "f{,n}init {,f}emms",
    _store_status: "f{,n}stsw",
    _environment: "f{,n}{stenv,save} fldenv frstor",
    _legacy_state: "fx{save,rstor}{,64}",
    _extended_state: "x{save,savec,saveopt,rstor}{,64}",
}
