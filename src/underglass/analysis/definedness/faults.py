"""Which access of an instruction has faulted."""

from collections.abc import Mapping

from underglass.x86.accesses import accesses
from underglass.x86.codegen.registers import GENERAL_NAMES

_WRITE, _USER_MODE = 2, 4  # in the error code of a page fault


def faulting_access(
    code: bytes, registers: Mapping[str, int], fault: int, error_code: int
) -> tuple[bool, int, int] | None:
    """Whether it writes, its size and its address. Only a page fault comes with an address."""
    is_write, is_page_fault = bool(error_code & _WRITE), bool(error_code & _USER_MODE)
    for access in accesses(code):
        base, index = (
            0 if it is None else registers[GENERAL_NAMES[it]] for it in (access.base, access.index)
        )
        address = (base + index * access.scale + access.displacement) % 2**64
        is_wild = not is_page_fault and 1 << 47 <= address < 2**64 - (1 << 47)
        if is_wild or (is_page_fault and 0 <= fault - address < access.size):
            return not access.reads, access.size, address
        if is_page_fault and (access.relative or access.segment or access.lanes):
            return not access.reads, access.size, fault
    return (is_write, 1, fault) if is_page_fault else None
