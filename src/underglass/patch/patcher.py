"""Keeps the code of one module in step with the hooks that are wanted in it.

A routine's code is always made from the file's bytes and its present hooks. Addresses are runtime
addresses unless a name says otherwise.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from underglass.elf import structures as elf
from underglass.errors import PatchError
from underglass.patch.rewrite import Hooks, Rewrite
from underglass.patch.rewrite import Point as Point
from underglass.patch.rewrite import When as When
from underglass.patch.routines import Routine, Routines
from underglass.runtime.layouts import HOOK_DEPTH
from underglass.symbols.module import Module
from underglass.x86 import trampoline
from underglass.x86.flow import CALLS, Flow
from underglass.x86.references import SLOT_TRANSFER_SIZE, SlotUse, redirect
from underglass.x86.trampoline import Hook, Place, Trampoline

Changes = list[Rewrite]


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


class Patcher:
    def __init__(self, module: Module, routines: Callable[[], Routines], space: CodeSpace) -> None:
        self.module = module
        self.bias = module.bias
        self.pins: set[int] = set()  # link addresses that a thread may go on at, whatever the code says
        self.places: dict[int, Place] = {}
        self._routines = routines
        self._space = space
        self._rewrites: dict[int, Rewrite] = {}  # by the link address of the routine
        self._starts: list[int] = []  # the same, in order
        self._stubs: dict[int, tuple[SlotUse, int]] = {}  # by the link address of the instruction's end
        self._stub_ends: list[int] = []  # the same, in order

    def copy(self, space: CodeSpace) -> "Patcher":
        twin = Patcher(self.module, self._routines, space)
        twin._rewrites, twin._starts = dict(self._rewrites), list(self._starts)
        twin._stubs, twin._stub_ends = dict(self._stubs), self._stub_ends
        twin.pins, twin.places = set(self.pins), dict(self.places)
        return twin

    def locate(self, address: int) -> tuple[Routine, int]:
        """An instruction's routine, and its index there. Raises PatchError if there is none."""
        link_address = address - self.bias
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
        if routine.start not in self._rewrites:
            self._check_unchanged(routine.start, routine.end)
            self._rewrites[routine.start] = Rewrite(routine)
            insort(self._starts, routine.start)
        return routine

    def _check_unchanged(self, start: int, end: int) -> None:
        tags = self.module.file.elf.tags
        if elf.DT_TEXTREL in tags or tags.get(elf.DT_FLAGS, 0) & elf.DF_TEXTREL:
            raise self._refusal(start + self.bias, "the loader rewrites its code; rebuild it with -fPIC")
        if self._space.read_code(start + self.bias, end - start) != self._unpatched(start, end):
            cause = "the code in memory is not that of the file: the program or another tool has changed it"
            raise self._refusal(start + self.bias, cause)

    def _refusal(self, address: int, cause: str) -> PatchError:
        return PatchError(f"{self.module.path}: cannot patch {address - self.bias:#x}: {cause}")

    def _rewrite_at(self, address: int) -> Rewrite | None:
        position = bisect_right(self._starts, address - self.bias)
        found = self._rewrites[self._starts[position - 1]] if position else None
        return found if found and address - self.bias < found.routine.end else None

    def hooks_at(self, point: Point) -> tuple[Hook, ...]:
        rewrite = self._rewrite_at(point.address)
        return rewrite.hooks.get(point, ()) if rewrite else ()

    def add(self, point: Point, hook: Hook) -> None:
        """Run a hook after those that the point has already."""
        self.commit(self.prepare({point: (*self.hooks_at(point), hook)}))

    def prepare(self, wanted: Hooks) -> Changes:
        """Write trampolines for the given hooks of each point; none takes the point out.

        Nothing leads to them until `commit`, so after an error the program is as it was.
        """
        self._space.pause()
        by_routine: dict[int, dict[Point, tuple[Hook, ...]]] = {}
        for point, hooks in wanted.items():
            by_routine.setdefault(self.check(point).start, {})[point] = hooks
        return [self._rewrites[start].changed(hooks, self) for start, hooks in by_routine.items()]

    def commit(self, changes: Changes) -> None:
        for new in changes:
            self._replace(self._rewrites[new.routine.start], new)

    def _replace(self, old: Rewrite, new: Rewrite) -> None:
        """In this order, the program can run on from any step, should we die there."""
        rerouted = {address for address, _ in old.inner.items() ^ new.inner.items()}
        for end in [end for end, target in old.exits.items() if target in rerouted]:
            self._space.write_code(end - 4, trampoline.displacement(end, new.route(old.exits[end])))
        for address, destination in new.traps.items():
            self._space.set_trap(address, destination)
        self._rewrites[new.routine.start] = new
        self._space.move_threads(lambda pc: new.enter(old.holes.get(pc, pc)))
        if changed := old.patches.items() ^ new.patches.items():
            self._write(min(changed)[0], max(address + len(code) for address, code in changed), new.patches)
        for address in old.traps.keys() - new.traps.keys():
            self._space.set_trap(address, address)

    def reachable(self, hooks: tuple[Hook, ...]) -> list[Hook]:
        return [Hook(self._space.within_reach(it.code, self.module), *it[1:]) for it in hooks]

    def stub_for(self, link_end: int) -> int | None:
        return self._stubs[link_end][1] if link_end in self._stubs else None

    def reserve(self, size: int) -> int:
        return self._space.reserve_code(size, self.module)

    def install(self, address: int, code: Trampoline, routes: Mapping[int, int]) -> None:
        self._space.write_code(address, code.link(address, routes))
        self.places.update({address + offset: place for offset, place in code.places.items()})

    def _write(self, start: int, end: int, patches: Mapping[int, bytes]) -> None:
        """One write covers them all, so that the routine is never half changed."""
        code = self._unpatched(start - self.bias, end - self.bias)
        for address in [address for address in patches if start - trampoline.JUMP_SIZE < address < end]:
            _overlay(code, address - start, patches[address])
        self._space.write_code(start, code)

    def _unpatched(self, start: int, end: int) -> bytearray:
        """The file's code between two link addresses, but with its slots redirected."""
        code, ends = bytearray(self.module.file.elf.read(start, end - start, "code")), self._stub_ends
        for each in ends[bisect_right(ends, start) : bisect_left(ends, end + SLOT_TRANSFER_SIZE)]:
            use, stub = self._stubs[each]
            _overlay(code, each - SLOT_TRANSFER_SIZE - start, redirect(use, stub - each - self.bias))
        return code

    def hook_slots(self, uses: Iterable[SlotUse], hooks: Mapping[int, Hook]) -> None:
        """Run a hook, given by the link address of a GOT slot, at each of the calls and jumps through it.

        The slots keep their values, which are the addresses of functions that the program may compare.
        """
        self._space.pause()
        code, offsets = Trampoline(HOOK_DEPTH), {}
        for slot, hook in hooks.items():
            offsets[slot] = len(code.code)
            code.jump_through(slot + self.bias, self.reachable((hook,)))
        start = self.reserve(len(code.code))
        self.install(start, code, {})
        added = {use.end: (use, start + offsets[use.slot]) for use in uses}
        spans = list(_spans(sorted(added)))
        patched = [each for each in self._rewrites.values() if each.patches]
        stale = [
            each
            for each in patched
            if any(each.routine.start < high and low < each.routine.end for low, high in spans)
        ]
        for low, high in spans:
            if not any(each.routine.start < high and low < each.routine.end for each in stale):
                self._check_unchanged(low, high)
        self._stubs.update(added)
        self._stub_ends = sorted(self._stubs)
        renewed = [each.changed({}, self) for each in stale]
        self.commit(renewed)
        patches = {address: code for each in renewed for address, code in each.patches.items()}
        for low, high in spans:
            self._write(low + self.bias, high + self.bias, patches)

    def entry_for_hole(self, address: int) -> int:
        """The address itself, unless a thread there is half-way from an entry to its trampoline."""
        rewrite = self._rewrite_at(address)
        return rewrite.holes.get(address, address) if rewrite else address

    def current_address(self, address: int) -> int:
        """Where a thread that was to go on at an address can do so."""
        rewrite = self._rewrite_at(address)
        return rewrite.enter(address) if rewrite else address

    def moved_instruction(self, address: int) -> int | None:
        rewrite = self._rewrite_at(address)
        return rewrite.moved.get(address) if rewrite else None

    def pin(self, address: int, even_by_trap: bool) -> bool:
        """Keep an instruction fit to be entered from now on, and say whether that could be done."""
        self.pins.add(address - self.bias)
        rewrite = self._rewrite_at(address)
        if rewrite and rewrite.enter(address) != address:
            if not even_by_trap and len(rewrite.fresh_plan(rewrite.hooks, self).traps) > len(rewrite.traps):
                self.pins.remove(address - self.bias)
                return False
            self._space.pause()
            self.commit([rewrite.changed({}, self)])
        return True

    def restore(self, write: Callable[[int, bytes], None], only_traps: bool = False) -> None:
        """Put the file's code back. No thread may be in a hole."""
        changed = (each for each in self._rewrites.values() if (each.traps if only_traps else each.patches))
        spans = [(each.routine.start, each.routine.end) for each in changed]
        for start, end in spans if only_traps else [*spans, *_spans(self._stub_ends)]:
            write(start + self.bias, bytes(self.module.file.elf.read(start, end - start, "code")))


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
