"""Places, flows and their rules. Nothing here depends on the machine."""

from enum import IntEnum, auto
from typing import NamedTuple

# Place.space, where it is not an index into the instruction's accesses.
REGISTERS = -1
CONSTANT = -2


class Place(NamedTuple):
    """A run of bytes, the least significant first."""

    space: int  # REGISTERS, CONSTANT, or an index into accesses(code)
    offset: int  # into the register file or the access; of a constant, its value
    size: int
    shared: bool = False  # every lane of the flow sees all of it, as in a broadcast

    def part(self, start: int, size: int) -> "Place":
        return Place(self.space, self.offset + start, size)

    def lane(self, number: int, lanes: int) -> "Place":
        """What one of so many lanes sees of this place."""
        return self if self.shared else self.part(number * (self.size // lanes), self.size // lanes)

    def overlaps(self, other: "Place") -> bool:
        return (
            self.space == other.space != CONSTANT
            and self.offset < other.offset + other.size
            and other.offset < self.offset + self.size
        )


NOWHERE = Place(REGISTERS, 0, 0)


def constant(value: int, size: int = 1) -> Place:
    return Place(CONSTANT, value & (1 << 8 * size) - 1, size, True)


class Rule(IntEnum):
    """How a lane of the destination comes from the same lane of the sources a, b, c and d.

    A result is cut, or extended with zeros, to the size of the destination's lane. A truth table has the
    outcome for inputs a, b and c in its bit 4a + 2b + c.
    """

    # Decisions. Their destination is NOWHERE.
    ADDRESS = 0  # the sources form the address of access number `detail`, or choose its active lanes
    BRANCH = auto()  # a decides a branch: as in CONDITION, or by all its bits if `detail` is 0
    TARGET = auto()  # a is the address of the next instruction

    CONSTANT = auto()  # depends on nothing that the program holds
    ALL = auto()  # any source bit may reach any bit; or, if `detail` is not 0, any of the bits set in that

    # Moves
    COPY = auto()
    SIGN_EXTEND = auto()
    SHUFFLE = auto()  # byte i is byte detail[i] of all the sources laid end to end, or zero for -1
    PERMUTE = auto()  # a has the number of a lane of b, or of b and c; `detail` is an Indexing
    SELECT = auto()  # lane i is b if bit i of a is set, else c
    BLEND = auto()  # b if the top bit of a is set, else c
    CHOOSE = auto()  # b if the condition a holds, as in CONDITION, else c
    CHOOSE_IF_EQUAL = auto()  # c if a equals b, else d
    COMPRESS = auto()  # the lanes of b whose bits are set in a, side by side; then the rest of c
    EXPAND = auto()  # successive lanes of b where the bits of a are set, and c elsewhere
    TOP_BITS = auto()  # bit i of the whole destination is the top bit of lane i of a

    # Bitwise
    AND = auto()
    OR = auto()
    XOR = auto()
    LOGIC = auto()  # by the truth table `detail`

    # Arithmetic
    ADD = auto()  # a + b, and the carry c if there is one
    SUBTRACT = auto()  # a - b, less the borrow c if there is one
    SCALED_SUM = auto()  # a + (b << detail) + c
    MULTIPLY = auto()  # the low half of a * b
    MINIMUM = auto()  # signed if `detail` is 1
    MAXIMUM = auto()

    # Shifts of a by b, which is first cut to the bits in `detail` unless that is 0. Bits come in from c, over
    # and over: it is zero for a plain shift and a for a rotation. A shift by 0 leaves the status d as it is.
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()
    SHIFT_SIGNED = auto()

    # Tests, whose result is all ones or all zeros; the rule does not say which outcome gives which.
    TEST = auto()  # whether LOGIC would give zero. With the table of XOR, this is equality
    LESS = auto()  # whether a < b; signed if `detail` is 1
    CONDITION = auto()  # 0 or 1, by bit n of `detail`, where bit i of n is the flag in byte i of a

    # Bits and fields
    TRAILING_ZEROS = auto()  # their number. With a second source, that is the result where a is zero
    LEADING_ZEROS = auto()  # their number. With a second source, the top set bit's index, or b if none
    CLEAR_LOWEST = auto()  # a & (a - 1)
    KEEP_LOWEST = auto()  # a & -a
    UP_TO_LOWEST = auto()  # a ^ (a - 1)
    FIELD = auto()  # b bits of a, from bit c up
    WRITE_BIT = auto()  # a, with bit b (modulo its width) set, cleared, or if `detail` is 1 inverted
    DEPOSIT = auto()  # the low bits of a, spread to where b has ones
    EXTRACT = auto()  # the bits of a where b has ones, side by side
    SEARCH = auto()  # the strings a and b, of lengths c and d or else ended by zero, compared by `detail`


class Indexing(NamedTuple):
    """How PERMUTE reads an index: shifted right, then modulo the lanes that it can choose from."""

    group: int  # a lane chooses within its own group of so many, in b and then in c
    shift: int = 0
    clears: bool = False  # an index with its top bit set gives zero


class Flow(NamedTuple):
    """One step of an instruction. It reads all its sources before it writes its destination."""

    rule: Rule
    destination: Place
    sources: tuple[Place, ...] = ()
    lanes: int = 1  # each place that is not shared is cut into so many equal parts
    detail: int | tuple[int, ...] = 0
    status: bool = False  # the destination is not the result, but status flags that describe it


# The inputs of a truth table: the table of an expression is that expression of these.
A, B, C = 0xF0, 0xCC, 0xAA
