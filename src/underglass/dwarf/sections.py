"""The debug sections of an ELF file, decompressed."""

import mmap
import struct
import sys
from typing import NamedTuple

from underglass.dwarf.damage import damaged
from underglass.dwarf.threads import parallel_map
from underglass.elf import structures as elf
from underglass.elf.file import ElfFile
from underglass.errors import DwarfError

# In the order of native/reader.h.
SECTIONS = ("info", "abbrev", "str", "line_str", "str_offsets", "addr", "ranges", "rnglists", "line")
_WANTED = {*SECTIONS, "types", "aranges", "cu_index", "tu_index"}

ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD = 1, 2
_COMPRESSION_HEADER = struct.Struct("<I4xQ8x")  # Elf64_Chdr: the method and the full size
_GNU_HEADER = struct.Struct(">4sQ")  # opens a .zdebug section
_GREATEST_RATIO = 1032  # that deflate can reach; zstd is held to it too, past the first megabyte
_WORTH_A_THREAD = 1 << 18
_WORTH_CACHING = 1 << 19


class Data(NamedTuple):
    label: str  # the file and the section, for messages
    content: memoryview


class Sections(dict[str, Data]):
    """By short name: "info" for .debug_info or .debug_info.dwo. An absent section reads as empty."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __missing__(self, name: str) -> Data:
        return Data(f"{self.path}: the missing section .debug_{name}", memoryview(b""))

    def replacing(self, others: dict[str, Data]) -> "Sections":
        merged = Sections(self.path)
        merged.update(self | others)
        return merged


def load_sections(file: ElfFile, jobs: int, split: bool = False) -> Sections:
    """With `split`, the sections whose names end in .dwo, and a package's indexes."""
    chosen = [(name, section) for section in file.sections if (name := _short_name(section.name, split))]
    largest = sorted((section for _, section in chosen), key=lambda section: -section.size)
    packed = sum(section.size for section in largest[1:] if _is_compressed(section))
    threads = jobs if packed >= _WORTH_A_THREAD else 1
    contents = dict(
        zip(largest, parallel_map(lambda each: section_content(file, each), largest, threads), strict=True)
    )
    sections = Sections(file.path)
    for name, first in dict(reversed(chosen)).items():
        # In a .dwo file each type unit has a section of its own.
        pieces = [contents[section] for other, section in chosen if other == name]
        content = pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces))
        sections[name] = Data(f"{file.path}: {first.name}", content)
    return sections


def _short_name(section_name: str, split: bool) -> str | None:
    prefix, _, name = section_name.removesuffix(".dwo").partition("_")
    is_split = section_name.endswith((".dwo", "_index"))
    return name if prefix in (".debug", ".zdebug") and name in _WANTED and is_split == split else None


def _is_compressed(section: elf.Section) -> bool:
    return bool(section.flags & elf.SHF_COMPRESSED) or section.name.startswith(".z")


def section_content(file: ElfFile, section: elf.Section) -> memoryview:
    stored, label = file.section_data(section), f"{file.path}: {section.name}"
    if not stored or not _is_compressed(section):
        return stored
    header = _COMPRESSION_HEADER if section.flags & elf.SHF_COMPRESSED else _GNU_HEADER
    if len(stored) < header.size:
        raise damaged(label, 0, "its compression header is cut short")
    method, size = header.unpack_from(stored)
    if method not in (b"ZLIB", ELFCOMPRESS_ZLIB, ELFCOMPRESS_ZSTD):
        raise damaged(label, 0, "it is compressed with neither zlib nor zstd")
    if size > _GREATEST_RATIO * len(stored) + (1 << 20):
        raise damaged(label, 0, f"{len(stored)} compressed bytes claim to hold {size}")
    expand = _expand_zstd if method == ELFCOMPRESS_ZSTD else _expand_zlib

    def checked() -> memoryview:
        try:
            content = expand(stored[header.size :], size) if size else b""
        except MemoryError:
            raise DwarfError(f"{label} needs {size} bytes of memory; free some, or raise the limit") from None
        if content is None or len(content) != size:
            raise damaged(label, header.size, f"it does not decompress to {size} bytes")
        return memoryview(content)

    if size < _WORTH_CACHING:
        return checked()
    from underglass import cache

    key = cache.key(stored)
    if (content := cache.load("sections", key)) is None:
        cache.store("sections", key, expanded := checked())
    _release_pages(file, section)
    return expanded if content is None else memoryview(content)


def _release_pages(file: ElfFile, section: elf.Section) -> None:
    """The compressed bytes are not read again, so they need not count against the process."""
    if isinstance(file.data, mmap.mmap):
        file.data.madvise(mmap.MADV_DONTNEED, section.file_offset & -mmap.PAGESIZE, section.size)


def _expand_zlib(stream: memoryview, size: int) -> bytearray | None:
    import deflate

    try:
        return deflate.zlib_decompress(stream, size)
    except deflate.DeflateError:
        return None


def _expand_zstd(stream: memoryview, size: int) -> bytes | None:
    import io

    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    try:  # A linker that compresses in parallel writes several frames, which ZstdFile joins.
        with zstd.ZstdFile(io.BytesIO(stream)) as frames:
            return frames.read(size + 1)
    except (zstd.ZstdError, EOFError):
        return None
