"""ELF symbols by address."""

from bisect import bisect_right

from underglass.dwarf.threads import lazy
from underglass.elf import structures as elf
from underglass.elf.file import ElfFile
from underglass.elf.structures import Symbol
from underglass.elf.symbols import dynamic_symbols, static_symbols

_PLACED_TYPES = (*elf.FUNCTION_TYPES, elf.STT_OBJECT, elf.STT_NOTYPE)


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
    def _infos(self) -> bytes:
        """st_info of each symbol in .symtab."""
        return bytes(self._file.section_data(self._section)[4 :: elf.SYMBOL.size]) if self._section else b""

    def at(self, link_address: int) -> tuple[Symbol, str | None] | None:
        """The symbol that covers an address and, if it is local, the name of its source file.

        Of aliases, the one with the fewest leading underscores is chosen.
        """
        addresses, order = self.table.by_address
        nearest: list[tuple[Symbol, int]] = []
        for position in reversed(range(bisect_right(order, link_address, key=addresses.__getitem__))):
            number = order[position]
            if nearest and addresses[number] != nearest[0][0].link_address:
                break
            symbol = self.table[number]
            if symbol.name and symbol.type in _PLACED_TYPES and symbol.is_placed:
                nearest.append((symbol, number))
        sized = [each for each in nearest if each[0].size]
        covering = [each for each in sized or nearest if link_address < self._end(each[0])]
        if not covering:
            return None
        symbol, number = min(covering, key=lambda each: _fewest_underscores(each[0]))
        # A file's symbol precedes its local symbols (System V ABI, "Symbol Table").
        source = self._infos.rfind(elf.STT_FILE, 0, number) if symbol.binding == elf.STB_LOCAL else -1
        return symbol, (self.table[source].name or None) if source >= 0 else None

    def _end(self, symbol: Symbol) -> int:
        """A label in code, which has no size, reaches to the next symbol or the end of its section."""
        sections = self._file.sections
        if not symbol.size and symbol.section_index < len(sections):
            section = sections[symbol.section_index]
            if section.flags & elf.SHF_EXECINSTR:
                return section.link_address + section.size
        return symbol.link_address + max(symbol.size, 1)


def _fewest_underscores(symbol: Symbol) -> tuple[int, bool, int]:
    is_local, underscores, length = symbol.obscurity
    return underscores, is_local, length
