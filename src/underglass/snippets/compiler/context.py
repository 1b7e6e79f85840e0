"""The code being built for one hook, with the ways to call helpers, to touch memory and to give up."""

from collections.abc import Iterable
from typing import NamedTuple

from underglass.ir.code import Buffer, Builder, Operand, Temp
from underglass.ir.operations import WORD, Width
from underglass.runtime.layouts import PAGE_CACHE_SIZE, PAGE_SIZE, Process
from underglass.snippets import layouts
from underglass.snippets.source import Snippet
from underglass.snippets.state import State
from underglass.snippets.storage import Failure
from underglass.snippets.target import Site, Target
from underglass.snippets.types import Signature

VDSO_CLOCK = "__vdso_clock_gettime"
_REASONS = {
    layouts.BAD_ADDRESS: "bad address",
    layouts.NO_CONTROLLER: "no controller takes this thread's events",
    layouts.TOO_LARGE: "the event is too large",
    layouts.NO_KEY: "no such key",
    layouts.MAP_FULL: "the HashMap is full",
    layouts.MAP_BUSY: "the HashMap stayed locked",
    layouts.TOO_MANY_CALLERS: "too many threads are in calls from snippets",
}


class Refusal(Exception):
    """The snippet cannot be compiled. The compiler adds the file and the line."""


class StateSymbol:
    """Stands for an object's address. It goes by identity, which a HashMap itself does not."""

    __slots__ = ("state",)

    def __init__(self, state: State) -> None:
        self.state = state

    def __repr__(self) -> str:
        return self.state.name


# The name of a helper, an address in the target, or something in storage.
Symbol = str | int | StateSymbol | Failure


class Address(NamedTuple):
    base: Operand
    offset: int = 0
    trusted: bool = False  # sure to be readable


def suggest(name: str, names: Iterable[str], otherwise: str) -> str:
    from difflib import get_close_matches

    near = get_close_matches(name, set(names), n=3)
    return f"did you mean {' or '.join(near)}?" if near else otherwise


class Context(Builder):
    def __init__(self, snippet: Snippet, site: Site, target: Target) -> None:
        super().__init__()
        self.snippet = snippet
        self.site = site
        self.target = target
        self.where = ""  # the file and line being compiled
        self.end = self.label()
        self.stopping = self.temp()
        self._maybe_nested, self._start = self.label(), self.label()
        self.has_lanes = target.is_live
        self.can_stop = self._can_be_nested = False
        self.uses_signature = False
        self.word = Buffer(8)  # for a helper's second result
        self.foreign_call = Buffer(layouts.ForeignCall.SIZE)
        self._failures: dict[str, int] = {}

    def signature(self) -> Signature | None:
        """Of the function at the site. Go's types are not used, since its convention is another."""
        self.uses_signature = True
        known = None if self.site.is_go else self.site.signature
        return known() if callable(known) else known

    def probe_input(self) -> Operand:
        raise Refusal("only a snippet that a ug.Tool attaches has an input: use call.tag")

    def instruction_address(self) -> Operand:
        raise Refusal("only a snippet that a ug.Tool attaches knows its address: use call.tag")

    def stop(self) -> None:
        self.can_stop = True
        self.assign(self.stopping, 1)

    def symbol(self, symbol: Symbol) -> Operand:
        return self.value("address", detail=symbol)

    def helper(self, name: str, *arguments: Operand, fails: tuple[int, ...] = ()) -> Operand:
        """Call a function of helpers.c or table.c. The results in `fails` abandon the snippet."""
        result = self.value("call", self.symbol(f"ug_snippet_{name}"), *arguments)
        for status in fails:
            self.abandon_if(result, "eq", status, _REASONS[status])
        return result

    def failure(self, reason: str) -> int:
        """The label at which the snippet is abandoned and counted."""
        description = f"{self.where}: {reason}"
        if description not in self._failures:
            self._failures[description] = self.label()
        return self._failures[description]

    def abandon_if(self, a: Operand, condition: str, b: Operand, reason: str) -> None:
        self.branch(a, condition, b, self.failure(reason))

    def select(self, a: Operand, condition: str, b: Operand, then: Operand, otherwise: Operand) -> Temp:
        result, done = self.copy(then), self.label()
        self.branch(a, condition, b, done)
        self.assign(result, otherwise)
        self.place(done)
        return result

    def absolute(self, address: Address) -> Operand:
        return self.value("add", address.base, address.offset)

    def read(self, address: Address, width: Width) -> Operand:
        if address.trusted:
            return self.value("load", address.base, address.offset, detail=width)
        at = self.absolute(address)
        result, slow, done = self.temp(), self.label(), self.label()
        if self.target.recovers_faults:
            self._require_known_page(at, width.size, slow)
            self.assign(result, self.value("load", at, 0, detail=width, label=slow))
            self.jump(done)
        self.place(slow)
        self.helper(
            "read", self.value("buffer", detail=self.word), at, width.size, fails=(layouts.BAD_ADDRESS,)
        )
        self.assign(result, self.value("load", self.value("buffer", detail=self.word), 0, detail=width))
        self.place(done)
        return result

    def write(self, address: Address, width: Width, operand: Operand) -> None:
        at = self.absolute(address)
        recovers = self.target.recovers_faults
        self.helper("can_write", at, width.size, int(recovers), fails=(layouts.BAD_ADDRESS,))
        label = self.failure(_REASONS[layouts.BAD_ADDRESS]) if recovers else 0
        self.do("store", at, 0, operand, detail=width, label=label)

    def _require_known_page(self, at: Operand, size: int, otherwise: int) -> None:
        """The fast path of ug_readable. A fault is costly, and fatal once the controller has gone."""
        distance = self.value("load", self.symbol("ug_process_distance"), 0, detail=WORD)
        process = self.value("add", self.symbol("ug_own_process"), distance)
        self.branch(self.value("load", process, Process.offset("threads"), detail=WORD), "eq", 0, otherwise)
        # The first byte picks the entry and the last is compared, so a read across two pages never matches.
        entry = self.value(
            "and", self.value("shr", at, PAGE_SIZE.bit_length() - 4), 8 * (PAGE_CACHE_SIZE - 1)
        )
        known = self.value("load", self.value("add", process, entry), Process.offset("readable"), detail=WORD)
        self.branch(self.value("or", self.value("add", at, size - 1), PAGE_SIZE - 1), "ne", known, otherwise)

    def skip_if_nested(self) -> None:
        """Leave at once if this thread is inside a call that a snippet made."""
        self._can_be_nested = True
        callers = self.value("load", self.symbol("ug_snippet_callers"), 0, detail=WORD)
        self.branch(callers, "ne", 0, self._maybe_nested)
        self.place(self._start)
        self.assign(self.stopping, 0)

    def finish(self) -> None:
        """What is rare follows the first exit, so that the usual path takes few branches."""
        stop, leave = self.label(), self.label()
        self.place(self.end)
        if self.can_stop:
            self.branch(self.stopping, "ne", 0, stop)
        self.place(leave)
        self.do("exit")
        if self._can_be_nested:
            self.place(self._maybe_nested)
            self.branch(self.helper("is_nested"), "eq", 0, self._start)
            self.jump(leave)
        for description, label in self._failures.items():
            self.place(label)
            self.do("atomic_add", self.symbol(Failure(self.snippet, description)), 0, 1)
            self.jump(self.end)
        if self.can_stop:
            self.place(stop)
            self.do("exit", detail="ug_snippet_stop")
