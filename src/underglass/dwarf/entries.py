"""Units, entries, attributes and line tables, as DWARF has them. Damage raises DwarfError."""

import os
import struct
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from underglass.dwarf import constants as dw
from underglass.dwarf._native import Reader
from underglass.dwarf.damage import damaged, skipping
from underglass.dwarf.sections import SECTIONS, Sections
from underglass.dwarf.threads import lazy
from underglass.errors import DwarfError

IS_STMT, END_SEQUENCE, PROLOGUE_END = 1, 2, 4
_LONGEST_CHAIN = 16
_SUPPLEMENT_FORMS = (dw.DW_FORM_GNU_ref_alt, dw.DW_FORM_ref_sup4, dw.DW_FORM_ref_sup8)


def packed(numbers: Collection[int]) -> bytes:
    return struct.pack(f"{len(numbers)}Q", *numbers)


class Row(NamedTuple):
    """A row of a line table. It holds from its address to the next row's."""

    link_address: int
    path: str | None
    line: int  # 0 for code that comes from no line
    column: int
    discriminator: int
    flags: int  # IS_STMT, END_SEQUENCE and PROLOGUE_END


class Part:
    """One .debug_info or .debug_types section, the sections that it draws on, and its native reader."""

    def __init__(
        self,
        sections: Sections,
        find_type: Callable[[int], "Entry | None"],
        supplement: "Part | None" = None,
        skeleton: "Unit | None" = None,
        holds_types: bool = False,
    ) -> None:
        self.find_type = find_type
        self.supplement = supplement
        self.skeleton = skeleton
        self.sections = sections.replacing({"info": sections["types"]}) if holds_types else sections
        self.label, content = self.sections["info"]
        self.size = len(content)
        labelled = tuple(
            (os.fsencode(self.sections[name].label), self.sections[name].content) for name in SECTIONS
        )
        bases = skeleton.bases if skeleton else (0, 0, 0)
        shared = supplement.reader if supplement else None
        self._reader: Reader | None = Reader(labelled, shared, holds_types, bases)
        self.units = [Unit(self, offset, end) for offset, end in self.reader.extents()]
        with skipping("the units from there on"):
            if (end := self.units[-1].end if self.units else 0) < self.size:
                raise damaged(self.label, end, "a unit's length does not fit the section")

    @property
    def reader(self) -> Reader:
        if (reader := self._reader) is None:
            raise ValueError(f"{self.sections.path}: its debug information is closed")
        return reader

    def close(self) -> None:
        """The arenas are freed now, or when the last call that another thread has in progress returns."""
        self._reader = None
        self.sections = Sections(self.sections.path)

    def entry(self, offset: int) -> "Entry":
        position = bisect_right(self.units, offset, key=lambda unit: unit.offset) - 1
        if position < 0:
            raise damaged(self.label, offset, "a reference points at no unit")
        return Entry(self.units[position], offset)


class Header(NamedTuple):
    version: int
    type: int  # a DW_UT constant, in earlier versions too
    offset_size: int  # 4, or 8 in 64-bit DWARF
    root_offset: int
    signature: int  # of a type unit; or, in DWARF 5, what ties a skeleton to its split unit
    type_offset: int


class Unit:
    """A compilation unit, a type unit or a partial unit. Nothing is read until it is asked for."""

    def __init__(self, part: Part, offset: int, end: int) -> None:
        self.part = part
        self.offset = offset
        self.end = end

    def __str__(self) -> str:
        return f"the unit at {self.offset:#x}"

    @lazy
    def top_tags(self) -> set[int]:
        """Those of the root's children."""
        return {tag for _, tag in self.part.reader.children(self.root.offset)}

    @lazy
    def header(self) -> Header:
        return Header._make(*self.part.reader.header(self.offset))

    @lazy
    def root(self) -> "Entry":
        return Entry(self, self.header.root_offset)

    @property
    def language(self) -> str | None:
        """A name from constants.LANGUAGES."""
        return dw.LANGUAGES.get(self.root.number(dw.DW_AT_language) or 0)

    @property
    def is_from_gcc(self) -> bool:
        return (self.root.text(dw.DW_AT_producer) or "").startswith("GNU ")

    @property
    def is_type_unit(self) -> bool:
        return self.header.type in (dw.DW_UT_type, dw.DW_UT_split_type)

    @property
    def dwo_name(self) -> str | None:
        """Where a skeleton's entries are."""
        return self.root.text(dw.DW_AT_dwo_name) or self.root.text(dw.DW_AT_GNU_dwo_name)

    @property
    def dwo_id(self) -> int:
        return self.header.signature or self.root.number(dw.DW_AT_GNU_dwo_id) or 0

    @property
    def bases(self) -> tuple[int, int, int]:
        """What a skeleton passes on to its split unit."""
        number = self.root.number
        addr_base = number(dw.DW_AT_addr_base) or number(dw.DW_AT_GNU_addr_base)
        return number(dw.DW_AT_low_pc) or 0, addr_base or 0, number(dw.DW_AT_GNU_ranges_base) or 0

    @lazy
    def paths(self) -> "Paths":
        """The source files, by the numbers that rows and attributes use."""
        if self.part.skeleton and not self.is_type_unit:
            return self.part.skeleton.paths
        return Paths(self.root.text(dw.DW_AT_comp_dir) or "", self.part.reader.paths(self.offset))

    def rows(self, line: int | None = None) -> list[Row]:
        """The line table, or its rows for one line. Code that the linker discarded is left out."""
        unit = self.part.skeleton or self
        rows = unit.part.reader.rows(unit.offset, packed([] if line is None else [line]))
        return [Row(row[0], unit.paths[row[1]], *row[2:]) for row in rows]

    def entries(self) -> Iterator["Entry"]:
        """Every entry, in the order stored."""
        stack = [self.root]
        while stack:
            yield (entry := stack.pop())
            stack += reversed(entry.children())


class Paths(dict[int, str | None]):
    """Joins each path when it is first used. An unknown number gives None."""

    def __init__(self, comp_dir: str, listed: list[tuple[str | None, int]]) -> None:
        first, *rest = [name or "" for name, directory in listed if directory < 0] or [""]
        self._directories = [first or comp_dir, *rest]
        self._comp_dir = comp_dir or first
        self.files = [path for path in listed if path[1] >= 0]

    def __missing__(self, number: int) -> str | None:
        name, directory = self.files[number] if number < len(self.files) else (None, 0)
        if name and directory < len(self._directories):
            name = os.path.join(self._comp_dir if directory else "", self._directories[directory], name)
        return self.setdefault(number, name or None)


class Entry:
    """A debugging information entry.

    `attributes` maps each DW_AT constant to a form and a value. Strings and addresses are looked up,
    and a reference is an offset in the section that it points into.
    """

    def __init__(self, unit: Unit, offset: int) -> None:
        self.unit = unit
        self.offset = offset
        self.attributes = dict(unit.part.reader.entry(offset))
        tag = self.attributes.pop(0)[1]
        assert isinstance(tag, int)
        self.tag = tag

    def __repr__(self) -> str:
        return f"<entry at {self.offset:#x} of {self.unit.part.label}, tag {self.tag:#x}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Entry) and self.offset == other.offset and self.unit is other.unit

    def __hash__(self) -> int:
        return self.offset

    def damaged(self, cause: str) -> DwarfError:
        return damaged(self.unit.part.label, self.offset, cause)

    def value(self, name: int) -> int | str | bytes | None:
        found = self.attributes.get(name)
        return found[1] if found else None

    def number(self, name: int) -> int | None:
        """None if the attribute is absent or is worked out at run time."""
        form, value = self.attributes.get(name, (0, None))
        is_reference = dw.DW_FORM_ref_addr <= form <= dw.DW_FORM_ref_udata or form in _SUPPLEMENT_FORMS
        return value if isinstance(value, int) and not is_reference else None

    def text(self, name: int) -> str | None:
        return value if isinstance(value := self.value(name), str) else None

    def reference(self, name: int) -> "Entry | None":
        if name not in self.attributes:
            return None
        part, (form, value) = self.unit.part, self.attributes[name]
        if isinstance(value, int):
            if dw.DW_FORM_ref1 <= form <= dw.DW_FORM_ref_udata:
                return Entry(self.unit, value) if value < self.unit.end else part.entry(value)
            if form == dw.DW_FORM_ref_addr:
                return part.entry(value)
            if form == dw.DW_FORM_ref_sig8 and (found := part.find_type(value)):
                return found
            if form in _SUPPLEMENT_FORMS:
                if part.supplement:
                    return part.supplement.entry(value)
                raise DwarfError(f"{part.label} at {self.offset:#x} needs its dwz file; install that too")
        raise self.damaged(f"attribute {name:#x} refers to no entry")

    def children(self, *tags: int) -> list["Entry"]:
        """All of them, or those with one of the tags."""
        listed = self.unit.part.reader.children(self.offset)
        return [self._child(offset) for offset, tag in listed if not tags or tag in tags]

    def _child(self, offset: int) -> "Entry":
        child = Entry(self.unit, offset)
        vars(child)["parent"] = self
        return child

    @lazy
    def parent(self) -> "Entry | None":
        found = None
        for offset, _ in self.unit.part.reader.ancestors(self.offset):
            found = found._child(offset) if found else self.unit.root
        return found

    @lazy
    def ranges(self) -> list[tuple[int, int]]:
        """The link addresses of the entry's code, each as a start and an end."""
        return self.unit.part.reader.ranges(self.offset)

    @lazy
    def origins(self) -> list["Entry"]:
        """The entries that this one completes, nearest first: an abstract instance, a declaration."""
        found: list[Entry] = []
        entry = self
        while origin := (
            entry.reference(dw.DW_AT_abstract_origin)
            or entry.reference(dw.DW_AT_specification)
            or entry.reference(dw.DW_AT_signature)
        ):
            if len(found) == _LONGEST_CHAIN:
                raise self.damaged("entries complete each other in a circle")
            found.append(entry := origin)
        return found

    def holder(self, name: int) -> "Entry":
        """The nearest of this entry and its origins that has an attribute, else this entry."""
        if name in self.attributes:
            return self
        return next((origin for origin in self.origins if name in origin.attributes), self)

    def inherited(self, name: int) -> int | None:
        """`number`, of this entry or of an origin."""
        return self.holder(name).number(name)

    @property
    def name(self) -> str | None:
        return self.holder(dw.DW_AT_name).text(dw.DW_AT_name)

    @property
    def linkage_name(self) -> str | None:
        for entry in (self, *self.origins):
            if found := entry.text(dw.DW_AT_linkage_name) or entry.text(dw.DW_AT_MIPS_linkage_name):
                return found
        return None

    @property
    def scope(self) -> "Entry | None":
        """The namespace or class that declares the entry."""
        parent = (self.origins or [self])[-1].parent
        return parent if parent and parent.tag in _SCOPES else None

    @lazy
    def qualified_name(self) -> str | None:
        """With its namespaces and classes, as `a::b::c`."""
        if (name := self.name) is None:
            return None
        seen, scope = {self}, self.scope
        while scope:
            if scope in seen:
                raise self.damaged("scopes enclose each other in a circle")
            seen.add(scope)
            name = f"{scope.name or f'(anonymous {_SCOPES[scope.tag]})'}::{name}"
            scope = scope.scope
        return name


_SCOPES = {
    dw.DW_TAG_namespace: "namespace",
    dw.DW_TAG_class_type: "class",
    dw.DW_TAG_structure_type: "struct",
    dw.DW_TAG_union_type: "union",
    dw.DW_TAG_enumeration_type: "enum",
}
