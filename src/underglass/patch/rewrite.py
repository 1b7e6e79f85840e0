"""One routine as it is rewritten: its hooks, its trampolines, and the bytes that go over its own.

Addresses are runtime addresses. Trampolines are never freed, as a thread may be in one; their exits are
kept aimed at wherever the code has moved since.
"""

from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import NamedTuple, Protocol

from underglass.patch.plan import Plan
from underglass.patch.routines import Routine
from underglass.runtime.layouts import HOOK_DEPTH
from underglass.x86 import trampoline
from underglass.x86.flow import CALLS
from underglass.x86.trampoline import Hook, Place, Trampoline


class When(IntEnum):
    ARRIVAL = 0  # before the instruction, unless a branch of its own routine led there: an entry or a return
    BEFORE = 1
    TAKEN = 2  # when a conditional branch is taken
    AFTER = 3  # when the instruction falls through; for a call, use ARRIVAL at the next


class Point(NamedTuple):
    address: int
    when: When


Hooks = Mapping[Point, tuple[Hook, ...]]
_MOMENTS = tuple(When)


class Workshop(Protocol):
    """What writing trampolines needs of the module's patcher."""

    bias: int
    pins: set[int]  # link addresses

    def reachable(self, hooks: tuple[Hook, ...]) -> list[Hook]: ...

    def stub_for(self, link_end: int) -> int | None: ...

    def reserve(self, size: int) -> int: ...

    def install(self, address: int, code: Trampoline, routes: Mapping[int, int]) -> None: ...


class Rewrite:
    """Never changed once it is made, so a forked child can share it."""

    def __init__(self, routine: Routine) -> None:
        self.routine = routine
        self.plan = Plan(routine)
        self.hooks: dict[Point, tuple[Hook, ...]] = {}
        # Where each moved instruction went: before all its hooks, past those for an arrival, and past all.
        self.outer: dict[int, int] = {}
        self.inner: dict[int, int] = {}
        self.moved: dict[int, int] = {}
        self.exits: dict[int, int] = {}  # the original target of each branch in a trampoline, by its end
        self.patches: dict[int, bytes] = {}
        self.entries: set[int] = set()
        self.holes: dict[int, int] = {}  # and the entry that each serves
        self.traps: dict[int, int] = {}  # and where each leads

    def route(self, address: int) -> int:
        """Where a branch to an original address goes now."""
        return self.inner.get(address, address)

    def enter(self, address: int) -> int:
        """Where a thread that stands at an original address can go on."""
        return address if address in self.entries else self.route(address)

    def bypass(self, address: int) -> int:
        """A way past an arrival hook that diverts. It stays good through all later changes."""
        return self.inner[address] - trampoline.JUMP_SIZE

    def fresh_plan(self, hooks: Collection[Point], workshop: Workshop) -> Plan:
        return self._grow(Plan(self.routine), hooks, workshop)

    def _grow(self, plan: Plan, points: Collection[Point], workshop: Workshop) -> Plan:
        indexes = [(self.routine.index(address - workshop.bias) or 0, when) for address, when in points]
        arrivals = [index for index, when in indexes if when is When.ARRIVAL]
        return plan.grown(sorted(index for index, _ in indexes), arrivals, workshop.pins)

    def changed(self, wanted: Hooks, workshop: Workshop) -> "Rewrite":
        """With these hooks at these points, and its new trampolines written.

        If hooks are only added or replaced, what they do not touch is kept. Else all is planned anew.
        """
        new = Rewrite(self.routine)
        new.exits = dict(self.exits)
        new.hooks = {**self.hooks, **wanted}
        unburies = any(when is When.ARRIVAL and self.enter(address) != address for address, when in wanted)
        if wanted and all(wanted.values()) and not unburies:
            new.plan = self._grow(self.plan, wanted, workshop)
            new.outer, new.inner, new.moved = dict(self.outer), dict(self.inner), dict(self.moved)
            touched = new.plan.moved - self.plan.moved
            touched.update(self.routine.index(point.address - workshop.bias) or 0 for point in wanted)
        else:
            new.hooks = {point: hooks for point, hooks in new.hooks.items() if hooks}
            new.plan = self.fresh_plan(new.hooks, workshop)
            touched = new.plan.moved
        for address, code in [new._write_run(run, workshop) for run in new.plan.runs(touched)]:
            workshop.install(address, code, new.inner)
        new._write_patches(workshop.bias)
        return new

    def _write_run(self, run: range, workshop: Workshop) -> tuple[int, Trampoline]:
        routine, code, bias = self.routine, Trampoline(HOOK_DEPTH), workshop.bias
        offsets = []
        for index in run:
            address, end = routine.starts[index] + bias, routine.starts[index + 1]
            arrival, before, taken, after = [
                workshop.reachable(hooks) if (hooks := self.hooks.get(Point(address, when))) else ()
                for when in _MOMENTS
            ]
            outer = len(code.code)
            place = code.hooks(arrival, Place(address))
            inner = len(code.code)
            place = code.hooks(before, place)
            offsets.append((address, outer, inner, len(code.code)))
            code.move(routine, index, bias, place, taken, workshop.stub_for(end))
            if after:
                code.hooks(after, Place(end + bias, exact=False))
        last = routine.flows[run[-1]]
        if last.falls_through and last not in CALLS:
            code.leave(routine.starts[run.stop] + bias)
        start = workshop.reserve(len(code.code))
        for address, outer, inner, itself in offsets:
            self.outer[address], self.inner[address] = start + outer, start + inner
            self.moved[address] = start + itself
        self.exits.update((start + end, target) for end, target in code.exits)
        return start, code

    def _write_patches(self, bias: int) -> None:
        routine, plan = self.routine, self.plan
        for index in plan.entries:
            address = routine.starts[index] + bias
            self.entries.add(address)
            if index in plan.holes:
                hole = plan.holes[index] + bias
                self.patches[address] = trampoline.short_jump(address, hole)
                self.patches[hole], self.holes[hole] = trampoline.jump(hole, self.outer[address]), address
            elif index in plan.traps:
                self.patches[address], self.traps[address] = trampoline.TRAP, self.outer[address]
            else:
                self.patches[address] = trampoline.jump(address, self.outer[address])
        for index in plan.moved & routine.sources.keys():
            for source in routine.sources[index]:
                if source not in plan.moved and not routine.is_short(source):
                    end = routine.starts[source + 1] + bias
                    self.patches[end - 4] = trampoline.displacement(
                        end, self.inner[routine.starts[index] + bias]
                    )
