"""Attaches the simulator's probes. What they count does not depend on where blocks start and end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from underglass import GuestBlock, Probe, ProbeCode, probe
from underglass.analysis.caches import sites
from underglass.analysis.caches.layouts import (
    COST_COUNT,
    COST_FETCH,
    COST_READ,
    COST_WRITE,
    USUAL_LINE_BITS,
    Core,
    Level,
    Line,
    Reference,
)
from underglass.analysis.caches.sites import KINDS
from underglass.engine.shadows import describe
from underglass.x86 import accesses
from underglass.x86.accesses import Access
from underglass.x86.codegen.registers import RSP

if TYPE_CHECKING:
    from underglass.analysis.caches.layouts import Simulation

_LINE_BITS = Line.SIZE.bit_length() - 1
_VECTOR, _WIDEST = 16, 64  # bytes in one reference
_STATE_SIZE, _STATE_PIECE = 832, 32  # up to the end of the AVX registers (Intel SDM vol. 1, 13.4)
_IS_RUNNING, _WEIGHT, _CLOCK, _SUMS = map(Core.offset, ("is_running", "weight", "clock", "sums"))
_WORD, _LONGEST_RUN = 8, 8  # of the stack; so many words lie in at most two lines
_BARE = 1  # the variant with no probes
_IRREGULAR = (
    accesses.MASKED,
    accesses.PACKED,
    accesses.GATHERED,
    accesses.BIT_STRING,
    accesses.TABLE,
    accesses.LINE,
)
_SPANS = (accesses.MASKED, accesses.PACKED)  # under an opmask, these are one reference
_PREDICTIONS: dict[str, tuple[int, str, Literal["taken", "target"]]] = {
    "branch": (sites.BRANCH, "branch", "taken"),
    "indirect jump": (sites.JUMP, "jump", "target"),
    "indirect call": (sites.JUMP, "jump", "target"),
}


class _Directory(NamedTuple):
    """What a probe needs of a Level, in a form that can be its constant."""

    start: int
    mask: int
    line_bits: int

    @classmethod
    def of(cls, level: Level) -> _Directory:
        return cls(level.directory, level.directory_mask, level.line_bits)


@probe
def _pass_while_stopped(code: ProbeCode) -> None:
    with code.when(code.load(code.local + _IS_RUNNING) == 0):
        code.switch(_BARE)


@probe
def _count(code: ProbeCode, sums: tuple[tuple[int, int], ...] = ()) -> None:
    """`sums` says how much each of some running totals grows."""
    weight = code.load(code.local + _WEIGHT)
    code.count(0, weight)
    for index, amount in sums:
        code.add(code.local + (_SUMS + 8 * index), weight * amount)


@probe
def _count_step(code: ProbeCode, sum: int) -> None:
    weight = code.load(code.local + _WEIGHT)
    code.count(0, weight)
    code.add(code.local + (_SUMS + 8 * sum), weight)


@probe
def _tick(code: ProbeCode, time: int) -> None:
    code.add(code.local + _CLOCK, time)


@probe
def _refer(code: ProbeCode, directory: _Directory, size: int, time: int, helper: str) -> None:
    """One comparison finds both that the line is in the cache, and that it holds the whole reference."""
    room = (1 << directory.line_bits) - size
    if room < 0:
        code.call(helper)
        return
    place = code.input >> directory.line_bits - _LINE_BITS & directory.mask << _LINE_BITS
    line = code.local + place + directory.start
    with code.when(code.input - code.load(line + Line.offset("address")) > room):
        code.call(helper)
    code.store(line + Line.offset("used"), code.load(code.local + _CLOCK) + time)


@lru_cache(maxsize=1 << 16)
def _reference(sum: int, time: int = 0, start: int = 0, size: int = 0, run: int = 0) -> bytes:
    return bytes(Reference(time, start, size, sum, run))


class _Step(NamedTuple):
    """A probe of a site. `counter` is the first of the site's that it uses."""

    probe: Probe | str
    input: Access | Literal["taken", "target"] | None
    data: bytes
    counter: int = 0


_Site = tuple[int, tuple[_Step, ...]]  # its kind, and its probes
_Attachment = tuple[Callable[..., None], Probe | str, object, int, bytes]  # a method, and its arguments
_Plan = tuple[bytes, bytes, Sequence[_Attachment]]  # with the owner and the kind of each site
_NO_PLAN: _Plan = b"", b"", ()


class Instrumenter:
    """With `changes_are_writes`, an access that reads and writes is a write. Otherwise it is a read."""

    def __init__(self, simulation: Simulation, predicts: bool, changes_are_writes: bool) -> None:
        self._instructions, self._data = (
            _Directory.of(simulation.instructions),
            _Directory.of(simulation.data),
        )
        # Between two ticks, the code runs forward within one period. So an instruction's place in that is its
        # time, and has two moments for its references.
        self._period = 1 << min(simulation.instructions.line_bits, USUAL_LINE_BITS)
        self._has_caches = bool(simulation.last.ways)
        self._starts_stopped = not simulation.is_running
        self._predicts, self._changes_are_writes = predicts, changes_are_writes
        self._references_of = lru_cache(maxsize=1 << 16)(self._find_references)
        self._site_of = lru_cache(maxsize=1 << 16)(self._find_site)

    def instrument(self, block: GuestBlock, row: int | None) -> bool:
        """With a `row`, its totals in Core.sums are kept. False for a block that is to have no probes."""
        if block.variant == _BARE:
            return False
        if self._starts_stopped:
            block.before(_pass_while_stopped())
        instructions, sums = block.instructions, COST_COUNT * (row or 0)
        owners, kinds, attachments = (
            self._plan(block, sums) if self._has_caches or self._predicts else _NO_PLAN
        )
        label = bytes([len(each.code) for each in instructions]), owners, kinds
        counters = block.counters(1 + sum([len(KINDS[kind].counted) for kind in kinds]), label)
        block.before(_count(() if row is None else _growth(len(instructions), kinds, sums)), None, counters)
        for attach, attached, input, counter, data in attachments:
            attach(attached, input, counters + 8 * counter, data)
        return True

    def _plan(self, block: GuestBlock, sums: int) -> _Plan:
        """A fetch goes as early as its order among accesses allows, to need no saving of the flags."""
        period, line_size = self._period, 1 << self._instructions.line_bits
        owners, kinds, attachments = bytearray(), bytearray(), list[_Attachment]()
        counter, earliest, timed = 1, block.before, 0
        run, next_word = 0, 0  # the pushes or pops so far, and where the next would be
        if not self._has_caches:
            timed = 1 << 64
        elif not self._starts_stopped and block.join_previous():
            timed = block.address + -block.address % period

        def add(index: int, kind: int) -> int:
            owners.append(index)
            kinds.append(kind)
            return len(KINDS[kind].counted)

        for index, instruction in enumerate(block.instructions):
            start, size, touched = instruction.address, len(instruction.code), instruction.accesses
            if start + size > timed:
                for at in range(max(timed, start & -period), start + size, period):
                    attachments.append((earliest, _tick(2 * period), None, 0, b""))
                    if not timed or not at % line_size:
                        data = _reference(sums + COST_FETCH + 1, 0, start - at, size)
                        fetch = _refer(self._instructions, 1, 0, "fetch")
                        attachments.append((earliest, fetch, at, counter, data))
                    timed = at + period
                counter, run = counter + add(index, sites.FETCH), 0
            references, retries = self._references_of(
                touched, instruction.code if touched and touched[0].atomic else b""
            )
            if run or references:
                move = instruction.stack_move
                if not (len(references) == 1 and self._is_push_or_pop(references[0], move)):
                    run *= not (references or move)
                else:
                    run = run + 1 if move == next_word and run < _LONGEST_RUN else 1
                    next_word = _WORD if move == _WORD else -_WORD
            for number, access in enumerate(references):
                time = 2 * ((start + size - 1) % period) + bool(number)
                skipped = max(run - 2, 0)  # Only the first and the last of a run can be new to their lines.
                if skipped:
                    del attachments[-1]
                earliest = instruction.before
                kind, steps = self._site_of(access, time, sums, skipped * next_word // _WORD)
                attachments += [(earliest, it.probe, it.input, counter + it.counter, it.data) for it in steps]
                counter += add(index, kind)
            if self._predicts and instruction.kind in _PREDICTIONS:
                kind, helper, input = _PREDICTIONS[instruction.kind]
                data = _reference(sums + KINDS[kind].counted[0])
                attachments.append((instruction.before, helper, input, counter, data))
                counter += add(index, kind)
            elif self._predicts and (retries or instruction.kind == "repeated"):
                add(index, sites.REPEAT)
        return bytes(owners), bytes(kinds), attachments

    def _is_push_or_pop(self, access: Access, move: object) -> bool:
        """And of a word, which is never the case with lines too short for a run."""
        is_usual = access.base == RSP and access.size == _WORD and self._data.line_bits >= USUAL_LINE_BITS
        return is_usual and move == (-_WORD if access.writes else _WORD)

    def _find_references(self, touched: tuple[Access, ...], atomic_code: bytes) -> tuple[list[Access], bool]:
        """In order, and whether there is a loop. Valgrind makes one of any atomic change but `cmpxchg`."""
        retries = bool(atomic_code) and not accesses.compares_and_exchanges(atomic_code)
        ordered = [access._replace(writes=False) for access in touched if retries]
        ordered += sorted(touched, key=lambda access: not access.reads)
        return [piece for access in ordered if self._has_caches for piece in _pieces(access)], retries

    def _find_site(self, access: Access, time: int, sums: int, run: int) -> _Site:
        is_write = access.writes and (self._changes_are_writes or not access.reads)
        first, lanes = sums + (COST_WRITE if is_write else COST_READ), access.lanes
        certain, some = (sites.WRITE, sites.SOME_WRITES) if is_write else (sites.READ, sites.SOME_READS)
        is_span = bool(lanes and lanes.kind in _SPANS and lanes.mask_file == accesses.OPMASK)
        if lanes and lanes.kind in _IRREGULAR and not is_span:
            return some, (_Step("lanes", access, _reference(first, time) + describe(access, 0)),)
        helper, description = ("span", describe(access, 0)) if is_span else ("access", b"")

        def step(at: int, size: int) -> _Step:
            data = _reference(first + 1, time, -at, access.size, run) + description
            part = access._replace(displacement=access.displacement + at)
            return _Step(_refer(self._data, size, time, helper), part, data)

        if lanes and lanes.kind == accesses.REPEATED:  # Its block runs once more, to find that it is done.
            return some, (_Step(_count_step(first), None, b""), step(0, access.size)._replace(counter=1))
        if _VECTOR <= access.size <= 1 << self._data.line_bits and access.displacement < 1 << 30:
            return certain, (step(0, 1), step(access.size - 1, 1))  # It often lies across two lines.
        return certain, (step(0, access.size),)


def _pieces(access: Access) -> list[Access]:
    """Only a save or a restore of the processor's state has several, and it seldom takes all that it may."""
    if access.size <= _WIDEST:
        return [access]
    offsets = range(0, min(access.size, _STATE_SIZE), _STATE_PIECE)
    return [access._replace(displacement=access.displacement + at, size=_STATE_PIECE) for at in offsets]


def _growth(instructions: int, kinds: bytes, sums: int) -> tuple[tuple[int, int], ...]:
    """What one run of a block surely adds to the running totals."""
    amounts = {sums + COST_FETCH: instructions}
    for kind in sorted(kinds):
        if event := KINDS[kind].certain:
            amounts[sums + event] = amounts.get(sums + event, 0) + 1
    return tuple(amounts.items())
