"""Register and stack states that make a stopped thread work for the controller and then go back.

Should the controller die at any moment, the thread finds its own way back. The counterparts are STUB,
here, and the routines of runtime/x86.S. Each function gives new registers and the bytes for their stack.
"""

import struct
from collections.abc import Callable, Sequence

from underglass.x86.registers import (
    CALL_ARGUMENTS,
    RED_ZONE_SIZE,
    RESTART_CODES,
    SYSTEM_CALL_ARGUMENTS,
    SYSTEM_CALL_SIZE,
    Registers,
)

_RESTORED = ("rax", "rcx", "rdx", "rbx", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 14)), "eflags")
STUB = bytes.fromhex(
    "0f05"  # syscall
    "bf02000000 4889e6 31d2 41ba08000000 b80e000000 0f05 58"  # rt_sigprocmask(SIG_SETMASK, rsp, 0, 8); pop
    "58 59 5a 5b 5d 5e 5f 4158 4159 415a 415b 415c 415d 9d"  # pop each of _RESTORED
    "c28000"  # ret 128
)
_GATE_SAVED = ("rax", "rcx", "rdx", "rsi", "rdi", "r10", "r11", "pc")
_XSAVE_SIZE = 2688  # of the standard form, up to the AVX-512 state
HWCAP2_FSGSBASE = 2
READ_TICKS = bytes.fromhex("0f31")  # rdtsc

# cs, gs, fs and ss in a signal frame's struct sigcontext, and the distance back from them to its rip.
SIGNAL_FRAME_MARK, SIGNAL_FRAME_PC = bytes.fromhex("3300 0000 0000 2b00"), -16

State = tuple[Registers, bytes]


def _below_red_zone(registers: Registers, pc: int, words: Sequence[int]) -> State:
    moved = registers.copy()
    moved.forget_system_call()
    moved.pc = pc
    moved.sp -= RED_ZONE_SIZE + 8 * len(words)
    return moved, struct.pack(f"<{len(words)}Q", *words)


def _with_way_back(registers: Registers, mask: int, pc: int) -> State:
    back = registers.copy()
    if back.system_call is not None and back.result in RESTART_CODES:
        back.pc -= SYSTEM_CALL_SIZE
        back.rax = back.orig_rax
    return _below_red_zone(registers, pc, [mask, *(getattr(back, name) for name in _RESTORED), back.pc])


def system_call(number: int, arguments: Sequence[int], registers: Registers, mask: int, stub: int) -> State:
    moved, stack = _with_way_back(registers, mask, stub)
    moved.rax = number
    for name, value in zip(SYSTEM_CALL_ARGUMENTS, arguments, strict=False):
        setattr(moved, name, value)
    return moved, stack


def function_call(
    ug_call: int, function: int, arguments: Sequence[int], registers: Registers, mask: int, stub: int
) -> State:
    """The thread then enters a system call at the stub, with the function's result as its first argument."""
    moved, stack = _with_way_back(registers, mask, ug_call)
    moved.r11, moved.r12, moved.r13 = function, _XSAVE_SIZE, stub
    for name, value in zip(CALL_ARGUMENTS, arguments, strict=False):
        setattr(moved, name, value)
    return moved, stack


def rest_of_transfer(registers: Registers, ug_finish_transfer: int) -> State:
    """For a thread that has just left a call (descriptor, buffer, size, ...) with a short count."""
    done = registers.rax
    moved, stack = _below_red_zone(
        registers, ug_finish_transfer, [done, registers.rsi, registers.rdx, registers.pc]
    )
    moved.rax, moved.rsi, moved.rdx = registers.orig_rax, registers.rsi + done, registers.rdx - done
    return moved, stack


def end_transfer(registers: Registers, read: Callable[[int, int], bytes], more: int) -> Registers:
    """The state that ug_finish_transfer would return to, had it moved `more` bytes."""
    back = registers.copy()
    done, back.rsi, back.rdx, back.pc = struct.unpack("<4Q", read(registers.sp, 32))
    back.rax = done + more
    back.sp += RED_ZONE_SIZE + 32
    back.forget_system_call()
    return back


def leave_gate(registers: Registers, read: Callable[[int, int], bytes]) -> Registers:
    """The state that a thread at ug_at_gate would return to."""
    back = registers.copy()
    size = 8 * len(_GATE_SAVED)
    for name, (value,) in zip(_GATE_SAVED, struct.iter_unpack("<Q", read(registers.sp, size)), strict=True):
        setattr(back, name, value)
    back.sp += size
    back.forget_system_call()
    return back


def question_address(registers: Registers) -> int:
    """For a thread at ug_asking."""
    address: int = registers.r8
    return address


def after_reading_ticks(registers: Registers, ticks: int) -> Registers:
    moved = registers.copy()
    moved.rdx, moved.rax = divmod(ticks, 2**32)
    moved.pc += len(READ_TICKS)
    return moved


def mask_before_asking(registers: Registers, read_word: Callable[[int], int]) -> int:
    """For a thread at ug_asking."""
    return read_word(registers.sp)
