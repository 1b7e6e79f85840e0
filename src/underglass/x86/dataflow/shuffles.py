"""Instructions that move the bytes of vectors. A row without the v serves VEX and EVEX too."""

from collections.abc import Iterable
from functools import partial

from underglass.x86.accesses import OPMASK
from underglass.x86.dataflow.description import ZERO, Description, Row, Sources, low, shared
from underglass.x86.dataflow.register_file import opmask, vector
from underglass.x86.dataflow.terms import REGISTERS, Indexing, Place, Rule

# An element of a result: the number of a source and of an element in it, or None for zeros.
Pick = tuple[int, int] | None


def _order(sources: Sources, size: int, picks: Iterable[Pick]) -> tuple[int, ...]:
    order: list[int] = []
    for pick in picks:
        if pick is None:
            order += [-1] * size
            continue
        source, element = pick
        start, whole = source and sources[0].size, sources[source].size
        if size > whole:  # an element of a broadcast
            order += [*range(start, start + whole)] * (size // whole)
        else:
            start += element * size % whole
            order += range(start, start + size)
    return tuple(order)


def _shuffle(d: Description, sources: Sources, size: int, picks: Iterable[Pick]) -> None:
    d.result(Rule.SHUFFLE, sources, detail=_order(sources, size, picks))


def _rearranged(d: Description, sources: Sources, size: int, picks: Iterable[Pick]) -> Place:
    order = _order(sources, size, picks)
    return d.emit(Rule.SHUFFLE, d.temporary(len(order)), sources, detail=order)


def _elements(d: Description, size: int, group: int = 16) -> tuple[int, list[tuple[int, int]]]:
    """How many elements a group of the result has; and for each element, its group's first and its place."""
    width = d.operands[0].size
    count = min(width, group) // size
    return count, [(n - n % count, n % count) for n in range(width // size)]


def _field(d: Description, number: int, bits: int) -> int:
    """One of the fields of the immediate, which serve over and over."""
    return (d.immediate or 0) >> number * bits % 8 & (1 << bits) - 1


def _copy(d: Description) -> None:
    d.result(Rule.COPY, d.inputs(1))


def _copy_low(size: int, d: Description) -> None:
    d.result(Rule.COPY, (low(d.operands[-1], size),), size=size)


def _copy_scalar(d: Description) -> None:
    between_registers = d.operands[0].space == d.operands[-1].space == REGISTERS
    rest = d.operands[-2] if between_registers else None
    d.result(Rule.COPY, (low(d.operands[-1], d.lane),), size=d.lane, rest=rest)


def _copy_half(to: int, source: int, d: Description) -> None:
    if d.operands[0].space != REGISTERS:
        d.result(Rule.COPY, (d.operands[1].part(8 * to, 8),))
    else:
        _shuffle(d, d.inputs(2), 8, [(1, source) if half == to else (0, half) for half in range(2)])


def _resize(rule: Rule, d: Description) -> None:
    to, source = d.operands
    before = 1 << "bwdq".index(d.name[-2])
    lanes = min(to.size // d.lane, source.size // before)
    d.result(rule, (low(source, lanes * before),), lanes, size=lanes * d.lane)


def _broadcast(size: int, d: Description) -> None:
    source = low(d.operands[1], size or d.lane)
    d.result(Rule.COPY, (shared(source),), d.operands[0].size // source.size)


def _broadcast_memory(d: Description) -> None:
    _broadcast(d.operands[1].size, d)


def _broadcast_opmask(size: int, d: Description) -> None:
    d.result(Rule.COPY, (shared(low(d.operands[1], size)),), d.operands[0].size // d.lane)


def _join_opmasks(d: Description) -> None:
    sources = tuple(low(each, d.lane // 2) for each in d.inputs(2))
    d.result(Rule.SHUFFLE, sources, detail=_order(sources, d.lane // 2, [(1, 0), (0, 0)]), size=d.lane)


def _duplicate(size: int, odd: int, d: Description) -> None:
    d.lane = size
    _shuffle(d, d.inputs(1), size, [(0, n & ~1 | odd) for n in range(d.operands[0].size // size)])


def _unpack(size: int, d: Description) -> None:
    d.lane = size
    count, elements = _elements(d, size)
    start = count // 2 if "unpckh" in d.name else 0
    _shuffle(d, d.inputs(2), size, [(n & 1, first + start + n // 2) for first, n in elements])


def _pack(d: Description) -> None:
    width = d.operands[0].size
    halves = tuple(d.emit(Rule.ALL, d.temporary(width // 2), (x,), width // 2 // d.lane) for x in d.inputs(2))
    size = min(width, 16) // 2
    _shuffle(d, halves, size, [(n & 1, n // 2) for n in range(width // size)])


def _horizontal(d: Description) -> None:
    count, elements = _elements(d, d.lane)
    sides = [[(2 * n // count, first + 2 * n % count + odd) for first, n in elements] for odd in range(2)]
    d.result(Rule.ALL, tuple(_rearranged(d, d.inputs(2), d.lane, side) for side in sides), len(elements))


def _dot_product(d: Description) -> None:
    count, elements = _elements(d, d.lane)
    picks = [(0, first + n) if _field(d, 4 + n, 1) else None for first, n in elements]
    terms = tuple(_rearranged(d, (each,), d.lane, picks) for each in d.inputs(2))
    total = d.emit(Rule.ALL, terms[0], terms, len(elements) // count)
    _shuffle(d, (total,), d.lane, [(0, first) if _field(d, n, 1) else None for first, n in elements])


def _carryless_product(d: Description) -> None:
    groups = range(d.operands[0].size // 16)
    factors = tuple(
        _rearranged(d, (each,), 8, [(0, 2 * group + _field(d, 4 * n, 1)) for group in groups])
        for n, each in enumerate(d.inputs(2))
    )
    d.result(Rule.ALL, factors, len(groups))


def _shuffle_words(half: int, d: Description) -> None:
    _, elements = _elements(d, 2)
    picks = [(0, first + (4 * half + _field(d, n, 2) if n // 4 == half else n)) for first, n in elements]
    _shuffle(d, d.inputs(1), 2, picks)


def _by_immediate(inputs: int, size: int, group: int, d: Description) -> None:
    """Of two sources, the first fills the lower half of each group."""
    count, elements = _elements(d, size or d.lane, group)
    picks = [(n * inputs // count, first + _field(d, first + n, count // 2)) for first, n in elements]
    _shuffle(d, d.inputs(inputs), size or d.lane, picks)


def _permute(group: int, d: Description) -> None:
    width = d.operands[0].size
    if d.immediate is not None:
        _by_immediate(1, 0, min(group, 32), d)
        return
    index, table = d.inputs(2) if group == 64 else reversed(d.inputs(2))
    indexing = Indexing(min(group, width) // d.lane, int(d.name == "vpermilpd"), "pshufb" in d.name)
    d.result(Rule.PERMUTE, (index, table), width // d.lane, indexing)


def _permute_two(d: Description) -> None:
    first, second, third = d.operands
    lanes = first.size // d.lane
    sources = (first, second, third) if "i2" in d.name else (second, first, third)
    d.result(Rule.PERMUTE, sources, lanes, Indexing(lanes))


def _permute_halves(d: Description) -> None:
    fields = (_field(d, n, 4) for n in range(2))
    _shuffle(d, d.inputs(2), 16, [None if field & 8 else (field >> 1 & 1, field & 1) for field in fields])


def _shift_bytes(sign: int, d: Description) -> None:
    distance, (_, elements) = sign * (d.immediate or 0), _elements(d, 1)
    picks = [(0, first + n + distance) if 0 <= n + distance < 16 else None for first, n in elements]
    _shuffle(d, d.inputs(1), 1, picks)


def _align(group: int, d: Description) -> None:
    d.lane = 1 if group == 16 else d.lane
    count, elements = _elements(d, d.lane, group)
    distance = (d.immediate or 0) % (256 if group == 16 else count)
    places = [(first, *divmod(n + distance, count)) for first, n in elements]
    _shuffle(
        d, d.inputs(2), d.lane, [(1 - side, first + n) if side < 2 else None for first, side, n in places]
    )


def _blend(d: Description) -> None:
    _shuffle(d, d.inputs(2), d.lane, [(_field(d, n, 1), n) for n in range(d.operands[0].size // d.lane)])


def _blend_by_signs(d: Description) -> None:
    first, second, signs = d.inputs(3) if len(d.operands) == 4 else (*d.operands, vector(0, 16))
    d.result(Rule.BLEND, (signs, second, first), first.size // d.lane)


def _blend_by_opmask(d: Description) -> None:
    to, first, second = d.operands
    lanes = to.size // d.lane
    if d.instruction.op_mask:
        d.emit(Rule.SELECT, to, (d.mask(lanes), second, d.unselected(first)), lanes)
    else:
        d.emit(Rule.COPY, to, (second,), lanes)
    d.finish(to)


def _insert(d: Description) -> None:
    whole, part = d.inputs(2)
    size = d.lane if "pinsr" in d.name else part.size
    count = whole.size // size
    at = (d.immediate or 0) % count
    _shuffle(d, (whole, low(part, size)), size, [(1, 0) if n == at else (0, n) for n in range(count)])


def _insert_float(d: Description) -> None:
    picks = [(1, _field(d, 3, 2)) if n == _field(d, 2, 2) else (0, n) for n in range(4)]
    _shuffle(d, d.inputs(2), 4, [None if _field(d, n, 1) else pick for n, pick in enumerate(picks)])


def _extract(d: Description) -> None:
    to, whole = d.operands
    size = to.size if whole.size > 16 else d.lane
    d.result(Rule.COPY, (whole.part((d.immediate or 0) * size % whole.size, size),), size=size)


def _compress(rule: Rule, d: Description) -> None:
    to, source = d.operands
    if to.space != REGISTERS or source.space != REGISTERS or not d.instruction.op_mask:
        _copy(d)  # the access itself packs its lanes
        return
    lanes = to.size // d.lane
    d.finish(d.emit(rule, to, (d.mask(lanes), source, d.unselected(to)), lanes))


def _move_by_signs(d: Description) -> None:
    to, signs, source = d.operands
    if to.space == REGISTERS:
        d.result(Rule.BLEND, (signs, source, ZERO), to.size // d.lane)
    else:
        d.result(Rule.COPY, (source,))


def _store_bytes(d: Description) -> None:
    d.result(Rule.COPY, (d.operands[1],))


def _gather(d: Description) -> None:
    """A scatter too. The lanes of the access lie side by side in its place."""
    lanes = d.accesses[0].lanes
    assert lanes
    memory = Place(0, 0, lanes.size * lanes.count)
    if d.accesses[0].writes:
        d.emit(Rule.COPY, memory, (low(d.operands[1], memory.size),))
    else:
        to = low(d.operands[0], memory.size)
        if lanes.mask_file == OPMASK:
            d.emit(Rule.SELECT, to, (d.mask(lanes.count), memory, to), lanes.count)
        else:
            d.emit(Rule.BLEND, to, (vector(lanes.mask, to.size), memory, to), lanes.count)
        d.finish(to)
    d.clear(opmask(lanes.mask) if lanes.mask_file == OPMASK else vector(lanes.mask))


def _clear_vectors(start: int, d: Description) -> None:
    for number in range(16):
        d.clear(vector(number).part(start, 64 - start))


_BLOCKS = "{f,i}{128,32x4,64x2,32x8,64x4}"
_ELEMENTS = "{b,w,d,q,ps,pd}"

ROWS: dict[Row, str] = {
    _copy: "mov{a,u,nt}{ps,pd} movdq{a,u}{,8,16,32,64} movntdq{,a} movntq lddqu",
    partial(_copy_low, 2): "vmovw",
    partial(_copy_low, 4): "movd movntss",
    partial(_copy_low, 8): "movq movq2dq movdq2q movntsd",
    _copy_scalar: "mov{ss,sd,sh}",
    partial(_copy_half, 0, 0): "movl{ps,pd}",
    partial(_copy_half, 1, 0): "movh{ps,pd} movlhps",
    partial(_copy_half, 0, 1): "movhlps",
    partial(_resize, Rule.COPY): "pmovzx{bw,bd,bq,wd,wq,dq} vpmov{wb,db,qb,dw,qw,qd}",
    partial(_resize, Rule.SIGN_EXTEND): "pmovsx{bw,bd,bq,wd,wq,dq}",
    partial(_resize, Rule.ALL): "vpmov{s,us}{wb,db,qb,dw,qw,qd}",
    partial(_broadcast, 0): "vpbroadcast{b,w,d,q} vbroadcast{ss,sd}",
    partial(_broadcast, 8): "vbroadcast{f,i}32x2",
    _broadcast_memory: "vbroadcast" + _BLOCKS,
    partial(_broadcast_opmask, 1): "vpbroadcastmb2q",
    partial(_broadcast_opmask, 2): "vpbroadcastmw2d",
    _join_opmasks: "kunpck{bw,wd,dq}",
    partial(_duplicate, 4, 0): "movsldup",
    partial(_duplicate, 4, 1): "movshdup",
    partial(_duplicate, 8, 0): "movddup",
    partial(_unpack, 1): "punpck{l,h}bw",
    partial(_unpack, 2): "punpck{l,h}wd",
    partial(_unpack, 4): "punpck{l,h}dq unpck{l,h}ps",
    partial(_unpack, 8): "punpck{l,h}qdq unpck{l,h}pd",
    _pack: "pack{ss,us}{wb,dw}",
    _horizontal: "ph{add,sub}{w,d,sw} h{add,sub}{ps,pd}",
    _dot_product: "dp{ps,pd}",
    _carryless_product: "pclmulqdq",
    partial(_shuffle_words, 0): "pshuflw pshufw",
    partial(_shuffle_words, 1): "pshufhw",
    partial(_by_immediate, 2, 0, 16): "shuf{ps,pd}",
    partial(_by_immediate, 2, 16, 64): "vshuf{f,i}{32x4,64x2}",
    partial(_permute, 16): "pshuf{b,d} vpermil{ps,pd}",
    partial(_permute, 64): "vperm" + _ELEMENTS,
    _permute_two: "vperm{i,t}2" + _ELEMENTS,
    _permute_halves: "vperm2{f,i}128",
    partial(_shift_bytes, -1): "pslldq",
    partial(_shift_bytes, 1): "psrldq",
    partial(_align, 16): "palignr",
    partial(_align, 64): "valign{d,q}",
    _blend: "blend{ps,pd} pblend{w,d}",
    _blend_by_signs: "blendv{ps,pd} pblendvb",
    _blend_by_opmask: "vpblendm{b,w,d,q} vblendm{ps,pd}",
    _insert: "pinsr{b,w,d,q} vinsert" + _BLOCKS,
    _insert_float: "insertps",
    _extract: "pextr{b,w,d,q} extractps vextract" + _BLOCKS,
    partial(_compress, Rule.COMPRESS): "v{,p}compress" + _ELEMENTS,
    partial(_compress, Rule.EXPAND): "v{,p}expand" + _ELEMENTS,
    _move_by_signs: "vmaskmov{ps,pd} vpmaskmov{d,q}",
    _store_bytes: "maskmov{q,dqu}",
    _gather: "v{,p}{gather,scatter}{d,q}{d,q,ps,pd}",
    partial(_clear_vectors, 16): "vzeroupper",
    partial(_clear_vectors, 0): "vzeroall",
}
