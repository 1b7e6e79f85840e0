"""A function, and the points in it."""

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from underglass.api.points import Point, Spot
from underglass.patch import patcher
from underglass.patch.patcher import When
from underglass.snippets.source import Snippet
from underglass.snippets.target import Site
from underglass.snippets.types import Signature
from underglass.symbols.demangle import demangle
from underglass.symbols.module import Module
from underglass.x86.flow import Flow

if TYPE_CHECKING:
    from underglass.api.program import Program


class Function:
    """`address` is where it is entered: in the process, or as the file was linked."""

    def __init__(self, program: "Program", module: Module, address: int, symbol: str) -> None:
        self._program = program
        self._module = module
        self._catalog = program._names.catalog(module)
        self.address = address
        self.symbol = symbol

    @property
    def name(self) -> str:
        """Demangled."""
        return demangle(self.symbol)

    def __repr__(self) -> str:
        return f"<Function {self.name} at {self.address:#x} in {self._module.name}>"

    @cached_property
    def _signature(self) -> Signature | None:
        return self._catalog.signature(self.address - self._module.bias)

    def _spot(self, snippet: Snippet, address: int, when: When, site: Site) -> Spot:
        site = site._replace(signature=lambda: self._signature, is_go=self._catalog.is_go(address))
        return Spot(self._module, patcher.Point(address + self._module.bias, when), site, snippet)

    @property
    def entry(self) -> Point:
        """Once for each call."""

        def spots(snippet: Snippet) -> Iterator[Spot]:
            yield self._spot(snippet, self.address - self._module.bias, When.ARRIVAL, Site("entry"))

        return Point(self._program, f"entry of {self.name}", spots)

    @property
    def exit(self) -> Point:
        """At each `ret`."""

        def spots(snippet: Snippet) -> Iterator[Spot]:
            routine = self._program._routines(self._module.file).at(self.address - self._module.bias)
            for address, flow in zip(routine.starts, routine.flows, strict=False):
                if flow == Flow.RETURN:
                    yield self._spot(snippet, address, When.BEFORE, Site("exit"))

        return Point(self._program, f"exit of {self.name}", spots)
