"""Types and signatures, read as they are asked for. Damage raises DwarfError.

One entry gives one Type object, so types compare by identity and may refer to themselves.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Literal, NamedTuple, TypeVar

from underglass.dwarf import constants as dw
from underglass.dwarf.entries import Entry
from underglass.dwarf.expressions import member_offset
from underglass.dwarf.threads import lazy

Result = TypeVar("Result")
Kind = Literal[
    "void",
    "base",
    "enum",
    "pointer",
    "reference",
    "rvalue reference",
    "member pointer",
    "array",
    "vector",  # of the processor, such as __m128
    "struct",
    "class",
    "union",
    "function",
    "typedef",
    "const",
    "volatile",
    "restrict",
    "_Atomic",
    "other",
]
Encoding = Literal[
    "signed", "unsigned", "signed char", "unsigned char", "bool", "float", "complex", "utf", "other"
]

RECORDS = ("struct", "class", "union")
QUALIFIERS = ("const", "volatile", "restrict", "_Atomic")
POINTERS = ("pointer", "reference", "rvalue reference")

KINDS: dict[int, Kind] = {
    dw.DW_TAG_base_type: "base",
    dw.DW_TAG_enumeration_type: "enum",
    dw.DW_TAG_pointer_type: "pointer",
    dw.DW_TAG_reference_type: "reference",
    dw.DW_TAG_rvalue_reference_type: "rvalue reference",
    dw.DW_TAG_ptr_to_member_type: "member pointer",
    dw.DW_TAG_array_type: "array",
    dw.DW_TAG_structure_type: "struct",
    dw.DW_TAG_class_type: "class",
    dw.DW_TAG_union_type: "union",
    dw.DW_TAG_subroutine_type: "function",
    dw.DW_TAG_typedef: "typedef",
    dw.DW_TAG_const_type: "const",
    dw.DW_TAG_volatile_type: "volatile",
    dw.DW_TAG_restrict_type: "restrict",
    dw.DW_TAG_atomic_type: "_Atomic",
}
_ENCODINGS: dict[int | None, Encoding] = {  # DW_ATE
    0x02: "bool",
    0x03: "complex",
    0x04: "float",
    0x05: "signed",
    0x06: "signed char",
    0x07: "unsigned",
    0x08: "unsigned char",
    0x10: "utf",
}


class Member(NamedTuple):
    name: str | None  # None for a base class, and for an anonymous struct or union
    type: "Type"
    offset: int | None  # in bytes; None for a virtual base
    bit_offset: int  # of a bit field, 0 to 7, from the least significant bit at `offset`
    bit_size: int  # 0 unless it is a bit field
    is_base: bool
    is_artificial: bool  # added by the compiler, as the pointer to a virtual table is


class Parameter(NamedTuple):
    name: str | None
    type: "Type"
    is_artificial: bool  # added by the compiler, as `this` is


class Signature(NamedTuple):
    result: "Type"
    parameters: tuple[Parameter, ...]
    is_variadic: bool
    is_prototyped: bool  # If not, as in old C, callers promote float to double.


def _acyclic(compute: Callable[["Type"], Result]) -> Callable[["Type"], Result]:
    @wraps(compute)
    def checked(type: "Type") -> Result:
        try:
            return compute(type)
        except RecursionError:
            assert type.entry
            raise type.entry.damaged("a type contains itself") from None

    return checked


class Type:
    """Look at `kind`, usually of `resolved`. What does not apply to a kind is None or empty."""

    def __init__(self, catalog: "Catalog", entry: Entry | None, dimension: int = 0) -> None:
        self._catalog = catalog
        self._dimension = dimension
        self.entry = entry
        self.kind: Kind = KINDS.get(entry.tag, "other") if entry else "void"
        if entry and entry.number(dw.DW_AT_GNU_vector):
            self.kind = "vector"

    @_acyclic
    def __str__(self) -> str:
        """As C or C++ writes it."""
        from underglass.dwarf.spelling import declaration

        return declaration(self)

    def __repr__(self) -> str:
        return f"<Type {self}>"

    def _number(self, attribute: int) -> int | None:
        return self.entry.number(attribute) if self.entry else None

    def _children(self, *tags: int) -> list[Entry]:
        return self.entry.children(*tags) if self.entry else []

    @property
    def name(self) -> str | None:
        """With its namespaces and classes."""
        return self.entry.qualified_name if self.entry else "void"

    @property
    def is_declaration(self) -> bool:
        """Only its name is given here. `resolved` looks for the rest in other units."""
        return bool(self._number(dw.DW_AT_declaration))

    @lazy
    def target(self) -> "Type":
        """What it points to, renames or qualifies; an array's element; an enum's integer. Else void."""
        if self._dimension + 1 < len(self._counts):
            return Type(self._catalog, self.entry, self._dimension + 1)
        return self._catalog.type_of(self.entry) if self.entry else self

    @lazy
    @_acyclic
    def bare(self) -> "Type":
        """Without typedefs and qualifiers."""
        return self.target.bare if self.kind == "typedef" or self.kind in QUALIFIERS else self

    @lazy
    def resolved(self) -> "Type":
        """`bare`, with a definition in place of a declaration. Finding that indexes every unit."""
        if self.bare is not self:
            return self.bare.resolved
        return self._catalog.definition(self) if self.is_declaration else self

    @lazy
    @_acyclic
    def size(self) -> int | None:
        """In bytes. None where sizeof would fail, or is not a constant."""
        if self.resolved is not self:
            return self.resolved.size
        if self.kind in ("array", "vector") and (self._dimension or self._number(dw.DW_AT_byte_size) is None):
            return None if self.count is None or self.target.size is None else self.count * self.target.size
        if (stated := self._number(dw.DW_AT_byte_size)) is not None:
            return stated
        if self.kind == "member pointer":  # Itanium C++ ABI, 2.3
            return 16 if self.target.resolved.kind == "function" else 8
        if self.kind == "enum" and not self.is_declaration:
            return self.target.size
        return 8 if self.kind in POINTERS or self.name == "decltype(nullptr)" else None

    @lazy
    @_acyclic
    def alignment(self) -> int:
        """In bytes. DWARF does not mark packed structs: one shows only if a member or the size is off."""
        if stated := self._number(dw.DW_AT_alignment):
            return stated
        if self.kind in ("typedef", "array", *QUALIFIERS):
            return self.target.alignment
        if self.resolved is not self:
            return self.resolved.alignment
        if self.kind not in RECORDS:
            in_halves = self.encoding == "complex" or (self.kind, self.size) == ("member pointer", 16)
            return max((self.size or 1) // (2 if in_halves else 1), 1)
        natural = max((member.type.alignment for member in self.members), default=1)
        whole = [member for member in self.members if not member.bit_size]
        is_packed = (self.size or 0) % natural or any(
            (each.offset or 0) % each.type.alignment for each in whole
        )
        return 1 if is_packed else natural

    @lazy
    @_acyclic
    def encoding(self) -> Encoding | None:
        """Of a base type or an enum."""
        if self.kind not in ("base", "enum"):
            return None
        if self.kind == "base" or self._number(dw.DW_AT_encoding):
            return _ENCODINGS.get(self._number(dw.DW_AT_encoding), "other")
        is_negative = any(value < 0 for _, value in self._stated_enumerators)
        return self.target.resolved.encoding or ("signed" if is_negative else "unsigned")

    @lazy
    def _counts(self) -> list[int | None]:
        if self.kind not in ("array", "vector"):
            return []
        return list(map(_count, self._children(dw.DW_TAG_subrange_type)))

    @property
    def count(self) -> int | None:
        """Of an array's elements; None if it is not fixed. `int[2][3]` is an array of 2 arrays."""
        return self._counts[self._dimension] if self._counts else None

    @lazy
    def _stated_enumerators(self) -> list[tuple[str, int]]:
        return [
            (child.name or "", _constant(child, dw.DW_AT_const_value) or 0)
            for child in self._children(dw.DW_TAG_enumerator)
        ]

    @lazy
    def enumerators(self) -> dict[str, int]:
        if self.encoding not in ("signed", "signed char"):
            return dict(self._stated_enumerators)
        return {name: _signed(value, min(self.size or 8, 16)) for name, value in self._stated_enumerators}

    @lazy
    def members(self) -> tuple[Member, ...]:
        """The base classes and the data that each object holds, in the order declared."""
        children = self._children(dw.DW_TAG_member, dw.DW_TAG_inheritance) if self.kind in RECORDS else []
        return tuple(self._member(child) for child in children if not child.number(dw.DW_AT_declaration))

    @lazy
    def variants(self) -> tuple[Member | None, dict[int | None, Member]] | None:
        """Of a Rust enum: the discriminant, and the member that each value selects; None is the default."""
        for part in self._children(dw.DW_TAG_variant_part):
            discriminant = part.reference(dw.DW_AT_discr)
            return self._member(discriminant) if discriminant else None, {
                _constant(variant, dw.DW_AT_discr_value): self._member(member)
                for variant in part.children(dw.DW_TAG_variant)
                for member in variant.children(dw.DW_TAG_member)
            }
        return None

    def _member(self, entry: Entry) -> Member:
        type, offset = self._catalog.type_of(entry), member_offset(entry)
        bit_size, bit = entry.number(dw.DW_AT_bit_size) or 0, entry.number(dw.DW_AT_data_bit_offset) or 0
        if (from_top := entry.number(dw.DW_AT_bit_offset)) is not None:  # DWARF 2 to 4 count from the top.
            bit = 8 * (entry.number(dw.DW_AT_byte_size) or type.size or 0) - _signed(from_top, 8) - bit_size
        offset = None if offset is None else offset + bit // 8
        is_base, is_artificial = entry.tag == dw.DW_TAG_inheritance, bool(entry.number(dw.DW_AT_artificial))
        return Member(entry.name, type, offset, bit % 8, bit_size, is_base, is_artificial)

    @lazy
    def signature(self) -> Signature | None:
        """Of a function type."""
        return self._catalog.signature(self.entry) if self.entry and self.kind == "function" else None

    @lazy
    @_acyclic
    def is_passed_by_reference(self) -> bool | None:
        """Whether the Itanium C++ ABI has a value of this type passed and returned through a pointer.

        None if the file lacks the definition of the class, or of one that it contains.
        """
        from underglass.dwarf.itanium import is_passed_by_reference

        return is_passed_by_reference(self.resolved, self._catalog)


class Catalog:
    """The types of one program. `named` gives the definitions with a qualified name."""

    def __init__(self, named: Callable[[str], Iterator[Entry]]) -> None:
        self._named = named
        self._types: dict[Entry | None, Type] = {}

    def type(self, entry: Entry | None) -> Type:
        entry = entry and (entry.reference(dw.DW_AT_signature) or entry)
        return self._types.get(entry) or self._types.setdefault(entry, Type(self, entry))

    def type_of(self, entry: Entry) -> Type:
        return self.type(entry.holder(dw.DW_AT_type).reference(dw.DW_AT_type))

    def definition(self, declared: Type) -> Type:
        """The declaration itself if there is none, or if units of C give the name different sizes."""
        assert declared.entry
        kinds = ("struct", "class") if declared.kind in ("struct", "class") else (declared.kind,)
        entries = (each for each in self._named(declared.name or "") if KINDS.get(each.tag) in kinds)
        first = next(entries, None)
        if first and declared.entry.unit.language != "C++":
            size = first.number(dw.DW_AT_byte_size)
            if any(other.number(dw.DW_AT_byte_size) != size for other in entries):
                return declared
        return self.type(first) if first else declared

    def signature(self, entry: Entry) -> Signature:
        """Of a function or a function type."""
        # An optimised copy may drop or reorder parameters. Its abstract instance has them all.
        abstract = entry
        for origin in entry.origins:
            if dw.DW_AT_abstract_origin in abstract.attributes:
                abstract = origin
        listed = _parameters(abstract)
        formal = [each for each in listed if each.tag == dw.DW_TAG_formal_parameter]
        # GCC gives constructors and destructors hidden parameters that only some of their copies take.
        if any(_is_artificial(each) for each in formal[1:]) and (entry is not abstract or not entry.ranges):
            kept = {origin for each in _parameters(entry) for origin in each.origins}
            formal[1:] = [each for each in formal[1:] if each in kept or not _is_artificial(each)]
        parameters = tuple(Parameter(each.name, self.type_of(each), _is_artificial(each)) for each in formal)
        is_stated = entry.inherited(dw.DW_AT_prototyped)
        is_variadic = any(each.tag == dw.DW_TAG_unspecified_parameters for each in listed)
        is_prototyped = bool(is_stated) or entry.unit.language != "C"
        return Signature(self.type_of(entry), parameters, is_variadic, is_prototyped)


def _parameters(function: Entry) -> list[Entry]:
    tags = (dw.DW_TAG_formal_parameter, dw.DW_TAG_unspecified_parameters)
    return [
        parameter
        for child in function.children(*tags, dw.DW_TAG_GNU_formal_parameter_pack)
        for parameter in ([child] if child.tag in tags else child.children(*tags))
    ]


def _is_artificial(entry: Entry) -> bool:
    return bool(entry.inherited(dw.DW_AT_artificial))


def _signed(value: int, size: int) -> int:
    half = 1 << max(8 * size - 1, 0)
    return (value + half) % (2 * half) - half


def _constant(entry: Entry, attribute: int) -> int | None:
    """One of more than 64 bits is stored as a block."""
    value = entry.value(attribute)
    return int.from_bytes(value, "little") if isinstance(value, bytes) else entry.number(attribute)


def _count(subrange: Entry) -> int | None:
    if (upper := subrange.number(dw.DW_AT_upper_bound)) is None:
        count = subrange.number(dw.DW_AT_count)
        return None if count is None or _signed(count, 8) < 0 else count
    lower = subrange.number(dw.DW_AT_lower_bound)
    if lower is None:
        lower = 1 if subrange.unit.language == "Fortran" else 0
    return max(_signed(upper, 8) - lower + 1, 0)
