"""The code of one process: its modules, and what must be translated for it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from underglass.elf.file import ElfFile
from underglass.engine import layouts
from underglass.engine.arenas import Arenas, Installed
from underglass.engine.store import Store
from underglass.errors import ElfError, warn
from underglass.linux import proc
from underglass.symbols.module import Module, ModuleFile, ModuleFinder, span_at
from underglass.x86.translate.translations import Source

if TYPE_CHECKING:
    from underglass.engine.translator import Translator

_PAGE_SIZE = 4096
_LONGEST_INSTRUCTION = 19  # a client request


class Library(Protocol):
    """What the processes of a run share."""

    store: Store
    finder: ModuleFinder
    virtual_files: dict[bytes, ModuleFile]

    @property
    def translator(self) -> "Translator": ...


class CodeSpace:
    """`call` runs a function of the runtime's. `loaded` is told of each new module."""

    def __init__(
        self,
        library: Library,
        memory: proc.Memory,
        arenas: Arenas,
        modules: list[Module],
        call: Callable[..., int],
        loaded: Callable[[Module], None],
    ) -> None:
        self.arenas = arenas
        self.modules = modules
        self._library, self._memory, self._call, self._loaded = library, memory, call, loaded
        # Later it may change its user or cease to be dumpable, and then these cannot be opened.
        self._maps = proc.open_file(memory.pid, "maps")
        self._entry = proc.auxiliary_vector(memory.pid).get(proc.AT_ENTRY, 0)

    def close(self) -> None:
        self._maps.close()

    def mappings(self) -> list[proc.Mapping]:
        self._maps.seek(0)
        return proc.parse_mappings(self._maps.readall())

    def module_at(self, address: int) -> Module | None:
        return span_at(self.modules, address)

    def find_modules(self, start: int, end: int) -> None:
        """In a range whose files have just been mapped."""
        for mapping in self.mappings():
            if mapping.start < end and start < mapping.end:
                self._adopt(mapping, is_fresh=True)

    def unmapped(self, start: int, end: int, is_still_there: bool) -> None:
        if not is_still_there:
            gone = [each.module for each in self.arenas.all if each.start < end and start < each.end]
            self.modules[:] = [module for module in self.modules if module not in gone]
        self.arenas.retire(start, end)

    def _adopt(self, mapping: proc.Mapping, is_fresh: bool) -> None:
        module = self._module_of(mapping) if mapping.permissions[1:] == "-xp" else None
        if not module:
            return
        for segment in module.file.code:
            start = module.bias + segment.link_address
            if not (mapping.start <= start and start + segment.file_size <= mapping.end) or self.arenas.at(
                start
            ):
                continue
            if is_fresh or self._memory.read_some(start, segment.file_size) == module.file.elf.segment_data(
                segment
            ):
                stretch = self._library.store.stretch(module.file, segment)
                if arena := self.arenas.for_module(module, stretch, self._reserve):
                    self._call("ug_install", arena.send(self._memory))
        if module not in self.modules:
            self.modules[:] = [
                each for each in self.modules if each.end <= module.start or module.end <= each.start
            ]
            self.modules.append(module)
            self._loaded(module)

    def _module_of(self, mapping: proc.Mapping) -> Module | None:
        if mapping.path == "[vdso]":
            image, files = (
                self._memory.read(mapping.start, mapping.end - mapping.start),
                self._library.virtual_files,
            )
            file = files[image] = files.get(image) or ModuleFile(ElfFile(image, mapping.path))
            return Module.at(file, mapping.start - file.elf.loads[0].link_address, False)
        try:
            return self._library.finder.find(self._memory.pid, mapping, self._entry)
        except ElfError as error:
            warn(f"its code runs slowly, and has no names: {error}")
            return None

    def _reserve(self, size: int, start: int, end: int) -> int:
        return self._call("ug_reserve_arena", size, start, end)

    def translate(self, address: int, variant: int, is_known_to_change: bool) -> tuple[int, int]:
        """The answer for the runtime, and the address of a Parcel for it to install, or 0."""
        arena = self.arenas.at(address)
        if not arena and not is_known_to_change:
            mapping = span_at(self.mappings(), address)
            if not mapping or "x" not in mapping.permissions:
                return layouts.NOT_EXECUTABLE if mapping else layouts.NOT_MAPPED, 0
            if not self.module_at(address):
                self._adopt(mapping, is_fresh=False)
            arena = self.arenas.at(address)
        if arena and arena.stretch and arena.has_room():
            arena.stretch.unpack(graph=True)
            source, file = arena.stretch.source, arena.stretch.file
            self._library.translator.translate(
                arena.translations, source, address - arena.bias, variant, file, 0
            )
            return layouts.TRANSLATED, arena.send(self._memory)
        return self._translate_changing(self.arenas.for_changing_code(self._reserve), address, variant)

    def _translate_changing(self, arena: Installed, address: int, variant: int) -> tuple[int, int]:
        page = address & -_PAGE_SIZE
        data = self._memory.read_some(page, _PAGE_SIZE + _LONGEST_INSTRUCTION)
        if not data:
            return layouts.NOT_MAPPED, 0
        module = self.module_at(address)
        file, bias = (module.file, module.bias) if module else (None, 0)
        source = Source(data, page, page + _PAGE_SIZE, "changing")
        self._library.translator.translate(arena.translations, source, address, variant, file, bias)
        return layouts.TRANSLATED, arena.send(self._memory)
