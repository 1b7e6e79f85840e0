"""Puts state where one target can reach it, and takes it back."""

from collections.abc import Callable
from typing import Any, NamedTuple

from underglass.errors import SnippetError
from underglass.snippets.source import Snippet
from underglass.snippets.state import Array, Counter, HashMap, Histogram, State, Tally, Variable

_KINDS: dict[str, Callable[..., State]] = {
    kind.__name__: kind for kind in (Counter, Variable, Array, Histogram, HashMap)
}


class Failure(NamedTuple):
    """One way for a snippet to be abandoned. Each target has a count of it."""

    snippet: Snippet
    description: str  # "file:line: reason"


class Placement(NamedTuple):
    """Enough to read an object back in another run of Python. It can travel as JSON."""

    name: str
    kind: str
    options: tuple[Any, ...]
    address: int
    size: int

    def restore(self, data: bytes) -> State:
        """A new object that holds `size` saved bytes."""
        state = _KINDS[self.kind](*self.options, name=self.name)
        state._memory[:] = data
        return state


class Storage:
    """`allocate(size)` gives `size` writable bytes and their address in the target.

    Sizes are multiples of state.ALIGNMENT, and addresses must be too. With `lanes`, the bytes must be zeros.
    """

    def __init__(self, allocate: Callable[[int], tuple[memoryview, int]], lanes: int = 1) -> None:
        self._lanes = lanes
        self._allocate = allocate
        self._placed: dict[int, tuple[State, int]] = {}  # by identity: a HashMap compares by content
        self._failures: dict[Failure, Counter] = {}

    def place(self, state: State) -> int:
        """The object's address. Its contents move there the first time."""
        if id(state) not in self._placed:
            if state._owner is not None:
                raise SnippetError(
                    f"the {type(state).__name__} `{state.name}` is in use by another process or file: "
                    "wait for that one or detach from it first, or make a separate object for each"
                )
            more = state._stride * (self._lanes - 1 if isinstance(state, Tally) else 0)
            memory, address = self._allocate(state._stride + more)
            memory[: state._size] = state._memory
            state._use(memory[: state._size + more])
            state._owner = self
            self._placed[id(state)] = state, address
        return self._placed[id(state)][1]

    def place_failure(self, failure: Failure) -> int:
        if failure not in self._failures:
            self._failures[failure] = counter = Counter(name=f"abandoned at {failure.description}")
            failure.snippet._failures.append((failure.description, counter))
        return self.place(self._failures[failure])

    def abandoned(self) -> list[tuple[str, int]]:
        """Each place and reason for which a snippet was abandoned in this target, and how often."""
        return [
            (failure.description, count.value) for failure, count in self._failures.items() if count.value
        ]

    def placements(self) -> list[Placement]:
        return [
            Placement(state.name, type(state).__name__, state._options, address, state._size)
            for state, address in self._placed.values()
        ]

    def release(self) -> None:
        """Move every object back to private memory, with its contents. No view of the buffers is kept."""
        for state, _ in self._placed.values():
            state._use(memoryview(state._contents()))
            state._owner = None
        self._placed.clear()
