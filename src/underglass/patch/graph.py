"""The control-flow graph of one function, with the cold parts that the compiler has moved out of it.

Only code that can be reached is in it, so padding and data are not. All addresses are link addresses.
"""

from bisect import bisect_right
from collections.abc import Iterator
from enum import Enum, auto
from itertools import takewhile
from typing import NamedTuple

from iced_x86 import Instruction

from underglass.elf.relocations import Slot
from underglass.errors import PatchError
from underglass.patch.routines import Routine
from underglass.patch.survey import Survey
from underglass.symbols.demangle import COLD_NAME
from underglass.symbols.module import span_at
from underglass.x86.flow import CALLS, Flow
from underglass.x86.jump_tables import Table, Tracer


class Way(Enum):
    """How control passes from an instruction."""

    FALL = auto()
    TAKEN = auto()
    JUMP = auto()
    COMPUTED = auto()
    THROW = auto()


class Edge(NamedTuple):
    source: int  # an instruction
    target: int
    way: Way


class TailJump(NamedTuple):
    source: int
    way: Way
    callee: int | Slot | None


class Graph:
    def __init__(self, survey: Survey, entry: int) -> None:
        self._survey = survey
        self.entry = entry
        self.parts = [survey.routines.at(entry)]
        self.places: dict[int, tuple[Routine, int]] = {}  # each instruction's routine and index
        self.edges_to: dict[int, list[Edge]] = {entry: []}  # by the start of each block
        self.returns: list[int] = []
        self.calls: list[int] = []
        self.dead_ends: set[int] = set()  # calls that do not return
        self.tail_jumps: list[TailJump] = []
        self.doubts: dict[int, str] = {}  # why it is not known whether an instruction leaves the function
        self._waiting = [entry]
        self._indirect: list[int] = []
        self._call_sites: dict[Routine, list[tuple[int, int, int]]] = {}
        self._explore()
        self.blocks = dict(self._divide())  # the instructions of each, by its start

    def flow(self, address: int) -> Flow:
        routine, index = self.places[address]
        return routine.flows[index]

    def end(self, address: int) -> int:
        routine, index = self.places[address]
        return routine.starts[index + 1]

    def _explore(self) -> None:
        computed: list[int] = []
        labels: set[int] = set()
        has_indirect_jumps = False
        while True:
            while self._waiting:
                self._walk(self._waiting.pop())
            if self._indirect:
                has_indirect_jumps = True
                if not self._follow_table(jump := self._indirect.pop(0)):
                    computed.append(jump)
            elif not self._resume_dead_ends():
                found = self._labels(bool(computed)) - labels if has_indirect_jumps else set()
                labels |= found
                self._waiting += found | self._missed_pads()
                if not self._waiting:
                    break
                self.edges_to.update((each, []) for each in self._waiting if each not in self.edges_to)
        self._place_computed(computed, sorted(labels))

    def _walk(self, address: int) -> None:
        routine = self._part_at(address) or self.parts[0]
        if (first := routine.index(address)) is None:
            self.doubts[address] = "it runs bytes that are no instruction that we know"
            return
        for index in range(first, len(routine)):
            address, flow = routine.starts[index], routine.flows[index]
            if address in self.places:
                return
            self.places[address] = routine, index
            if flow and not self._branch(routine, index):
                return
        self._join(Edge(address, routine.end, Way.FALL))

    def _branch(self, routine: Routine, index: int) -> bool:
        """Says whether the same block goes on."""
        address, flow = routine.starts[index], routine.flows[index]
        if flow in CALLS:
            return self._call(routine, index)
        if flow == Flow.BRANCH:
            after, target = routine.starts[index + 1], routine.targets[index]
            if target == after + 1 < routine.end and routine.index(target) is None:
                return True  # it only skips a lock prefix
            self._join(Edge(address, after, Way.FALL))
            self._join(Edge(address, target, Way.TAKEN))
        elif flow == Flow.JUMP:
            self._join(Edge(address, routine.targets[index], Way.JUMP))
        elif flow == Flow.INDIRECT_JUMP and routine.memory_target(index) is not None:
            self._leave(TailJump(address, Way.JUMP, self._survey.callee(routine, index)))
        elif flow == Flow.INDIRECT_JUMP:
            self._indirect.append(address)
        elif flow == Flow.RETURN:
            self.returns.append(address)
        return flow == Flow.KERNEL

    def _call(self, routine: Routine, index: int) -> bool:
        address, after = routine.starts[index : index + 2]
        self.calls.append(address)
        if routine.landing_pads:
            if routine not in self._call_sites:
                self._call_sites[routine] = self._survey.file.frames.call_sites(routine.start)
            sites = self._call_sites[routine]
            position = bisect_right(sites, after - 1, key=lambda site: site[0]) - 1
            if position >= 0 and after <= sites[position][1]:
                self._join(Edge(address, sites[position][2], Way.THROW))
        is_last = self._next_code(routine, index) is None or after in routine.landing_pads
        if is_last or not self._survey.may_return(self._survey.callee(routine, index)):
            self.dead_ends.add(address)
        return address not in self.dead_ends

    def _next_code(self, routine: Routine, index: int) -> int | None:
        """The first instruction after this one that is not padding."""
        later = range(index + 1, len(routine))
        return next((routine.starts[each] for each in later if not routine.is_padding(each)), None)

    def _resume_dead_ends(self) -> bool:
        """If code follows a call that seemed not to return, and nothing else leads there, it may return."""
        for call in sorted(self.dead_ends):
            routine, index = self.places[call]
            following = self._next_code(routine, index)
            if following is None or following in self.places or routine.index(following) in routine.sources:
                continue
            if following not in routine.landing_pads and not self._is_taken(following):
                self.dead_ends.remove(call)
                self._waiting.append(self.end(call))
                return True
        return False

    def _is_taken(self, address: int) -> bool:
        return self._survey.routines.references.is_taken(address)

    def _missed_pads(self) -> set[int]:
        """With -fnon-call-exceptions, any instruction may throw."""
        pads = {pad for part in self.parts for pad in part.landing_pads if self._part_at(pad)}
        return pads - self.edges_to.keys()

    def _part_at(self, address: int) -> Routine | None:
        return span_at(self.parts, address)

    def _join(self, edge: Edge) -> None:
        source, target, way = edge
        if not self._part_at(target):
            if not self._is_cold(edge):
                self._leave(TailJump(source, way, self._survey.stub_slot(target) or target))
                return
            self.parts.append(self._survey.routines.at(target))
        if way is Way.FALL:
            self.edges_to.setdefault(target, [])  # the edge itself is added with its block
        else:
            self.edges_to.setdefault(target, []).append(edge)
        self._waiting.append(target)

    def _leave(self, jump: TailJump) -> None:
        if not self._survey.may_return(jump.callee):
            return
        if isinstance(jump.callee, int) and not self._survey.routines.is_code(jump.callee):
            return  # as to a weak function that is absent
        if jump.way is not Way.FALL and self._survey.has_frame(jump.source):
            self.doubts[jump.source] = "it jumps to other code with its frame still on the stack"
        else:
            self.tail_jumps.append(jump)

    def _is_cold(self, edge: Edge) -> bool:
        """Whether the routine that an edge leads to is a part of this function."""
        survey = self._survey
        if not survey.routines.is_code(edge.target) or survey.stub_slot(edge.target):
            return False
        other = survey.routines.at(edge.target)
        if edge.way is Way.THROW:
            return True
        if name := survey.name(other.start):
            return bool(COLD_NAME.search(name))
        if edge.way is Way.FALL or not survey.file.frames.range_at(edge.target):
            return False
        own = self.parts[0]
        jumps_back = any(own.start < target < own.end for target in other.targets.values())
        return jumps_back or edge.target != other.start or survey.looks_cold(other.start)

    def _before(self, address: int) -> Iterator[int]:
        routine, index = self.places[address]
        above = routine.starts[index - 1] if index else None
        if above in self.places and self.flow(above).falls_through and above not in self.dead_ends:
            yield above
        yield from (edge.source for edge in self.edges_to.get(address, ()))

    def _decode(self, address: int) -> Instruction:
        routine, index = self.places[address]
        return routine.decode(index)

    def _follow_table(self, jump: int) -> bool:
        table = Tracer(self._decode, self._before).table(jump)
        targets = self._targets(jump, table) if table else []
        for target in dict.fromkeys(targets):
            self._join(Edge(jump, target, Way.COMPUTED))
        return bool(targets)

    def _targets(self, jump: int, table: Table) -> list[int]:
        """Empty unless the table is one of this function's own labels."""

        def is_own(target: int) -> bool:
            part = self._part_at(target)
            return part is not None and part.index(target) is not None and target != self.entry

        def is_label(target: int) -> bool:
            if self._part_at(target) or not self._is_cold(Edge(jump, target, Way.COMPUTED)):
                return is_own(target)
            return self._survey.routines.at(target).index(target) is not None

        # Clang aims cases that cannot happen at the end of the function.
        span = self._survey.file.frames.range_at(jump)
        entries = (each for each in self._survey.entries(table) if not span or each != span[1])
        if table.length is not None:
            targets = list(entries)
            for target in targets if any(map(is_own, targets)) else ():
                self._adopt(target)
            return targets if all(map(is_label, set(targets))) else []
        # It ends before the next table of this function, and what follows it may look like a cold label.
        later = (each for part in self.parts for each in part.addresses_formed() if each > table.address)
        room = (min(later, default=table.address + 2**32) - table.address) // table.entry_size
        targets = [target for _, target in zip(range(room), takewhile(is_label, entries), strict=False)]
        while targets and not is_own(targets[-1]):
            targets.pop()
        return targets

    def _adopt(self, address: int) -> None:
        """Take the routine at an address as a part, unless it has a name."""
        survey = self._survey
        if not self._part_at(address) and survey.file.frames.range_at(address):
            routine = survey.routines.at(address)
            if not survey.name(routine.start):
                self.parts.append(routine)

    def _labels(self, all_taken: bool) -> set[int]:
        """Where jumps may lead that no table explains: a stored label, or code that nothing reaches."""
        found = set()
        for part in self.parts:
            for index, address in enumerate(part.starts[:-1]):
                if address in self.places:
                    explained = any(it.way is Way.COMPUTED for it in self.edges_to.get(address, ()))
                    if all_taken and not explained and address != self.entry and self._is_taken(address):
                        found.add(address)
                elif address > self.entry or part is not self.parts[0]:
                    is_orphan = all_taken and not (
                        part.is_reached_from_above(index) or index in part.sources or part.is_padding(index)
                    )
                    if is_orphan or (self._is_taken(address) and not part.is_padding(index)):
                        found.add(address)
        return found

    def _place_computed(self, jumps: list[int], labels: list[int]) -> None:
        """A jump can lead only to where the stack is as deep as it is at the jump."""
        has_frame = self._survey.has_frame
        framed = {label: has_frame(label) for label in labels} if jumps else {}
        for jump in jumps:
            is_inside = has_frame(jump)
            targets = [label for label in labels if {is_inside, framed[label]} != {True, False}]
            for target in targets:
                self.edges_to[target].append(Edge(jump, target, Way.COMPUTED))
            if targets and not is_inside:
                self.doubts[jump] = "its jump may lead to one of its own labels or to another function"
            elif not is_inside:
                self.tail_jumps.append(TailJump(jump, Way.JUMP, None))

    def _divide(self) -> Iterator[tuple[int, list[int]]]:
        if self.entry not in self.places:
            path = self._survey.file.path
            raise PatchError(f"{path}: {self.entry:#x} is not the start of an instruction that we know")
        for start in sorted(self.edges_to.keys() & self.places, key=lambda each: (each != self.entry, each)):
            block = [start]
            while self.flow(last := block[-1]).falls_through and last not in self.dead_ends:
                if (after := self.end(last)) in self.edges_to:
                    self.edges_to[after].append(Edge(last, after, Way.FALL))
                if after in self.edges_to or after not in self.places:
                    break
                block.append(after)
            yield start, block


def is_function(survey: Survey, start: int) -> bool:
    """Whether a routine with no name is a function, and not a cold part of one."""
    if survey.looks_cold(start):
        return False
    routine = survey.routines.at(start)
    jumps = routine.jump_targets()
    outside = {to for to in jumps if not routine.start <= to < routine.end and not survey.stub_slot(to)}
    owners = {span[0] for to in outside if (span := survey.file.frames.range_at(to)) and span[0] != to}
    return not any(routine in Graph(survey, owner).parts for owner in owners)
