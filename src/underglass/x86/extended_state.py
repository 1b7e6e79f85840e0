"""Where this processor's xsave keeps each component of the state (Intel SDM vol. 1, 13.4)."""

import ctypes
import mmap
import os
from functools import cache
from typing import NamedTuple

AVX, OPMASK, ZMM_HI256, HI16_ZMM = 2, 5, 6, 7
HEADER_OFFSET = 512
EXTENDED_OFFSET = 576

# void (uint32_t out[3], uint32_t subleaf): leaf 13 of cpuid.
_CPUID = "53 b80d000000 89f1 0fa2 8907 895f04 894f08 5b c3"


class Component(NamedTuple):
    offset: int  # in the standard format
    size: int
    aligned: bool  # to 64 bytes, in the compacted format


@cache
def components() -> dict[int, Component]:
    """The components that follow the header, by their bits in edx:eax. Other processors have none."""
    if os.uname().machine != "x86_64":
        return {}
    page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
    page.write(bytes.fromhex(_CPUID))
    address = ctypes.addressof(ctypes.c_char.from_buffer(page))
    cpuid = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32)(address)
    out = (ctypes.c_uint32 * 3)()
    cpuid(out, 0)
    supported, enabled_size = out[0], out[1]
    found = {}
    for bit in range(AVX, 32):
        if supported >> bit & 1:
            cpuid(out, bit)
            if out[1] + out[0] <= enabled_size:
                found[bit] = Component(out[1], out[0], bool(out[2] & 2))
    return found


def area_size() -> int:
    """The bytes that the standard format takes with every component in it."""
    return max((each.offset + each.size for each in components().values()), default=EXTENDED_OFFSET)
