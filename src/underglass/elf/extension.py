"""Writes a copy of a file with segments added after all that it had. Nothing of the original moves.

The program headers need more room, so a new table goes at the start of the first added segment. Each added
segment lies as far from the file's start as from its first address, since Linux before 5.18 and code that
uses __ehdr_start both find the table by adding e_phoff to that address.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from underglass.elf import structures as elf
from underglass.elf.file import ElfFile
from underglass.elf.structures import Segment
from underglass.errors import ElfError

PAGE_SIZE = 4096
# GNU_PROPERTY_X86_FEATURE_1_AND and its size. Its bits promise that the code suits a shadow stack and IBT.
_CONTROL_FLOW_PROPERTY = struct.pack("<II", 0xC0000002, 4)


class Addition(NamedTuple):
    section: str
    flags: int
    link_address: int
    content: bytes | bytearray


def page_up(address: int) -> int:
    return address + -address % PAGE_SIZE


def is_extended(file: ElfFile) -> bool:
    """No linker starts a segment of code with the program headers."""
    return any(each.file_offset == file.header.phoff and each.flags & elf.PF_X for each in file.loads)


def has_trailer(file: ElfFile) -> bool:
    """Whether the file ends in bytes that no header accounts for, such as an archive or a signature."""
    ends = [each.file_offset + each.file_size for each in file.segments]
    ends += [each.file_offset + each.size for each in file.sections if each.type != elf.SHT_NOBITS]
    return any(file.data[max(*ends, file.header.shoff + len(file.sections) * elf.SECTION.size) :])


class Extension:
    """Room for `count` segments. The first must start at `first_address`; the rest on pages of their own."""

    def __init__(self, file: ElfFile, count: int) -> None:
        self._file = file
        self._shift = file.loads[0].link_address - file.loads[0].file_offset
        end = max(each.link_address + each.memory_size for each in file.loads)
        # GNU strip packs the file again, and lowers the table's address by up to a page to match.
        self._table_address = page_up(max(end + PAGE_SIZE, len(file.data) + self._shift))
        self._table_size = (len(file.segments) + count) * elf.SEGMENT.size
        self.first_address = self._table_address + self._table_size
        if len(file.sections) + count >= elf.SHN_LORESERVE:
            raise ElfError(f"{file.path}: it has too many sections to add any; link it with fewer")

    def pieces(
        self, original: bytearray, additions: Sequence[Addition]
    ) -> Iterator[tuple[int, bytes | bytearray]]:
        """The new file, by offset. `original` is the old one with its changes, and is changed further."""
        file, table_offset = self._file, self._table_address - self._shift
        segments = self._segments(additions)
        header = file.header._replace(phoff=table_offset, phnum=len(segments))
        yield table_offset, b"".join(elf.SEGMENT.pack(*each) for each in segments)
        yield from ((each.link_address - self._shift, each.content) for each in additions)
        if file.sections:
            end = additions[-1].link_address - self._shift + len(additions[-1].content)
            names, table = self._sections(additions, end)
            header = header._replace(shoff=end + len(names), shnum=len(file.sections) + len(additions))
            yield end, names + table
        self._drop_control_flow_promises(original)
        elf.HEADER.pack_into(original, 0, *header)
        yield 0, original

    def _segments(self, additions: Sequence[Addition]) -> list[Segment]:
        def segment(type: int, flags: int, start: int, size: int, alignment: int) -> Segment:
            return Segment(type, flags, start - self._shift, start, start, size, size, alignment)

        starts = [self._table_address, *(each.link_address for each in additions[1:])]
        added = [
            segment(elf.PT_LOAD, each.flags, start, each.link_address + len(each.content) - start, PAGE_SIZE)
            for each, start in zip(additions, starts, strict=True)
        ]
        # llvm-strip places the first added segment by the alignment of this one.
        table = segment(elf.PT_PHDR, elf.PF_R, self._table_address, self._table_size, PAGE_SIZE)
        segments = [table if each.type == elf.PT_PHDR else each for each in self._file.segments]
        after = 1 + max(index for index, each in enumerate(segments) if each.type == elf.PT_LOAD)
        return segments[:after] + added + segments[after:]

    def _sections(self, additions: Sequence[Addition], offset: int) -> tuple[bytes, bytes]:
        """The names, to go at `offset`, and the headers. Tools such as strip keep only what has a section."""
        file, header = self._file, self._file.header
        table = file.view(header.shoff, len(file.sections) * elf.SECTION.size, "the section header")
        rows = [list(row) for row in elf.SECTION.iter_unpack(table)]
        names = bytes(file.section_data(file.sections[header.shstrndx]))
        for name, access, address, content in additions:
            flags = elf.SHF_ALLOC | (elf.SHF_WRITE if access & elf.PF_W else elf.SHF_EXECINSTR)
            place = address, address - self._shift, len(content)
            rows.append([len(names), elf.SHT_PROGBITS, flags, *place, 0, 0, 8, 0])
            names += name.encode() + b"\0"
        names += bytes(-(offset + len(names)) % 8)
        rows[header.shstrndx][4:6] = offset, len(names)  # its sh_offset and sh_size
        return names, b"".join(elf.SECTION.pack(*row) for row in rows)

    def _drop_control_flow_promises(self, original: bytearray) -> None:
        """A moved call pushes its own return address, and a jump may stand where endbr64 was."""
        for each in self._file.segments:
            if each.type == elf.PT_GNU_PROPERTY or (each.type == elf.PT_NOTE and each.alignment == 8):
                found = original.find(
                    _CONTROL_FLOW_PROPERTY, each.file_offset, each.file_offset + each.file_size
                )
                if found >= 0:
                    original[found + 8 : found + 12] = bytes(4)
