"""ptrace(2). Only the thread that seized a task may make requests about it."""

import ctypes
import struct
from typing import NamedTuple

from underglass.linux._native import ptrace

CONT, GETREGS, SETREGS, DETACH, SYSCALL = 7, 12, 13, 17, 24
SETOPTIONS, GETEVENTMSG, GETSIGINFO, SETSIGINFO = 0x4200, 0x4201, 0x4202, 0x4203
SEIZE, INTERRUPT, LISTEN, GETSIGMASK, SETSIGMASK, GET_SYSCALL_INFO = (
    0x4206,
    0x4207,
    0x4208,
    0x420A,
    0x420B,
    0x420E,
)

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_VFORK_DONE, EVENT_EXIT = range(1, 7)
EVENT_STOP = 128
SYSCALL_STOP = 0x85  # the signal number of a system call stop, under PTRACE_O_TRACESYSGOOD
_GETREGSET, _NT_X86_XSTATE = 0x4204, 0x202
_OPTIONS = 0x7F  # PTRACE_O_TRACESYSGOOD and the six events

ALL_SIGNALS = 2**64 - 1


class SystemCall(NamedTuple):
    entering: bool
    pc: int
    sp: int
    number: int  # when entering
    arguments: tuple[int, ...]  # when entering
    result: int  # when leaving; negative for an error


def request(number: int, tid: int, signal: int = 0) -> None:
    ptrace(number, tid, 0, signal)


def seize(tid: int, events: bool = True) -> None:
    ptrace(SEIZE, tid, 0, _OPTIONS if events else 0)


def ask_for_events(tid: int) -> None:
    ptrace(SETOPTIONS, tid, 0, _OPTIONS)


def get(number: int, tid: int, size: int) -> bytearray:
    buffer = bytearray(size)
    ptrace(number, tid, size, buffer)
    return buffer


def put(number: int, tid: int, data: bytes | bytearray) -> None:
    ptrace(number, tid, len(data), data)


def extended_state(tid: int, size: int) -> bytes:
    """The start of the thread's xsave area. `size` is a multiple of 8."""
    buffer = ctypes.create_string_buffer(size)
    ptrace(_GETREGSET, tid, _NT_X86_XSTATE, bytearray(struct.pack("<QQ", ctypes.addressof(buffer), size)))
    return buffer.raw


def event_message(tid: int) -> int:
    return int.from_bytes(get(GETEVENTMSG, tid, 8), "little")


def signal_mask(tid: int) -> int:
    return int.from_bytes(get(GETSIGMASK, tid, 8), "little")


def set_signal_mask(tid: int, mask: int) -> None:
    put(SETSIGMASK, tid, mask.to_bytes(8, "little"))


def system_call(tid: int) -> SystemCall:
    operation, pc, sp, first, *arguments = struct.unpack("<B7xQQq6Q", get(GET_SYSCALL_INFO, tid, 80))
    return SystemCall(operation == 1, pc, sp, first, tuple(arguments), first)
