"""The stacks of a process's stopped threads, and the names of their frames."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from underglass.api.catalog import Catalog
from underglass.api.outcomes import Frame
from underglass.errors import UnderglassError, warn
from underglass.symbols.demangle import demangle
from underglass.symbols.module import Module, ModuleFile, span_at
from underglass.symbols.unwind import stacks
from underglass.symbols.unwind.tables import build_table

Found = list[tuple[stacks.Frame, Module | None]]


class Stacks:
    def __init__(self, catalog: Callable[[Module], Catalog]) -> None:
        self._catalog = catalog
        self._tables: dict[ModuleFile, bytes] = {}

    def unwind(
        self, modules: Sequence[Module], registers: Mapping[str, int], read: Callable[[int, int], bytes]
    ) -> Found:
        while True:
            usable = [each for each in modules if self._tables.get(each.file) != b""]
            rows = (stacks.LoadedModule(it.start, it.end, it.bias, partial(self._table, it)) for it in usable)
            try:
                frames = stacks.Unwinder(rows).unwind(registers, read)
            except UnderglassError as error:
                warn(f"a stack may end early: {error}")
            else:
                return [(frame, span_at(modules, frame.lookup_address)) for frame in frames]

    def _table(self, module: Module) -> bytes:
        if module.file not in self._tables:
            self._tables[module.file] = b""  # should it fail
            debug_files = self._catalog(module).symbolizer.debug_files
            self._tables[module.file] = build_table(
                module.file.elf, debug_files.file if debug_files else None
            )
        return self._tables[module.file]

    def describe(self, found: Found) -> list[Frame]:
        frames = []
        for frame, module in found:
            unknown = Frame(frame.address, None, None, 0, module and module.name)
            places = (
                self._catalog(module).symbolizer.frames(frame.lookup_address - module.bias) if module else []
            )
            frames += [
                unknown._replace(function=name and demangle(name, parameters=False), path=path, line=line)
                for name, path, line, *_ in places
            ] or [unknown]
        return frames
