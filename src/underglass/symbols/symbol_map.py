"""ELF symbols by address."""

from bisect import bisect_right

from underglass.dwarf.threads import lazy
from underglass.elf import structures as elf
from underglass.elf.file import ElfFile, whole_rows
from underglass.elf.structures import Symbol
from underglass.elf.symbols import dynamic_symbols, static_symbols

_PLACED_TYPES = (elf.STT_FUNC, elf.STT_GNU_IFUNC, elf.STT_OBJECT, elf.STT_NOTYPE)
_SHN_ABS = 0xFFF1


class SymbolMap:
    """Of a file's .symtab, or of its dynamic symbols. Only the symbols near an address are decoded."""

    def __init__(self, file: ElfFile, dynamic: bool = False) -> None:
        self._file = file
        self.table = dynamic_symbols(file) if dynamic else static_symbols(file)
        self._section = (
            None if dynamic else next((each for each in file.sections if each.type == elf.SHT_SYMTAB), None)
        )

    def __len__(self) -> int:
        return len(self.table)

    @lazy
    def has_mangled_names(self) -> bool:
        if not self._section:
            return b"\0_Z" in self._file.dynamic_strings
        names = self._file.sections[self._section.link]
        return self._file.data.find(b"\0_Z", names.file_offset, names.file_offset + names.size) >= 0

    @lazy
    def _sorted(self) -> tuple[list[int], list[int]]:
        """The address of each symbol, and the symbols' numbers in the order of those."""
        if self._section:
            addresses = (
                whole_rows(self._file.section_data(self._section), elf.SYMBOL).cast("Q")[1::3].tolist()
            )
        else:
            addresses = [symbol.link_address for symbol in self.table]
        return addresses, sorted(
            filter(addresses.__getitem__, range(len(addresses))), key=addresses.__getitem__
        )

    def at(self, link_address: int) -> Symbol | None:
        """The symbol that covers an address. Of aliases, the one with the fewest leading underscores."""
        addresses, order = self._sorted
        nearest: list[Symbol] = []
        for position in reversed(range(bisect_right(order, link_address, key=addresses.__getitem__))):
            if nearest and addresses[order[position]] != nearest[0].link_address:
                break
            symbol = self.table[order[position]]
            if (
                symbol.name
                and symbol.type in _PLACED_TYPES
                and symbol.section_index not in (elf.SHN_UNDEF, _SHN_ABS)
            ):
                nearest.append(symbol)
        sized = [symbol for symbol in nearest if symbol.size]
        covering = [symbol for symbol in sized or nearest if link_address < self._end(symbol)]
        return min(covering, key=_obscurity, default=None)

    def _end(self, symbol: Symbol) -> int:
        """A label in code, which has no size, reaches to the next symbol or the end of its section."""
        sections = self._file.sections
        if not symbol.size and symbol.section_index < len(sections):
            section = sections[symbol.section_index]
            if section.flags & elf.SHF_EXECINSTR:
                return section.link_address + section.size
        return symbol.link_address + max(symbol.size, 1)


def _obscurity(symbol: Symbol) -> tuple[int, bool, int]:
    return len(symbol.name) - len(symbol.name.lstrip("_")), symbol.binding == elf.STB_LOCAL, len(symbol.name)
