"""A program's debug information, asked by address and by name."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

from underglass.dwarf import constants as dw
from underglass.dwarf.addresses import AddressMap
from underglass.dwarf.damage import skipping
from underglass.dwarf.entries import END_SEQUENCE, IS_STMT, Entry, Part, Unit, packed
from underglass.dwarf.files import DwarfFile, Package
from underglass.dwarf.sections import load_sections
from underglass.dwarf.threads import lazy, parallel_map, usable_cores
from underglass.elf.file import ElfFile
from underglass.elf.structures import ET_REL, PT_TLS
from underglass.errors import DwarfError, ElfError, InputError, warn
from underglass.progress import progress

if TYPE_CHECKING:  # Imported when first used: turning addresses into lines needs none of them.
    from underglass.dwarf.declarations import Function, Variable
    from underglass.dwarf.names import NameIndex
    from underglass.dwarf.types import Catalog, Type

Found = TypeVar("Found")


class Frame(NamedTuple):
    """A place in the source. What is not known is None or 0."""

    function: str | None  # its linkage name if it has one, which is mangled
    path: str | None
    line: int
    column: int
    discriminator: int  # tells apart blocks that share a line


_NOWHERE = (None, 0, 0, 0)


class DebugInfo:
    """The DWARF of one program or library. symbols.debug_files finds the files and opens this.

    Any number of threads may use it at once. A search leaves a damaged unit out, with a warning.
    All addresses are link addresses.
    """

    def __init__(
        self,
        file: ElfFile,
        *,
        supplement: ElfFile | None = None,
        package: ElfFile | None = None,
        split_directories: Sequence[str] = (),
        jobs: int | None = None,
    ) -> None:
        """`supplement` is the dwz file and `package` the .dwp file. A .dwo file is looked for where it
        was compiled, then in `split_directories`. `jobs` threads share large tasks; by default, one a core.
        """
        if file.header.type == ET_REL:
            raise DwarfError(f"{file.path}: an object file has no addresses yet; give the linked program")
        self.path = file.path
        self._tls = file.segment(PT_TLS)
        self.jobs = jobs or usable_cores()
        self._shared = DwarfFile(load_sections(supplement, self.jobs)).parts[0] if supplement else None
        self._main = DwarfFile(load_sections(file, self.jobs), self._shared)
        self._package = None
        if package:
            with skipping("the package of split units"):
                self._package = Package(load_sections(package, self.jobs, split=True))
        self._split_directories = split_directories
        self._split_files: dict[Unit, DwarfFile] = {}
        self._full_units: dict[Unit, Unit] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the native memory. Reading any further raises ValueError."""
        for part in self._open_parts():
            part.close()

    def _open_parts(self) -> list[Part]:
        packaged = self._package.opened.values() if self._package else ()
        files = dict.fromkeys([self._main, *self._split_files.values(), *packaged])
        return [part for file in files for part in file.parts] + ([self._shared] if self._shared else [])

    def _all_parts(self) -> list[Part]:
        if self._main.parts[0].sections["addr"].content:  # Every skeleton needs that section.
            for unit in self._main.parts[0].units:
                with skipping(str(unit)):
                    self._full(unit)
        if self._package:
            self._package.open_type_units()
        return self._open_parts()

    def units(self) -> list[Unit]:
        """All of them, with those of split and supplementary files."""
        return [unit for part in self._all_parts() for unit in part.units]

    def _full(self, unit: Unit) -> Unit:
        """The unit that has a skeleton's entries; any other unit itself."""
        if found := self._full_units.get(unit):
            return found
        name = None if unit.part.skeleton else unit.dwo_name
        return self._full_units.setdefault(unit, (name and self._find_split(unit, name)) or unit)

    def _find_split(self, skeleton: Unit, name: str) -> Unit | None:
        def adopt(file: DwarfFile | None) -> Unit | None:
            if file is None or file.find_split(skeleton.dwo_id) is None:
                return None
            return self._split_files.setdefault(skeleton, file).find_split(skeleton.dwo_id)

        if self._package and (found := adopt(self._package.split_file(skeleton))):
            return found
        paths = [os.path.join(skeleton.root.text(dw.DW_AT_comp_dir) or "", name)]
        for folder in self._split_directories:
            paths += [os.path.join(folder, name), os.path.join(folder, os.path.basename(name))]
        problem = f"{paths[0]} is missing"
        for path in filter(os.path.exists, dict.fromkeys(paths)):
            try:
                sections = load_sections(ElfFile.open(path), jobs=1, split=True)
                if found := adopt(DwarfFile(sections, skeleton=skeleton)):
                    return found
                problem = f"{path} is from another build"
            except (DwarfError, ElfError) as error:
                problem = str(error)
        warn(f"{self.path}: a unit has only its lines: {problem}; put its .dwo or .dwp file beside it")
        return None

    @lazy
    def _addresses(self) -> AddressMap:
        return AddressMap(self._main.parts[0])

    def frames(self, link_address: int) -> list[Frame]:
        """The calls inlined at an address, innermost first, then the function. Empty if it is not described.

        The first frame has the address's own line; each other has the line of its call to the one before.
        """
        unit = self._addresses.unit_at(link_address)
        return self._frames_in(unit, [link_address])[0] if unit else []

    def frames_of(self, link_addresses: Iterable[int]) -> dict[int, list[Frame]]:
        """`frames` for many addresses, several times as fast as one at a time."""
        found: dict[int, list[Frame]] = {address: [] for address in link_addresses}
        by_unit: dict[Unit | None, list[int]] = {}
        unit_at = self._addresses.unit_at
        for address in found:
            by_unit.setdefault(unit_at(address), []).append(address)
        units = sorted(filter(None, by_unit), key=lambda unit: unit.offset - unit.end)  # the largest first
        stacks = parallel_map(lambda unit: self._frames_in(unit, by_unit[unit]), units, self.jobs)
        for unit, listed in zip(units, stacks, strict=True):
            found.update(zip(by_unit[unit], listed, strict=True))
        return found

    def lines_of(self, ordered: list[int]) -> list[tuple[str | None, int]]:
        """The path and line of each of some sorted addresses, which is far quicker than their frames."""
        found: list[tuple[str | None, int]] = [(None, 0)] * len(ordered)

        def look_up(run: tuple[Unit, int, int]) -> None:
            unit, first, end = run
            with skipping(f"the lines of {unit}"):
                paths, rows = unit.paths, unit.part.reader.rows_at(unit.offset, packed(ordered[first:end]))
                found[first:end] = [
                    (None, 0) if flags & END_SEQUENCE else (paths[file], line)
                    for _, file, line, _, _, flags in rows
                ]

        parallel_map(look_up, list(self._addresses.runs(ordered)), self.jobs)
        return found

    def _frames_in(self, unit: Unit, addresses: list[int]) -> list[list[Frame]]:
        request = packed(addresses)
        stacks: list[list[Frame]] = [[] for _ in addresses]
        places: list[tuple[str | None, int, int, int]] = [_NOWHERE] * len(addresses)
        paths = None
        with skipping(f"the lines of {unit}"):
            paths = unit.paths
            rows = unit.part.reader.rows_at(unit.offset, request)
            places = [
                _NOWHERE if flags & END_SEQUENCE else (paths[file], line, column, discriminator)
                for _, file, line, column, discriminator, flags in rows
            ]
        with skipping(f"the functions of {unit}"):
            full = self._full(unit)
            frames = full.part.reader.frames(full.offset, request)
            for position, _, name, file, line, column, discriminator in frames:
                stacks[position].append(Frame(name, *places[position]))
                places[position] = (None if paths is None else paths[file], line, column, discriminator)
        for stack, place in zip(stacks, places, strict=True):
            if not stack and place is not _NOWHERE:
                stack.append(Frame(None, *place))
        return stacks

    def line_addresses(self, path: str, line: int) -> list[int]:
        """Where the statements of a source line start, in every copy of it, sorted.

        `path` may be any last components of the file's path.
        """
        tail = os.path.normpath(path)
        base = os.path.basename(tail)

        def search(unit: Unit) -> list[int]:
            with skipping(f"the lines of {unit}"):
                if not unit.is_type_unit and any((name or "").endswith(base) for name, _ in unit.paths.files):
                    rows = (row for row in unit.rows(line) if row.flags & (IS_STMT | END_SEQUENCE) == IS_STMT)
                    return [row.link_address for row in rows if _ends_with(row.path, tail)]
            return []

        units = self._main.parts[0].units if 0 <= line < 2**32 else []
        return sorted({address for found in parallel_map(search, units, self.jobs) for address in found})

    @lazy
    def index(self) -> "NameIndex":
        """Built on all cores, or read from the cache, by the first search for a name."""
        from underglass.dwarf.names import NameIndex

        with progress.doing("indexing debug information"):
            return NameIndex(self._all_parts(), self.jobs)

    @lazy
    def _catalog(self) -> "Catalog":
        from underglass.dwarf.names import TYPE
        from underglass.dwarf.types import Catalog

        return Catalog(lambda name: self.index.find(TYPE, name))

    def function_at(self, link_address: int) -> "Function | None":
        """The function whose code holds an address, whatever is inlined there. Reads only its unit."""
        from underglass.dwarf.declarations import Function

        if unit := self._addresses.unit_at(link_address):
            with skipping(f"the functions of {unit}"):
                unit = self._full(unit)
                if frames := unit.part.reader.frames(unit.offset, packed([link_address])):
                    return Function(self._catalog, Entry(unit, frames[-1][1]))
        return None

    def function_entered_at(self, link_address: int) -> "Function | None":
        function = self.function_at(link_address)
        return function if function and function.link_address == link_address else None

    def functions(self, name: str | None = None) -> Iterator["Function"]:
        """The definitions and declarations with a symbol or qualified name; or all that have code."""
        from underglass.dwarf.declarations import Function
        from underglass.dwarf.names import FUNCTION

        entries = self._entries_with_code() if name is None else self.index.find(FUNCTION, name)
        return (Function(self._catalog, entry) for entry in entries)

    def _entries_with_code(self) -> Iterator[Entry]:
        for unit in self._main.parts[0].units:
            with skipping(f"the functions of {unit}"):
                full = self._full(unit)
                yield from (Entry(full, offset) for offset in full.part.reader.functions(full.offset))

    def function(self, name: str) -> "Function | None":
        """The best of `functions(name)`: external before static, with a signature, with code."""
        return _best(
            self.functions(name), lambda each: (each.is_external, bool(each.signature), bool(each.ranges))
        )

    def variables(self, name: str) -> Iterator["Variable"]:
        """Every definition and declaration, outside functions, with a symbol or qualified name."""
        from underglass.dwarf.declarations import Variable
        from underglass.dwarf.names import VARIABLE

        return (Variable(self._catalog, entry, self._tls) for entry in self.index.find(VARIABLE, name))

    def variable(self, name: str) -> "Variable | None":
        """The best of `variables(name)`: with storage, then external before static."""
        return _best(
            self.variables(name),
            lambda each: (each.link_address is not None or each.tls_offset is not None, each.is_external),
        )

    def type(self, name: str) -> "Type | None":
        """The first definition with a qualified name, which may follow a keyword such as `struct`."""
        from underglass.dwarf.names import TYPE

        keyword, _, rest = name.partition(" ")
        if keyword not in ("struct", "class", "union", "enum"):
            keyword, rest = "", name
        types = map(self._catalog.type, self.index.find(TYPE, rest))
        return next((type for type in types if keyword in ("", type.kind)), None)

    def enumerator(self, name: str) -> int | None:
        """The value of a constant such as `RED` or `ns::Color::RED`. Only a scoped enum must be named.

        Raises InputError if units give the name different values, as those of C may.
        """
        from underglass.dwarf.names import ENUMERATOR

        scope, _, own_name = name.rpartition("::")
        values = set()
        for entry in self.index.candidates(ENUMERATOR, own_name):
            with skipping(f"a candidate for {name}"):
                if entry.name == own_name and (enum := entry.scope) and scope in _qualifiers(enum):
                    values.add(self._catalog.type(enum).enumerators.get(own_name))
        if len(values) > 1:
            listed = " and ".join(sorted(map(str, values)))
            raise InputError(f"{self.path}: `{name}` is {listed} in different source files; give the number")
        return next(iter(values), None)


def _qualifiers(enum: Entry) -> Iterator[str | None]:
    """What may stand before `::` and the name of one of its constants."""
    yield enum.qualified_name
    if not enum.number(dw.DW_AT_enum_class):
        scope = enum.scope
        while scope and scope.tag == dw.DW_TAG_namespace and scope.name is None:
            scope = scope.scope
        # In C a struct is no scope for the constants, though Clang nests their enum in it.
        yield scope.qualified_name if scope and enum.unit.language != "C" else ""


def _ends_with(path: str | None, tail: str) -> bool:
    path = os.path.normpath(path or "")
    return path == tail or path.endswith(f"/{tail}")


def _best(candidates: Iterator[Found], merits: Callable[[Found], tuple[bool, ...]]) -> Found | None:
    best: Found | None = None
    highest: tuple[bool, ...] = ()
    for candidate in candidates:
        with skipping("one of several with a name"):
            if (score := merits(candidate)) > highest:
                best, highest = candidate, score
        if highest and all(highest):
            break
    return best
