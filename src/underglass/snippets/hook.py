"""The way in for whoever inserts snippets: compile one for a point, then link it at an address."""

from typing import NamedTuple

from underglass.errors import SnippetError
from underglass.ir.passes import optimize
from underglass.snippets._image import IMAGE
from underglass.snippets.compiler.call import visible_registers
from underglass.snippets.compiler.context import StateSymbol, Symbol
from underglass.snippets.compiler.statements import translate
from underglass.snippets.source import Snippet
from underglass.snippets.storage import Failure, Storage
from underglass.snippets.target import Site, Target
from underglass.x86.codegen.hook import MachineCode, generate_hook

# Go promises 800 bytes below a function's frame. The trampoline and the helpers need most of them.
_LARGEST_GO_FRAME = 160
_LARGEST_FRAME = 1024  # with the vector state of a call, still under a page: no guard page is stepped over


class SnippetHook(NamedTuple):
    """One snippet's code. It serves every point with an equal Site, each with a tag of its own."""

    machine_code: MachineCode
    uses_signature: bool  # if not, it also serves sites that differ only in their signature

    @property
    def size(self) -> int:
        return len(self.machine_code.code)

    @property
    def recoveries(self) -> dict[int, int]:
        """By offset: on SIGSEGV or SIGBUS at a key, drop the signal and go on at its value."""
        return self.machine_code.recoveries

    def bind(self, storage: Storage) -> None:
        """Place the state that the hook uses. `link` does too; this is for sizing it beforehand."""
        for _, symbol in self.machine_code.references:
            _locate(symbol, storage, 0)

    def link(self, address: int, storage: Storage, image_address: int) -> bytes:
        """The code to put at `address`, given where IMAGE is. In a process it runs at any address."""
        return self.machine_code.link(address, lambda symbol: _locate(symbol, storage, image_address))


def _locate(symbol: Symbol, storage: Storage, image_address: int) -> int:
    if isinstance(symbol, StateSymbol):
        return storage.place(symbol.state)
    if isinstance(symbol, Failure):
        return storage.place_failure(symbol)
    return image_address + IMAGE.symbols[symbol] if isinstance(symbol, str) else symbol


def compile_hook(snippet: Snippet, site: Site, target: Target) -> SnippetHook:
    """Python variables that the snippet names are read now. Raises SnippetError."""
    if not isinstance(snippet, Snippet):
        name = getattr(snippet, "__name__", repr(snippet))
        raise SnippetError(f"{name} is not a snippet: put @ug.snippet above its `def`")
    code, uses_signature = translate(snippet, site, target)
    live = site.live | visible_registers(site.is_go)
    machine_code = generate_hook(optimize(code), site.skipped, live, relative=not target.is_live)
    largest = _LARGEST_GO_FRAME if site.is_go else _LARGEST_FRAME
    if machine_code.frame_size > largest:
        raise snippet._error(
            snippet._definition,
            f"{snippet.__name__} needs {machine_code.frame_size} bytes of stack, and {largest} are safe: "
            "use fewer variables, or emit fewer values",
        )
    return SnippetHook(machine_code, uses_signature)
