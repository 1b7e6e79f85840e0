"""Turns types into a program's nodes. A type is compiled once for each depth, so nodes form no cycle."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from underglass.analysis.calls import types
from underglass.analysis.calls.types import Array, Field, Float, Hidden, Integer, Pointer, Struct, Text, Type
from underglass.analysis.calls.values import layouts
from underglass.analysis.calls.values.layouts import MAX_RECORD, Block, Member, Node, PointerSite
from underglass.analysis.calls.values.shapes import MAX_NESTING, POINTER_SIZE, size_of, unwrapped

MAX_DEPTH = 16  # of structs reached through pointers
SIGNED_STYLES = ("signed", "guess", "enum")


class Limits(NamedTuple):
    """The most characters of a string (-s), and elements of an array or links of a list (-A), to show."""

    string: int = 32
    array: int = 4


class Site(NamedTuple):
    offset: int
    enclosing: int | None  # None until a struct is built around it
    target: int


class Compiled(NamedTuple):
    node: int
    extent: int  # the bytes in place that are shown
    sites: Sequence[Site] = ()
    blocks: int = 0  # the most bytes that following its pointers adds to a record


class Counter(NamedTuple):
    """An integer that gives a length."""

    offset: int
    type: Type


class Scope(NamedTuple):
    """`counter` finds an argument or the result in the root of the record that is being compiled."""

    counter: Callable[[types.Length], Counter | None]
    structs: dict[tuple[Struct, int], Compiled]
    fields: Sequence[Field] = ()
    depth: int = 0
    nesting: int = 0


def shifted(sites: Iterable[Site], by: int) -> list[Site]:
    return [
        Site(offset + by, None if enclosing is None else enclosing + by, target)
        for offset, enclosing, target in sites
        if offset + by < MAX_RECORD
    ]


def block_size(contents: int) -> int:
    return Block.SIZE + contents + -contents % 8


class Nodes:
    """A program under construction, with room left for its header."""

    def __init__(self, limits: Limits) -> None:
        self.data = bytearray(layouts.Program.SIZE)
        self.limits = limits
        self.nested_pointers = False
        self._leaves: dict[tuple[int, int, int], Compiled] = {}

    def append(self, part: bytes) -> int:
        offset = len(self.data)
        self.data += part + bytes(-len(part) % 8)
        return offset

    def add(self, node: Node, sites: Sequence[Site] = ()) -> int:
        if sites:
            parts = (PointerSite(offset, enclosing or 0, target) for offset, enclosing, target in sites)
            node.sites, node.site_count = self.append(b"".join(map(bytes, parts))), len(sites)
        return self.append(bytes(node))

    def compile(self, type: Type, scope: Scope) -> Compiled:
        if isinstance(type, Integer):
            return self._integer(type)
        if isinstance(type, Pointer):
            return self._pointer(type.target, scope)
        if isinstance(type, Float):
            return self.leaf(layouts.FLOAT, type.size)
        if isinstance(type, types.Failing):
            return self.compile(type.type, scope)
        if isinstance(type, Struct) and scope.nesting < MAX_NESTING:
            if (key := (type, scope.depth)) not in scope.structs:
                scope.structs[key] = self._struct(type, scope)
            return scope.structs[key]
        if isinstance(type, Text | Array) and (sequence := self._sequence(type, scope)):
            return sequence
        kinds: dict[object, int] = {types.Void: layouts.VOID, types.More: layouts.MORE}
        return self.leaf(kinds.get(type.__class__, layouts.UNKNOWN), 0)

    def leaf(self, kind: int, size: int, flags: int = 0) -> Compiled:
        if (key := (kind, size, flags)) not in self._leaves:
            self._leaves[key] = Compiled(self.append(bytes(Node(kind, flags, 0, size, 1, 1))), size)
        return self._leaves[key]

    def _integer(self, type: Integer) -> Compiled:
        kind = getattr(layouts, type.style.upper())
        if not type.names:
            return self.leaf(kind, type.size, layouts.SIGNED_NUMBER * (type.style in SIGNED_STYLES))
        table, flags = _name_table(type)
        node = Node(kind, flags, 0, type.size, 1, 1, self.append(table), len(type.names))
        return Compiled(self.add(node), type.size)

    def _pointer(self, type: Type, scope: Scope) -> Compiled:
        if isinstance(type, types.Void | Hidden):
            return self.leaf(layouts.ADDRESS, POINTER_SIZE)
        target = None
        if isinstance(type, Text | Array):
            target = self._sequence(type, scope, in_place=False)
        elif not isinstance(type, types.Unknown) and self._may_descend(scope):
            depth = scope.depth + isinstance(type, Struct)
            target = self.compile(type, Scope(scope.counter, scope.structs, (), depth, scope.nesting + 1))
        if target is None:
            return self.leaf(layouts.OPAQUE_POINTER, POINTER_SIZE)
        self.nested_pointers |= bool(target.sites)
        sites = [Site(0, None, target.node)]
        node = self.add(Node(layouts.POINTER, 0, 0, POINTER_SIZE, 1, 1, target.node), sites)
        return Compiled(node, POINTER_SIZE, sites, block_size(target.extent) + target.blocks)

    def _may_descend(self, scope: Scope) -> bool:
        return scope.depth < min(max(self.limits.array, 1), MAX_DEPTH) and scope.nesting < MAX_NESTING

    def _sequence(self, type: Text | Array, scope: Scope, in_place: bool = True) -> Compiled | None:
        """None if the length or the elements' size cannot be known."""
        if isinstance(type, Text):
            kind, stride, limit = layouts.STRING, type.character_size, self.limits.string
            element = Compiled(0, stride)
        else:
            kind, stride, limit = layouts.ARRAY, size_of(type.element), self.limits.array
            descends = not in_place and isinstance(type.element, Struct)
            if not 0 < stride <= MAX_RECORD or (descends and not self._may_descend(scope)):
                return None
            fields = scope.fields if in_place else ()
            inner = Scope(scope.counter, scope.structs, fields, scope.depth + descends, scope.nesting + 1)
            element = self.compile(type.element, inner)
        length, limit = type.length, min(limit, MAX_RECORD // stride)
        node = Node(kind, layouts.UNTIL_ZERO * length.until_zero, 0, stride, 0, limit, element.node)
        count = limit + length.until_zero
        if length.source == "constant":
            node.length = min(max(length.operand, 0), types.UNTIL_ZERO.operand)
            count = min(count, node.length)
        elif not _set_counter(node, length, scope):
            return None
        shown = min(count, limit)
        sites = element.sites
        if in_place and sites:
            sites = [site for index in range(shown) for site in shifted(element.sites, index * stride)]
        return Compiled(self.add(node, element.sites), count * stride, sites, shown * element.blocks)

    def _struct(self, type: Struct, scope: Scope) -> Compiled:
        inner = Scope(scope.counter, scope.structs, type.fields, scope.depth, scope.nesting + 1)
        fields = [field for field in type.fields if not isinstance(field.type, Hidden)]
        shared = _overlapping(type.fields)
        members, names = [], bytearray()
        sites: list[Site] = []
        extent = blocks = 0
        for field in fields:
            offset = min(field.offset + field.bit_offset // 8, MAX_RECORD)
            compiled = self.compile(_inert(field.type, 0) if field.offset in shared else field.type, inner)
            name = _printable(field.name)
            member = Member(compiled.node, offset, len(fields) * Member.SIZE + len(names), len(name))
            if field.bit_size and isinstance(field.type, Integer):
                member.bit_offset, member.bit_size = field.bit_offset % 8, min(field.bit_size, 64)
                if field.bit_size > 64:
                    member.node, member.bit_size = self.leaf(layouts.UNKNOWN, 0).node, 0
            members.append(bytes(member))
            names += name
            size = (member.bit_offset + member.bit_size + 7) // 8 or compiled.extent
            extent = max(extent, offset + size)
            sites += (
                site._replace(enclosing=site.enclosing or 0) for site in shifted(compiled.sites, offset)
            )
            blocks += compiled.blocks
        first, extent = self.append(b"".join(members) + names), min(extent, MAX_RECORD)
        node = Node(layouts.STRUCT, layouts.NAMED_FIELDS * bool(names), 0, extent, 1, 1, first, len(fields))
        return Compiled(self.add(node, sites), extent, sites, blocks)


def _set_counter(node: Node, length: types.Length, scope: Scope) -> bool:
    counter = None
    if length.source != "field":
        counter = scope.counter(length)
    elif 0 <= length.operand < len(scope.fields) and not (field := scope.fields[length.operand]).bit_size:
        counter = Counter(field.offset, field.type)
        node.flags |= layouts.LENGTH_IN_FIELD
    if counter is None or not isinstance(type := unwrapped(counter.type), Integer):
        return False
    node.length, node.length_size = counter.offset, min(type.size, 8)
    node.flags |= layouts.SIGNED_NUMBER * (type.style in SIGNED_STYLES)
    return True


def _overlapping(fields: Sequence[Field]) -> set[int]:
    """The offsets of fields that share bytes with another, as those of a union do."""
    spans = []
    for field in fields:
        size = (field.bit_offset + field.bit_size + 7) // 8 if field.bit_size else size_of(field.type)
        if size and not (isinstance(field.type, Struct) and not field.type.fields):
            spans.append((field.offset, field.offset + size))
    shared, widest, reach = set(), 0, 0
    for start, end in sorted(spans):
        if start < reach:
            shared |= {widest, start}
        if end > reach:
            widest, reach = start, end
    return shared


def _inert(type: Type, nesting: int) -> Type:
    """With no pointer followed: which member of a union is live is not known."""
    if isinstance(type, Pointer):
        return Pointer(types.Unknown())
    if isinstance(type, Array):
        return Array(_inert(type.element, nesting), type.length)
    if isinstance(type, Struct) and nesting < MAX_NESTING:
        fields = (field._replace(type=_inert(field.type, nesting + 1)) for field in type.fields)
        return Struct(tuple(fields), type.size)
    return type


def _printable(name: str) -> bytes:
    """Safe for a terminal and inside a JSON string. Names may come from a file's debug information."""
    if not (name.isascii() and name.isidentifier()):
        name = "".join(char if char.isprintable() and char not in '"\\' else "?" for char in name)
    return name[:1024].encode()


@lru_cache(256)
def _name_table(type: Integer) -> tuple[bytes, int]:
    """The Names and their texts, and the node's flags. An enum's are in order of their 64-bit values."""
    every, sign = (1 << 8 * type.size) - 1, 1 << 8 * type.size - 1
    if type.style == "flags":
        rows = [(value & every, (mask or value or every) & every, text) for text, value, mask in type.names]
    else:
        rows = [((((value & every) ^ sign) - sign) % 2**64, 0, text) for text, value, _ in type.names]
        rows.sort(key=lambda row: row[0])
    table, texts = bytearray(), bytearray()
    for value, mask, text in rows:
        name = _printable(text)
        table += bytes(layouts.Name(value, mask, len(rows) * layouts.Name.SIZE + len(texts), len(name)))
        texts += name
    return bytes(table + texts), layouts.SIGNED_NUMBER * any(name.value < 0 for name in type.names)
