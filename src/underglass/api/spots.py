"""Turns moments in a function's run into hooks at instructions. Addresses are link addresses."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from underglass.elf.relocations import Slot
from underglass.errors import PatchError, SnippetError, warn
from underglass.ir.code import Instruction
from underglass.patch import patcher
from underglass.patch.graph import Edge, Graph, TailJump, Way
from underglass.patch.patcher import When
from underglass.patch.routines import Routines
from underglass.snippets.compiler.call import visible_registers
from underglass.snippets.compiler.statements import translate
from underglass.snippets.source import Snippet
from underglass.snippets.target import Site, SiteKind
from underglass.snippets.types import Signature
from underglass.symbols.demangle import demangle
from underglass.symbols.module import Module
from underglass.x86.codegen.registers import RSP, TAG
from underglass.x86.flow import CALLS
from underglass.x86.liveness import live_at

if TYPE_CHECKING:
    from underglass.api.program import Program

# What a snippet may use of the helpers and still see nothing but state.
_BLIND = re.compile("ug_snippet_(alone|lanes|last_lane|callers|is_nested|thread_id|table)$")
_WHEN = {Way.FALL: When.AFTER, Way.TAKEN: When.TAKEN, Way.JUMP: When.BEFORE}


class Rank(IntEnum):
    """The order of different points that meet at one instruction."""

    LATE_EXIT = -1  # of a function that left by a jump, seen where its caller goes on
    RETURNED = 0  # entries too
    LOOP_EXIT = 1
    LOOP_ENTRY = 2
    ITERATION = 3
    BLOCK = 4
    INSTRUCTION = 5
    LEAVING = 6  # a call, a jump or a return
    CALLER_EXIT = 7  # of a function that jumped to this one


class Spot(NamedTuple):
    """One hook: a point is made of any number."""

    module: Module
    where: patcher.Point
    site: Site
    snippet: Snippet
    rank: Rank

    def live(self, routines: Routines) -> int:
        """The registers that may be read once the hook has run."""
        address = self.where.address - self.module.bias
        routine = routines.at(address)
        if (index := routine.index(address)) is not None:
            if self.where.when is When.AFTER:
                address = routine.starts[index + 1]
            elif self.where.when is When.TAKEN:
                address = routine.targets[index]
        return live_at(routine.code, routine.start, address, visible_registers(self.site.is_go))


class Code:
    """The code of a module, from the entry of one function."""

    def __init__(self, program: "Program", module: Module, entry: int) -> None:
        self.program = program
        self.module = module
        self.entry = entry
        self.catalog = program._names.catalog(module)
        self.survey = program._survey(module)

    @cached_property
    def graph(self) -> Graph:
        return Graph(self.survey, self.entry)

    @cached_property
    def signature(self) -> Signature | None:
        return self.catalog.signature(self.entry)

    @property
    def is_go(self) -> bool:
        return self.module.file.is_go(self.entry)

    def site(self, kind: SiteKind) -> Site:
        return Site(kind, lambda: self.signature, is_go=self.is_go)

    def spot(self, snippet: Snippet, address: int, when: When, rank: Rank, site: Site | None = None) -> Spot:
        where = patcher.Point(address + self.module.bias, when)
        return Spot(self.module, where, site or self.site("other"), snippet, rank)

    def refusal(self, address: int, cause: str) -> PatchError:
        name = demangle(self.survey.label(self.entry))
        return PatchError(f"{self.module.path}: cannot patch {name} at {address:#x}: {cause}")

    def _refuse_relays_in_go(self, address: int) -> None:
        if self.module.file.is_go(address):
            raise self.refusal(
                address, "this needs a stack that stays in place, and Go's moves; pick another"
            )

    def after_call(self, snippet: Snippet, call: int, site: Site, rank: Rank) -> Iterator[Spot]:
        """The patcher keeps a routine's own branches from the hook. Other ways there need a mark."""
        graph = self.graph
        if call not in graph.places:
            raise self.refusal(call, "no known path leads to this call; use function.calls")
        if call in graph.dead_ends:
            return
        after, routine = graph.end(call), graph.places[call][0]
        edges = graph.edges_to.get(after, ())
        others = [it for it in edges if it.way is Way.COMPUTED or graph.places[it.source][0] is not routine]
        if others:
            self._refuse_relays_in_go(call)
            before, elsewhere, snippet = self.program._relays.around_call(snippet)
            yield self.spot(before, call, When.BEFORE, Rank.LEAVING)
            for source, _, way in others:
                yield self.spot(elsewhere, source, _WHEN.get(way, When.BEFORE), Rank.LEAVING)
        yield self.spot(snippet, after, When.ARRIVAL, rank, site)

    def along(self, snippet: Snippet, edges: Iterable[Edge], rank: Rank) -> Iterator[Spot]:
        graph, by_target = self.graph, dict[int, list[Edge]]()
        for edge in edges:
            by_target.setdefault(edge.target, []).append(edge)
        for target, chosen in by_target.items():
            if len(chosen) == len(graph.edges_to.get(target, ())) and target != self.entry:
                yield self.spot(snippet, target, When.BEFORE, rank)
                continue
            for source, _, way in chosen:
                if way is Way.FALL and graph.flow(source) in CALLS:
                    yield from self.after_call(snippet, source, self.site("other"), rank)
                elif way in _WHEN:
                    yield self.spot(snippet, source, _WHEN[way], Rank.LEAVING if way is Way.JUMP else rank)
                elif way is Way.COMPUTED:
                    raise self.refusal(source, "a jump through a table shares its target; use the blocks")

    def exits(self, snippet: Snippet) -> Iterator[Spot]:
        graph, site = self._sure_graph(), self.site("exit")
        for address in graph.returns:
            yield self.spot(snippet, address, When.BEFORE, Rank.LEAVING, site)
        if graph.tail_jumps and _observes(translate(snippet, site, self.program._names)[0]):
            try:
                yield from list(self._through_tail_jumps(snippet))
                return
            except PatchError as error:
                with suppress(PatchError):
                    yield from list(self._at_callers(snippet, error))
                    return
                if self._uses_result(snippet):
                    raise
                warn(f"{snippet.__name__} runs early, at the jump: {error}")
        yield from (self._at_jump(snippet, jump, site) for jump in graph.tail_jumps)

    def _sure_graph(self) -> Graph:
        if self.graph.doubts:
            address, doubt = next(iter(self.graph.doubts.items()))
            raise self.refusal(
                address, f"its exits are not known, as {doubt}; use the `after` of calls to it"
            )
        return self.graph

    def _uses_result(self, snippet: Snippet) -> bool:
        """It is all that an exit has and an entry has not."""
        try:
            translate(snippet, self.site("entry"), self.program._names)
        except SnippetError:
            return True
        return False

    def _at_jump(self, snippet: Snippet, jump: TailJump, site: Site) -> Spot:
        return self.spot(snippet, jump.source, _WHEN.get(jump.way, When.BEFORE), Rank.LEAVING, site)

    def _through_tail_jumps(self, snippet: Snippet) -> Iterator[Spot]:
        self._refuse_relays_in_go(self.entry)
        arrive, owe, pass_on, pay = self.program._relays.through_tail_jumps(snippet)
        reached, jumped_to = [self], set()
        for code in reached:
            for jump in code._sure_graph().tail_jumps:
                yield code._at_jump(owe if code is self else pass_on, jump, code.site("other"))
                if not (callees := code._callees(jump)):
                    where = "" if code is self else f" in {demangle(code.survey.label(code.entry))}"
                    raise self.refusal(
                        jump.source,
                        f"it ends by a jump{where} to {getattr(jump.callee, 'name', '') or 'other code'}, "
                        "whose return cannot be watched; use the `after` of calls to it",
                    )
                for callee in callees:
                    if callee not in jumped_to and callee != (self.module, self.entry):
                        reached.append(Code(self.program, *callee))
                    jumped_to.add(callee)
        for code in reached:
            yield code.spot(arrive, code.entry, When.ARRIVAL, Rank.RETURNED)
            for address in code.graph.returns if (code.module, code.entry) in jumped_to else ():
                yield code.spot(pay, address, When.BEFORE, Rank.CALLER_EXIT, self.site("exit"))

    def _at_callers(self, snippet: Snippet, otherwise: PatchError) -> Iterator[Spot]:
        """Wherever the jumps lead, they return to where the function would have."""
        self._refuse_relays_in_go(self.entry)
        if (calls := self.program._calls_that_reach(self.module, self.entry)) is None:
            raise otherwise
        forget, owe, pay = self.program._relays.at_callers(snippet)
        yield from (self._at_jump(owe, jump, self.site("other")) for jump in self.graph.tail_jumps)
        for call in calls:
            caller = Code(self.program, self.module, self.survey.owner(call))
            yield caller.spot(forget, call, When.BEFORE, Rank.LEAVING)
            yield from caller.after_call(pay, call, self.site("exit"), Rank.LATE_EXIT)

    def _callees(self, jump: TailJump) -> list[tuple[Module, int]]:
        """All the functions that a jump may lead to; empty if any is out of reach."""
        program, found = self.program, []
        if isinstance(jump.callee, Slot):
            addresses = program._names.bindings(self.module, jump.callee)
        else:
            addresses = [] if jump.callee is None else [jump.callee + self.module.bias]
        for address in addresses:
            if address is None or not (module := program._module_at(address)):
                return []
            entry = address - module.bias
            if program._survey(module).routines.at(entry).start != entry:
                return []
            found.append((module, entry))
        return found


def _observes(code: Iterable[Instruction]) -> bool:
    """Whether a snippet could tell a tail jump from the return that follows it."""
    return any(
        (each.op in ("get", "put") and each.detail not in (RSP, TAG))
        or (
            each.op in ("address", "exit")
            and isinstance(each.detail, int | str)
            and not _BLIND.match(str(each.detail))
        )
        for each in code
    )
