"""The GNU rules for indirect functions.

An IFUNC symbol's address is that of a resolver, which takes no arguments on x86-64 and returns the function
to use. An IRELATIVE relocation fills a GOT slot from a resolver, and names no symbol.
"""

from underglass.elf import structures as elf
from underglass.elf.relocations import Slot
from underglass.elf.structures import Symbol
from underglass.symbols.module import ModuleFile


def is_resolver(symbol: Symbol) -> bool:
    return symbol.type == elf.STT_GNU_IFUNC


def resolver_name(name: str) -> str:
    return f"{name}.IFUNC"


def slot_names(file: ModuleFile, slot: Slot) -> list[str]:
    """What a call through a slot may be called, the best name first."""
    if slot.type != elf.R_X86_64_IRELATIVE:
        return [slot.name]
    names = [symbol.name for symbol in file.indirect_functions.get(slot.resolver, ())]
    return names or [f"IREL.{slot.resolver:#x}"]
