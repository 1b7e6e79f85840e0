"""The containers of units: an ordinary file, a .dwo file, and a .dwp package of those."""

import struct
from collections.abc import Callable

from underglass.dwarf.damage import damaged, skipping
from underglass.dwarf.entries import Entry, Part, Unit
from underglass.dwarf.sections import Data, Sections
from underglass.dwarf.threads import lazy

# What each column of a package's index holds, by version: GNU's for DWARF 4, and DWARF 5, 7.3.5.3.
_COLUMNS = {
    2: {1: "info", 2: "types", 3: "abbrev", 4: "line", 6: "str_offsets"},
    5: {1: "info", 3: "abbrev", 4: "line", 6: "str_offsets", 8: "rnglists"},
}
_INDEX_HEADER = struct.Struct("<H2xIII")


class DwarfFile:
    """`skeleton` makes it a split file. `find_type` replaces the search of its own type units."""

    def __init__(
        self,
        sections: Sections,
        supplement: Part | None = None,
        skeleton: Unit | None = None,
        find_type: Callable[[int], Entry | None] | None = None,
    ) -> None:
        if skeleton:  # These hold addresses, so they stay in the linked file.
            sections = sections.replacing({name: skeleton.part.sections[name] for name in ("addr", "ranges")})
        find_type = find_type or self.find_type
        self.parts = [Part(sections, find_type, supplement, skeleton)]
        if sections["types"].content:
            self.parts.append(Part(sections, find_type, supplement, skeleton, holds_types=True))

    @lazy
    def _type_units(self) -> dict[int, Unit]:
        found = {}
        for part in self.parts:
            for unit in part.units:
                with skipping(str(unit)):
                    if unit.is_type_unit:
                        found[unit.header.signature] = unit
        return found

    def find_type(self, signature: int) -> Entry | None:
        unit = self._type_units.get(signature)
        return Entry(unit, unit.header.type_offset) if unit else None

    def find_split(self, dwo_id: int) -> Unit | None:
        return next(
            (unit for unit in self.parts[0].units if not unit.is_type_unit and unit.dwo_id == dwo_id), None
        )


class Package:
    """Each unit in a package has its own slice of most sections, and is opened as a file of its own."""

    def __init__(self, sections: Sections) -> None:
        self._sections = sections
        self._compile_units = _read_index(sections["cu_index"])
        self._type_units = _read_index(sections["tu_index"])
        self.opened: dict[int, DwarfFile] = {}

    def _open(self, signature: int, slices: dict[str, tuple[int, int]], skeleton: Unit | None) -> DwarfFile:
        if found := self.opened.get(signature):
            return found
        pieces = {}
        for name, (offset, size) in ({"info": (0, 0), "types": (0, 0)} | slices).items():
            label, content = self._sections[name]
            if offset + size > len(content):
                raise damaged(label, offset, "the package's index points past its end")
            pieces[name] = Data(f"{label}, counting from {offset:#x},", content[offset : offset + size])
        file = DwarfFile(self._sections.replacing(pieces), None, skeleton, self.find_type)
        return self.opened.setdefault(signature, file)

    def find_type(self, signature: int) -> Entry | None:
        slices = self._type_units.get(signature)
        return self._open(signature, slices, None).find_type(signature) if slices else None

    def split_file(self, skeleton: Unit) -> DwarfFile | None:
        slices = self._compile_units.get(skeleton.dwo_id)
        return self._open(skeleton.dwo_id, slices, skeleton) if slices else None

    def open_type_units(self) -> None:
        for signature in self._type_units:
            with skipping(f"the type unit {signature:#x}"):
                self.find_type(signature)


def _read_index(index: Data) -> dict[int, dict[str, tuple[int, int]]]:
    """For each signature, the offset and size of its slice of each section."""
    label, content = index
    if not content:
        return {}
    version, columns, units, slots = _INDEX_HEADER.unpack(bytes(content[:16]).ljust(16, b"\0"))
    if version not in _COLUMNS:
        raise damaged(label, 0, "its version is neither 2 nor 5")
    end = 16 + 12 * slots + 4 * columns * (1 + 2 * units)
    if columns > 8 or end > len(content):
        raise damaged(label, 4, "its tables do not fit the section")
    signatures = content[16 : 16 + 8 * slots].cast("Q")
    words = content[16 + 8 * slots : end].cast("I")
    rows, table = words[:slots], words[slots:]
    if max(rows, default=0) > units:
        raise damaged(label, 16 + 8 * slots, "it names a unit that it does not have")
    names = [(column, name) for column in range(columns) if (name := _COLUMNS[version].get(table[column]))]
    return {
        signature: {
            name: (table[row * columns + at], table[(units + row) * columns + at]) for at, name in names
        }
        for signature, row in zip(signatures, rows, strict=True)
        if row
    }
