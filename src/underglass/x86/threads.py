"""Taking a stopped thread somewhere else, and putting it back."""

import ctypes
import struct
from collections.abc import Callable

from underglass.linux._native import ptrace
from underglass.x86.registers import Registers

PRCTL, RESTART_SYSCALL = 157, 219

_GETREGSET, _SETREGSET, _NT_X86_XSTATE = 0x4204, 0x4205, 0x202
_LARGEST = 1 << 15  # with AMX's tiles it is 11 KiB
_IOVEC = struct.Struct("<QQ")


def _transfer(request: int, tid: int, data: bytes) -> bytes:
    buffer = ctypes.create_string_buffer(data, len(data))
    vector = bytearray(_IOVEC.pack(ctypes.addressof(buffer), len(data)))
    ptrace(request, tid, _NT_X86_XSTATE, vector)
    return buffer.raw[: _IOVEC.unpack(vector)[1]]


def read_vectors(tid: int) -> bytes:
    """The floating-point and vector registers, in the form of XSAVE."""
    return _transfer(_GETREGSET, tid, bytes(_LARGEST))


def write_vectors(tid: int, state: bytes) -> None:
    _transfer(_SETREGSET, tid, state)


def with_values(registers: Registers, values: dict[str, int]) -> Registers:
    """A copy that is in no system call. The values are named as `by_name` does."""
    changed = registers.copy()
    for name, value in values.items():
        setattr(changed, {"rip": "pc", "rsp": "sp"}.get(name, name), value)
    changed.forget_system_call()
    return changed


def mask_before_asking(registers: Registers, read_word: Callable[[int], int]) -> int:
    """For a thread at ug_asking."""
    return read_word(registers.sp)
