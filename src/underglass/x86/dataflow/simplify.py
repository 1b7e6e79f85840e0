"""Reduces a flow to copies of bytes and to flows in which everything reaches everything."""

from collections.abc import Iterable, Iterator

from underglass.x86.dataflow.register_file import SPARE_OFFSET
from underglass.x86.dataflow.terms import CONSTANT, REGISTERS, Flow, Place, Rule

_ACROSS_LANES = {Rule.PERMUTE, Rule.COMPRESS, Rule.EXPAND, Rule.TOP_BITS}
_BY_BYTE = {Rule.AND, Rule.OR, Rule.XOR, Rule.LOGIC}


def simplify(flow: Flow) -> list[Flow]:
    if flow.rule <= Rule.TARGET:
        return [flow]
    whole = flow.destination
    parts = list(_parts(flow))
    if not any(
        source.overlaps(whole.part(0, part.destination.offset - whole.offset))
        for part in parts[1:]
        for source in part.sources
    ):
        return parts
    spare = Place(REGISTERS, SPARE_OFFSET, whole.size)
    return [*_parts(flow._replace(destination=spare)), Flow(Rule.COPY, whole, (spare,))]


def _mixed(destination: Place, sources: Iterable[Place]) -> Flow:
    held = tuple(source.part(0, source.size) for source in sources if source.space != CONSTANT)
    return Flow(Rule.ALL if held else Rule.CONSTANT, destination, held)


def _parts(flow: Flow) -> Iterator[Flow]:
    rule, destination, sources, lanes, detail, status = flow
    if status or rule in _ACROSS_LANES or rule == Rule.CONSTANT:
        yield _mixed(destination, sources)
    elif rule == Rule.SHUFFLE:
        assert isinstance(detail, tuple)
        yield from _runs(destination, sources, detail)
    else:
        for number in range(lanes):
            yield from _lane(rule, destination.lane(number, lanes), [s.lane(number, lanes) for s in sources])


def _lane(rule: Rule, destination: Place, sources: list[Place]) -> Iterator[Flow]:
    if rule in (Rule.COPY, Rule.SIGN_EXTEND):
        size = min(destination.size, sources[0].size)
        yield Flow(Rule.COPY, destination.part(0, size), (sources[0].part(0, size),))
        if size < destination.size:
            sign = [sources[0].part(size - 1, 1)] if rule == Rule.SIGN_EXTEND else []
            yield _mixed(destination.part(size, destination.size - size), sign)
    elif rule in _BY_BYTE:
        for byte in range(destination.size):
            held = [source.part(byte, 1) for source in sources if source.space != CONSTANT]
            yield _mixed(destination.part(byte, 1), held)
    else:
        yield _mixed(destination, sources)


def _runs(destination: Place, sources: tuple[Place, ...], order: tuple[int, ...]) -> Iterator[Flow]:
    bytes_ = [source.part(n, 1) for source in sources for n in range(source.size)]
    start = 0
    for end in range(1, len(order) + 1):
        size, first = end - start, order[start]
        if end < len(order):
            zeros_go_on = first < 0 and order[end] < 0
            copy_goes_on = min(first, order[end]) >= 0 and bytes_[order[end]] == bytes_[first].part(size, 1)
            if zeros_go_on or copy_goes_on:
                continue
        run = destination.part(start, size)
        yield Flow(Rule.CONSTANT, run) if first < 0 else Flow(Rule.COPY, run, (bytes_[first].part(0, size),))
        start = end
