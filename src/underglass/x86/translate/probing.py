"""Writes blocks with a tool's probes around their instructions.

r10 and r11 belong to the probes, and an instruction that uses them gets them from their homes. The status
flags are saved before a probe only if they may be read, and restored only when they are needed.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from underglass.errors import ToolError
from underglass.ir.code import Code
from underglass.x86.accesses import Access
from underglass.x86.codegen.registers import R10, R11, RSP
from underglass.x86.effects import STATUS
from underglass.x86.translate import discovery as kinds
from underglass.x86.translate import inputs, layouts, sequences
from underglass.x86.translate.discovery import Special
from underglass.x86.translate.layouts import (
    PLACE_LINEAR,
    PLACE_PROBE,
    PLACE_STATUS_SAVED,
    PLACE_STOP,
    VARIANT_SHIFT,
)
from underglass.x86.translate.sequences import ENTER, RESTORE_STATUS, SAVE_STATUS, SCRATCH
from underglass.x86.translate.shapes import Shape, live_flags, shape_of
from underglass.x86.translate.templates import Template, compile_probe
from underglass.x86.translate.translations import Source, Translations
from underglass.x86.translate.writer import ALWAYS, Writer, operand_load, pack_int32

_SCRATCH_SETS = (0, 1 << R10, 1 << R11, SCRATCH)
_FROM_HOME = {each: sequences.restore(each) for each in _SCRATCH_SETS}
_TO_HOME = {each: sequences.save(each) for each in _SCRATCH_SETS}
_NO_SHAPE = Shape(0, 0, 0, 0, 0, False, False)
_SEES_ALL = Shape(0, 0, STATUS, 0, 0, False, False)
_SHAPES = {
    kinds.CALL: _NO_SHAPE,
    kinds.JUMP: _NO_SHAPE,
    **dict.fromkeys([kinds.SYSTEM_CALL, kinds.REQUEST, kinds.TRAP, kinds.FAULT], _SEES_ALL),
    **dict.fromkeys([kinds.INVALID, kinds.UNSUPPORTED], _SEES_ALL),
}
_BRANCHES = [
    Shape(0, 0, shape_of(bytes((0x70 | each, 0))).flags_read, 0, 0, False, False) for each in range(16)
]
_LEAVES_UNSEEN = (kinds.RETURN, kinds.JUMP_THROUGH, kinds.CALL_THROUGH)
_BLOCKS_OF_THEIR_OWN = (kinds.REPEATED, kinds.PUSHES_FLAGS)
_REPEAT_PREFIXES = b"\xf2\xf3"
_EQUAL, _NOT_EQUAL = 4, 5


class Probe(Protocol):
    _template: Template | None

    def _build(self) -> Code:
        """An exit's detail is None, ("switch", variant), or ("call", helper, the start of its data)."""


# A probe; its input: an Access, an address in the code, "taken", "target" or None; its counters; its data.
Attached = tuple[Probe, Access | int | str | None, int | None, bytes]


class Statement(Protocol):
    address: int
    code: bytes
    _before: Sequence[Attached]
    _after: Sequence[Attached]
    _whole: bool


# From each instruction's address, bytes and Special, the variant and Writer.join: the block's own probes, and
# its statements.
Instrument = Callable[
    [list[int], list[bytes], list[Special | None], int, Callable[[], bool]],
    tuple[Sequence[Attached], Sequence[Statement]],
]


class ProbingWriter(Writer):
    stolen = SCRATCH

    def __init__(
        self, translations: Translations, source: Source, symbols: dict[str, int], instrument: Instrument
    ) -> None:
        super().__init__(translations, source, symbols)
        self._instrument = instrument
        self._cold: list[tuple[int, Any, Statement, Attached, int, bool]] = []
        self._live_at: dict[int, int] = {}
        self._saved = False  # the Guest has the status flags
        self._lost = False  # the processor has not
        self._homed = 0  # the registers that have not changed since a probe of this block borrowed them

    def body(self, addresses: list[int], end: int, specials: dict[int, Special], variant: int) -> None:
        data, start = self.source[:2]
        codes = [
            data[at - start : to - start] for at, to in zip(addresses, [*addresses[1:], end], strict=True)
        ]
        marks = list(map(specials.get, addresses))
        shapes = [
            _special_shape(code, mark) if mark else shape_of(code)
            for code, mark in zip(codes, marks, strict=True)
        ]
        first, statements = self._instrument(addresses, codes, marks, variant, self.join)
        lives = self._liveness(shapes, marks[-1], end)
        self._saved = self._lost = False
        self._homed = 0
        self._probes(first, statements[0], lives[0])
        if marks[0] and marks[0][0] == kinds.REPEATED and not statements[0]._whole:
            self._loop(statements[0], shapes[0], lives[0])
            return
        code, place = self.code, self.place
        copied = -1  # the end of instructions that have only been copied, which one place can cover
        for statement, mark, shape, live, live_after in zip(
            statements, marks, shapes, lives, lives[1:], strict=False
        ):
            if statement._before:
                self._probes(statement._before, statement, live)
                copied = -1  # Even a probe with no code has a place.
            kind = mark[0] if mark else kinds.PLAIN
            if self._saved and (shape.flags_read or shape.flags_written or kind >= kinds.BRANCH):
                self._need_flags(live)
                copied = -1
            state = PLACE_STATUS_SAVED * self._lost
            if shape.needs & SCRATCH:
                code += _FROM_HOME[shape.needs & SCRATCH]
            if mark:
                place(statement.address, state | PLACE_STOP * (kind in _BLOCKS_OF_THEIR_OWN))
                self.special(statement.address, statement.code, mark)
            elif shape.mode_note:
                place(statement.address, state)
                code += shape.mode_note + statement.code
            else:
                if len(code) != copied:
                    place(statement.address, state | PLACE_LINEAR)
                code += statement.code
                copied = len(code)
            self._homed &= ~shape.writes
            if shape.writes & SCRATCH and kind < kinds.BRANCH:
                code += _TO_HOME[shape.writes & SCRATCH]
            if statement._after:
                self._probes(statement._after, statement, live_after)
                copied = -1
        self._need_flags(lives[-1])

    def _loop(self, statement: Statement, shape: Shape, live: int) -> None:
        """A repeated string instruction, as a block that does one step and jumps back."""
        original, end = statement.code, statement.address + len(statement.code)
        live = STATUS if shape.flags_written else live
        self._need_flags(live)
        self.jump_if_short_form(b"\x67\xe3" if 0x67 in original else b"\xe3", end)  # jrcxz
        self._probes(statement._before, statement, live)
        self._need_flags(live)
        self.place(statement.address)
        self.code += original.translate(None, _REPEAT_PREFIXES)
        self.code += b"\x8d\x49\xff" if 0x67 in original else b"\x48\x8d\x49\xff"  # lea rcx, [rcx - 1]
        self._homed = 0
        self._probes(statement._after, statement, live)
        self._need_flags(live)
        if shape.flags_written:
            self.jump(_EQUAL if 0xF2 in original else _NOT_EQUAL, end)
        self._falling = statement.address

    def _liveness(self, shapes: list[Shape], last: Special | None, end: int) -> list[int]:
        """The live flags before each instruction, and after the last."""
        kind = last[0] if last else kinds.PLAIN
        if self.source.kind == "changing":
            live = STATUS
        elif kind in _LEAVES_UNSEEN:
            setter = next((shape for shape in reversed(shapes) if shape.flags_written), _NO_SHAPE)
            live = 0 if setter.frees_frame else STATUS
        else:
            live = 0 if kind in (kinds.JUMP, kinds.CALL) else self._live_from(end)
            if last and kind in (kinds.BRANCH, kinds.COUNTED, kinds.JUMP, kinds.CALL, kinds.ABORT):
                live |= self._live_from(last[1])
        lives = [live]
        for shape in reversed(shapes):
            if shape.only_sets_flags and not live:  # so they are for the handler of a fault
                self._keep_for_handlers(lives, shapes)
            live = live & ~shape.flags_replaced | shape.flags_read
            lives.append(live)
        return lives[::-1]

    @staticmethod
    def _keep_for_handlers(lives: list[int], shapes: list[Shape]) -> None:
        for back in range(len(lives) - 1, 0, -1):
            lives[back] = STATUS
            if shapes[-back].flags_written:
                break

    def _live_from(self, address: int) -> int:
        if address not in self._live_at:
            self._live_at[address] = live_flags(self.source, address)
        return self._live_at[address]

    def _need_flags(self, live: int) -> None:
        if self._lost and live:
            self.code += RESTORE_STATUS
        self._saved = self._lost = False

    def _probes(self, probes: Sequence[Attached], statement: Statement, live: int) -> None:
        code, placed = self.code, -1
        for attached in probes:
            probe, input, counters, _ = attached
            template = probe._template = probe._template or compile_probe(probe._build())
            if template.gentle and live and not self._lost:
                template = template.gentle
            if input == "taken":
                self._need_flags(live)
                code += inputs.taken(statement.code) + inputs.KEEP_TAKEN
            if not template.keeps_flags:
                if live and not self._saved:
                    code += SAVE_STATUS
                    self._saved = True
                self._lost = self._saved
            state = PLACE_PROBE | PLACE_STATUS_SAVED * self._lost
            if state != placed:
                self.place(statement.address, placed := state)
            if input is not None and input != "taken":
                self._input(input, statement)
            if template.always:
                self._exit(template.always, statement, attached, self._lost)
                continue
            if template.borrowed:
                # To save one again would make each probe wait for the last to load it.
                code += sequences.save(template.borrowed & ~self._homed) + template.stack_switch
                self._homed |= template.borrowed
                self.place(statement.address, placed := state | template.borrowed)
            start = len(code)
            code += template.code
            for end, offset in template.counters:
                if counters is None:
                    raise ToolError("a probe that counts has no counters; attach it with `block.counters()`")
                pack_int32(code, start + end - 4, counters + offset)
                self.relocate(layouts.RELOCATE_COUNTER, start + end)
            for end, detail in template.exits:
                self._cold.append((start + end, detail, statement, attached, len(code), self._lost))

    def _input(self, input: Access | int | str, statement: Statement) -> None:
        if isinstance(input, tuple):
            if not input.relative:
                self.code += inputs.address_of(input)
                return
            input = statement.address + len(statement.code) + input.displacement
        if isinstance(input, int):
            self.load_address(R11, input)
        elif input == "taken":
            self.code += inputs.KEPT_TAKEN
        else:
            self._target(statement)

    def _target(self, statement: Statement) -> None:
        kind, target, is_relative = self._found.specials[statement.address]
        if kind == kinds.RETURN:
            self.code += bytes((0x4C, 0x8B, 0x1C, 0x20 | RSP))  # mov r11, [rsp]
        elif kind not in _LEAVES_UNSEEN or is_relative:
            self.load_address(R11, target)
            self.code += b"\x4d\x8b\x1b" * bool(is_relative)  # mov r11, [r11]
        else:
            self.code += _FROM_HOME[shape_of(statement.code).needs & SCRATCH]
            self.code += operand_load(statement.code, R11)

    def _exit(self, detail: Any, statement: Statement, attached: Attached, lost: bool) -> None:
        if detail[0] == "call":
            self.code += ENTER
            self.site(detail[1], statement.address, detail[2] + attached[3], attached[2])
        else:
            self.code += RESTORE_STATUS * lost
            self.jump(ALWAYS, statement.address | detail[1] << VARIANT_SHIFT)

    def finish(self) -> None:
        code = self.code
        for end, detail, statement, attached, back, lost in self._cold:
            pack_int32(code, end - 4, len(code) - end)
            if detail[0] == "call" and attached[1] is not None:
                self._input(attached[1], statement)
            self._exit(detail, statement, attached, lost)
            if detail[0] == "call":
                code += b"\xe9\0\0\0\0"
                pack_int32(code, len(code) - 4, back - len(code))
        super().finish()


def _special_shape(code: bytes, special: Special) -> Shape:
    """The bytes of these vary from place to place, so they are not looked up as they are."""
    kind, _, at = special
    if kind == kinds.BRANCH:
        return _BRANCHES[kinds.branch_opcode(code) & 15]
    return _SHAPES.get(kind) or shape_of(code[:at] + bytes(4) + code[at + 4 :] if at else code)
