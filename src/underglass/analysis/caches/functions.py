"""Where the functions of a file start, even if it is stripped."""

from bisect import bisect_right
from contextlib import suppress
from functools import cache

from underglass.elf.structures import SHF_EXECINSTR
from underglass.errors import ElfError
from underglass.symbols.module import ModuleFile

BEYOND = 1 << 64
_LINKAGE_TABLES = (".plt", ".iplt")


class Functions:
    """All is by link address, and depends on nothing but the file, so cached translations may use it.

    `starts` are in order, from 0 to BEYOND: those of symbols, unwind entries, sections and the program.
    `symbols` has the names at some of them, the best known first. `stubs` are the ranges of the PLT.
    """

    def __init__(self, file: ModuleFile | None) -> None:
        starts = {0, BEYOND}
        self.symbols, self.stubs = {}, []
        with suppress(ElfError):  # The kernel runs a file whatever the state of these.
            if file:
                code = [section for section in file.elf.sections if section.flags & SHF_EXECINSTR]
                tables = (section for section in code if section.name.startswith(_LINKAGE_TABLES))
                self.stubs = [range(each.link_address, each.link_address + each.size) for each in tables]
                starts.update([file.elf.header.entry, *(section.link_address for section in code)])
                self.symbols = file.functions
                starts.update(self.symbols)
                starts.update(file.frames.starts)
        self.starts = sorted(starts)

    def around(self, link_address: int) -> tuple[int, int]:
        """The start of the function there, and that of the next."""
        following = bisect_right(self.starts, link_address % BEYOND)
        return self.starts[following - 1], self.starts[following]

    def is_stub(self, link_address: int) -> bool:
        return any(link_address in each for each in self.stubs)


functions_of = cache(Functions)
