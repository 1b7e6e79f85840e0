"""The translations of modules, which all processes of a run share and the cache on disk keeps."""

import marshal
import os
import struct
import sys
from array import array
from functools import cached_property

from underglass import cache
from underglass.elf.structures import ET_EXEC, Segment
from underglass.engine.tool import Tool
from underglass.symbols.module import ModuleFile
from underglass.x86.translate.translations import Source, Translations

_KIND = "translations"
_HEADER = struct.Struct("<7Q")  # the sizes of the parts, and the bytes of counters
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_OWN_CODE = ("engine", "ir", "x86", "x86/codegen", "x86/dataflow", "x86/translate")
_WORTH_SAVING = 256  # to translate a byte takes about as long as to save this many
_ALWAYS_SAVED = 32 << 20  # and to load the translator as long as to save this many


class Stretch:
    """One executable segment of a file."""

    def __init__(self, file: ModuleFile, segment: Segment, key: str | None, growth: int) -> None:
        self.file = file
        self.segment = segment
        self.is_low = file.elf.header.type == ET_EXEC and segment.link_address + segment.file_size < 1 << 31
        self.arena_size = min(segment.file_size * growth + (2 << 20), 1 << 29) & -(1 << 16)
        self.translations = Translations()
        self._key = key
        self._packed_labels: bytes | memoryview = b""
        self._packed_graph: bytes | memoryview = b""
        if key and (stored := cache.load(_KIND, key)):
            self._load(memoryview(stored))
        self._saved_size = len(self.translations.code)

    @cached_property
    def source(self) -> Source:
        start, data = self.segment.link_address, bytes(self.file.elf.segment_data(self.segment))
        return Source(data, start, start + len(data), "low" if self.is_low else "near")

    def unpack(self, graph: bool) -> None:
        """Labels are needed only for counts, and the graph only to translate more."""
        if self._packed_labels:
            self.translations.labels = marshal.loads(self._packed_labels)
            self._packed_labels = b""
        if graph and self._packed_graph:
            self.translations.heads, self.translations.waiting = marshal.loads(self._packed_graph)
            self._packed_graph = b""

    def _load(self, stored: memoryview) -> None:
        *sizes, self.translations.counter_bytes = _HEADER.unpack_from(stored)
        parts, start = [], _HEADER.size
        for size in sizes:
            parts.append(stored[start : (start := start + size)])
        code, *tables, self._packed_labels, self._packed_graph = parts
        self.translations.code += code
        for table, part in zip(self._tables(), tables, strict=True):
            table.frombytes(part)

    def _tables(self) -> tuple["array[int]", ...]:
        return self.translations.places, self.translations.relocations, self.translations.entries

    def save(self) -> None:
        translations = self.translations
        size = len(translations.code)
        grown = size - self._saved_size
        if self._key and grown and grown * _WORTH_SAVING + _ALWAYS_SAVED > size:
            labels, graph = translations.labels, (translations.heads, translations.waiting)
            tables = (memoryview(table).cast("B") for table in self._tables())
            parts: list[cache.Bytes] = [
                translations.code,
                *tables,
                marshal.dumps(labels, 2),
                marshal.dumps(graph, 2),
            ]
            cache.store(_KIND, self._key, _HEADER.pack(*map(len, parts), translations.counter_bytes), *parts)
            self._saved_size = size


class Store:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self.keeps = True  # whether `save` writes to the cache
        self._stretches: dict[tuple[ModuleFile, Segment], Stretch] = {}

    def stretch(self, file: ModuleFile, segment: Segment) -> Stretch:
        if (file, segment) not in self._stretches:
            key = self._context and cache.key(self._context, repr(segment).encode(), file.elf.data)
            # The room for translations, as a multiple of the code's size.
            growth = 8 if type(self._tool).instrument is Tool.instrument else 48
            self._stretches[file, segment] = Stretch(file, segment, key or None, growth)
        return self._stretches[file, segment]

    def save(self) -> None:
        for stretch in self._stretches.values() if self.keeps else ():
            stretch.save()

    @cached_property
    def _context(self) -> bytes:
        """Tells all that translations depend on, but the file. Empty if they are not to be kept."""
        tool = self._tool
        if tool.cache_key is None:
            return b""
        paths = [
            getattr(sys.modules.get(kind.__module__), "__file__", None) for kind in type(tool).__mro__[:-1]
        ]
        if not all(path and os.path.isfile(path) for path in paths):
            return b""
        folders = {os.path.join(_PACKAGE, each) for each in _OWN_CODE}
        folders |= {os.path.dirname(path) for path in paths if path and path.startswith(_PACKAGE)}
        files = {
            entry.path
            for folder in filter(os.path.isdir, folders)
            for entry in os.scandir(folder)
            if entry.name.endswith(".py")
        }
        versions = [
            (path, (status := os.stat(path)).st_mtime_ns, status.st_size)
            for path in sorted(files.union(filter(None, paths)))
        ]
        with open("/proc/cpuinfo", "rb") as file:
            features = next(line for line in file if line.startswith(b"flags"))
        settings = repr((type(tool).__qualname__, tool.cache_key, versions, sys.version))
        return cache.key(settings.encode(), features, tool.image.code).encode()
