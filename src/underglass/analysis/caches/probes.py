"""Attaches the simulator's probes. What they count does not depend on where blocks start and end."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from underglass import GuestBlock, Probe, ProbeCode, probe
from underglass.analysis.caches import layouts, sites
from underglass.analysis.caches.layouts import (
    COST_COUNT,
    COST_FETCH,
    COST_READ,
    COST_WRITE,
    Core,
    Level,
    Reference,
    Scattered,
)
from underglass.analysis.caches.sites import KINDS
from underglass.x86 import accesses
from underglass.x86.accesses import Access, Lanes

if TYPE_CHECKING:
    from underglass.analysis.caches.layouts import Simulation

_PAGE_SIZE = 4096  # a module is moved by a multiple of this
_WIDEST = 64  # bytes in one reference
_STATE_SIZE, _STATE_PIECE = 832, 32  # up to the end of the AVX registers (Intel SDM vol. 1, 13.4)
_IS_RUNNING, _WEIGHT, _SUMS = map(Core.offset, ("is_running", "weight", "sums"))
_BARE = 1  # the variant with no probes
_SHAPES = {
    accesses.MASKED: layouts.SHAPE_LANES,
    accesses.PACKED: layouts.SHAPE_PACKED,
    accesses.GATHERED: layouts.SHAPE_GATHERED,
    accesses.BIT_STRING: layouts.SHAPE_BIT,
    accesses.TABLE: layouts.SHAPE_TABLE,
}
_MASK_FILES = {accesses.OPMASK: layouts.FILE_OPMASK, accesses.MMX: layouts.FILE_MMX, "": layouts.FILE_NONE}
_PREDICTIONS: dict[str, tuple[int, str, Literal["taken", "target"]]] = {
    "branch": (sites.BRANCH, "branch", "taken"),
    "indirect jump": (sites.JUMP, "jump", "target"),
    "indirect call": (sites.JUMP, "jump", "target"),
}


class _Sets(NamedTuple):
    """A Level, in a form that can be a probe's constant."""

    sets: int
    line_bits: int
    stride_bits: int
    set_mask: int

    @classmethod
    def of(cls, level: Level) -> _Sets:
        return cls(level.sets, level.line_bits, level.stride_bits, level.set_mask)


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
def _refer(code: ProbeCode, level: _Sets, size: int, helper: str) -> None:
    """One comparison finds both that the set's most recent line is the right one, and that it holds all."""
    shift = level.line_bits - level.stride_bits
    moved = code.input >> shift if shift >= 0 else code.input << -shift
    recent = code.load(code.local + (moved & level.set_mask << level.stride_bits) + level.sets)
    if size > 1 << level.line_bits:
        code.call(helper)
    else:
        with code.when(code.input - recent > (1 << level.line_bits) - size):
            code.call(helper)


@probe
def _fetch_from(code: ProbeCode, place: int) -> None:
    with code.when(code.load(code.local + place) != code.input):
        code.call("fetch")


@cache
def _reference(offset: int, size: int, sum: int) -> bytes:
    return bytes(Reference(offset, size, sum))


def _vector(number: int, size: int) -> int:
    return number + (layouts.FILE_XMM if size <= 16 else layouts.FILE_YMM if size <= 32 else layouts.FILE_ZMM)


def _scattered(access: Access, lanes: Lanes, sum: int) -> bytes:
    is_span = lanes.kind == accesses.MASKED and (lanes.mask_file == accesses.OPMASK or lanes.size == 1)
    file = _MASK_FILES.get(lanes.mask_file, _vector(0, lanes.count * lanes.size))
    is_gathered = lanes.kind == accesses.GATHERED
    index = _vector(lanes.index, lanes.count * lanes.index_size) if is_gathered else lanes.index
    shape = layouts.SHAPE_SPAN if is_span else _SHAPES[lanes.kind]
    lane = Reference(0, lanes.size, sum)
    return bytes(
        Scattered(
            lane,
            shape,
            lanes.count,
            file + lanes.mask,
            lanes.mask_bits,
            index,
            lanes.index_size,
            access.scale,
        )
    )


class _Step(NamedTuple):
    """A probe of a site. `counter` is the first of the site's that it uses."""

    probe: Probe | str
    input: Access | Literal["taken", "target"] | None
    data: bytes
    counter: int = 0


_Site = tuple[int, tuple[_Step, ...]]  # its kind, and its probes


class Instrumenter:
    """With `changes_are_writes`, an access that reads and writes is a write. Otherwise it is a read."""

    def __init__(self, simulation: Simulation, predicts: bool, changes_are_writes: bool) -> None:
        self._instructions, self._data = _Sets.of(simulation.instructions), _Sets.of(simulation.data)
        self._has_caches = bool(simulation.last.ways)
        self._starts_stopped = not simulation.is_running
        self._predicts, self._changes_are_writes = predicts, changes_are_writes
        self._sites_of = lru_cache(maxsize=1 << 16)(self._find_sites)

    def instrument(self, block: GuestBlock, row: int | None) -> bool:
        """With a `row`, its totals in Core.sums are kept. False for a block that is to have no probes."""
        if block.variant == _BARE:
            return False
        if self._starts_stopped:
            block.before(_pass_while_stopped())
        instructions, sums = block.instructions, COST_COUNT * (row or 0)
        owners, kinds, attachments = self._plan(block, sums)
        label = bytes([len(each.code) for each in instructions]), owners, kinds
        counters = block.counters(1 + sum([len(KINDS[kind].counted) for kind in kinds]), label)
        block.before(_count(() if row is None else _growth(len(instructions), kinds, sums)), None, counters)
        for attach, attached, input, counter, data in attachments:
            attach(attached, input, counters + 8 * counter, data)
        return True

    def _plan(self, block: GuestBlock, sums: int) -> tuple[bytes, bytes, list[tuple[Any, ...]]]:
        """The owner and the kind of each site, and the probes with the method that attaches each.

        A fetch goes as early as its order among the accesses allows, where it costs no saving of the flags.
        """
        owners, kinds, attachments = bytearray(), bytearray(), list[tuple[Any, ...]]()
        counter, earliest, fetched = 1, block.before, 0
        line_size = 1 << self._instructions.line_bits
        for index, instruction in enumerate(block.instructions if self._has_caches or self._predicts else ()):
            start, size = instruction.address, len(instruction.code)
            if self._has_caches and start + size > fetched:
                for line in range(max(fetched, start & -line_size), start + size, line_size):
                    data = _reference(start - line, size, sums + COST_FETCH + 1)
                    attachments.append((earliest, self._fetch(line), line, counter, data))
                    fetched = line + line_size
                owners.append(index)
                kinds.append(sites.FETCH)
                counter += len(KINDS[sites.FETCH].counted)
            code = instruction.code if (touched := instruction.accesses) and touched[0].atomic else b""
            for kind, steps in self._sites_of(instruction.kind, touched, code, sums):
                earliest = instruction.before
                attachments += [(earliest, it.probe, it.input, counter + it.counter, it.data) for it in steps]
                owners.append(index)
                kinds.append(kind)
                counter += len(KINDS[kind].counted)
        return bytes(owners), bytes(kinds), attachments

    def _fetch(self, line: int) -> Probe:
        level = self._instructions
        if level.set_mask << level.line_bits >= _PAGE_SIZE:
            return _refer(level, 1, "fetch")
        return _fetch_from(level.sets + ((line >> level.line_bits & level.set_mask) << level.stride_bits))

    def _find_sites(
        self, kind: str, touched: tuple[Access, ...], atomic_code: bytes, sums: int
    ) -> list[_Site]:
        # Valgrind counts any other atomic change as a load, and a loop around a compare-and-exchange.
        retries = bool(atomic_code) and not accesses.compares_and_exchanges(atomic_code)
        ordered = [access._replace(writes=False) for access in touched if retries]
        ordered += sorted(touched, key=lambda access: not access.reads)
        pieces = [piece for access in ordered if self._has_caches for piece in _pieces(access)]
        found = [self._site_of(piece, sums) for piece in pieces]
        if self._predicts and kind in _PREDICTIONS:
            site, helper, input = _PREDICTIONS[kind]
            found.append((site, (_Step(helper, input, _reference(0, 0, sums + KINDS[site].counted[0])),)))
        elif self._predicts and (retries or kind == "repeated"):
            found.append((sites.REPEAT, ()))
        return found

    def _site_of(self, access: Access, sums: int) -> _Site:
        is_write = access.writes and (self._changes_are_writes or not access.reads)
        first, lanes = sums + (COST_WRITE if is_write else COST_READ), access.lanes
        certain, some = (sites.WRITE, sites.SOME_WRITES) if is_write else (sites.READ, sites.SOME_READS)
        if lanes and lanes.kind in _SHAPES:
            return some, (_Step("scattered", access, _scattered(access, lanes, first)),)
        step = _Step(_refer(self._data, access.size, "access"), access, _reference(0, access.size, first + 1))
        if lanes and lanes.kind == accesses.REPEATED:  # Its block runs once more, to find that it is done.
            return some, (_Step(_count_step(first), None, b""), step._replace(counter=1))
        return certain, (step,)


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
