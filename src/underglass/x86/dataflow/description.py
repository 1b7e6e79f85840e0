"""One instruction while its flows are written: its operands as places, and how x86 writes a result.

A row writes flows in an order in which no rule that depends on values reads what an earlier one wrote.
"""

from collections.abc import Callable

from iced_x86 import EncodingKind, Instruction, MemorySizeExt, OpKind, Register

from underglass.x86.accesses import Access
from underglass.x86.codegen.registers import RDI, RSI
from underglass.x86.dataflow.register_file import (
    FLAGS_OFFSET,
    OPMASK_OFFSET,
    TEMPORARY_OFFSET,
    VECTOR_OFFSET,
    general,
    opmask,
    vector,
    x87,
)
from underglass.x86.dataflow.terms import CONSTANT, NOWHERE, REGISTERS, A, B, C, Flow, Place, Rule, constant
from underglass.x86.effects import IMMEDIATES

ZERO = constant(0)

PLACES: dict[int, Place] = {
    **{Register.AL + n: general(n, 1) for n in range(4)},
    **{Register.AH + n: general(n).part(1, 1) for n in range(4)},
    **{Register.SPL + n: general(4 + n, 1) for n in range(12)},
    **{
        first + n: make(n, size)
        for first, count, make, size in (
            (Register.AX, 16, general, 2),
            (Register.EAX, 16, general, 4),
            (Register.RAX, 16, general, 8),
            (Register.XMM0, 32, vector, 16),
            (Register.YMM0, 32, vector, 32),
            (Register.ZMM0, 32, vector, 64),
            (Register.K0, 8, opmask, 8),
            (Register.ST0, 8, x87, 10),
            (Register.MM0, 8, x87, 8),
        )
        for n in range(count)
    },
}

_STRING_POINTERS = {
    OpKind.MEMORY_SEG_ESI: RSI,
    OpKind.MEMORY_SEG_RSI: RSI,
    OpKind.MEMORY_ESEDI: RDI,
    OpKind.MEMORY_ESRDI: RDI,
}
_CANCEL = {Rule.XOR, Rule.SUBTRACT, Rule.LESS}  # of a thing and itself, these do not depend on it
_BY_TABLE = {Rule.LOGIC, Rule.TEST}

Detail = int | tuple[int, ...]
Sources = tuple[Place, ...]


def is_general(place: Place) -> bool:
    return place.space == REGISTERS and place.offset < FLAGS_OFFSET


def is_opmask(place: Place) -> bool:
    return place.space == REGISTERS and OPMASK_OFFSET <= place.offset < VECTOR_OFFSET


def shared(place: Place) -> Place:
    return Place(place.space, place.offset, place.size, True)


def low(place: Place, size: int) -> Place:
    """The first bytes of a place. A broadcast stays one, and a constant is cut."""
    if place.space == CONSTANT:
        return constant(place.offset, size)
    return place if place.shared else Place(place.space, place.offset, size)


class Description:
    """`lane` is the size of an element, as the mnemonic's ending gives it."""

    __slots__ = ("_free", "accesses", "flows", "immediate", "instruction", "lane", "name", "operands")

    def __init__(self, instruction: Instruction, accesses: tuple[Access, ...], name: str, lane: int) -> None:
        self.instruction, self.accesses, self.name, self.lane = instruction, accesses, name, lane
        self.flows: list[Flow] = []
        self.operands: list[Place] = []  # without the immediates
        self.immediate: int | None = None
        self._free = TEMPORARY_OFFSET
        for n in range(instruction.op_count):
            kind = instruction.op_kind(n)
            if kind == OpKind.REGISTER:
                self.operands.append(PLACES.get(instruction.op_register(n), ZERO))
            elif kind in IMMEDIATES:
                if self.immediate is None:
                    self.immediate = instruction.immediate(n)
            elif kind in _STRING_POINTERS:
                self.operands.append(self.memory([a.base for a in accesses].index(_STRING_POINTERS[kind])))
            elif kind > OpKind.IMMEDIATE32TO64:
                place = self.memory(0) if accesses else NOWHERE
                self.operands.append(shared(place) if instruction.is_broadcast else place)

    def memory(self, number: int) -> Place:
        return Place(number, 0, self.accesses[number].size)

    def temporary(self, size: int) -> Place:
        offset = self._free
        self._free += size + 7 & ~7
        return Place(REGISTERS, offset, size)

    def inputs(self, count: int) -> Sources:
        """The last operands, which in the older encodings begin with the destination."""
        return tuple(self.operands[-count:])

    def last(self, size: int) -> Place:
        """The immediate if there is one, or else the last operand."""
        return self.operands[-1] if self.immediate is None else constant(self.immediate, size)

    def span(self, place: Place) -> int:
        """The bytes that an operand stands for, which for a broadcast are more than it has."""
        return MemorySizeExt.size(self.instruction.op_code().memory_size) if place.shared else place.size

    def emit(
        self,
        rule: Rule,
        to: Place,
        sources: Sources = (),
        lanes: int = 1,
        detail: Detail = 0,
        status: bool = False,
    ) -> Place:
        if rule in _CANCEL and sources[0] == sources[1]:
            sources = (constant(0, sources[0].size // lanes),) * 2 + sources[2:]
        elif rule == Rule.ADD and sources == (sources[0],) * 2:
            rule, sources = Rule.SHIFT_LEFT, (sources[0], constant(1), constant(0, sources[0].size // lanes))
        elif rule in _BY_TABLE:
            assert isinstance(detail, int)
            sources, detail = _reduce(sources, detail, lanes)
        for source in sources:
            if source.space != CONSTANT:
                self.flows.append(Flow(rule, to, sources, lanes, detail, status))
                break
        else:
            self.flows.append(Flow(Rule.CONSTANT, to))
        return to

    def clear(self, place: Place) -> None:
        self.flows.append(Flow(Rule.CONSTANT, place))

    def write(self, rule: Rule, to: Place, sources: Sources = (), lanes: int = 1, detail: Detail = 0) -> None:
        """Emits a flow to a general register or to memory. A write of 32 bits clears the upper ones."""
        self.emit(rule, to, sources, lanes, detail)
        if to.size == 4 and is_general(to):
            self.clear(to.part(4, 4))

    def result(
        self,
        rule: Rule,
        sources: Sources,
        lanes: int = 1,
        detail: Detail = 0,
        size: int = 0,
        rest: Place | None = None,
    ) -> None:
        """Emits a flow to the first operand, or its first `size` bytes, under the opmask.

        The bytes that follow come from those of `rest`, up to 16, or else are cleared.
        """
        whole = self.operands[0]
        to = whole.part(0, size or whole.size)
        if self.instruction.op_mask and to.space == REGISTERS:
            if rule != Rule.COPY or lanes != 1 or sources[0].size != to.size:
                sources = (self.emit(rule, self.temporary(to.size), sources, lanes, detail),)
            self.emit(
                Rule.SELECT,
                to,
                (self.mask(to.size // self.lane), sources[0], self.unselected(to)),
                to.size // self.lane,
            )
        else:
            self.emit(rule, to, sources, lanes, detail)
        self.finish(to, rest)

    def mask(self, lanes: int) -> Place:
        return shared(opmask(self.instruction.op_mask - Register.K0, (lanes + 7) // 8))

    def unselected(self, to: Place) -> Place:
        return ZERO if self.instruction.zeroing_masking else to

    def finish(self, to: Place, rest: Place | None = None) -> None:
        """Deals with what a register holds beyond the bytes written."""
        if to.space != REGISTERS:
            return
        done, end = to.size, 8
        if rest is not None:
            if rest.offset != to.offset:
                self.emit(Rule.COPY, to.part(done, 16 - done), (rest.part(done, 16 - done),))
            done = 16
        if to.offset >= VECTOR_OFFSET:
            end = 16 if self.instruction.encoding == EncodingKind.LEGACY else 64
        elif FLAGS_OFFSET < to.offset < OPMASK_OFFSET:
            end = 10  # a write to an MMX register sets the exponent of the x87 register beneath
        if done < end:
            self.clear(to.part(done, end - done))

    def outcomes(self, rule: Rule, sources: Sources, lanes: int, detail: Detail = 0) -> None:
        """Emits a test, whose outcomes go to the lanes of a vector or the bits of an opmask."""
        if not is_opmask(self.operands[0]):
            self.result(rule, sources, lanes, detail)
            return
        found = self.emit(rule, self.temporary(lanes * self.lane), sources, lanes, detail)
        if self.flows[-1].rule == Rule.CONSTANT and not self.instruction.op_mask:
            self.flows[-1] = Flow(Rule.CONSTANT, self.operands[0])
            return
        if self.instruction.op_mask:
            self.emit(Rule.SELECT, found, (self.mask(lanes), found, ZERO), lanes)
        self.emit(Rule.TOP_BITS, self.operands[0], (found,), lanes)


def _reduce(sources: Sources, table: int, lanes: int) -> tuple[Sources, int]:
    """Rewrites a truth table so that it has no source twice, and none on which it does not depend."""
    columns = [(A, B, C)[sources.index(source)] for source in sources] + [0, 0]
    if len(set(sources)) < len(sources):
        rows = (
            4 * (columns[0] >> n & 1) + 2 * (columns[1] >> n & 1) + (columns[2] >> n & 1) for n in range(8)
        )
        table = sum((table >> row & 1) << n for n, row in enumerate(rows))
    needed = ((table ^ table >> 4) & 0x0F, (table ^ table >> 2) & 0x33, (table ^ table >> 1) & 0x55)
    return tuple(
        source if need else constant(0, source.size if source.shared else source.size // lanes)
        for source, need in zip(sources, needed, strict=False)
    ), table


Row = Callable[[Description], None]
