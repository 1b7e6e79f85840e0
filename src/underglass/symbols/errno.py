"""Where a C library keeps errno."""

from collections.abc import Callable

from underglass.elf import structures as elf
from underglass.symbols.module import Module
from underglass.x86 import idioms


def errno_offset(module: Module, read_word: Callable[[int], int]) -> int | None:
    """From the thread pointer, if the module holds the C library. It must have been relocated."""
    file = module.file
    if function := file.symbol("__errno_location"):
        code = bytes(file.elf.view_from(function.link_address)[:32])
        return idioms.thread_local_offset(code, module.bias + function.link_address, read_word)
    # A static program links that function only if it reads errno itself.
    storage = file.elf.segment(elf.PT_TLS)
    variable = file.static_symbols.find("__libc_errno") if module.is_main and storage else None
    if storage and variable and variable.type == elf.STT_TLS:
        return idioms.program_storage_offset(storage) + variable.link_address
    return None
