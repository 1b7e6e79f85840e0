"""One ELF file, read lazily through bounds checks. Damage raises ElfError with the part and its offset."""

import mmap
import os
import stat
import struct
from functools import cached_property
from itertools import takewhile

from underglass.elf import structures as elf
from underglass.elf.structures import Header, Section, Segment
from underglass.errors import ElfError

MAGIC = b"\x7fELF"
_MACHINES = {3: "i386", 8: "MIPS", 20: "PowerPC", 21: "PowerPC", 22: "s390", 40: "ARM", 183: "AArch64"}


class ElfFile:
    """A 64-bit x86-64 ELF image. `path` names it in messages."""

    def __init__(self, data: bytes | mmap.mmap, path: str) -> None:
        self.data = data
        self.path = path
        self.header = self._read_header()

    @classmethod
    def open(cls, path: str | os.PathLike[str], name: str | None = None) -> "ElfFile":
        """Map a file. `name` replaces the path in messages, for a file that is reached through /proc."""
        name = name or os.fspath(path)
        try:
            descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                status = os.fstat(descriptor)
                if not stat.S_ISREG(status.st_mode) or status.st_size == 0:
                    raise ElfError(f"{name}: empty, or not a regular file; give a program or a library")
                return cls(mmap.mmap(descriptor, 0, prot=mmap.PROT_READ), name)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise ElfError(f"{name}: {error.strerror}; check the path and its permissions") from None

    def damaged(self, part: str, offset: int, fault: str) -> ElfError:
        return ElfError(
            f"{self.path}: damaged ELF file: {part} at {offset:#x} {fault}; rebuild or reinstall it"
        )

    def view(self, file_offset: int, size: int, part: str) -> memoryview:
        if file_offset + size > len(self.data):
            raise self.damaged(part, file_offset, "runs past the end of the file")
        return memoryview(self.data)[file_offset : file_offset + size]

    def _read_header(self) -> Header:
        if self.data[:4] != MAGIC:
            raise ElfError(f"{self.path}: not an ELF file; give a compiled Linux program or library")
        if self.data[4:5] == b"\x01":
            raise ElfError(f"{self.path}: a 32-bit file, and only x86-64 is supported; rebuild it with -m64")
        header = Header._make(elf.HEADER.unpack(self.view(0, elf.HEADER.size, "the header")))
        if header.machine != elf.EM_X86_64:
            machine = _MACHINES.get(header.machine, "another processor")
            raise ElfError(f"{self.path}: built for {machine}; only x86-64 is supported, so use that build")
        return header

    def _table(self, offset: int, count: int, stride: int, row: struct.Struct, part: str) -> memoryview:
        if count and stride != row.size:
            raise self.damaged(part, offset, f"has entries of {stride} bytes, not {row.size}")
        return self.view(offset, count * row.size, part)

    @cached_property
    def segments(self) -> list[Segment]:
        header = self.header
        table = self._table(header.phoff, header.phnum, header.phentsize, elf.SEGMENT, "the program header")
        return list(map(Segment._make, elf.SEGMENT.iter_unpack(table)))

    @cached_property
    def loads(self) -> list[Segment]:
        return [segment for segment in self.segments if segment.type == elf.PT_LOAD]

    def segment(self, type: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == type), None)

    def segment_data(self, segment: Segment) -> memoryview:
        return self.view(segment.file_offset, segment.file_size, "a segment")

    @cached_property
    def sections(self) -> list[Section]:
        header, part = self.header, "the section header"
        if not header.shoff:
            return []
        # Numbers too large for the file header are kept in section 0.
        _, *fields = elf.SECTION.unpack(self._table(header.shoff, 1, header.shentsize, elf.SECTION, part))
        first = Section("", *fields)
        count = header.shnum or first.size
        names_index = first.link if header.shstrndx == elf.SHN_XINDEX else header.shstrndx
        table = self._table(header.shoff, count, header.shentsize, elf.SECTION, part)
        rows = list(elf.SECTION.iter_unpack(table))
        if names_index >= len(rows):
            raise self.damaged(part, header.shoff, "has no table of names")
        names_offset, names_size = rows[names_index][4:6]  # sh_offset and sh_size
        names = bytes(self.view(names_offset, names_size, "the section names"))
        return [Section(string_at(names, row[0]), *row[1:]) for row in rows]

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def section_data(self, section: Section) -> memoryview:
        """The section as it is stored, still compressed if it has SHF_COMPRESSED."""
        if section.type == elf.SHT_NOBITS:
            return memoryview(b"")
        return self.view(section.file_offset, section.size, f"section {section.name}")

    def view_from(self, link_address: int) -> memoryview:
        """The file's bytes from an address to the end of its segment; empty where the file holds none."""
        for segment in self.loads:
            if 0 <= link_address - segment.link_address < segment.file_size:
                return self.segment_data(segment)[link_address - segment.link_address :]
        return memoryview(b"")

    def read(self, link_address: int, size: int, part: str) -> memoryview:
        found = self.view_from(link_address)[:size]
        if len(found) < size:
            raise self.damaged(part, link_address, "lies outside the loaded segments")
        return found

    @cached_property
    def dynamic(self) -> list[tuple[int, int]]:
        """The (d_tag, d_val) pairs of the dynamic segment."""
        segment = self.segment(elf.PT_DYNAMIC)
        rows = whole_rows(self.segment_data(segment), elf.DYNAMIC) if segment else b""
        return list(takewhile(lambda pair: pair[0] != elf.DT_NULL, elf.DYNAMIC.iter_unpack(rows)))

    @cached_property
    def tags(self) -> dict[int, int]:
        return dict(self.dynamic)

    @cached_property
    def dynamic_strings(self) -> bytes:
        return bytes(self.read(self.tags.get(elf.DT_STRTAB, 0), self.tags.get(elf.DT_STRSZ, 0), "DT_STRTAB"))

    @property
    def soname(self) -> str | None:
        offset = self.tags.get(elf.DT_SONAME)
        return None if offset is None else string_at(self.dynamic_strings, offset)

    @property
    def needed(self) -> list[str]:
        return [string_at(self.dynamic_strings, name) for tag, name in self.dynamic if tag == elf.DT_NEEDED]

    @property
    def interpreter(self) -> str | None:
        segment = self.segment(elf.PT_INTERP)
        return string_at(bytes(self.segment_data(segment)), 0) if segment else None

    @cached_property
    def build_id(self) -> bytes | None:
        notes = [self.section_data(each) for each in self.sections if each.type == elf.SHT_NOTE]
        for data in notes or [self.segment_data(each) for each in self.segments if each.type == elf.PT_NOTE]:
            offset = 0
            while offset + 12 <= len(data):
                name_size, size, type = struct.unpack_from("<III", data, offset)
                start = offset + 12 + (name_size + 3 & ~3)
                if type == elf.NT_GNU_BUILD_ID and bytes(data[offset + 12 : offset + 16]) == b"GNU\0":
                    return bytes(data[start : start + size])
                offset = start + (size + 3 & ~3)
        return None


def string_at(table: bytes, offset: int) -> str:
    """The NUL-terminated string at an offset of a string table; empty beyond the table."""
    return table[offset : table.find(0, offset)].decode(errors="surrogateescape")


def whole_rows(data: memoryview, row: struct.Struct) -> memoryview:
    return data[: len(data) - len(data) % row.size]
