"""The stacks of calls: tables for the target to walk, and names for the frames that it finds."""

import json
import os
import struct
from collections.abc import Callable

from underglass.analysis.calls.names import readable
from underglass.errors import UnderglassError, printable, warn
from underglass.process.space import Space
from underglass.process.task import Task
from underglass.symbols.module import Module, ModuleFile, span_at
from underglass.symbols.symbolizer import Symbolizer
from underglass.symbols.unwind.stacks import Frame, LoadedModule, Unwinder
from underglass.symbols.unwind.tables import build_directory, build_table


class Stacks:
    """For all the processes of a trace. A layout is the number of one process's list of modules."""

    def __init__(self, depth: int, as_json: bool, demangle: bool) -> None:
        self.depth = depth
        self._as_json = as_json
        self._spell: Callable[[str], str] = readable if demangle else str
        self._layouts: list[tuple[Module, ...]] = []
        self._tables: dict[ModuleFile, bytes] = {}
        self._symbolizers: dict[ModuleFile, Symbolizer | None] = {}

    def _symbolizer(self, file: ModuleFile) -> Symbolizer | None:
        if file not in self._symbolizers:
            try:
                self._symbolizers[file] = Symbolizer(file.elf)
            except UnderglassError as error:
                warn(f"stacks show no names in {file.name}: {error}")
                self._symbolizers[file] = None
        return self._symbolizers[file]

    def _table(self, file: ModuleFile) -> bytes:
        if file not in self._tables:
            symbolizer = self._symbolizer(file)
            debug_file = symbolizer.debug_files.file if symbolizer and symbolizer.debug_files else None
            try:
                self._tables[file] = build_table(file.elf, debug_file)
            except UnderglassError as error:
                warn(f"stacks end early in {file.name}: {error}")
                self._tables[file] = b""
        return self._tables[file]

    def new_layout(self, modules: tuple[Module, ...]) -> int:
        self._layouts.append(modules)
        return len(self._layouts) - 1

    def directory(self, layout: int, store: Callable[[bytes], int], stored: dict[ModuleFile, int]) -> bytes:
        """Writes the tables that are not in `stored` yet."""
        modules = [module for module in self._layouts[layout] if self._table(module.file)]
        for module in modules:
            if module.file not in stored:
                stored[module.file] = store(self._table(module.file))
        return build_directory((each.start, each.end, each.bias, stored[each.file]) for each in modules)

    def of_stopped_thread(self, layout: int, space: Space, task: Task) -> bytes:
        """Its frames, as the target would record them."""
        modules = (
            LoadedModule(each.start, each.end, each.bias, self._table(each.file).__bytes__)
            for each in self._layouts[layout]
            if self._table(each.file)
        )
        frames = Unwinder(modules).unwind(task.registers.by_name(), space.memory.read_some, self.depth)
        return struct.pack(f"<{len(frames)}Q", *(frame.word for frame in frames))

    def describe(self, layout: int, word: int) -> bytes:
        """A line for the frame, after one for each call that was inlined there."""
        frame = Frame.from_word(word)
        modules = self._layouts[layout] if layout < len(self._layouts) else ()
        module = span_at(modules, frame.lookup_address)
        symbolizer = self._symbolizer(module.file) if module else None
        found = symbolizer.frames(frame.lookup_address - module.bias) if module and symbolizer else []
        places = [(each.function and self._spell(each.function), each.path, each.line) for each in found]
        lines = (self._line(frame.address, module, *place) for place in places or [(None, None, 0)])
        return "".join(f"{line}\n" for line in lines).encode()

    def _line(
        self, address: int, module: Module | None, function: str | None, path: str | None, line: int
    ) -> str:
        if self._as_json:
            source = {"file": path, "line": line} if path and line else {}
            return json.dumps(
                {"address": address, "module": module and module.name, "function": function, **source}
            )
        if path and line:
            place = f"{os.path.normpath(path)}:{line}"
        else:
            place = f"{module.name}+{address - module.bias:#x}" if module else f"{address:#x}"
        return printable(f"    at {function or '???'} ({place})")
