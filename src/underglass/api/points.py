"""Points, where snippets go, and the patches that hold them there."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from underglass.api.spots import Spot
from underglass.snippets.source import Snippet

if TYPE_CHECKING:
    from underglass.api.program import Program


class Point:
    """A moment in a program's run, such as a function's exit. It may stand for several instructions."""

    def __init__(
        self, program: "Program", description: str, spots: Callable[[Snippet], Iterable[Spot]]
    ) -> None:
        self._program = program
        self._description = description
        self._spots = spots

    def insert(self, snippet: Snippet, *, tag: int = 0, first: bool = False) -> "Patch":
        """Run a snippet here, after those that are here already, or with `first` before them.

        The snippet reads `tag`, a signed 32-bit number, as `call.tag`. Raises SnippetError or PatchError,
        and then nothing has changed.
        """
        return self._program._insert(snippet, [(self, tag)], first)

    def __repr__(self) -> str:
        return f"<Point {self._description}>"


class Patch:
    """One insertion of a snippet."""

    def __init__(self, program: "Program", description: str) -> None:
        self._program = program
        self._description = description

    def remove(self) -> None:
        """Take the snippet out, and leave others at its points. Doing so again has no effect."""
        self._program._remove(self)

    def __repr__(self) -> str:
        return f"<Patch {self._description}>"
