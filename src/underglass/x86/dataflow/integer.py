"""Moves and arithmetic on general registers (Intel SDM vol. 2). A flag left "undefined" is a constant."""

from functools import partial

from iced_x86 import Register

from underglass.x86.codegen.registers import RAX, RDX
from underglass.x86.dataflow.description import PLACES, Description, Row, Sources, low
from underglass.x86.dataflow.register_file import CF, FLAGS, OF, ZF, general
from underglass.x86.dataflow.terms import CONSTANT, A, B, Place, Rule, constant

_ALL_BUT_CARRY = FLAGS.part(0, 5)


def _move(rule: Rule, d: Description) -> None:
    to = d.operands[0]
    if to.space != CONSTANT:  # a segment register
        d.write(rule, to, (d.last(to.size),))


def _swap_bytes(d: Description) -> None:
    to = d.operands[0]
    d.write(Rule.SHUFFLE, to, d.inputs(1), detail=tuple(reversed(range(to.size))))


def _exchange(d: Description) -> None:
    first, second = d.operands
    kept = d.emit(Rule.COPY, d.temporary(first.size), (first,))
    d.write(Rule.COPY, first, (second,))
    d.write(Rule.COPY, second, (kept,))


def _widen(size: int, d: Description) -> None:
    d.write(Rule.SIGN_EXTEND, general(RAX, size), (general(RAX, size // 2),))


def _spread_sign(size: int, d: Description) -> None:
    d.write(Rule.SHIFT_SIGNED, general(RDX, size), (general(RAX, size), constant(8 * size - 1)))


def _load_address(d: Description) -> None:
    instruction, to = d.instruction, d.operands[0]
    base, index = PLACES.get(instruction.memory_base), PLACES.get(instruction.memory_index)
    size = min(to.size, (base or index or to).size)
    shift = instruction.memory_index_scale.bit_length() - 1
    if base == index and not shift:
        base, shift = None, 1
    terms = [low(term, size) if term else constant(0, size) for term in (base, index)]
    sources = (*terms, constant(instruction.memory_displacement, size))
    d.emit(Rule.SCALED_SUM, to.part(0, size), sources, detail=shift)
    if size == 4:
        d.clear(to.part(4, 4))


def _compute(d: Description, rule: Rule, sources: Sources, flags: Place = FLAGS, detail: int = 0) -> None:
    d.emit(rule, flags, sources, detail=detail, status=True)
    d.write(rule, d.operands[0], sources, detail=detail)


def _pair(d: Description) -> Sources:
    """The two inputs, of which the second may be an immediate."""
    return d.inputs(2) if d.immediate is None else (d.operands[-1], d.last(d.operands[0].size))


def _binary(rule: Rule, d: Description) -> None:
    _compute(d, rule, _pair(d))


def _only_status(rule: Rule, d: Description) -> None:
    d.emit(rule, FLAGS, _pair(d), status=True)


def _with_carry(rule: Rule, d: Description) -> None:
    sources = (*_pair(d), CF)
    outcome = d.emit(rule, d.temporary(d.operands[0].size), sources)
    d.emit(rule, FLAGS, sources, status=True)
    d.write(Rule.COPY, d.operands[0], (outcome,))


def _by_one(rule: Rule, d: Description) -> None:
    _compute(d, rule, (d.operands[0], constant(1, d.operands[0].size)), _ALL_BUT_CARRY)


def _negate(d: Description) -> None:
    _compute(d, Rule.SUBTRACT, (constant(0, d.operands[0].size), d.operands[0]))


def _invert(d: Description) -> None:
    d.write(Rule.XOR, d.operands[0], (d.operands[0], constant(-1, d.operands[0].size)))


def _and_not(d: Description) -> None:
    _compute(d, Rule.LOGIC, d.inputs(2), detail=~A & B)


def _exchange_and_add(d: Description) -> None:
    first, second = sources = d.inputs(2)
    d.emit(Rule.ADD, FLAGS, sources, status=True)
    total = d.emit(Rule.ADD, d.temporary(first.size), sources)
    d.write(Rule.COPY, second, (first,))
    d.write(Rule.COPY, first, (total,))


def _compare_and_exchange(d: Description) -> None:
    held, new = d.operands
    expected = general(RAX, held.size)
    d.emit(Rule.SUBTRACT, FLAGS, (expected, held), status=True)
    # Of a 32-bit register, only one that is written loses its upper half.
    wide = general(RAX) if held.size == 4 else expected
    old = general(held.offset // 8) if held.size == 4 and held.space < 0 else held
    seen = d.emit(Rule.CHOOSE_IF_EQUAL, d.temporary(wide.size), (expected, held, wide, held))
    d.emit(Rule.CHOOSE_IF_EQUAL, old, (expected, held, new, old))
    if wide != old:
        d.emit(Rule.COPY, wide, (seen,))


def _halves(size: int) -> tuple[Place, Place]:
    return general(RAX, size), PLACES[Register.AH] if size == 1 else general(RDX, size)


def _product(d: Description, bottom: Place, top: Place, sources: Sources) -> None:
    upper = d.emit(Rule.ALL, d.temporary(top.size), sources)
    d.write(Rule.MULTIPLY, bottom, sources)
    d.write(Rule.COPY, top, (upper,))


def _multiply(d: Description) -> None:
    if len(d.operands) > 1:
        _compute(d, Rule.MULTIPLY, _pair(d))
        return
    bottom, top = _halves(d.operands[0].size)
    d.emit(Rule.MULTIPLY, FLAGS, (bottom, d.operands[0]), status=True)
    _product(d, bottom, top, (bottom, d.operands[0]))


def _multiply_without_flags(d: Description) -> None:
    top, bottom, factor = d.operands
    _product(d, bottom, top, (general(RDX, factor.size), factor))


def _divide(d: Description) -> None:
    bottom, top = _halves(d.operands[0].size)
    d.write(Rule.ALL, bottom, (bottom, top, d.operands[0]))
    d.write(Rule.ALL, top, (bottom,))
    d.clear(FLAGS)


def _shift(rule: Rule, rotates: bool, d: Description) -> None:
    value = d.operands[0]
    count, limit = d.last(1), 63 if value.size == 8 else 31
    fill = value if rotates else d.operands[1] if d.name.endswith("d") else constant(0, value.size)
    sources = (value, count, fill)
    for flags in (OF, CF) if rotates else (FLAGS,):
        if count.space != CONSTANT:
            d.emit(rule, flags, (*sources, flags), detail=limit, status=True)
        elif count.offset & limit:
            d.emit(rule, flags, sources, detail=limit, status=True)
    d.write(rule, value, sources, detail=limit)


def _shift_without_flags(rule: Rule, d: Description) -> None:
    to, value = d.operands[:2]
    fill = value if d.name == "rorx" else constant(0, to.size)
    d.write(rule, to, (value, low(d.last(1), 1), fill), detail=8 * to.size - 1)


def _copy_bit(d: Description, flag: Place, value: Place, bit: Place) -> None:
    d.emit(Rule.SHIFT_RIGHT, flag, (value, bit, constant(0, value.size)), detail=8 * value.size - 1)


def _test_bit(d: Description) -> None:
    value, bit = d.operands[0], low(d.last(1), 1)
    d.clear(FLAGS.part(0, 4))
    _copy_bit(d, CF, value, bit)
    if d.name != "bt":
        d.write(Rule.WRITE_BIT, value, (value, bit), detail=int(d.name == "btc"))


def _scan(rule: Rule, d: Description) -> None:
    to, value = d.operands
    d.clear(FLAGS)
    d.emit(Rule.TEST, ZF, (value,), detail=A)
    whole = to.part(0, 8) if to.size == 4 else to  # with no bit to find, even the upper half stays
    d.emit(rule, whole, (value, whole))


def _count_zeros(rule: Rule, d: Description) -> None:
    to, value = d.operands
    d.clear(FLAGS)
    d.emit(Rule.TEST, CF, (value,), detail=A)
    _copy_bit(d, ZF, value, constant(-(rule == Rule.LEADING_ZEROS)))
    d.write(rule, to, (value,))


def _count_ones(d: Description) -> None:
    to, value = d.operands
    d.clear(FLAGS)
    d.emit(Rule.TEST, ZF, (value,), detail=A)
    d.write(Rule.ALL, to, (value,), detail=16 * to.size - 1)


def _lowest_bit(rule: Rule, d: Description) -> None:
    _compute(d, rule, d.inputs(1))


def _keep_low_bits(d: Description) -> None:
    value, length = d.inputs(2)
    _compute(d, Rule.FIELD, (value, length.part(0, 1), constant(0)))


def _extract_field(d: Description) -> None:
    control = d.last(2)
    if control.space == CONSTANT:
        length, start = constant(control.offset >> 8), constant(control.offset)
    else:
        length, start = control.part(1, 1), control.part(0, 1)
    _compute(d, Rule.FIELD, (d.operands[1], length, start))


def _by_mask(rule: Rule, d: Description) -> None:
    d.write(rule, d.operands[0], d.inputs(2))


ROWS: dict[Row, str] = {
    partial(_move, Rule.COPY): "mov movzx movnti movdiri",
    partial(_move, Rule.SIGN_EXTEND): "movsx movsxd",
    _swap_bytes: "bswap movbe",
    _exchange: "xchg",
    partial(_widen, 2): "cbw",
    partial(_widen, 4): "cwde",
    partial(_widen, 8): "cdqe",
    partial(_spread_sign, 2): "cwd",
    partial(_spread_sign, 4): "cdq",
    partial(_spread_sign, 8): "cqo",
    _load_address: "lea",
    partial(_binary, Rule.ADD): "add",
    partial(_binary, Rule.SUBTRACT): "sub",
    partial(_binary, Rule.AND): "and",
    partial(_binary, Rule.OR): "or",
    partial(_binary, Rule.XOR): "xor",
    partial(_only_status, Rule.SUBTRACT): "cmp",
    partial(_only_status, Rule.AND): "test",
    partial(_with_carry, Rule.ADD): "adc",
    partial(_with_carry, Rule.SUBTRACT): "sbb",
    partial(_by_one, Rule.ADD): "inc",
    partial(_by_one, Rule.SUBTRACT): "dec",
    _negate: "neg",
    _invert: "not",
    _and_not: "andn",
    _exchange_and_add: "xadd",
    _compare_and_exchange: "cmpxchg",
    _multiply: "mul imul",
    _multiply_without_flags: "mulx",
    _divide: "div idiv",
    partial(_shift, Rule.SHIFT_LEFT, False): "shl sal shld",
    partial(_shift, Rule.SHIFT_RIGHT, False): "shr shrd",
    partial(_shift, Rule.SHIFT_SIGNED, False): "sar",
    partial(_shift, Rule.SHIFT_LEFT, True): "rol",
    partial(_shift, Rule.SHIFT_RIGHT, True): "ror",
    partial(_shift_without_flags, Rule.SHIFT_LEFT): "shlx",
    partial(_shift_without_flags, Rule.SHIFT_RIGHT): "shrx rorx",
    partial(_shift_without_flags, Rule.SHIFT_SIGNED): "sarx",
    _test_bit: "bt bts btr btc",
    partial(_scan, Rule.TRAILING_ZEROS): "bsf",
    partial(_scan, Rule.LEADING_ZEROS): "bsr",
    partial(_count_zeros, Rule.TRAILING_ZEROS): "tzcnt",
    partial(_count_zeros, Rule.LEADING_ZEROS): "lzcnt",
    _count_ones: "popcnt",
    partial(_lowest_bit, Rule.CLEAR_LOWEST): "blsr",
    partial(_lowest_bit, Rule.KEEP_LOWEST): "blsi",
    partial(_lowest_bit, Rule.UP_TO_LOWEST): "blsmsk",
    _keep_low_bits: "bzhi",
    _extract_field: "bextr",
    partial(_by_mask, Rule.DEPOSIT): "pdep",
    partial(_by_mask, Rule.EXTRACT): "pext",
}
