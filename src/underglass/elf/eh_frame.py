"""Where functions start and end and where exceptions land, from .eh_frame, which stripping leaves in place.

The formats are in the Linux Standard Base (Core, "Exception Frames"). An entry is read only when asked for.
"""

import struct
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from underglass.elf import structures as elf
from underglass.elf.file import ElfFile
from underglass.errors import ElfError

DW_EH_PE_absptr, DW_EH_PE_uleb128, DW_EH_PE_udata4, DW_EH_PE_udata8 = 0x00, 0x01, 0x03, 0x04
DW_EH_PE_sleb128, DW_EH_PE_sdata4 = 0x09, 0x0B
DW_EH_PE_pcrel, DW_EH_PE_datarel, DW_EH_PE_omit = 0x10, 0x30, 0xFF
_FORM = 0x0F  # the part of an encoding that says how the number is stored
_FIXED_FORMS = {
    form: struct.Struct(f"<{code}")
    for form, code in {0x0: "Q", 0x2: "H", 0x3: "I", 0x4: "Q", 0xA: "h", 0xB: "i", 0xC: "q"}.items()
}


class _Cursor:
    """Reads on from a link address, as far as the end of its segment."""

    def __init__(self, file: ElfFile, link_address: int, part: str) -> None:
        self._file, self._part = file, part
        self._data = file.view_from(link_address)
        self._base = self.link_address = link_address

    def damaged(self, fault: str) -> ElfError:
        return self._file.damaged(self._part, self.link_address, fault)

    def take(self, size: int) -> memoryview:
        offset = self.link_address - self._base
        if offset + size > len(self._data):
            raise self.damaged("lies outside the loaded segments")
        self.link_address += size
        return self._data[offset : offset + size]

    def byte(self) -> int:
        return self.take(1)[0]

    def number(self, encoding: int) -> int:
        form = encoding & _FORM
        if fixed := _FIXED_FORMS.get(form):
            return int(fixed.unpack(self.take(fixed.size))[0])
        if form not in (DW_EH_PE_uleb128, DW_EH_PE_sleb128):
            raise self.damaged(f"has the unknown encoding {encoding:#x}")
        value = 0
        for shift in range(0, 128, 7):
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (0x80 << shift) if form == DW_EH_PE_sleb128 and byte & 0x40 else value
        raise self.damaged("has a number that does not end")

    def pointer(self, encoding: int) -> int:
        """A stored zero is a null pointer, whatever it is relative to."""
        if encoding == DW_EH_PE_omit:
            return 0
        if encoding & ~_FORM not in (DW_EH_PE_absptr, DW_EH_PE_pcrel):
            raise self.damaged(f"has the unknown encoding {encoding:#x}")
        origin = self.link_address if encoding & DW_EH_PE_pcrel else 0
        value = self.number(encoding)
        return value and (origin + value) % 2**64

    def entry_length(self) -> int:
        length = self.number(DW_EH_PE_udata4)
        return self.number(DW_EH_PE_udata8) if length == 0xFFFFFFFF else length


class _Cie(NamedTuple):
    address_encoding: int
    lsda_encoding: int


class _Fde(NamedTuple):
    start: int
    end: int
    lsda: int  # the language-specific data area; 0 if there is none


class _Table(NamedTuple):
    """Sorted starts and the places of their FDEs, both relative to `origin`."""

    origin: int
    starts: Sequence[int]
    entries: Sequence[int]


class FrameIndex:
    """The frame description entries (FDEs) of a file. All addresses are link addresses."""

    def __init__(self, file: ElfFile) -> None:
        self._file = file
        self._cies: dict[int, _Cie] = {}

    @cached_property
    def starts(self) -> Sequence[int]:
        """The first address that each FDE covers, in order."""
        origin, starts, _ = self._table
        return [origin + start for start in starts]

    def range_at(self, link_address: int) -> tuple[int, int] | None:
        """The start and the end of the FDE that covers an address."""
        fde = self._covering(link_address)
        return (fde.start, fde.end) if fde else None

    def landing_pads(self, link_address: int) -> list[int]:
        """In order, where an exception can enter the code of the FDE that covers an address."""
        return sorted({pad for _, _, pad in self.call_sites(link_address)})

    def call_sites(self, link_address: int) -> list[tuple[int, int, int]]:
        """In order, the start, end and landing pad of each stretch of that FDE that has a pad."""
        fde = self._covering(link_address)
        if not fde or not fde.lsda:
            return []
        cursor = _Cursor(self._file, fde.lsda, ".gcc_except_table")
        origin = cursor.pointer(cursor.byte()) or fde.start
        if cursor.byte() != DW_EH_PE_omit:
            cursor.number(DW_EH_PE_uleb128)  # where the table of caught types is
        encoding = cursor.byte()
        size = cursor.number(DW_EH_PE_uleb128)
        end, covered, sites = cursor.link_address + size, 0, []
        # Call sites are in order. In a function of several sections, Clang's `size` takes in the tables of
        # the later sections too, so this one ends where the order does.
        while cursor.link_address < end and covered < fde.end - fde.start:
            start = cursor.number(encoding)
            if start < covered:
                break
            covered = start + cursor.number(encoding)
            if pad := cursor.number(encoding):
                sites.append((fde.start + start, fde.start + covered, origin + pad))
            cursor.number(DW_EH_PE_uleb128)  # the action
        return sites

    @cached_property
    def contents(self) -> tuple[int, memoryview]:
        """The address and bytes of .eh_frame. Without section headers, only its terminator marks its end."""
        if section := self._file.section(".eh_frame"):
            return section.link_address, self._file.section_data(section)
        if header := self._header():
            cursor, encodings = header
            start = cursor.pointer(encodings[0])
            return start, self._file.view_from(start)
        return 0, memoryview(b"")

    def _header(self) -> tuple[_Cursor, memoryview] | None:
        """A cursor in .eh_frame_hdr, and the encodings of the pointer, the count and the table after it."""
        segment = self._file.segment(elf.PT_GNU_EH_FRAME)
        if not segment or not segment.file_size:
            return None
        cursor = _Cursor(self._file, segment.link_address, ".eh_frame_hdr")
        if cursor.byte() != 1:
            raise cursor.damaged("has an unknown version")
        return cursor, cursor.take(3)

    @cached_property
    def _table(self) -> _Table:
        if header := self._header():
            cursor, (pointer_encoding, count_encoding, table_encoding) = header
            origin = cursor.link_address - 4
            if count_encoding == DW_EH_PE_udata4 and table_encoding == DW_EH_PE_datarel | DW_EH_PE_sdata4:
                cursor.number(pointer_encoding)
                pairs = cursor.take(8 * cursor.number(count_encoding)).cast("i")
                return _Table(origin, pairs[0::2], pairs[1::2])
        rows = sorted(self._walk())
        return _Table(0, [start for start, _ in rows], [entry for _, entry in rows])

    def _walk(self) -> list[tuple[int, int]]:
        first, data = self.contents
        cursor, rows = _Cursor(self._file, first, ".eh_frame"), []
        while (entry := cursor.link_address) + 4 <= first + len(data) and (length := cursor.entry_length()):
            body = cursor.link_address
            if distance := cursor.number(DW_EH_PE_udata4):
                start = cursor.pointer(self._cie(body - distance).address_encoding)
                if start:  # a linker leaves zero for code that it dropped
                    rows.append((start, entry))
            cursor.link_address = body + length
        return rows

    def _covering(self, link_address: int) -> _Fde | None:
        origin, starts, entries = self._table
        # An empty function's FDE can stand after the one that is wanted.
        for index in reversed(range(bisect_right(starts, link_address - origin))):
            fde = self._fde(origin + entries[index])
            if fde.start < fde.end:
                return fde if fde.start <= link_address < fde.end else None
        return None

    def _fde(self, entry: int) -> _Fde:
        cursor = _Cursor(self._file, entry, ".eh_frame")
        cursor.entry_length()
        cie = self._cie(cursor.link_address - cursor.number(DW_EH_PE_udata4))
        start = cursor.pointer(cie.address_encoding)
        end = start + cursor.number(cie.address_encoding)
        has_lsda = cie.lsda_encoding != DW_EH_PE_omit and cursor.number(DW_EH_PE_uleb128)
        return _Fde(start, end, cursor.pointer(cie.lsda_encoding) if has_lsda else 0)

    def _cie(self, entry: int) -> _Cie:
        if entry not in self._cies:
            self._cies[entry] = _read_cie(_Cursor(self._file, entry, ".eh_frame"))
        return self._cies[entry]


def _read_cie(cursor: _Cursor) -> _Cie:
    cursor.entry_length()
    if cursor.number(DW_EH_PE_udata4):
        raise cursor.damaged("is not the CIE that an FDE takes it for")
    version = cursor.byte()
    augmentation = bytes(iter(cursor.byte, 0)).decode("latin-1")
    encodings = {"R": DW_EH_PE_absptr, "L": DW_EH_PE_omit}
    if augmentation.startswith("z"):
        cursor.take(2 if version >= 4 else 0)  # the sizes of an address and of a segment selector
        cursor.number(DW_EH_PE_uleb128)  # the code alignment
        cursor.number(DW_EH_PE_sleb128)  # the data alignment
        cursor.number(DW_EH_PE_uleb128)  # the return address column
        cursor.number(DW_EH_PE_uleb128)  # the size of the augmentation's data
        for letter in augmentation:
            if letter in encodings:
                encodings[letter] = cursor.byte()
            elif letter == "P":
                cursor.number(cursor.byte())
    return _Cie(encodings["R"], encodings["L"])
