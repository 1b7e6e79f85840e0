"""A function and its parts, each with its points.

Addresses are those in the process, or for a Binary those that the file was linked at.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from underglass.api.points import Point
from underglass.api.spots import Code, Rank, Spot
from underglass.elf.relocations import Slot
from underglass.patch.graph import Edge
from underglass.patch.loops import Cycle, cycles
from underglass.patch.patcher import When
from underglass.snippets.source import Snippet
from underglass.snippets.types import Signature
from underglass.symbols.demangle import demangle
from underglass.symbols.ifunc import slot_names
from underglass.x86.flow import CALLS


class _Part:
    def __init__(self, code: Code, link_address: int) -> None:
        self._code = code
        self._link_address = link_address
        self.address = link_address + code.module.bias

    def __repr__(self) -> str:
        return f"<{type(self).__name__} at {self.address:#x} in {self._code.module.name}>"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, type(self))
            and self._code.module == other._code.module
            and self.address == other.address
        )

    def __hash__(self) -> int:
        return hash(self.address)

    def _point(self, name: str, spots: Callable[[Snippet], Iterable[Spot]]) -> Point:
        return Point(self._code.program, f"{name} of {repr(self)[1:-1]}", spots)

    def _plain_point(self, name: str, when: When, rank: Rank) -> Point:
        return self._point(name, lambda snippet: [self._code.spot(snippet, self._link_address, when, rank)])


class Instruction(_Part):
    """One machine instruction. `str` gives it in Intel syntax, with the addresses of its file."""

    def __init__(self, code: Code, link_address: int) -> None:
        super().__init__(code, link_address)
        self._routine = code.survey.routines.at(link_address)
        if (index := self._routine.index(link_address)) is None:
            raise code.refusal(link_address, "no instruction starts there; pick one of function.instructions")
        self._index = index

    @property
    def size(self) -> int:
        return len(self._routine.bytes_of(self._index))

    def __str__(self) -> str:
        return str(self._routine.decode(self._index))

    @property
    def before(self) -> Point:
        return self._plain_point("before", When.BEFORE, Rank.INSTRUCTION)

    @property
    def after(self) -> Point:
        """When it has led straight on to the next one. A jump or a return has no such point."""
        if self._routine.flows[self._index] in CALLS:
            return CallSite(self._code, self._link_address).after
        return self._plain_point("after", When.AFTER, Rank.RETURNED)


class CallSite(_Part):
    """A call instruction. A tail jump is not one."""

    @cached_property
    def _target(self) -> int | Slot | None:
        routine = self._code.survey.routines.at(self._link_address)
        return self._code.survey.callee(routine, routine.index(self._link_address) or 0)

    @property
    def callee(self) -> str | None:
        """The demangled name of what is called, here or in a library. None for a call through a pointer."""
        if isinstance(self._target, Slot):
            return demangle(slot_names(self._code.module.file, self._target)[0])
        if self._target is None:
            return None
        return demangle(self._code.survey.label(self._target))

    def _signature(self) -> Signature | None:
        if isinstance(self._target, Slot):
            return self._code.catalog.declared_signature(self._target.name)
        return None if self._target is None else self._code.catalog.signature(self._target)

    @property
    def before(self) -> Point:
        """`call.args` are the callee's."""
        code, site = self._code, self._code.site("before_call")._replace(signature=self._signature)
        return self._point(
            "before",
            lambda snippet: [code.spot(snippet, self._link_address, When.BEFORE, Rank.LEAVING, site)],
        )

    @property
    def after(self) -> Point:
        """When the call returns. `call.result` is the callee's."""
        code, site = self._code, self._code.site("after_call")._replace(signature=self._signature)
        return self._point(
            "after", lambda snippet: code.after_call(snippet, self._link_address, site, Rank.RETURNED)
        )


class Block(_Part):
    """A basic block: it is entered only at its start, and only its end branches. It may hold calls."""

    def __init__(self, function: "Function", link_address: int) -> None:
        super().__init__(function._code, link_address)
        self.function = function
        self._starts = self._code.graph.blocks[link_address]

    @property
    def size(self) -> int:
        return self._code.graph.end(self._starts[-1]) - self._link_address

    @property
    def instructions(self) -> list[Instruction]:
        return [Instruction(self._code, address) for address in self._starts]

    @property
    def successors(self) -> list["Block"]:
        """With the cases of a switch, and where exceptions from its calls land."""
        return [self.function._blocks[start] for start in self.function._successors[self._link_address]]

    @property
    def predecessors(self) -> list["Block"]:
        edges, function = self._code.graph.edges_to[self._link_address], self.function
        return [function._blocks[start] for start in sorted({function._block_of[it.source] for it in edges})]

    @property
    def entry(self) -> Point:
        return self._plain_point("entry", When.BEFORE, Rank.BLOCK)


class Loop(_Part):
    """A cycle in the machine code. `address` is that of its first header, and `depth` is 1 if outermost."""

    def __init__(self, function: "Function", cycle: Cycle) -> None:
        super().__init__(function._code, cycle.headers[0])
        self.function = function
        self.depth = cycle.depth
        self._cycle = cycle

    @property
    def blocks(self) -> list[Block]:
        """With those of the loops inside it."""
        return [self.function._blocks[start] for start in sorted(self._cycle.nodes)]

    def _holds(self, instruction: int) -> bool:
        return self.function._block_of[instruction] in self._cycle.nodes

    @property
    def entry(self) -> Point:
        """On the way in from outside."""

        def spots(snippet: Snippet) -> Iterator[Spot]:
            code, headers = self._code, self._cycle.headers
            if code.entry in headers:
                yield code.spot(snippet, code.entry, When.ARRIVAL, Rank.LOOP_ENTRY)
            edges = (edge for header in headers for edge in code.graph.edges_to[header])
            yield from code.along(
                snippet, (it for it in edges if not self._holds(it.source)), Rank.LOOP_ENTRY
            )

        return self._point("entry", spots)

    @property
    def iteration(self) -> Point:
        """At the start of a header: a block through which the loop is entered."""
        code, headers = self._code, self._cycle.headers
        return self._point(
            "iteration",
            lambda snippet: [code.spot(snippet, it, When.BEFORE, Rank.ITERATION) for it in headers],
        )

    @property
    def exit(self) -> Point:
        """On the way out by a branch. A longjmp is not seen, and an exception may not be."""
        graph = self._code.graph
        edges = [edge for start in graph.blocks.keys() - self._cycle.nodes for edge in graph.edges_to[start]]
        edges += [Edge(jump.source, 0, jump.way) for jump in graph.tail_jumps]
        leaving = sorted((edge for edge in edges if self._holds(edge.source)), key=lambda edge: edge.source)
        return self._point("exit", lambda snippet: self._code.along(snippet, leaving, Rank.LOOP_EXIT))


class Function(_Part):
    """`symbol` is its name in the file, or `sub_` and its link address in a stripped one."""

    def __init__(self, code: Code, symbol: str) -> None:
        super().__init__(code, code.entry)
        self._module = code.module
        self.symbol = symbol

    @property
    def name(self) -> str:
        """Demangled."""
        return demangle(self.symbol)

    @property
    def module(self) -> str:
        """The name of the program or library that holds it."""
        return self._module.name

    def __repr__(self) -> str:
        return f"<Function {self.name} at {self.address:#x} in {self.module}>"

    @property
    def _signature(self) -> Signature | None:
        return self._code.signature

    @property
    def entry(self) -> Point:
        """Once for each call, with `call.args`."""
        code = self._code
        return self._point(
            "entry",
            lambda snippet: [code.spot(snippet, code.entry, When.ARRIVAL, Rank.RETURNED, code.site("entry"))],
        )

    @property
    def exit(self) -> Point:
        """Once for each call that ends normally, with `call.result`.

        Where the function ends by jumping to another, the snippet waits for that one to return, unless it
        only updates state. If it cannot wait, `insert` warns, or raises PatchError if it uses the result.
        """
        return self._point("exit", self._code.exits)

    @property
    def calls(self) -> list[CallSite]:
        return [CallSite(self._code, address) for address in sorted(self._code.graph.calls)]

    @property
    def blocks(self) -> list[Block]:
        """The entry first, then by address. Those that the compiler moved to a cold part are among them."""
        return list(self._blocks.values())

    @property
    def instructions(self) -> list[Instruction]:
        return [instruction for block in self.blocks for instruction in block.instructions]

    @cached_property
    def loops(self) -> list[Loop]:
        """Each comes before those inside it."""
        return [Loop(self, cycle) for cycle in cycles(self._successors, self._link_address)]

    @cached_property
    def _blocks(self) -> dict[int, Block]:
        return {start: Block(self, start) for start in self._code.graph.blocks}

    @cached_property
    def _block_of(self) -> dict[int, int]:
        return {address: start for start, block in self._code.graph.blocks.items() for address in block}

    @cached_property
    def _successors(self) -> dict[int, list[int]]:
        graph = self._code.graph
        found: dict[int, set[int]] = {start: set() for start in graph.blocks}
        for start in graph.blocks:
            for edge in graph.edges_to[start]:
                found[self._block_of[edge.source]].add(start)
        return {start: sorted(targets) for start, targets in found.items()}
