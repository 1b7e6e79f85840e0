"""Arithmetic, logic and tests on vectors and opmasks. A row without the v serves VEX and EVEX too."""

import re
from functools import partial

from underglass.x86.codegen.registers import RAX, RCX, RDX
from underglass.x86.dataflow.description import ZERO, Description, Row, is_general, is_opmask, low, shared
from underglass.x86.dataflow.register_file import CF, FLAGS, PF, ZF, general, vector
from underglass.x86.dataflow.terms import A, B, C, Rule, constant

_SCALARS = ("ss", "sd", "sh")
# The size of an element by the names that conversions use. 0 is that of the general operand.
_FORMATS = {"si": 0, "usi": 0, "pi": 4, "dq": 4, "udq": 4, "qq": 8, "uqq": 8, "w": 2, "uw": 2, "bf16": 2}
_FORMATS |= {"ss": 4, "sd": 8, "sh": 2, "ps": 4, "psx": 4, "pd": 8, "ph": 2, "phx": 2}


def _by_lane(rule: Rule, inputs: int, d: Description, lane: int = 0, detail: int = 0) -> None:
    d.result(rule, d.inputs(inputs), d.operands[0].size // (lane or d.lane), detail)


def _sized(lane: int, row: Row, d: Description) -> None:
    """For a mnemonic whose ending does not give the size of an element."""
    d.lane = lane
    row(d)


def _saturating_difference(d: Description) -> None:
    first, second = d.inputs(2)
    d.result(Rule.ALL, () if first == second else (first, second), first.size // d.lane)


def _floating(inputs: int, d: Description) -> None:
    if not d.name.endswith(_SCALARS):
        _by_lane(Rule.ALL, inputs, d)
        return
    rest = d.operands[0] if inputs == 3 and "fixup" not in d.name else d.operands[-2]
    d.result(Rule.ALL, tuple(low(each, d.lane) for each in d.inputs(inputs)), size=d.lane, rest=rest)


def _compare_floats(inputs: int, d: Description) -> None:
    sources = d.inputs(inputs)
    is_constant = (d.immediate or 0) & 0b1011 == 0b1011  # the predicates "true" and "false"
    if is_constant and d.name in ("vcmpps", "vcmppd"):
        d.outcomes(Rule.CONSTANT, (), sources[0].size // d.lane)
    elif not is_opmask(d.operands[0]):
        _floating(inputs, d)
    elif d.name.endswith(_SCALARS):
        d.outcomes(Rule.ALL, tuple(low(each, d.lane) for each in sources), 1)
    else:
        d.outcomes(Rule.ALL, sources, d.span(sources[0]) // d.lane)


def _order_floats(d: Description) -> None:
    sources = tuple(low(each, d.lane) for each in d.operands)
    d.clear(FLAGS)
    d.emit(Rule.ALL, PF, sources)
    d.emit(Rule.ALL, ZF.part(0, 2), sources)


def _convert(d: Description) -> None:
    match = re.fullmatch("v?cvt(?:t|ne)?(.+?)2(.+)", d.name)
    assert match
    to, source = d.operands[0], d.operands[-1]
    before, d.lane = _FORMATS[match[1]] or source.size, _FORMATS[match[2]] or to.size
    if is_general(to):
        d.write(Rule.ALL, to, (low(source, before),))
    elif match[2] in _SCALARS:
        d.result(Rule.ALL, (low(source, before),), size=d.lane, rest=d.operands[-2])
    else:
        lanes = min(to.size // d.lane, d.span(source) // before)
        rest = to if d.name == "cvtpi2ps" else None
        d.result(Rule.ALL, (low(source, lanes * before),), lanes, size=lanes * d.lane, rest=rest)


def _multiply_low_halves(d: Description) -> None:
    size = d.operands[0].size
    halves = [
        d.emit(Rule.AND, d.temporary(size), (x, constant(0xFFFFFFFF, 8)), size // 8) for x in d.inputs(2)
    ]
    d.result(Rule.ALL, tuple(halves), size // 8)


def _ternary_logic(d: Description) -> None:
    _by_lane(Rule.LOGIC, 3, d, detail=d.immediate or 0)


def _compare(d: Description, predicate: int, signed: bool) -> None:
    """The predicates are those of vpcmp: equal, less, less or equal, false, and then their negations."""
    first, second = d.inputs(2)
    rule, sources, detail = (
        (Rule.TEST, (first, second), A ^ B),
        (Rule.LESS, (first, second), int(signed)),
        (Rule.LESS, (second, first), int(signed)),
        (Rule.CONSTANT, (), 0),
    )[predicate & 3]
    d.outcomes(rule, sources, first.size // d.lane, detail)


def _test_lanes(d: Description) -> None:
    d.outcomes(Rule.TEST, d.inputs(2), d.operands[1].size // d.lane, A & B)


def _test_whole(zero: int, carry: int, d: Description) -> None:
    sources = tuple(low(each, d.lane) if is_opmask(each) else each for each in d.operands)
    if d.name.startswith("vtest"):
        signs = d.operands[0].size // d.lane * [1 << 8 * d.lane - 1]
        sources += (constant(sum(sign << 8 * d.lane * n for n, sign in enumerate(signs)), sources[0].size),)
    d.clear(FLAGS)
    d.emit(Rule.TEST, ZF, sources, detail=zero)
    d.emit(Rule.TEST, CF, sources, detail=carry)


def _top_bits(d: Description) -> None:
    to, source = d.operands
    d.emit(Rule.TOP_BITS, to.part(0, 8), (source,), source.size // (1 if "pmovmskb" in d.name else d.lane))


def _top_bits_to_opmask(d: Description) -> None:
    d.lane = 1 << "bwdq".index(d.name[-3])
    _top_bits(d)


def _spread_opmask(d: Description) -> None:
    lanes = d.operands[0].size // d.lane
    d.result(Rule.SELECT, (shared(low(d.operands[1], (lanes + 7) // 8)), constant(-1, d.lane), ZERO), lanes)


def _shift(rule: Rule, d: Description) -> None:
    if d.immediate is not None:
        value, count = d.operands[-1], constant(d.immediate)
    else:
        value, count = d.inputs(2)
        count = count if d.name[-2] == "v" else shared(low(count, 8))
    d.result(rule, (value, count, constant(0, d.lane)), d.operands[0].size // d.lane)


def _rotate(rule: Rule, d: Description) -> None:
    value = d.operands[1]
    d.result(rule, (value, d.last(1), value), d.operands[0].size // d.lane, 8 * d.lane - 1)


def _shift_double(rule: Rule, d: Description) -> None:
    value, fill = d.operands[:2] if d.immediate is None else d.inputs(2)
    d.result(rule, (value, d.last(1), fill), d.operands[0].size // d.lane, 8 * d.lane - 1)


def _on_opmasks(rule: Rule, detail: int, d: Description) -> None:
    sources = tuple(low(each, d.lane) for each in d.operands[1:])
    if d.immediate is not None:
        sources += (constant(d.immediate), constant(0, d.lane))
    d.result(rule, sources, detail=detail, size=d.lane)


def _search(d: Description) -> None:
    sources, mode = d.inputs(2), (d.immediate or 0) & 0x7F
    if "estr" in d.name:
        size = 8 if d.name.endswith("64") else 4
        sources += (general(RAX, size), general(RDX, size))
    d.emit(Rule.SEARCH, FLAGS, sources, detail=mode, status=True)
    if "stri" in d.name:
        d.write(Rule.SEARCH, general(RCX, 4), sources, detail=mode)
    else:
        d.finish(d.emit(Rule.SEARCH, vector(0, 16), sources, detail=mode))


_FLOATS = "{ps,pd,ph,ss,sd,sh}"

ROWS: dict[Row, str] = {
    partial(_by_lane, Rule.AND, 2): "pand vpand{d,q} and{ps,pd}",
    partial(_by_lane, Rule.OR, 2): "por vpor{d,q} or{ps,pd}",
    partial(_by_lane, Rule.XOR, 2): "pxor vpxor{d,q} xor{ps,pd}",
    partial(_by_lane, Rule.LOGIC, 2, detail=~A & B): "pandn vpandn{d,q} andn{ps,pd}",
    _ternary_logic: "vpternlog{d,q}",
    partial(_by_lane, Rule.ADD, 2): "padd{b,w,d,q}",
    partial(_by_lane, Rule.SUBTRACT, 2): "psub{b,w,d,q}",
    partial(_by_lane, Rule.MULTIPLY, 2): "pmull{w,d,q}",
    partial(_by_lane, Rule.MINIMUM, 2): "pminu{b,w,d,q}",
    partial(_by_lane, Rule.MAXIMUM, 2): "pmaxu{b,w,d,q}",
    partial(_by_lane, Rule.MINIMUM, 2, detail=1): "pmins{b,w,d,q}",
    partial(_by_lane, Rule.MAXIMUM, 2, detail=1): "pmaxs{b,w,d,q}",
    partial(_by_lane, Rule.LEADING_ZEROS, 1): "vplzcnt{d,q}",
    partial(_by_lane, Rule.ALL, 1): "pabs{b,w,d,q} vpopcnt{b,w,d,q}",
    partial(_by_lane, Rule.ALL, 2): "padd{s,us}{b,w} pavg{b,w} pmulh{w,uw,rsw} pmadd{wd,ubsw} "
    "psign{b,w,d} gf2p8mulb",
    partial(_by_lane, Rule.ALL, 3): "vpdp{bus,bss,bsu,buu,wss,wsu,wus,wuu}d vpmadd52{l,h}uq vdpbf16ps",
    partial(_sized, 4, partial(_by_lane, Rule.ALL, 3)): "vpdp{bus,bss,bsu,buu,wss,wsu,wus,wuu}ds",
    partial(_by_lane, Rule.ALL, 2, lane=8, detail=0xFFFF): "psadbw",
    partial(_by_lane, Rule.ALL, 2, lane=8): "gf2p8affine{,inv}qb vpmultishiftqb",
    partial(_by_lane, Rule.ALL, 2, lane=16): "aes{enc,dec}{,last} mpsadbw vdbpsadbw",
    lambda d: d.result(Rule.ALL, tuple(d.operands)): "insertq extrq",
    _saturating_difference: "psub{s,us}{b,w}",
    _multiply_low_halves: "pmul{,u}dq",
    partial(_floating, 1): "{sqrt,rcp,rsqrt,rcp14,rsqrt14,round,rndscale,getexp,getmant,reduce}" + _FLOATS,
    partial(_floating, 2): "{add,sub,mul,div,min,max,scalef,range,addsub}" + _FLOATS,
    partial(_floating, 3): "vf{madd,msub,nmadd,nmsub,maddsub,msubadd}{132,213,231}" + _FLOATS,
    partial(_floating, 3): "vfixupimm" + _FLOATS,
    partial(_compare_floats, 2): "cmp" + _FLOATS,
    partial(_compare_floats, 1): "vfpclass" + _FLOATS,
    _order_floats: "{,u}comi{ss,sd,sh}",
    _convert: "cvt{,t}{ps,pd,ph}2{pi,dq,udq,qq,uqq,w,uw} "
    "cvt{pi,dq,udq,qq,uqq,w,uw,ps,pd,ph}2{ps,pd,ph,psx,phx} "
    "cvt{,t}{ss,sd,sh}2{si,usi} cvt{si,usi,ss,sd,sh}2{ss,sd,sh} vcvtneps2bf16",
    lambda d: _compare(d, 0, True): "pcmpeq{b,w,d,q}",
    lambda d: _compare(d, 2, True): "pcmpgt{b,w,d,q}",
    lambda d: _compare(d, d.immediate or 0, "u" not in d.name): "vpcmp{,u}{b,w,d,q}",
    _test_lanes: "vptest{,n}m{b,w,d,q}",
    partial(_test_whole, A & B, ~A & B): "ptest ktest{b,w,d,q}",
    partial(_test_whole, A & B & C, ~A & B & C): "vtest{ps,pd}",
    partial(_test_whole, A | B, 0xFF ^ (A | B)): "kortest{b,w,d,q}",
    _top_bits: "pmovmskb movmsk{ps,pd}",
    _top_bits_to_opmask: "vpmov{b,w,d,q}2m",
    _spread_opmask: "vpmovm2{b,w,d,q}",
    partial(_shift, Rule.SHIFT_LEFT): "psll{,v}{w,d,q}",
    partial(_shift, Rule.SHIFT_RIGHT): "psrl{,v}{w,d,q}",
    partial(_shift, Rule.SHIFT_SIGNED): "psra{,v}{w,d,q}",
    partial(_rotate, Rule.SHIFT_LEFT): "vprol{,v}{d,q}",
    partial(_rotate, Rule.SHIFT_RIGHT): "vpror{,v}{d,q}",
    partial(_shift_double, Rule.SHIFT_LEFT): "vpshld{,v}{w,d,q}",
    partial(_shift_double, Rule.SHIFT_RIGHT): "vpshrd{,v}{w,d,q}",
    partial(_on_opmasks, Rule.AND, 0): "kand{b,w,d,q}",
    partial(_on_opmasks, Rule.OR, 0): "kor{b,w,d,q}",
    partial(_on_opmasks, Rule.XOR, 0): "kxor{b,w,d,q}",
    partial(_on_opmasks, Rule.LOGIC, ~A & B): "kandn{b,w,d,q}",
    partial(_on_opmasks, Rule.LOGIC, 0xFF ^ A ^ B): "kxnor{b,w,d,q}",
    partial(_on_opmasks, Rule.LOGIC, 0xFF ^ A): "knot{b,w,d,q}",
    partial(_on_opmasks, Rule.ADD, 0): "kadd{b,w,d,q}",
    partial(_on_opmasks, Rule.COPY, 0): "kmov{b,w,d,q}",
    partial(_on_opmasks, Rule.SHIFT_LEFT, 0): "kshiftl{b,w,d,q}",
    partial(_on_opmasks, Rule.SHIFT_RIGHT, 0): "kshiftr{b,w,d,q}",
    _search: "pcmpistr{i,m} pcmpestr{i,m}{,64}",
}
