"""Chooses which instructions of a routine move to trampolines, and how control gets there.

Moved instructions give up their bytes. An entry is a moved instruction that can still be reached at its
old address: it is pinned, or the instruction before it stays and falls through. An entry takes a jump,
else a short jump to a hole that holds one, else a trap. A long branch that stays is aimed at its target's
new place; a short one cannot reach that far, so it moves too.
"""

from bisect import bisect_left
from collections.abc import Collection, Iterator

from underglass.patch.routines import Routine
from underglass.x86.flow import CALLS, Flow
from underglass.x86.trampoline import JUMP_SIZE, SHORT_JUMP_SIZE

_SHORT_REACH = 120


class Plan:
    """Instructions are given by index."""

    def __init__(self, routine: Routine) -> None:
        self._routine = routine
        self._bypassed: set[int] = set()
        self._pins: Collection[int] = ()
        self._unsettled: list[int] = []
        self._cramped: set[int] = set()
        self.moved: set[int] = set()
        self.entries: list[int] = []
        self.holes: dict[int, int] = {}  # the address of the hole for each entry that needs one
        self.traps: list[int] = []

    def grown(self, hooked: Collection[int], bypassed: Collection[int], pins: Collection[int]) -> "Plan":
        """With more instructions moved. `bypassed` ones are pinned, and own branches skip their hooks."""
        plan = Plan(self._routine)
        plan._bypassed, plan._pins = self._bypassed.union(bypassed), pins
        plan._cramped, plan.moved = set(self._cramped), set(self.moved)
        plan._unsettled += self.moved.intersection(bypassed)
        for index in hooked:
            plan._move(index)
        plan._settle()
        plan.traps = plan._find_holes()
        for plain_only in (True, False):
            if needy := [index for index in plan.traps if plan._room(index) >= SHORT_JUMP_SIZE]:
                for index in needy:
                    plan._move_a_neighbour(index, plain_only)
                    plan._settle()
                plan.traps = plan._find_holes()
        if needy := [index for index in plan.traps if plan._room(index) >= SHORT_JUMP_SIZE]:
            # No stretch is long enough by itself, but joining those that have moved frees their jumps.
            for index in {each for entry in needy for each in plan._near(entry)}:
                if plan._may_take(index) and not plan._is_pinned(index) and not plan._routine.is_dead(index):
                    plan._move(index)
            plan._settle()
            plan.traps = plan._find_holes()
        plan.entries = list(filter(plan.is_entry, plan.moved.difference(self.moved).union(self.entries)))
        return plan

    def runs(self, touched: Collection[int]) -> Iterator[range]:
        """The stretches of moved instructions that hold any of the given ones."""
        stop = 0
        for first in sorted(touched):
            if first >= stop:
                stop = first + 1
                while first - 1 in self.moved:
                    first -= 1
                while stop in self.moved:
                    stop += 1
                yield range(first, stop)

    def _is_pinned(self, index: int) -> bool:
        return (
            index in self._bypassed
            or self._routine.is_pinned(index)
            or self._routine.starts[index] in self._pins
        )

    def is_entry(self, index: int) -> bool:
        from_above = index - 1 not in self.moved and self._routine.is_reached_from_above(index)
        return from_above or self._is_pinned(index)

    def _may_take(self, index: int) -> bool:
        """Whether an instruction may move just to make room. The kernel shows where some are."""
        routine = self._routine
        if not 0 <= index < len(routine):
            return False
        shows_address = routine.flows[index] in (Flow.KERNEL, Flow.HALT) and not routine.is_dead(index)
        return index in self.moved or (routine.can_move(index) and not shows_address)

    def _move(self, index: int) -> None:
        if index not in self.moved:
            self.moved.add(index)
            self._unsettled += [index + 1] * (index + 1 in self.moved) + [index]

    def _settle(self) -> None:
        routine = self._routine
        while self._unsettled:
            index = self._unsettled.pop()
            is_entry = self.is_entry(index)
            if not is_entry or index in self._bypassed:
                for source in filter(routine.is_short, routine.sources.get(index, ())):
                    self._move(source)
            if is_entry:
                self._make_room(index)

    def _make_room(self, entry: int) -> None:
        starts, index = self._routine.starts, entry + 1
        while starts[index] - starts[entry] < JUMP_SIZE:
            if not self._may_take(index) or self._is_pinned(index):
                if not self._is_pinned(entry) and self._may_take(entry - 1):
                    self._move(entry - 1)
                self._cramped.add(entry)
                return
            self._move(index)
            index += 1

    def _room(self, entry: int) -> int:
        index = entry + 1
        while index in self.moved and not self._is_pinned(index):
            index += 1
        return self._routine.starts[index] - self._routine.starts[entry]

    def _find_holes(self) -> list[int]:
        """Give a hole to each entry that needs one, and list those that are left without."""
        self.holes = {}
        left = []
        for entry in sorted(filter(self.is_entry, self._cramped)):
            used = self.holes.values()
            free = (
                each for each in self._holes_near(entry) if all(abs(each - it) >= JUMP_SIZE for it in used)
            )
            if self._room(entry) >= SHORT_JUMP_SIZE and (hole := next(free, None)) is not None:
                self.holes[entry] = hole
            else:
                left.append(entry)
        return left

    def _near(self, entry: int) -> range:
        starts = self._routine.starts
        stop = bisect_left(starts, starts[entry] + _SHORT_REACH)
        return range(bisect_left(starts, starts[entry] - _SHORT_REACH), min(stop, len(self._routine)))

    def _holes_near(self, entry: int) -> Iterator[int]:
        routine, near = self._routine, self._near(entry)
        starts = routine.starts
        free = starts[near.start] + JUMP_SIZE  # an entry just before may be using these bytes
        for index in near:
            if index in self.moved and self.is_entry(index):
                free = starts[index] + JUMP_SIZE
            elif index not in self.moved and (self._is_pinned(index) or not routine.is_dead(index)):
                free = starts[index + 1]
            while free + JUMP_SIZE <= starts[index + 1] and free < starts[entry] + _SHORT_REACH:
                yield free
                free += JUMP_SIZE

    def _move_a_neighbour(self, entry: int, plain_only: bool) -> None:
        """Move the nearest stretch that has room for its own jump and for a hole.

        A plain one has no call, whose return would be mispredicted, and no branch into it.
        """
        routine, near = self._routine, self._near(entry)
        for first in sorted(near[2:], key=lambda index: abs(index - entry)):
            for index in range(first, near.stop):
                costly = routine.flows[index] in CALLS or (index > first and index in routine.sources)
                if index in self.moved or not self._may_take(index) or (costly and plain_only):
                    break
                if index > first and self._is_pinned(index):
                    break
                if routine.starts[index + 1] - routine.starts[first] >= 2 * JUMP_SIZE:
                    for each in range(first, index + 1):
                        self._move(each)
                    return
