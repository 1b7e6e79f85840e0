"""Symbol tables. The dynamic one is found as the loader finds it, so section headers may be missing."""

import struct
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import compress

from underglass.elf import structures as elf
from underglass.elf.file import ElfFile, string_at, whole_rows
from underglass.elf.structures import Symbol


class SymbolTable:
    def __init__(self, rows: memoryview, strings: bytes) -> None:
        self._rows = whole_rows(rows, elf.SYMBOL)
        self._strings = strings

    def __len__(self) -> int:
        return len(self._rows) // elf.SYMBOL.size

    def __getitem__(self, index: int) -> Symbol:
        if not 0 <= index < len(self):
            raise IndexError(index)
        return self._symbol(*elf.SYMBOL.unpack_from(self._rows, index * elf.SYMBOL.size))

    def __iter__(self) -> Iterator[Symbol]:
        return (self._symbol(*row) for row in elf.SYMBOL.iter_unpack(self._rows))

    def _symbol(self, name: int, info: int, _other: int, section: int, address: int, size: int) -> Symbol:
        return Symbol(string_at(self._strings, name), address, size, info & 0xF, info >> 4, section)

    @property
    def _name_offsets(self) -> memoryview:
        return self._rows.cast("I")[:: elf.SYMBOL.size // 4]

    @cached_property
    def _defined(self) -> dict[int, int]:
        """The first defined symbol with each name offset."""
        name_offsets = self._name_offsets.tolist()
        sections = self._rows.cast("H")[3 :: elf.SYMBOL.size // 2].tolist()
        return dict(compress(zip(name_offsets[::-1], range(len(self))[::-1], strict=True), sections[::-1]))

    def find(self, name: str) -> Symbol | None:
        """A defined symbol by name, without decoding the rest of the table."""
        wanted = name.encode(errors="surrogateescape") + b"\0"
        offset = -1
        while (offset := self._strings.find(wanted, offset + 1)) >= 0:
            if offset in self._defined:
                return self[self._defined[offset]]
        return None

    @cached_property
    def _by_name(self) -> dict[bytes, list[int]]:
        strings, found = self._strings, defaultdict(list)
        for index, offset in enumerate(self._name_offsets):
            found[strings[offset : strings.find(0, offset)]].append(index)
        return found

    def named(self, name: str) -> list[Symbol]:
        """Every symbol with a name, defined or not, without decoding the others."""
        return [self[index] for index in self._by_name.get(name.encode(errors="surrogateescape"), ())]

    @cached_property
    def by_address(self) -> tuple[list[int], list[int]]:
        """The link address of each symbol, and the indexes of those that have one, in its order."""
        addresses = self._rows.cast("Q")[1 :: elf.SYMBOL.size // 8].tolist()
        placed = filter(addresses.__getitem__, range(len(addresses)))
        return addresses, sorted(placed, key=addresses.__getitem__)

    def at(self, link_address: int) -> list[Symbol]:
        """The symbols that start at an address, without decoding the others."""
        addresses, order = self.by_address
        start = bisect_left(order, link_address, key=addresses.__getitem__)
        end = bisect_right(order, link_address, start, key=addresses.__getitem__)
        return [self[index] for index in order[start:end]]

    def containing(self, words: Iterable[str]) -> list[Symbol]:
        """The symbols whose names hold any of the words, without decoding the others."""
        offsets: set[int] = set()
        for word in map(str.encode, words):
            found = -1
            while (found := self._strings.find(word, found + 1)) >= 0:
                # Names share their ends, so one may start anywhere in the string.
                offsets.update(range(self._strings.rfind(0, 0, found) + 1, found + 1))
        return [self[index] for index, offset in enumerate(self._name_offsets) if offset in offsets]

    def of_type(self, type: int) -> list[Symbol]:
        """Without decoding the others."""
        infos = self._rows[4 :: elf.SYMBOL.size]
        return [self[index] for index, info in enumerate(infos) if info & 0xF == type]

    def function_sizes(self) -> dict[int, int]:
        """The size of each defined function by link address, without decoding names."""
        return {
            address: size
            for _, info, _, section, address, size in elf.SYMBOL.iter_unpack(self._rows)
            if section != elf.SHN_UNDEF and info & 0xF in elf.FUNCTION_TYPES
        }


def static_symbols(file: ElfFile) -> SymbolTable:
    """.symtab; empty in a stripped file."""
    for section in file.sections:
        if section.type == elf.SHT_SYMTAB:
            if section.link >= len(file.sections):
                raise file.damaged("the symbol table", section.file_offset, "has no table of names")
            strings = file.section_data(file.sections[section.link])
            return SymbolTable(file.section_data(section), bytes(strings))
    return SymbolTable(memoryview(b""), b"")


def dynamic_symbols(file: ElfFile) -> SymbolTable:
    """.dynsym; empty in a static program."""
    if elf.DT_SYMTAB not in file.tags:
        return SymbolTable(memoryview(b""), b"")
    size = next((section.size for section in file.sections if section.type == elf.SHT_DYNSYM), None)
    rows = file.read(file.tags[elf.DT_SYMTAB], size or _hashed_count(file) * elf.SYMBOL.size, "DT_SYMTAB")
    return SymbolTable(rows, file.dynamic_strings)


def _hashed_count(file: ElfFile) -> int:
    """The number of dynamic symbols, which without section headers only the hash table tells."""

    def words(address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}I", file.read(address, 4 * count, "the symbol hash table"))

    if elf.DT_GNU_HASH not in file.tags:
        return words(file.tags[elf.DT_HASH], 2)[1] if elf.DT_HASH in file.tags else 0
    table = file.tags[elf.DT_GNU_HASH]
    bucket_count, first_hashed, bloom_size, _ = words(table, 4)
    buckets = table + 16 + 8 * bloom_size
    last = max(words(buckets, bucket_count), default=0)
    if last < first_hashed:
        # Nothing is exported, so the table gives no bound. Linkers put the names right after the symbols.
        return max(file.tags.get(elf.DT_STRTAB, 0) - file.tags[elf.DT_SYMTAB], 0) // elf.SYMBOL.size
    while not words(buckets + 4 * (bucket_count + last - first_hashed), 1)[0] & 1:
        last += 1
    return last + 1
