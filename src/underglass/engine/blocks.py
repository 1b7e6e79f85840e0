"""A block of the program, as a tool sees it while it is translated."""

from collections.abc import Callable, Sequence
from types import MethodType
from typing import TYPE_CHECKING, Literal, NamedTuple

from underglass.engine.probes import Helper, Probe, just_call
from underglass.errors import ToolError
from underglass.symbols.module import ModuleFile
from underglass.x86.accesses import Access, accesses
from underglass.x86.translate import discovery as kinds
from underglass.x86.translate.discovery import Special
from underglass.x86.translate.probing import Attached
from underglass.x86.translate.translations import Translations

if TYPE_CHECKING:
    from underglass.engine.snippets import Snippets
    from underglass.snippets.source import Snippet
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
_POINTS = {"return": "exit", "call": "before_call", "indirect call": "before_call"}  # for snippets
_DIRECT = ("branch", "jump", "call")
_NO_ACCESS = (kinds.BRANCH, kinds.JUMP, kinds.REQUEST, kinds.INVALID, kinds.UNSUPPORTED)
_ANY_CALL = b"\xe8\0\0\0\0"
_NOT_RUN, _DOES_NOTHING = (kinds.REQUEST, kinds.INVALID, kinds.UNSUPPORTED), b"\x90"
_LARGEST_DATA = 0xFF00


class Origin(NamedTuple):
    """What the instructions of one request share."""

    file: ModuleFile | None
    bias: int  # an instruction's address less its link address
    has_shadow: bool
    snippets: Callable[[], "Snippets"]


class GuestInstruction:
    """`code` is its bytes. `address` is its link address, or in code that may change its runtime address.

    `kind` is "plain", "branch" (conditional), "jump", "indirect jump", "call", "indirect call", "return",
    "system call", "request" or "repeated". All but the first end a block.
    """

    __slots__ = ("_after", "_before", "_origin", "_special", "_whole", "address", "code", "kind")

    def __init__(self, address: int, code: bytes, special: Special | None, origin: Origin) -> None:
        self.address = address
        self.code = code
        self.kind = _KINDS.get(special[0], "plain") if special else "plain"
        self._special = special
        self._origin = origin
        self._before: Sequence[Attached] = ()
        self._after: Sequence[Attached] = ()
        self._whole = False

    @property
    def target(self) -> int | None:
        """Where a direct branch, jump or call leads, in the same terms as `address`."""
        return self._special[1] if self._special and self.kind in _DIRECT else None

    @property
    def form(self) -> bytes:
        """`code` with zero for any distance from itself. Use it to remember what holds wherever it lies."""
        code, special = self.code, self._special
        if special and (at := special[2]):
            return code[:at] + bytes(4) + code[at + 4 :]
        if self.kind in _DIRECT:
            return code[:-4] + bytes(4) if len(code) >= 5 else code[:-1] + b"\0"
        return _DOES_NOTHING if special and special[0] in _NOT_RUN else code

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

    @property
    def simple_flows(self) -> "tuple[Flow, ...]":
        """The same for a tool that follows whole bytes: only CONSTANT, COPY, ALL and the three decisions."""
        from underglass.x86.dataflow import simple_flows

        return simple_flows(_ANY_CALL if self.kind == "call" else self.code)

    @property
    def stack_move(self) -> int | Literal["computed"]:
        """What it adds to the stack pointer. A move that is "computed" may be a switch to another stack."""
        from underglass.x86.stack import stack_move

        return stack_move(_ANY_CALL if self.kind == "call" else self.code)

    def describe(self, access: Access) -> bytes:
        """One of `accesses` as a `struct ug_access`, to be the data of a helper that calls `ug_lanes`."""
        from underglass.engine.shadows import describe

        return describe(access, self.accesses.index(access))

    def before(
        self,
        probe: "Probe | Helper | Snippet",
        input: Input = None,
        counters: int | None = None,
        data: bytes = b"",
        *,
        tag: int = 0,
    ) -> None:
        """Run a probe or a snippet, or call a helper as `ProbeCode.call` does, after those attached so far.

        `input` is one of `accesses`, for its address; an address like `address`, for the runtime address;
        "taken", for whether a branch is; or "target", for where control is about to go.
        `counters` is from `GuestBlock.counters`. A helper finds them, and `data`, in its site.
        A snippet finds `call.input` and `call.tag`.
        """
        if type(input) is str and (self.kind != "branch" if input == "taken" else self.kind not in _JUMPING):
            raise ToolError(
                f'an instruction of the kind "{self.kind}" has no "{input}"; test its `kind` first'
            )
        self._before = (*self._before, self._attached(probe, input, counters, data, tag, True))

    def after(
        self,
        probe: "Probe | Helper | Snippet",
        input: int | None = None,
        counters: int | None = None,
        data: bytes = b"",
        *,
        tag: int = 0,
    ) -> None:
        """The same, once a plain or repeated instruction has run. The probe cannot switch."""
        if self.kind not in ("plain", "repeated") or not isinstance(input, int | None):
            raise ToolError("only `before` can watch a transfer of control, or take an access; use that")
        self._after = (*self._after, self._attached(probe, input, counters, data, tag, False))

    def with_shadows(self, *probes: Probe) -> None:
        """Run probes before it, which may use `load_shadow` and `store_shadow` on any Place of its flows.

        Of a masked or gathered access only the active lanes count, and the rest read as zero. Of the state
        that xsave keeps, only the x87 registers and the low 16 bytes of the first 16 vectors do.
        """
        from underglass.engine.shadows import transfer

        if not self._origin.has_shadow:
            raise ToolError("with_shadows needs shadow memory; set Tool.shadow")

        def move(number: int, access: Access, inward: bool) -> None:
            mover, data = transfer(access, number, inward)
            self.before(mover, access, data=data)

        numbered = list(enumerate(self.accesses))
        for number, access in numbered:
            move(number, access, inward=True)
        for probe in probes:
            self.before(probe)
        for number, access in numbered:
            if access.writes:
                move(number, access, inward=False)

    def run_whole(self) -> None:
        """Run a repeated instruction at full speed, with its probes once and not at each step."""
        self._whole = True

    def _attached(
        self,
        probe: "Probe | Helper | Snippet",
        input: Input,
        counters: int | None,
        data: bytes,
        tag: int,
        is_before: bool,
    ) -> Attached:
        if len(data) > _LARGEST_DATA:
            raise ToolError(
                f"{len(data):,} bytes of data are too many for one site; keep to {_LARGEST_DATA:,}"
            )
        if type(probe) is Probe:
            return probe, input, counters, data
        if isinstance(probe, (str, MethodType)):
            return just_call(probe), input, counters, data
        from underglass.snippets.source import Snippet

        if not isinstance(probe, Snippet):
            raise ToolError(
                f"{getattr(probe, '__name__', probe)} cannot be attached; give a snippet, "
                "a method of the tool, a helper's name, or what calling a @ug.probe gives"
            )
        if data or counters is not None or not -(1 << 31) <= tag < 1 << 31:
            raise ToolError("a snippet has no data and no counters; give it a `tag`, a signed 32-bit number")
        file, bias, _, snippets = self._origin
        is_entry = file and self.address - bias in file.functions
        kind = "other" if not is_before else "entry" if is_entry else _POINTS.get(self.kind, "other")
        return just_call("snippet"), input, None, snippets().site_data(probe, kind, tag)

    def __repr__(self) -> str:
        return f"<GuestInstruction {self.address:#x} {self.code.hex()}>"


_JUMPING = (*_DIRECT, "indirect jump", "indirect call", "return")


class GuestBlock:
    """Instructions that run one after another. Blocks may overlap, and some are translated that never run.

    `variant` is 0, unless a probe has switched to another.
    """

    __slots__ = ("_bias", "_file", "_first", "_join", "_translations", "instructions", "variant")

    def __init__(
        self,
        instructions: list[GuestInstruction],
        variant: int,
        translations: Translations,
        file: ModuleFile | None,
        bias: int,
        join: Callable[[], bool],
    ) -> None:
        self.instructions = instructions
        self.variant = variant
        self._translations, self._file, self._bias = translations, file, bias
        self._join = join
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
        self,
        probe: "Probe | Helper | Snippet",
        input: int | None = None,
        counters: int | None = None,
        data: bytes = b"",
        *,
        tag: int = 0,
    ) -> None:
        """As `GuestInstruction.before`, ahead of all the instructions' probes."""
        self._first = (*self._first, self.instructions[0]._attached(probe, input, counters, data, tag, True))

    def join_previous(self) -> bool:
        """Whether this translation will run only straight after the instruction that precedes it in memory.

        To ask is to make it so, where that is cheap. Any other way here then gets a translation of its own.
        """
        return self._join()

    def counters(self, count: int = 1, label: object = None) -> int:
        """New counters, which `GuestProcess.counts` gives back with the block's address and the label.

        Adding 8 to the result passes over one. A label is made of numbers, strings, bytes and tuples.
        """
        translations = self._translations
        offset = translations.counter_bytes
        translations.counter_bytes += 8 * count
        translations.labels.append((offset, count, self.instructions[0].address, label))
        return offset
