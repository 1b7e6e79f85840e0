"""Keeps the code of one module in step with the hooks that are wanted in it.

A routine is always rewritten whole, from its original bytes and its present hooks. Trampolines are never
freed, as a thread may be in one; their exits are kept aimed at wherever the code has moved since.
Addresses are runtime addresses unless a name says otherwise.
"""

from bisect import bisect_right, insort
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import NamedTuple, Protocol

from underglass.elf import structures as elf
from underglass.errors import PatchError
from underglass.patch.plan import Plan
from underglass.patch.routines import Routine, Routines
from underglass.runtime.layouts import HOOK_DEPTH
from underglass.symbols.module import Module
from underglass.x86 import trampoline
from underglass.x86.flow import CALLS, Flow
from underglass.x86.references import SLOT_TRANSFER_SIZE, SlotUse, redirect
from underglass.x86.trampoline import Hook, Place, Trampoline


class When(Enum):
    ARRIVAL = 0  # before the instruction, unless a branch of its own routine led there: an entry or a return
    BEFORE = 1
    TAKEN = 2  # when a conditional branch is taken
    AFTER = 3  # when the instruction falls through; for a call, use ARRIVAL at the next


class Point(NamedTuple):
    address: int
    when: When


class CodeSpace(Protocol):
    """Where a module's code is: in a live process, or in a file that is being written."""

    def pause(self) -> None: ...

    def read_code(self, address: int, size: int) -> bytes: ...

    def write_code(self, address: int, code: bytes | bytearray) -> None: ...

    def reserve_code(self, size: int, near: Module) -> int: ...

    def within_reach(self, code: int, near: Module) -> int:
        """The address itself, or that of a jump to it which the module can reach."""

    def move_threads(self, destination: Callable[[int], int]) -> None: ...

    def set_trap(self, address: int, destination: int) -> None:
        """With the address as its own destination, the trap has been taken out."""


class _Run(NamedTuple):
    """Where each instruction of a moved stretch went, by original address."""

    outer: dict[int, int]  # before all its hooks
    inner: dict[int, int]  # past its arrival hooks
    itself: dict[int, int]  # past all that come before it


class _State(NamedTuple):
    """One routine as it is rewritten. Never changed, so a forked child can share it."""

    hooks: Mapping[Point, tuple[Hook, ...]] = {}
    runs: Mapping[object, _Run] = {}
    exits: Mapping[int, tuple[int, int]] = {}  # by the branch's end: the original target, and where it goes
    patches: Mapping[int, bytes] = {}
    buried: Mapping[int, int] = {}  # instructions that cannot be entered any more, and where they are now
    moved: Mapping[int, int] = {}  # the copy of each moved instruction
    holes: Mapping[int, int] = {}  # and the entry that each serves
    traps: Mapping[int, int] = {}


_UNTOUCHED = _State()
Changes = list[tuple[Routine, _State]]


class Patcher:
    def __init__(self, module: Module, routines: Callable[[], Routines], space: CodeSpace) -> None:
        self.module = module
        self._routines = routines
        self._space = space
        self._states: dict[Routine, _State] = {}
        self._order: list[Routine] = []  # the same routines, by address
        self._stubs: dict[int, tuple[SlotUse, int]] = {}  # by the link address of the instruction's end
        self._pins: set[int] = set()  # link addresses
        self.places: dict[int, Place] = {}

    def copy(self, space: CodeSpace) -> "Patcher":
        twin = Patcher(self.module, self._routines, space)
        twin._states, twin._order, twin._stubs = dict(self._states), list(self._order), dict(self._stubs)
        twin._pins, twin.places = set(self._pins), dict(self.places)
        return twin

    def locate(self, address: int) -> tuple[Routine, int]:
        """An instruction's routine, and its index there. Raises PatchError if there is none."""
        link_address = address - self.module.bias
        routine = self._routines().at(link_address)
        if (index := routine.index(link_address)) is not None:
            return routine, index
        if link_address >= routine.end:
            raise self._refusal(address, f"the bytes at {routine.end:#x} are no instruction that we know")
        start = max(start for start in routine.starts if start < link_address)
        raise self._refusal(address, f"it is inside the instruction at {start:#x}; pick that address")

    def check(self, point: Point) -> Routine:
        """Raises PatchError unless the point can take a hook."""
        routine, index = self.locate(point.address)
        flow = routine.flows[index]
        if not routine.can_move(index):
            raise self._refusal(point.address, "its instruction cannot be moved; pick another")
        if point.when is When.TAKEN and flow != Flow.BRANCH:
            raise self._refusal(point.address, "it is not a conditional branch")
        if point.when is When.AFTER and (flow in CALLS or not flow.falls_through):
            raise self._refusal(point.address, "its instruction does not lead to the next")
        if routine not in self._states:
            self._check_unchanged(routine.start, routine.end)
            self._states[routine] = _UNTOUCHED
            insort(self._order, routine, key=lambda each: each.start)
        return routine

    def _check_unchanged(self, start: int, end: int) -> None:
        tags = self.module.file.elf.tags
        if elf.DT_TEXTREL in tags or tags.get(elf.DT_FLAGS, 0) & elf.DF_TEXTREL:
            raise self._refusal(
                start + self.module.bias, "the loader rewrites its code; rebuild it with -fPIC"
            )
        if self._space.read_code(start + self.module.bias, end - start) != self._unpatched(start, end):
            cause = "the code in memory is not that of the file: the program or another tool has changed it"
            raise self._refusal(start + self.module.bias, cause)

    def _refusal(self, address: int, cause: str) -> PatchError:
        return PatchError(f"{self.module.path}: cannot patch {address - self.module.bias:#x}: {cause}")

    def hooks_at(self, point: Point) -> tuple[Hook, ...]:
        state = self._states.get(self.locate(point.address)[0])
        return state.hooks.get(point, ()) if state else ()

    def add(self, point: Point, hook: Hook) -> None:
        """Run a hook after those that the point has already."""
        self.commit(self.prepare({point: (*self.hooks_at(point), hook)}))

    def prepare(self, wanted: Mapping[Point, tuple[Hook, ...]]) -> Changes:
        """Write trampolines for the given hooks of each point; none takes the point out.

        Nothing leads to them until `commit`, so after an error the program is as it was.
        """
        self._space.pause()
        by_routine: dict[Routine, dict[Point, tuple[Hook, ...]]] = {}
        for point, hooks in wanted.items():
            routine = self.check(point)
            if routine not in by_routine:
                by_routine[routine] = dict(self._states[routine].hooks)
            by_routine[routine][point] = hooks
        return [
            (routine, self._rewrite(routine, {point: each for point, each in hooks.items() if each}))
            for routine, hooks in by_routine.items()
        ]

    def _plan(self, routine: Routine, points: Iterable[Point]) -> Plan:
        indexes = [(routine.index(point.address - self.module.bias) or 0, point.when) for point in points]
        arrivals = {index for index, when in indexes if when is When.ARRIVAL}
        return Plan(routine, sorted(index for index, _ in indexes), arrivals, self._pins)

    def _rewrite(self, routine: Routine, hooks: Mapping[Point, tuple[Hook, ...]]) -> _State:
        before, bias, plan = self._states[routine], self.module.bias, self._plan(routine, hooks)
        by_address: dict[int, list[tuple[Point, tuple[Hook, ...]]]] = {}
        for row in hooks.items():
            by_address.setdefault(row[0].address - bias, []).append(row)
        runs: dict[object, _Run] = {}
        fresh: list[tuple[int, Trampoline]] = []
        whole = _Run({}, {}, {})
        for run in plan.runs():
            inside = [row for index in run for row in by_address.get(routine.starts[index], ())]
            key = (run, len(self._stubs), *inside)
            runs[key] = before.runs.get(key) or self._write_run(routine, run, hooks, fresh)
            for all_runs, this_run in zip(whole, runs[key], strict=True):
                all_runs.update(this_run)

        def route(target: int) -> int:
            return whole.inner.get(target, target)

        exits = {end: (target, route(target)) for end, (target, _) in before.exits.items()}
        for address, code in fresh:
            self._install(address, code, route)
            exits.update((address + end, (target, route(target))) for end, target in code.exits)
        patches, holes, traps = _patches(routine, plan, bias, whole)
        entries = {routine.starts[index] + bias for index in plan.entries}
        buried = {address: now for address, now in whole.inner.items() if address not in entries}
        return _State(hooks, runs, exits, patches, buried, whole.itself, holes, traps)

    def _reachable(self, hooks: Iterable[Hook]) -> list[Hook]:
        return [hook._replace(code=self._space.within_reach(hook.code, self.module)) for hook in hooks]

    def _write_run(
        self,
        routine: Routine,
        run: range,
        hooks: Mapping[Point, tuple[Hook, ...]],
        fresh: list[tuple[int, Trampoline]],
    ) -> _Run:
        code, bias = Trampoline(HOOK_DEPTH), self.module.bias
        outer, inner, itself = {}, {}, {}
        for index in run:
            address, end = routine.starts[index] + bias, routine.starts[index + 1]
            arrival, before, taken, after = (
                self._reachable(hooks.get(Point(address, when), ())) for when in When
            )
            outer[address] = len(code.code)
            place = code.hooks(arrival, Place(address))
            inner[address] = len(code.code)
            place = code.hooks(before, place)
            itself[address] = len(code.code)
            code.move(routine, index, bias, place, taken, self._stubs[end][1] if end in self._stubs else None)
            code.hooks(after, Place(end + bias, exact=False))
        last = routine.flows[run[-1]]
        if last.falls_through and last not in CALLS:
            code.leave(routine.starts[run.stop] + bias)
        start = self._space.reserve_code(len(code.code), self.module)
        fresh.append((start, code))
        return _Run(
            *({address: start + offset for address, offset in it.items()} for it in (outer, inner, itself))
        )

    def _install(self, address: int, code: Trampoline, route: Callable[[int], int]) -> None:
        self._space.write_code(address, code.link(address, route))
        self.places.update((address + offset, place) for offset, place in code.places.items())

    def commit(self, changes: Changes) -> None:
        """In this order, the program can run on from any step, should we die there."""
        for routine, state in changes:
            before = self._states[routine]
            for end, (_, destination) in before.exits.items():
                if state.exits[end][1] != destination:
                    self._space.write_code(end - 4, trampoline.displacement(end, state.exits[end][1]))
            for address, destination in state.traps.items():
                self._space.set_trap(address, destination)
            self._states[routine] = state
            self._space.move_threads(lambda pc: state.buried.get(to := before.holes.get(pc, pc), to))  # noqa: B023
            changed = {*before.patches.items()} ^ {*state.patches.items()}
            if changed:
                start = min(address for address, _ in changed)
                self._write(start, max(address + len(code) for address, code in changed), state.patches)
            for address in before.traps.keys() - state.traps.keys():
                self._space.set_trap(address, address)

    def _write(self, start: int, end: int, patches: Mapping[int, bytes]) -> None:
        """One write covers them all, so that the routine is never half changed."""
        code = self._unpatched(start - self.module.bias, end - self.module.bias)
        for address, patch in patches.items():
            _overlay(code, address - start, patch)
        self._space.write_code(start, code)

    def _unpatched(self, start: int, end: int) -> bytearray:
        """The file's code between two link addresses, but with its slots redirected."""
        code = bytearray(self.module.file.elf.read(start, end - start, "code"))
        ends = range(start + 1, end + SLOT_TRANSFER_SIZE)
        for each in self._stubs.keys() & ends if len(ends) < len(self._stubs) else self._stubs:
            if each in ends:
                use, stub = self._stubs[each]
                _overlay(
                    code, each - SLOT_TRANSFER_SIZE - start, redirect(use, stub - each - self.module.bias)
                )
        return code

    def hook_slots(self, uses: Iterable[SlotUse], hooks: Mapping[int, Hook]) -> None:
        """Run a hook, given by the link address of a GOT slot, at each of the calls and jumps through it.

        The slots keep their values, which are the addresses of functions that the program may compare.
        """
        self._space.pause()
        code, offsets = Trampoline(HOOK_DEPTH), {}
        for slot, hook in hooks.items():
            offsets[slot] = len(code.code)
            code.jump_through(slot + self.module.bias, self._reachable([hook]))
        start = self._space.reserve_code(len(code.code), self.module)
        self._install(start, code, lambda target: target)
        added = {use.end: (use, start + offsets[use.slot]) for use in uses}
        rewritten = [(routine, state) for routine, state in self._states.items() if state.patches]
        spans = list(_spans(sorted(added)))
        for span in spans:
            if not any(routine.start < span[1] and span[0] < routine.end for routine, _ in rewritten):
                self._check_unchanged(*span)
        self._stubs.update(added)
        stale = [(it, state) for it, state in rewritten if any(it.start < end <= it.end for end in added)]
        self.commit([(routine, self._rewrite(routine, state.hooks)) for routine, state in stale])
        patches = {
            address: code for state in self._states.values() for address, code in state.patches.items()
        }
        for low, high in spans:
            self._write(low + self.module.bias, high + self.module.bias, patches)

    def _state_at(self, address: int) -> tuple[Routine, _State] | tuple[None, _State]:
        link_address = address - self.module.bias
        position = bisect_right(self._order, link_address, key=lambda routine: routine.start)
        if position and link_address < (routine := self._order[position - 1]).end:
            return routine, self._states[routine]
        return None, _UNTOUCHED

    def entry_for_hole(self, address: int) -> int:
        """The address itself, unless a thread there is half-way from an entry to its trampoline."""
        return self._state_at(address)[1].holes.get(address, address)

    def current_address(self, address: int) -> int:
        """Where a thread that was to go on at an address can do so."""
        return self._state_at(address)[1].buried.get(address, address)

    def moved_instruction(self, address: int) -> int | None:
        return self._state_at(address)[1].moved.get(address)

    def pin(self, address: int, even_by_trap: bool) -> bool:
        """Keep an instruction fit to be entered from now on, and say whether that could be done."""
        self._pins.add(address - self.module.bias)
        routine, state = self._state_at(address)
        if routine and address in state.buried:
            if not even_by_trap and len(self._plan(routine, state.hooks).traps) > len(state.traps):
                self._pins.remove(address - self.module.bias)
                return False
            self._space.pause()
            self.commit([(routine, self._rewrite(routine, state.hooks))])
        return True

    def restore(self, write: Callable[[int, bytes], None], only_traps: bool = False) -> None:
        """Put the file's code back. No thread may be in a hole."""
        spans = [
            (routine.start, routine.end)
            for routine, state in self._states.items()
            if (state.traps if only_traps else state.patches)
        ]
        for start, end in spans if only_traps else [*spans, *_spans(sorted(self._stubs))]:
            write(start + self.module.bias, bytes(self.module.file.elf.read(start, end - start, "code")))


def _patches(
    routine: Routine, plan: Plan, bias: int, run: _Run
) -> tuple[dict[int, bytes], dict[int, int], dict[int, int]]:
    """The bytes to write over a routine, its holes and its traps."""
    patches, holes, traps = {}, {}, {}
    for index in plan.entries:
        address = routine.starts[index] + bias
        if index in plan.holes:
            hole = plan.holes[index] + bias
            patches[address] = trampoline.short_jump(address, hole)
            patches[hole], holes[hole] = trampoline.jump(hole, run.outer[address]), address
        elif index in plan.traps:
            patches[address], traps[address] = trampoline.TRAP, run.outer[address]
        else:
            patches[address] = trampoline.jump(address, run.outer[address])
    for index in plan.moved & routine.sources.keys():
        for source in routine.sources[index]:
            if source not in plan.moved and not routine.is_short(source):
                end = routine.starts[source + 1] + bias
                patches[end - 4] = trampoline.displacement(end, run.inner[routine.starts[index] + bias])
    return patches, holes, traps


def _overlay(code: bytearray, offset: int, patch: bytes) -> None:
    """Of which only a part may fall within the code."""
    part = patch[max(-offset, 0) : max(len(code) - offset, 0)]
    code[max(offset, 0) : max(offset, 0) + len(part)] = part


def _spans(ends: list[int]) -> Iterable[tuple[int, int]]:
    """Stretches that cover the slot transfers with these sorted ends. A PLT makes one."""
    start = previous = 0
    for end in ends:
        if end - previous > 64:
            if previous:
                yield start, previous
            start = end - SLOT_TRANSFER_SIZE
        previous = end
    if previous:
        yield start, previous
