"""A stopped thread's floating-point and vector registers, as ptrace gives them."""

import ctypes
import struct

from underglass.linux._native import ptrace

_GETREGSET, _SETREGSET, _NT_X86_XSTATE = 0x4204, 0x4205, 0x202
_LARGEST = 1 << 15  # with AMX's tiles it is 11 KiB
_IOVEC = struct.Struct("<QQ")


def _transfer(request: int, tid: int, data: bytes) -> bytes:
    buffer = ctypes.create_string_buffer(data, len(data))
    vector = bytearray(_IOVEC.pack(ctypes.addressof(buffer), len(data)))
    ptrace(request, tid, _NT_X86_XSTATE, vector)
    return buffer.raw[: _IOVEC.unpack(vector)[1]]


def read_vectors(tid: int) -> bytes:
    """In the form of XSAVE."""
    return _transfer(_GETREGSET, tid, bytes(_LARGEST))


def write_vectors(tid: int, state: bytes) -> None:
    _transfer(_SETREGSET, tid, state)
