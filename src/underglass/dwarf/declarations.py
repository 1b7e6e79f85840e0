"""Functions and global variables. Damage raises DwarfError."""

from underglass.dwarf import constants as dw
from underglass.dwarf.entries import Entry
from underglass.dwarf.expressions import variable_place
from underglass.dwarf.spelling import declaration, function_declaration
from underglass.dwarf.threads import lazy
from underglass.dwarf.types import KINDS, Catalog, Signature, Type
from underglass.elf.structures import Segment


class Declaration:
    def __init__(self, catalog: Catalog, entry: Entry) -> None:
        self._catalog = catalog
        self.entry = entry

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def name(self) -> str | None:
        """With its namespaces and classes."""
        return self.entry.qualified_name

    @property
    def linkage_name(self) -> str | None:
        """Its symbol, where that is not just its name. GCC gives none for a static function."""
        return self.entry.linkage_name

    @property
    def language(self) -> str | None:
        """A name from constants.LANGUAGES.

        After link-time optimisation the source's unit has it; after dwz, the entry's own.
        """
        entries = [*reversed(self.entry.origins), self.entry]
        return next(filter(None, (entry.unit.language for entry in entries)), None)

    @property
    def is_external(self) -> bool:
        return bool(self.entry.inherited(dw.DW_AT_external))

    @property
    def path(self) -> str | None:
        holder = self.entry.holder(dw.DW_AT_decl_file)
        number = holder.number(dw.DW_AT_decl_file)
        return None if number is None or number < 0 else holder.unit.paths[number]

    @property
    def line(self) -> int | None:
        return self.entry.inherited(dw.DW_AT_decl_line)


class Function(Declaration):
    def __str__(self) -> str:
        """Its declaration in C or C++, or its name alone if the signature is not known."""
        name = self.name or "??"
        try:
            return function_declaration(self.signature, name) if self.signature else name
        except RecursionError:
            raise self.entry.damaged("a type contains itself") from None

    @property
    def ranges(self) -> list[tuple[int, int]]:
        """Link addresses, each a start and an end. Empty if it is only declared, or only inlined."""
        return self.entry.ranges

    @property
    def link_address(self) -> int | None:
        """Where it is entered. Compilers list that range before any cold part."""
        return self.ranges[0][0] if self.ranges else None

    @property
    def states_other_convention(self) -> bool:
        return self.entry.inherited(dw.DW_AT_calling_convention) not in (None, dw.DW_CC_normal)

    def variables_at(self, link_address: int) -> list["Variable"]:
        """The parameters and local variables in scope there, with those of inlined calls."""
        found, scopes = [], [self.entry]
        for scope in scopes:
            found += scope.children(dw.DW_TAG_formal_parameter, dw.DW_TAG_variable)
            inner = scope.children(dw.DW_TAG_lexical_block, dw.DW_TAG_inlined_subroutine)
            scopes += [it for it in inner if any(start <= link_address < end for start, end in it.ranges)]
        return [Variable(self._catalog, entry, None) for entry in found]

    @lazy
    def signature(self) -> Signature | None:
        """As the source has it. None for assembly and Go, and where the compiler left types out (-g1).

        A copy that the optimiser specialised, such as `f.isra.0`, may take its arguments differently.
        """
        entry = self.entry
        if self.language in ("assembly", "Go"):  # Go lists its results among the parameters.
            return None
        found = self._catalog.signature(entry)
        if found.parameters or found.result.kind != "void":
            return found
        # GCC declares a built-in function with nothing but its names.
        if (entry.name or "").startswith("__builtin_"):
            return None
        unit = (entry.origins or [entry])[-1].unit
        has_types = not unit.top_tags.isdisjoint([*KINDS, dw.DW_TAG_imported_unit])
        return found if has_types or entry.inherited(dw.DW_AT_prototyped) else None


class Variable(Declaration):
    def __init__(self, catalog: Catalog, entry: Entry, tls: Segment | None) -> None:
        super().__init__(catalog, entry)
        self._tls = tls

    def __str__(self) -> str:
        try:
            return declaration(self.type, self.name or "??")
        except RecursionError:
            raise self.entry.damaged("a type contains itself") from None

    @property
    def type(self) -> Type:
        return self._catalog.type_of(self.entry)

    @property
    def link_address(self) -> int | None:
        """None if it is only declared, is thread-local, or was optimised away."""
        return variable_place(self.entry)[0]

    @property
    def tls_offset(self) -> int | None:
        """Of a thread-local variable, from the start of its module's block."""
        offset, unit = variable_place(self.entry)[1], self.entry.unit
        # In split units GCC gives the variable's link address in the block's initial image.
        is_split_by_gcc = unit.part.skeleton and unit.is_from_gcc
        if offset and is_split_by_gcc and self._tls and offset >= self._tls.link_address:
            return offset - self._tls.link_address
        return offset
