"""Snippets that let another run only on one of several paths to an instruction.

A hook on that path leaves a mark, under the stack pointer, and a hook at the instruction looks for it.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

from underglass.snippets import intrinsics as ug
from underglass.snippets.source import Snippet, snippet
from underglass.snippets.state import HashMap

_SCATTER = 0x9E3779B97F4A7C15  # odd, so distinct numbers stay distinct
_RETURN_ADDRESS_SIZE = 8


class Relays:
    """One for each program. With `by_thread`, marks are told apart in forks that share them."""

    def __init__(self, by_thread: bool) -> None:
        self._by_thread = by_thread
        self._serials = count(1)
        self.state: list[HashMap] = []  # empty until a relay is made

    @property
    def _marks(self) -> Any:
        self.state = self.state or [HashMap(name="marks")]
        return self.state[0]

    def _parts(self, inner: Snippet) -> tuple[Snippet, Snippet, Callable[[Callable[..., None]], Snippet]]:
        """A key of its own, `inner` as one that takes the call, and a decorator that makes a relay."""
        serial, by_thread = next(self._serials) << 32, self._by_thread

        @snippet
        def key(call: Any) -> Any:
            return call.stack_pointer + (serial + (ug.thread_id() if by_thread else 0)) * _SCATTER

        @snippet
        def with_call(call: Any) -> None:
            inner(call)

        @snippet
        def without_call(call: Any) -> None:
            inner()

        def relay(function: Callable[..., None]) -> Snippet:
            made = snippet(function)
            made.__name__, made._failures = inner.__name__, inner._failures
            return made

        return key, with_call if inner._takes_call else without_call, relay

    def around_call(self, inner: Snippet) -> tuple[Snippet, Snippet, Snippet]:
        """For before a call, for the other ways to the next instruction, and for that instruction."""
        marks, (key, run, relay) = self._marks, self._parts(inner)

        @relay
        def before(call: Any) -> None:
            marks[key(call)] = 1

        @relay
        def elsewhere(call: Any) -> None:
            marks.pop(key(call), 0)  # the call may have thrown

        @relay
        def after(call: Any) -> None:
            if marks.pop(key(call), 0):
                run(call)

        return before, elsewhere, after

    def through_tail_jumps(self, inner: Snippet) -> tuple[Snippet, Snippet, Snippet, Snippet]:
        """For the entries of a function and of all it may jump to, its own jumps, theirs, and all returns.

        A mark is twice the number of exits that are due, plus 1 during a jump. An entry without that 1 is
        a new call, so it drops what an exception or a longjmp left behind.
        """
        marks, (key, run, relay) = self._marks, self._parts(inner)

        @relay
        def arrive(call: Any) -> None:
            mark = marks.pop(key(call), 0)
            if mark & 1:
                marks[key(call)] = mark - 1

        @relay
        def owe(call: Any) -> None:
            marks[key(call)] += 3

        @relay
        def pass_on(call: Any) -> None:
            if key(call) in marks:
                marks[key(call)] += 1

        @relay
        def pay(call: Any) -> None:
            for _ in range(marks.pop(key(call), 0) // 2):
                run(call)

        return arrive, owe, pass_on, pay

    def at_callers(self, inner: Snippet) -> tuple[Snippet, Snippet, Snippet]:
        """For before each call that can lead to a function, for its tail jumps, and for after those calls."""
        marks, (key, run, relay) = self._marks, self._parts(inner)

        @relay
        def forget(call: Any) -> None:
            marks.pop(key(call), 0)  # an earlier call may have thrown

        @relay
        def owe(call: Any) -> None:
            marks[key(call) + _RETURN_ADDRESS_SIZE] += 1

        @relay
        def pay(call: Any) -> None:
            for _ in range(marks.pop(key(call), 0)):
                run(call)

        return forget, owe, pay
