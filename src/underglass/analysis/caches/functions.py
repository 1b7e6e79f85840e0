"""Where the functions of a file start, even if it is stripped."""

from contextlib import suppress
from functools import cache

from underglass.elf.structures import SHF_EXECINSTR
from underglass.errors import ElfError
from underglass.symbols.module import ModuleFile

BEYOND = 1 << 64


@cache
def function_starts(file: ModuleFile) -> list[int]:
    """Link addresses in order, from 0 to BEYOND: of symbols, unwind entries and sections of code.

    They depend on nothing but the file, so cached translations may use them.
    """
    starts = {0, BEYOND}
    with suppress(ElfError):  # The kernel runs a file whatever the state of these.
        starts.update(section.link_address for section in file.elf.sections if section.flags & SHF_EXECINSTR)
        starts.update(file.functions)
        starts.update(file.frames.starts)
    return sorted(starts)
