"""A block of the program, as a tool sees it while it is translated."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from underglass.engine.probes import Helper, Probe, just_call
from underglass.errors import ToolError
from underglass.symbols.module import ModuleFile
from underglass.x86.accesses import Access, accesses
from underglass.x86.translate import discovery as kinds
from underglass.x86.translate.discovery import Special
from underglass.x86.translate.probing import Attached
from underglass.x86.translate.translations import Translations

if TYPE_CHECKING:
    from underglass.x86.dataflow import Flow

Input = Access | int | Literal["taken", "target"] | None

_KINDS = {
    kinds.BRANCH: "branch",
    kinds.COUNTED: "branch",
    kinds.JUMP: "jump",
    kinds.ABORT: "jump",
    kinds.JUMP_THROUGH: "indirect jump",
    kinds.CALL: "call",
    kinds.CALL_THROUGH: "indirect call",
    kinds.RETURN: "return",
    kinds.SYSTEM_CALL: "system call",
    kinds.REQUEST: "request",
    kinds.REPEATED: "repeated",
}
_DIRECT = ("branch", "jump", "call")
_NO_ACCESS = (kinds.BRANCH, kinds.JUMP, kinds.REQUEST, kinds.INVALID, kinds.UNSUPPORTED)
_ANY_CALL = b"\xe8\0\0\0\0"
_LARGEST_DATA = 0xFF00


class GuestInstruction:
    """`code` is its bytes. `address` is its link address, or in code that may change its runtime address.

    `kind` is "plain", "branch" (conditional), "jump", "indirect jump", "call", "indirect call", "return",
    "system call", "request" or "repeated". All but the first end a block.
    """

    __slots__ = ("_after", "_before", "_special", "_whole", "address", "code", "kind")

    def __init__(self, address: int, code: bytes, special: Special | None) -> None:
        self.address = address
        self.code = code
        self.kind = _KINDS.get(special[0], "plain") if special else "plain"
        self._special = special
        self._before: Sequence[Attached] = ()
        self._after: Sequence[Attached] = ()
        self._whole = False

    @property
    def target(self) -> int | None:
        """Where a direct branch, jump or call leads, in the same terms as `address`."""
        return self._special[1] if self._special and self.kind in _DIRECT else None

    @property
    def accesses(self) -> tuple[Access, ...]:
        """Each read and write of memory. For a repeated instruction, those of one step."""
        if self._special:
            if self._special[0] in _NO_ACCESS:
                return ()
            if self._special[0] == kinds.CALL:
                return accesses(_ANY_CALL)
        return accesses(self.code)

    @property
    def flows(self) -> "tuple[Flow, ...]":
        """Which bytes of registers and memory reach which others."""
        from underglass.x86.dataflow import flows

        return flows(_ANY_CALL if self.kind == "call" else self.code)

    def before(
        self, probe: Probe | Helper, input: Input = None, counters: int | None = None, data: bytes = b""
    ) -> None:
        """Run a probe, or call a helper as `ProbeCode.call` does, after those that are attached already.

        `input` is one of `accesses`, for its address; an address like `address`, for the runtime address;
        "taken", for whether a branch is; or "target", for where control is about to go.
        `counters` is from `GuestBlock.counters`. A helper finds them, and `data`, in its site.
        """
        if type(input) is str and (self.kind != "branch" if input == "taken" else self.kind not in _JUMPING):
            raise ToolError(
                f'an instruction of the kind "{self.kind}" has no "{input}"; test its `kind` first'
            )
        self._before = (*self._before, _attached(probe, input, counters, data))

    def after(
        self, probe: Probe | Helper, input: int | None = None, counters: int | None = None, data: bytes = b""
    ) -> None:
        """The same, once a plain or repeated instruction has run. The probe cannot switch."""
        if self.kind not in ("plain", "repeated") or not isinstance(input, int | None):
            raise ToolError("only `before` can watch a transfer of control, or take an access; use that")
        self._after = (*self._after, _attached(probe, input, counters, data))

    def run_whole(self) -> None:
        """Run a repeated instruction at full speed, with its probes once and not at each step."""
        self._whole = True

    def __repr__(self) -> str:
        return f"<GuestInstruction {self.address:#x} {self.code.hex()}>"


_JUMPING = (*_DIRECT, "indirect jump", "indirect call", "return")


def _attached(probe: Probe | Helper, input: Input, counters: int | None, data: bytes) -> Attached:
    if len(data) > _LARGEST_DATA:
        raise ToolError(f"{len(data):,} bytes of data are too many for one site; keep to {_LARGEST_DATA:,}")
    return probe if type(probe) is Probe else just_call(probe), input, counters, data


class GuestBlock:
    """Instructions that run one after another. Blocks may overlap, and some are translated that never run.

    `variant` is 0, unless a probe has switched to another.
    """

    __slots__ = ("_bias", "_file", "_first", "_translations", "instructions", "variant")

    def __init__(
        self,
        instructions: list[GuestInstruction],
        variant: int,
        translations: Translations,
        file: ModuleFile | None,
        bias: int,
    ) -> None:
        self.instructions = instructions
        self.variant = variant
        self._translations, self._file, self._bias = translations, file, bias
        self._first: Sequence[Attached] = ()

    @property
    def address(self) -> int:
        return self.instructions[0].address

    @property
    def link_address(self) -> int:
        """In its module, if it has one."""
        return self.instructions[0].address - self._bias

    @property
    def module(self) -> ModuleFile | None:
        """The program or library, with its `name` and `path`. None for generated code."""
        return self._file

    @property
    def names(self) -> list[str]:
        """The symbols, as the module has them, of a function that starts with this block."""
        return (
            [symbol.name for symbol in self._file.functions.get(self.link_address, ())] if self._file else []
        )

    def before(
        self, probe: Probe | Helper, input: int | None = None, counters: int | None = None, data: bytes = b""
    ) -> None:
        """As `GuestInstruction.before`, ahead of all the instructions' probes."""
        self._first = (*self._first, _attached(probe, input, counters, data))

    def counters(self, count: int = 1, label: object = None) -> int:
        """New counters, which `GuestProcess.counts` gives back with the block's address and the label.

        Adding 8 to the result passes over one. A label is made of numbers, strings, bytes and tuples.
        """
        translations = self._translations
        offset = translations.counter_bytes
        translations.counter_bytes += 8 * count
        translations.labels.append((offset, count, self.instructions[0].address, label))
        return offset
