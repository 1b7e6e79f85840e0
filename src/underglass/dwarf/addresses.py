"""Which unit describes the code at an address."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator

from underglass.dwarf.damage import damaged, skipping
from underglass.dwarf.entries import Part, Unit
from underglass.dwarf.sections import Data
from underglass.dwarf.threads import lazy

_RANGE = struct.Struct("<QQ")
# The length, the version, the unit, and the sizes of an address and a segment; padded to a range's size.
_HEADER_32 = struct.Struct("<IHIBB4x")
_HEADER_64 = struct.Struct("<4xQHQBB8x")


class _Ranges:
    """Where units overlap, as they do on a function that the linker kept one copy of, the first wins."""

    def __init__(self, ranges: list[tuple[int, int, int]]) -> None:
        self.starts, self.ends, self.units = [0], [0], [-1]
        for start, unit, end in sorted(ranges):
            if end > self.ends[-1]:
                self.starts.append(max(start, self.ends[-1]))
                self.ends.append(end)
                self.units.append(unit)

    def find(self, address: int) -> int | None:
        position = bisect_right(self.starts, address) - 1
        return self.units[position] if 0 <= address < self.ends[position] else None


class AddressMap:
    """Goes by .debug_aranges, so as to read no unit. Those that it omits are asked after a miss."""

    def __init__(self, part: Part) -> None:
        self._units = {unit.offset: unit for unit in part.units}
        ranges = []
        with skipping("the table of addresses, which makes the first look-up slower"):
            ranges = [each for each in _read_aranges(part.sections["aranges"]) if each[1] in self._units]
        self._listed_units = {unit for _, unit, _ in ranges}
        self._listed = _Ranges(ranges)

    @lazy
    def _unlisted(self) -> _Ranges:
        ranges = []
        for offset, unit in self._units.items():
            if offset not in self._listed_units:
                with skipping(str(unit)):
                    ranges += [(start, offset, end) for start, end in unit.root.ranges]
        return _Ranges(ranges)

    def unit_at(self, link_address: int) -> Unit | None:
        offset = self._listed.find(link_address)
        if offset is None:
            offset = self._unlisted.find(link_address)
        return None if offset is None else self._units[offset]

    def runs(self, ordered: list[int]) -> Iterator[tuple[Unit, int, int]]:
        """The slices of a sorted list of addresses that each lie in one range of a unit."""
        first = 0
        while first < len(ordered):
            address, end = ordered[first], first + 1
            ranges = self._listed if self._listed.find(address) is not None else self._unlisted
            if (offset := ranges.find(address)) is not None:
                end = bisect_left(ordered, ranges.ends[bisect_right(ranges.starts, address) - 1], first)
                yield self._units[offset], first, end
            first = end


def _read_aranges(section: Data) -> list[tuple[int, int, int]]:
    """Start, unit and end (DWARF 5, 6.1.2), without the code that the linker discarded."""
    label, content = section
    ranges = []
    offset, total = 0, len(content)
    while offset < total:
        is_64 = content[offset : offset + 4].tobytes() == b"\xff\xff\xff\xff"
        header = _HEADER_64 if is_64 else _HEADER_32
        if (start := offset + header.size) > total:
            raise damaged(label, offset, "a header is cut short")
        length, version, unit, address_size, segment_size = header.unpack_from(content, offset)
        end = offset + (12 if is_64 else 4) + length
        is_whole = start <= end <= total and not (end - start) % _RANGE.size
        if (version, address_size, segment_size) != (2, 8, 0) or not is_whole:
            raise damaged(label, offset, "a header is not valid")
        for low, size in _RANGE.iter_unpack(content[start:end]):
            if size and 0 < low < 2**64 - 2:
                ranges.append((low, unit, low + size))
        offset = end
    return ranges
