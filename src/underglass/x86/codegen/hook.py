"""Makes a hook: code that a trampoline calls in the middle of a program, and that the program never notices.

The trampoline lowers rsp by `skipped` bytes, pushes a tag and calls. All other registers are the program's
and the stack has any alignment. The hook saves only what is both live and clobbered.
"""

import struct
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from underglass.errors import PatchError
from underglass.ir.code import Code
from underglass.x86.codegen.assembler import AND, CMP, NARROW, Assembler, Memory, fits32
from underglass.x86.codegen.emitter import FLOAT_OPERATIONS, Emitter
from underglass.x86.codegen.registers import EVERYTHING, FLAGS, GENERAL_NAMES, RAX, RDI, RSP, TAG, XMM0

_USABLE = [register for register in range(16) if register != RSP]
_DEFAULT_MXCSR = 0x1F80  # round to nearest, and mask every exception
_MXCSR_FLAGS = 0x3F
_EPILOGUE = -1  # a label
# What an exit through a function shows it: the general registers but rsp, flags, return address and tag.
_SNAPSHOT = struct.Struct(f"<{len(_USABLE) + 2}Qq")
SNAPSHOT_SIZE = _SNAPSHOT.size


class MachineCode(NamedTuple):
    code: bytes
    references: tuple[tuple[int, Any], ...]  # where each symbol's field ends
    relative: bool
    recoveries: dict[int, int]  # by offset: an instruction that may fault, and where to go on if it does
    frame_size: int

    def link(self, address: int, locate: Callable[[Any], int]) -> bytes:
        """The code as it must be at `address`, given where each symbol is."""
        code = bytearray(self.code)
        for end, symbol in self.references:
            target = locate(symbol)
            if not self.relative:
                code[end - 8 : end] = target.to_bytes(8, "little")
            elif fits32(distance := target - address - end):
                code[end - 4 : end] = distance.to_bytes(4, "little", signed=True)
            else:
                raise PatchError(f"code at {address:#x} cannot reach {target:#x}: keep the two within 2 GiB")
        return bytes(code)


def generate_hook(code: Code, skipped: int, live: int = EVERYTHING, relative: bool = False) -> MachineCode:
    """An `exit` with a detail restores everything, then calls that symbol with the address of a snapshot."""
    if any(instruction.op == "exit" and instruction.detail is not None for instruction in code):
        live = EVERYTHING
    return _HookEmitter(code, live, relative).generate(skipped)


def read_snapshot(data: bytes, address: int, skipped: int) -> dict[str, int]:
    """The program's registers, with "eflags", "tag" and the hook's "return_address", from a snapshot."""
    names = [*(GENERAL_NAMES[register] for register in _USABLE), "eflags", "return_address", "tag"]
    return dict(zip(names, _SNAPSHOT.unpack(data), strict=True), rsp=address + SNAPSHOT_SIZE + skipped)


class _HookEmitter(Emitter):
    """A register of the program's that the code reads, assigns or clobbers has a home in the frame."""

    def __init__(self, code: Code, live: int, relative: bool) -> None:
        super().__init__(code, sorted(_USABLE, key=lambda register: live >> register & 1), live, relative)
        self._homes: dict[int, Memory] = {}
        self._assigned = 0
        self._above_frame: list[tuple[int, int]] = []  # where a displacement ends, and which `get` it is for
        self._first_exit: int | None = None
        self._ways_out: dict[Hashable, int] = {None: _EPILOGUE}

    def get(self, to: int, register: int) -> None:
        if register in (RSP, TAG):
            self.asm.encode(b"\x8d" if register == RSP else b"\x8b", to, (RSP, 1 << 30))
            self._above_frame.append((len(self.asm.code), register))
        else:
            self.asm.move(to, self._home(register))

    def put(self, register: int, source: int) -> None:
        self._assigned |= 1 << register
        self.asm.move(self._home(register), source)

    def exit(self, detail: Any) -> None:
        if detail is None and self._first_exit is None:
            self._first_exit = len(self.asm.code)  # the epilogue is moved here
            self.asm.code.append(0x90)  # nop: it keeps what ends here apart from what starts here
        else:
            self.jump(self._ways_out.setdefault(detail, _EPILOGUE - len(self._ways_out)))

    def generate(self, skipped: int) -> MachineCode:
        self.emit()
        keeps_flags = bool(self.clobbered & self.live & 1 << FLAGS)
        uses_floats = any(instruction.op in FLOAT_OPERATIONS for instruction in self._code)
        if keeps_flags or uses_floats:
            self.clobbered |= 1 << RAX
        restored = self.clobbered & self.live | self._assigned
        for register in range(FLAGS):
            if restored >> register & 1:
                self._home(register)
        flags = (RSP, self.reserve(8)) if keeps_flags else None
        mxcsr = (RSP, self.reserve(8)) if uses_floats else None

        asm = self.asm
        for symbol, label in self._ways_out.items():
            self.labels[label] = len(asm.code)
            self._leave(restored, flags, mxcsr)
            if symbol is not None:
                self._show_snapshot(symbol)
            asm.code.append(0xC3)  # ret
            if symbol is None and self._first_exit is not None:
                self._move_epilogue(self._first_exit)
        self.resolve_jumps()
        for end, register in self._above_frame:
            asm.patch32(end, self.frame_size + (16 + skipped if register == RSP else 8))
        offsets: dict[bytes, int] = {}
        for end, data in self.data:
            if data not in offsets:
                offsets[data] = len(asm.code)
                asm.code += data
            asm.patch32(end, offsets[data] - end)

        prologue = self._enter(flags, mxcsr)
        start = len(prologue)
        return MachineCode(
            bytes(prologue + asm.code),
            tuple((start + end, symbol) for end, symbol in self.references),
            self._relative,
            {start + offset: start + self.labels[label] for offset, label in self.faults},
            self.frame_size,
        )

    def _move_epilogue(self, to: int) -> None:
        """It is the last code so far. It can be written only once all that is clobbered is known."""
        code, start = self.asm.code, self.labels[_EPILOGUE]
        growth = len(code) - start - 1
        code[to:] = code[start:] + code[to + 1 : start]

        def moved(offset: int) -> int:
            return offset + growth * (offset > to)

        self.labels = {label: moved(offset) for label, offset in self.labels.items()} | {_EPILOGUE: to}
        tables: list[list[Any]] = [self._jumps, self.references, self.faults, self.data, self._above_frame]
        for rows in tables:
            rows[:] = [(moved(offset), other) for offset, other in rows]

    def _home(self, register: int) -> Memory:
        if register not in self._homes:
            self._homes[register] = (RSP, self.reserve(8 if register < XMM0 else 16))
        return self._homes[register]

    def _enter(self, flags: Memory | None, mxcsr: Memory | None) -> bytearray:
        asm = Assembler()
        if self.frame_size:
            asm.lea(RSP, (RSP, -self.frame_size))  # sub would change the flags
        for register, home in self._homes.items():
            if register < XMM0:
                asm.move(home, register)
            else:
                asm.encode(b"\x0f\x11", register - XMM0, home, NARROW)  # movups
        if flags:
            asm.code += b"\x9f\x0f\x90\xc0"  # lahf; seto al: several times as fast as pushfq and popfq
            asm.move(flags, RAX)
        if mxcsr:
            # Changing MXCSR stalls the processor, so leave it if only its exception flags differ.
            asm.encode(b"\x0f\xae", 3, mxcsr, NARROW)  # stmxcsr
            asm.encode(b"\x8b", RAX, mxcsr, NARROW)
            asm.arithmetic_constant(AND, RAX, ~_MXCSR_FLAGS)
            asm.arithmetic_constant(CMP, RAX, _DEFAULT_MXCSR)
            change, ours = Assembler(), (RSP, mxcsr[1] + 4)
            change.encode(b"\xc7", 0, ours, NARROW)
            change.code += _DEFAULT_MXCSR.to_bytes(4, "little")
            change.encode(b"\x0f\xae", 2, ours, NARROW)  # ldmxcsr
            asm.code += bytes((0x74, len(change.code))) + change.code  # je over
        return asm.code

    def _leave(self, restored: int, flags: Memory | None, mxcsr: Memory | None) -> None:
        asm = self.asm
        if mxcsr:
            asm.encode(b"\x0f\xae", 2, mxcsr, NARROW)  # ldmxcsr
        if flags:
            asm.move(RAX, flags)
            asm.code += b"\x04\x7f\x9e"  # add al, 127, which overflows if al is 1; sahf
        for register, home in self._homes.items():
            if not restored >> register & 1:
                continue
            if register < XMM0:
                asm.move(register, home)
            else:
                asm.encode(b"\x0f\x10", register - XMM0, home, NARROW)  # movups
        if self.frame_size:
            asm.lea(RSP, (RSP, self.frame_size))

    def _show_snapshot(self, symbol: Hashable) -> None:
        """Changes that the function makes to the snapshot take effect."""
        asm = self.asm
        asm.code.append(0x9C)  # pushfq
        for register in reversed(_USABLE):
            asm.push(register)
        asm.move(RDI, RSP)
        self.load_address(RAX, symbol)
        self.call_aligned(RAX)
        for register in _USABLE:
            asm.pop(register)
        asm.code.append(0x9D)  # popfq
