"""Control flow, as far as patching needs it. All addresses are link addresses.

A routine is a function, or a detached part of one, with the padding after it. An instruction is pinned
if control may reach it in a way that we cannot redirect. Where in doubt, it is pinned.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property

from underglass.elf import structures as elf
from underglass.elf.relocations import Slot
from underglass.errors import PatchError
from underglass.symbols.module import ModuleFile
from underglass.x86 import idioms, trampoline
from underglass.x86.flow import CALLS, Flow, Sweep, padding_size
from underglass.x86.references import References

_MOST_PADDING = 64
_PLT_ENTRY_SIZE = 16
_CODE_ALIGNMENT = 16


class Routine(Sweep):
    def __init__(self, routines: "Routines", start: int, end: int) -> None:
        super().__init__(bytes(routines.file.elf.read(start, end - start, "code")), start)
        self._routines = routines
        self._pinned: dict[int, bool] = {}
        self.sources: dict[int, list[int]] = {}  # the routine's own branches to each of its instructions
        self._overlaid: set[int] = set()  # entered in the middle, as when a branch skips a lock prefix
        for source, target in self.targets.items():
            if self.flows[source] != Flow.CALL and self.start <= target < self.end:
                index = bisect_right(self.starts, target) - 1
                if self.starts[index] == target:
                    self.sources.setdefault(index, []).append(source)
                else:
                    self._overlaid.add(index)

    @cached_property
    def landing_pads(self) -> frozenset[int]:
        return frozenset(self._routines.file.frames.landing_pads(self.start))

    def jump_targets(self) -> Iterator[int]:
        """Of its direct jumps and branches."""
        return (to for index, to in self.targets.items() if self.flows[index] != Flow.CALL)

    def can_move(self, index: int) -> bool:
        return index not in self._overlaid and trampoline.can_move(self, index)

    def is_reached_from_above(self, index: int) -> bool:
        return index > 0 and self.flows[index - 1].falls_through and not self.is_dead(index - 1)

    def is_dead(self, index: int) -> bool:
        """Whether it is padding that never runs."""
        while (
            index and self.is_padding(index) and index not in self.sources and not self._is_referred_to(index)
        ):
            index -= 1
            if not self.flows[index].falls_through:
                return True
        return False

    def is_pinned(self, index: int) -> bool:
        if index not in self._pinned:
            self._pinned[index] = (
                index == 0
                or self.flows[index - 1] in CALLS
                or self._is_referred_to(index)
                or self._ends_goroutines(index)
                or not (index in self.sources or self.is_reached_from_above(index) or self.is_dead(index))
            )
        return self._pinned[index]

    def _ends_goroutines(self, index: int) -> bool:
        """runtime.goexit is a nop and a call. Each goroutine returns to the call, by a computed address."""
        fits = index == 1 and self.flows[1] == Flow.CALL and self.is_padding(0)
        return fits and self._routines.file.is_go(self.start)

    def _is_referred_to(self, index: int) -> bool:
        address, references = self.starts[index], self._routines.references
        own_jumps = sum(not self.is_short(source) for source in self.sources.get(index, ()))
        return (
            references.is_taken(address)
            or (references.long_jumps_to(address) > own_jumps and self._may_be_jumped_to(index))
            or address in self.landing_pads
            or address in self._computed_targets
            or any(
                self._routines.may_end_branch(end, address)
                for end in references.short_jumps_to(address, range(self.start, self.end))
            )
        )

    def _may_be_jumped_to(self, index: int) -> bool:
        """From elsewhere. Worth decoding for only where a pin would leave one byte, and so force a trap."""
        address, routines = self.starts[index], self._routines
        if not index or address - self.starts[index - 1] > 1 or index in self.sources:
            return True
        return any(
            routines.may_end_branch(end, address)
            for end in routines.references.long_jump_ends.get(address, ())
        )

    @cached_property
    def _computed_targets(self) -> frozenset[int]:
        """Where a jump may lead that adds an offset to a label, as `goto *(&&base + table[i])` does."""
        if Flow.INDIRECT_JUMP not in self.flows:
            return frozenset()
        formed = set(self.addresses_formed())
        labels = {address for address in formed if self.start < address < self.end}
        if not labels:
            return frozenset()
        found = set(range(self.start + -self.start % _CODE_ALIGNMENT, self.end, _CODE_ALIGNMENT))
        for table in formed - labels:
            rows = self._routines.file.elf.view_from(table)[: 4 * len(self)]
            for label in labels:
                for (offset,) in struct.iter_unpack("<i", rows[: len(rows) & ~3]):
                    if not self._routines.is_code(label + offset):
                        break
                    found.add(label + offset)
        return frozenset(found)


class Routines:
    """The routines of one file. Unwind information and symbols bound them; calls divide what is left."""

    def __init__(self, file: ModuleFile) -> None:
        self.file = file
        self._decoded: dict[int, Routine] = {}
        self._divided: set[int] = set()
        sections = [each for each in file.elf.sections if each.flags & elf.SHF_EXECINSTR and each.size]
        loaded = [range(each.link_address, each.link_address + each.file_size) for each in file.code]
        # The loader ignores sections, so a program runs even if they claim more than its segments hold.
        within = (
            range(max(each.link_address, span.start), min(each.link_address + each.size, span.stop))
            for each in sections
            for span in loaded
        )
        self._code = list(filter(None, within)) or loaded
        self._sizes = file.dynamic_symbols.function_sizes() | file.static_symbols.function_sizes()
        edges = (edge for span in self._code for edge in (span.start, span.stop))
        self._edges = sorted({*file.frames.starts, *self._sizes, *edges})

    @cached_property
    def references(self) -> References:
        return References(self.file.elf)

    def is_code(self, address: int) -> bool:
        return any(address in span for span in self._code)

    def at(self, address: int) -> Routine:
        """The routine that holds an address. Decoding may have ended before it."""
        if not self.is_code(address):
            raise PatchError(f"{self.file.path}: {address:#x} is not in its code; pick an instruction")
        after = bisect_right(self._edges, address)
        start, limit = self._edges[after - 1 : after + 1]
        if start in self._decoded and address < self._decoded[start].end:
            return self._decoded[start]
        # The FDE of the return from a signal starts a byte early, for the sake of unwinders.
        if start + 1 < limit and idioms.returns_from_signal(bytes(self.file.elf.view_from(start + 1)[:16])):
            self._edges.insert(after, start + 1)
            return self.at(address)
        known_end = self._known_end(start)
        if known_end and known_end < limit:
            tail = self.file.elf.view_from(known_end)[: min(limit - known_end, _MOST_PADDING)]
            end = known_end + padding_size(bytes(tail))
            if end < limit:
                self._edges.insert(after, end)
                return self.at(address)
        elif not known_end and start not in self._divided:
            self._divide(after, start, limit)
            return self.at(address)
        if start not in self._decoded:
            self._decoded[start] = Routine(self, start, limit)
        return self._decoded[start]

    def _known_end(self, start: int) -> int:
        covered = self.file.frames.range_at(start)
        return max(covered[1] if covered else 0, start + size if (size := self._sizes.get(start)) else 0)

    def _divide(self, position: int, start: int, end: int) -> None:
        """Split code that nothing describes, wherever a called or stored address follows a dead end."""
        sweep = Sweep(bytes(self.file.elf.read(start, end - start, "code")), start)
        edges, ended = [], False
        for index, flow in enumerate(sweep.flows):
            if ended and self.references.is_taken(sweep.starts[index]):
                edges.append(sweep.starts[index])
            ended = not flow.falls_through or (ended and sweep.is_padding(index))
        self._edges[position:position] = edges
        self._divided.update(edges, [start])

    def slot_jumped_through(self, address: int) -> Slot | None:
        """For a PLT entry, or a function that does nothing else."""
        code = bytes(self.file.elf.view_from(address)[:_PLT_ENTRY_SIZE])
        return (
            self.file.slots_by_address.get(idioms.slot_jumped_through(code, address) or 0) if code else None
        )

    def may_end_branch(self, end: int, target: int) -> bool:
        """False if the bytes before `end` are known to be something other than a branch to `target`."""
        if not self.is_code(end - 1):
            return False
        routine = self.at(end - 1)
        index = bisect_right(routine.starts, end - 1) - 1
        return end > routine.end or routine.targets.get(index) == target
