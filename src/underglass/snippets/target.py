"""What the compiler must be told about the program, and about the place where a snippet goes."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple, Protocol

from underglass.runtime.layouts import HOOK_DEPTH
from underglass.snippets.types import Signature, Type
from underglass.x86.codegen.registers import EVERYTHING

SiteKind = Literal["entry", "exit", "before_call", "after_call", "other"]


class TargetFunction(NamedTuple):
    address: int  # of the code: an IFUNC must be resolved
    signature: Signature | None = None
    indirect: bool = False  # the address is that of a slot, such as a GOT entry, that holds the real one


class TargetVariable(NamedTuple):
    address: int
    size: int
    type: Type | None = None
    indirect: bool = False


class Target(Protocol):
    """A process, or a file that is being rewritten. Addresses are run-time or link-time ones, to match."""

    @property
    def is_live(self) -> bool:
        """There is a controller. Without one, code reaches all by distance, and cannot stop or emit."""

    @property
    def recovers_faults(self) -> bool:
        """The controller honours `SnippetHook.recoveries`, so memory is read inline, with no helper."""

    def symbol(self, name: str) -> TargetFunction | TargetVariable | int | None:
        """An integer is the value of an enumerator."""

    def names(self) -> Iterable[str]:
        """What `symbol` knows. Only asked for to suggest a name in an error."""

    def type(self, name: str) -> Type | None:
        """By a name such as "struct node" or "node_t"."""


class Site(NamedTuple):
    """A point. "exit" is at a `ret`; the two kinds for calls lie on either side of a `call` instruction."""

    kind: SiteKind
    signature: Signature | Callable[[], Signature | None] | None = None  # called only if a snippet needs it
    live: int = EVERYTHING
    is_go: bool = False  # Go's registers, and a small stack
    skipped: int = HOOK_DEPTH  # how far the trampoline lowers rsp before it pushes the tag
