"""Compiles the flows of an instruction to the steps that propagate.h runs.

The shadow of memory passes through buffers in the spare end of the register file, so that rules see only
offsets in that file. A step is made to do as much as it can: the result, its flags and its zero extension.
"""

from functools import lru_cache
from typing import NamedTuple

from iced_x86 import Decoder, Mnemonic

from underglass.analysis.definedness import layouts
from underglass.analysis.definedness.layouts import RuleStep, ShadowOperand, ShadowProgram
from underglass.analysis.definedness.registers import touched
from underglass.analysis.definedness.transfers import transfer
from underglass.x86.accesses import GATHERED, REPEATED, STATE, accesses
from underglass.x86.dataflow import CONSTANT, NOWHERE, REGISTERS, Flow, Place, Rule, flows
from underglass.x86.dataflow import register_file as file
from underglass.x86.dataflow.addressing import index_place, mask_place
from underglass.x86.dataflow.terms import Indexing

_BUFFER_SIZE = 64
_FOLDED = Place(REGISTERS, file.SPARE_OFFSET + 2 * _BUFFER_SIZE, 1)  # what does not fit in one step's sources
_MAX_SOURCES = 4
_SHIFTS = (Rule.SHIFT_LEFT, Rule.SHIFT_RIGHT, Rule.SHIFT_SIGNED)
_WHOLE = {Rule.CONSTANT, Rule.ALL, Rule.SHUFFLE, Rule.TOP_BITS, Rule.SEARCH}  # these see to their own lanes

# The sources whose values a rule looks at, where that is not all of them. For status, it is always all.
_VALUES = {
    **dict.fromkeys((Rule.ADDRESS, Rule.TARGET, Rule.ALL, Rule.COPY, Rule.SIGN_EXTEND), slice(0)),
    **dict.fromkeys((Rule.SHUFFLE, Rule.TOP_BITS, Rule.XOR), slice(0)),
    **dict.fromkeys(
        (Rule.PERMUTE, Rule.SELECT, Rule.BLEND, Rule.CHOOSE, Rule.COMPRESS, Rule.EXPAND), slice(1)
    ),
    **dict.fromkeys((Rule.TRAILING_ZEROS, Rule.LEADING_ZEROS), slice(1)),
    **dict.fromkeys((*_SHIFTS, Rule.WRITE_BIT, Rule.DEPOSIT, Rule.EXTRACT), slice(1, 2)),
    Rule.CHOOSE_IF_EQUAL: slice(2),
}


def valued_sources(flow: Flow) -> tuple[Place, ...]:
    if flow.rule == Rule.BRANCH and flow.sources[0].size == 1:
        return ()  # one flag decides whatever its value
    if flow.status:
        return flow.sources[:3] if flow.rule in _SHIFTS else flow.sources  # without the old status
    return flow.sources[_VALUES.get(flow.rule, slice(None))]


class _Step(NamedTuple):
    flow: Flow
    status: int = 0
    extended: int = 0  # bytes of zeros after the result


def _merged(all_flows: list[Flow]) -> list[_Step]:
    steps: list[_Step] = []
    for flow in all_flows:
        to, status = flow.destination, 0
        if flow.status:
            status = (1 << to.size) - 1 << to.offset - file.FLAGS_OFFSET
            flow = flow._replace(destination=NOWHERE, sources=valued_sources(flow))
        last = steps[-1].flow if steps else None
        if last and (status or last.destination == NOWHERE) and _same_operation(last, flow):
            steps[-1] = _Step(last if status else flow, steps[-1].status | status)
        elif last and flow.rule == Rule.CONSTANT and _extends(last, to) and not steps[-1].extended:
            steps[-1] = steps[-1]._replace(extended=to.size)
        else:
            steps.append(_Step(flow, status))
    return steps


def _same_operation(first: Flow, second: Flow) -> bool:
    return (first.rule, first.sources, first.detail) == (second.rule, second.sources, second.detail)


def _extends(flow: Flow, zeros: Place) -> bool:
    first = flow.destination
    return (
        first.space == zeros.space == REGISTERS
        and first.size > 0
        and flow.lanes == 1
        and zeros.offset == first.offset + first.size
        and first.offset % 8 + first.size + zeros.size <= 8
    )


def _encode(kind: int, step: _Step) -> bytes:
    """For a flow whose places are all constants or in the register file."""
    rule, to, sources, lanes, detail, _ = step.flow
    tail = b""
    if isinstance(detail, Indexing):
        detail = detail.group | detail.shift * layouts.INDEX_SHIFTED | detail.clears * layouts.INDEX_CLEARS
    elif isinstance(detail, tuple):
        offsets = [source.offset + n for source in sources for n in range(source.size)] + [layouts.IN_STEP]
        tail, detail = b"".join(offsets[n].to_bytes(2, "little") for n in detail), 0
    width = to.size if rule == Rule.TOP_BITS else to.size // lanes
    encoded = RuleStep(kind, 0, rule, lanes, len(sources), width, step.status, 0, detail)
    encoded.to = ShadowOperand(to.offset, width + step.extended, width)
    for number, (space, offset, size, shared) in enumerate(sources):
        if space == CONSTANT:
            value, offset = offset, layouts.IN_STEP | RuleStep.SIZE + len(tail)
            tail += value.to_bytes(size + 7 & ~7, "little")
        encoded.sources[number] = ShadowOperand(offset, *((size, 0) if shared else (size // lanes,) * 2))
    tail += bytes(-len(tail) % 8)
    encoded.words = (RuleStep.SIZE + len(tail)) // 8
    return bytes(encoded) + tail


def _rule_steps(step: _Step) -> bytes:
    flow = step.flow
    rule, to, sources, lanes = flow[:4]
    if len(sources) > _MAX_SOURCES:
        folded = _rule_steps(_Step(Flow(Rule.ALL, _FOLDED, sources[:_MAX_SOURCES])))
        return folded + _rule_steps(
            step._replace(flow=flow._replace(sources=(_FOLDED, *sources[_MAX_SOURCES:])))
        )
    if rule == Rule.COPY and to.size > 8 * lanes:
        if lanes == 1:
            return _encode(layouts.STEP_COPY, step)
        return _encode(
            Rule.SHUFFLE, _Step(Flow(Rule.SHUFFLE, to, sources, 1, (*range(sources[0].size),) * lanes))
        )
    return _encode(rule if lanes == 1 or rule in _WHOLE else layouts.STEP_LANES, step)


def _fetch(place: Place) -> bytes:
    """Nothing for a value that is at hand."""
    offset = place.offset
    if place.space != REGISTERS or offset < file.FLAGS_OFFSET:
        return b""
    if offset >= file.VECTOR_OFFSET:
        number = (offset - file.VECTOR_OFFSET) // 64
        first = layouts.FETCH_XMM if place.size <= 16 else layouts.FETCH_YMM
        if place.size > 32 or number > 15:
            first = layouts.FETCH_ZMM
        to, which = file.vector(number), first + number
    elif offset >= file.OPMASK_OFFSET:
        to, which = place, layouts.FETCH_OPMASK + (offset - file.OPMASK_OFFSET) // 8
    elif offset >= file.X87_OFFSET:
        to, which = place, layouts.FETCH_MMX + (offset - file.X87_OFFSET) // 16
    else:
        to, which = file.FLAGS, layouts.FETCH_FLAGS
    size = RuleStep.offset("sources")
    return bytes(RuleStep(layouts.STEP_FETCH, size // 8, detail=which, to=ShadowOperand(to.offset)))[:size]


class _Writer:
    def __init__(self, code: bytes) -> None:
        self.code, self.accesses = code, accesses(code)
        self.out: list[bytes] = []
        # Large or many accesses do not fit the buffers, and move a piece for each flow.
        self.piecewise = len(self.accesses) > 2 or any(each.size > _BUFFER_SIZE for each in self.accesses)

    def whole(self, number: int) -> Place:
        size, lanes = self.accesses[number].size, self.accesses[number].lanes
        return Place(number, 0, size * lanes.count if lanes and lanes.kind == GATHERED else size)

    def buffered(self, place: Place) -> Place:
        if place.space < 0:
            return place
        offset = file.SPARE_OFFSET + place.space % 2 * _BUFFER_SIZE + (0 if self.piecewise else place.offset)
        return Place(REGISTERS, offset, place.size, place.shared)

    def transfer(self, piece: Place, form: int, register: Place | None = None) -> None:
        access = self.accesses[piece.space]
        if access.lanes and access.lanes.kind == STATE:
            compacts = Decoder(64, self.code).decode().mnemonic in (Mnemonic.XSAVEC, Mnemonic.XSAVEC64)
            form |= compacts * layouts.FORM_COMPACTS
        self.out.append(
            transfer(access, piece, (register or self.buffered(piece)).offset, form, len(self.code))
        )

    def write(self, all_flows: list[Flow]) -> None:
        valued = [source for flow in all_flows for source in valued_sources(flow)]
        with_values = {source.space for source in valued}
        for access in self.accesses:
            if access.lanes and (mask := mask_place(access.lanes)):
                valued += [mask, index_place(access.lanes)]
        self.out += dict.fromkeys(map(_fetch, valued))
        for number, access in enumerate(self.accesses):
            if access.reads and not self.piecewise:
                self.transfer(self.whole(number), layouts.FORM_VALUES * (number in with_values))
        steps = _merged(all_flows)
        last_writes = {step.flow.destination.space: step for step in steps}
        for step in steps:
            to = step.flow.destination
            if self.piecewise:
                self.write_piece(step)
                continue
            self.write_rule(step)
            if to.space >= 0 and last_writes[to.space] is step:
                self.transfer(self.whole(to.space), layouts.FORM_STORES)

    def write_rule(self, step: _Step) -> None:
        flow = step.flow
        if self.accesses:
            flow = flow._replace(
                destination=self.buffered(flow.destination), sources=tuple(map(self.buffered, flow.sources))
            )
        self.out.append(_rule_steps(step._replace(flow=flow)))

    def write_piece(self, step: _Step) -> None:
        """Saved state moves straight to and from the registers, so that what is not asked for stays."""
        rule, to, sources = step.flow[:3]
        spaces = [place.space for place in (to, *sources)]
        if rule in (Rule.COPY, Rule.ALL) and spaces == [REGISTERS, 0] and to.size == sources[0].size:
            self.transfer(sources[0], 0, to)
        elif rule == Rule.COPY and spaces == [0, REGISTERS]:
            self.transfer(to, layouts.FORM_STORES, sources[0])
        else:
            for source in sources:
                if source.space >= 0:
                    self.transfer(source, layouts.FORM_VALUES)
            self.write_rule(step)
            if to.space >= 0:
                self.transfer(to, layouts.FORM_STORES)


@lru_cache(maxsize=1 << 16)
def program(code: bytes) -> bytes:
    """For the bytes of one instruction, wherever it lies. The program must be placed at a multiple of 8."""
    writer, all_flows = _Writer(code), flows(code)
    checks: list[bytes] = []
    checked: set[Place] = set()
    if writer.accesses and (lanes := writer.accesses[0].lanes) and lanes.kind == REPEATED:
        checks.append(_encode(layouts.STEP_REPEAT, _Step(Flow(Rule.BRANCH, NOWHERE, (index_place(lanes),)))))
    repeats = bool(checks)
    for flow in all_flows:
        if flow.rule == Rule.ADDRESS:
            # Masks and vectors of indices are checked lane by lane, in the transfer.
            registers = tuple(each for each in flow.sources if each.offset < file.FLAGS_OFFSET)
            checks.append(_encode(Rule.ADDRESS, _Step(flow._replace(sources=registers))))
            checked.update(registers)
    writer.write([flow for flow in all_flows if flow.rule != Rule.ADDRESS and not _steps_on(flow, checked)])
    read, overwritten, updated = touched(code)
    written, check_steps = overwritten | updated, b"".join(checks)
    addressing = sum({1 << register.offset // 8 for register in checked})
    head = ShadowProgram(read | written, written, addressing, 0 if repeats else len(check_steps))
    return b"".join((bytes(head), check_steps, *writer.out, layouts.STEP_END.to_bytes(8, "little")))


def _steps_on(flow: Flow, checked: set[Place]) -> bool:
    """Whether it adds a constant to a pointer that has just been checked, which then stays defined."""
    rule, to, sources = flow[:3]
    return rule == Rule.ADD and to in checked and sources[:-1] == (to,) and sources[-1].space == CONSTANT
