"""Follows the modules of a process, and its dynamic linker's work on them."""

from underglass.errors import ElfError, warn
from underglass.linux import proc
from underglass.process.space import Space
from underglass.symbols.module import Module, ModuleFinder, span_at

# Both glibc and musl call this empty function around each change, for debuggers (link.h, struct r_debug).
_NOTICE = "_dl_debug_state"
_R_STATE_OFFSET, _RT_CONSISTENT = 24, 0


class Loader:
    def __init__(self, finder: ModuleFinder, auxiliary_vector: dict[int, int]) -> None:
        self._finder = finder
        self._entry = auxiliary_vector[proc.AT_ENTRY]
        self._linker_base = auxiliary_vector.get(proc.AT_BASE, 0)
        self._found: dict[
            tuple[int, int], Module | None
        ] = {}  # by the inode and the address of file offset 0
        self.modules: tuple[Module, ...] = ()  # the program first, then in the order in which they were seen

    def scan(self, tid: int, mappings: list[proc.Mapping]) -> tuple[list[Module], list[Module]]:
        """Gives the modules that have come and those that have gone since the last scan."""
        found: dict[tuple[int, int], Module | None] = {}
        for mapping in reversed(mappings):  # the kernel places each mapping below the last
            key = (mapping.inode, mapping.start - mapping.file_offset)
            if key in self._found:
                found[key] = self._found[key]
            elif "x" in mapping.permissions and not found.get(key):
                try:
                    found[key] = self._cast(self._finder.find(tid, mapping, self._entry))
                except ElfError as error:
                    warn(f"a module is left out: {error}")
                    found[key] = None
        self._found = found
        now = dict.fromkeys(filter(None, found.values()))
        come = sorted((module for module in now if module not in self.modules), key=lambda it: not it.is_main)
        gone = [module for module in self.modules if module not in now]
        self.modules = (*(module for module in self.modules if module in now), *come)
        return come, gone

    def _cast(self, module: Module | None) -> Module | None:
        """In `ld.so PROGRAM` the kernel starts the linker, but the program is the main module."""
        if not module or self._linker_base:
            return module
        if module.is_main:
            return module._replace(is_main=not module.file.dynamic_symbols.find(_NOTICE))
        is_program = bool(module.file.elf.interpreter and not module.file.elf.soname)
        return module._replace(is_main=is_program and not any(each.is_main for each in self.modules))

    def module_at(self, address: int) -> Module | None:
        return span_at(self.modules, address)

    @property
    def linker(self) -> Module | None:
        """A program that has none may be one, or have one built in."""
        return self.module_at(self._linker_base or self._entry)

    @property
    def is_dynamic(self) -> bool:
        """Whether the linker runs before the program does."""
        return bool(self._linker_base or (self.linker and self.linker.file.dynamic_symbols.find(_NOTICE)))

    def notice_address(self) -> int | None:
        symbol = self.linker.file.symbol(_NOTICE) if self.linker else None
        return self.linker.bias + symbol.link_address if self.linker and symbol else None

    def is_consistent(self, space: Space) -> bool:
        """Whether the linker, at a notice, has finished adding or removing modules."""
        if not (linker := self.linker):
            return True
        if symbol := linker.file.symbol("_r_debug"):
            record = linker.bias + symbol.link_address
        elif symbol := linker.file.symbol("_dl_debug_addr"):
            record = space.memory.read_word(linker.bias + symbol.link_address)
        else:
            return True
        return space.memory.read_word(record + _R_STATE_OFFSET) % 2**32 == _RT_CONSISTENT
