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
    input: Access | int | Literal["taken", "target"] | None
    data: bytes
    counter: int = 0


_Site = tuple[int, tuple[_Step, ...]]  # its kind, and its probes
_Attach = Callable[..., None]  # the `before` of a block or of an instruction


class _Plan:
    """The sites of a block, and their probes, which cannot be attached until the counters are known."""

    __slots__ = ("counter_count", "kinds", "owners", "steps")

    def __init__(self) -> None:
        self.owners, self.kinds = bytearray(), bytearray()  # as in sites.Label
        self.steps: list[tuple[_Attach, int, Sequence[_Step]]] = []  # with the first counter of each site
        self.counter_count = 1

    def add(self, owner: int, kind: int, attach: _Attach, steps: Sequence[_Step]) -> None:
        self.owners.append(owner)
        self.kinds.append(kind)
        self.steps.append((attach, self.counter_count, steps))
        self.counter_count += len(KINDS[kind].counted)


_NO_PLAN = _Plan()


class Instrumenter:
    """With `changes_are_writes`, an access that reads and writes is a write. Otherwise it is a read."""

    def __init__(self, simulation: Simulation, predicts: bool, changes_are_writes: bool) -> None:
        self._instructions = _Directory.of(simulation.instructions)
        self._data = _Directory.of(simulation.data)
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
        plan = self._plan(block, sums) if self._has_caches or self._predicts else _NO_PLAN
        kinds = bytes(plan.kinds)
        label = bytes([len(each.code) for each in instructions]), bytes(plan.owners), kinds
        counters = block.counters(plan.counter_count, label)
        block.before(_count(() if row is None else _growth(len(instructions), kinds, sums)), None, counters)
        for attach, first, steps in plan.steps:
            for attached, input, data, counter in steps:
                attach(attached, input, counters + 8 * (first + counter), data)
        return True

    def _plan(self, block: GuestBlock, sums: int) -> _Plan:
        """A fetch goes as early as its order among accesses allows, to need no saving of the flags."""
        plan, period = _Plan(), self._period
        earliest: _Attach = block.before
        fetched = self._fetched_before(block)
        run = 0  # how many pops have come in a row; or pushes, negated
        for index, instruction in enumerate(block.instructions):
            end, touched = instruction.address + len(instruction.code), instruction.accesses
            if end > fetched:
                plan.add(index, sites.FETCH, earliest, self._fetch(instruction.address, end, fetched, sums))
                fetched, run = end + -end % period, 0
            atomic_code = instruction.code if touched and touched[0].atomic else b""
            references, retries = self._references_of(touched, atomic_code)
            if run or references:
                run = self._run_after(run, references, instruction.stack_move)
            for number, access in enumerate(references):
                skipped = 0
                if not -2 <= run <= 2:  # Only the first and the last of a run can be new to their lines.
                    skipped = run - 2 if run > 0 else run + 2
                    plan.steps.pop()
                time = 2 * ((end - 1) % period) + bool(number)
                kind, steps = self._site_of(access, time, sums, skipped)
                earliest = instruction.before
                plan.add(index, kind, earliest, steps)
            if self._predicts and instruction.kind in _PREDICTIONS:
                kind, helper, input = _PREDICTIONS[instruction.kind]
                data = _reference(sums + KINDS[kind].counted[0])
                plan.add(index, kind, instruction.before, (_Step(helper, input, data),))
            elif self._predicts and (retries or instruction.kind == "repeated"):
                plan.add(index, sites.REPEAT, earliest, ())
        return plan

    def _fetched_before(self, block: GuestBlock) -> int:
        """The end of the code that needs no fetch. A joined block has the rest of the last one's period."""
        if not self._has_caches:
            return 1 << 64
        if not self._starts_stopped and block.join_previous():
            return block.address + -block.address % self._period
        return 0

    def _fetch(self, start: int, end: int, fetched: int, sums: int) -> list[_Step]:
        """For one instruction: a tick for each new period that it lies in, and a look at each new line."""
        period, line_size, steps = self._period, 1 << self._instructions.line_bits, []
        for at in range(max(fetched, start & -period), end, period):
            steps.append(_Step(_tick(2 * period), None, b""))
            if not fetched or not at % line_size:
                data = _reference(sums + COST_FETCH + 1, 0, start - at, end - start)
                steps.append(_Step(_refer(self._instructions, 1, 0, "fetch"), at, data))
            fetched = at + period
        return steps

    def _run_after(self, run: int, references: list[Access], move: object) -> int:
        """Any other reference, or move of the stack pointer, ends a run."""
        if len(references) == 1 and self._is_push_or_pop(references[0], move):
            step = 1 if move == _WORD else -1
            return run + step if 0 < run * step < _LONGEST_RUN else step
        return 0 if references or move else run

    def _is_push_or_pop(self, access: Access, move: object) -> bool:
        """Of a whole word. With lines that are too short for a run, none counts as one."""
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
            is_tail = at and not is_span  # If that misses, the first probe has found its own line.
            extent = (0, size) if is_tail else (-at, access.size)
            data = _reference(first + 1, time, *extent, run) + description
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
