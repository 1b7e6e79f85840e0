"""The names and types of a whole program, for users and for the snippet compiler."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from underglass.api.catalog import FUNCTIONS_AND_GLOBALS, Catalog
from underglass.elf import structures as elf
from underglass.elf.relocations import Slot, relocations
from underglass.elf.structures import Symbol
from underglass.errors import InputError
from underglass.snippets.target import TargetFunction, TargetVariable
from underglass.snippets.types import Type
from underglass.symbols.demangle import demangle
from underglass.symbols.ifunc import is_resolver
from underglass.symbols.module import Module, ModuleFile

_MOST_LISTED = 5


class Names:
    """A snippets.target.Target. `choose` gives the function that the IFUNC resolver at an address picks."""

    def __init__(
        self,
        modules: Callable[[], Sequence[Module]],
        choose: Callable[[int], int | None],
        vdso: Callable[[], Module | None],
        is_live: bool,
    ) -> None:
        self._modules = modules
        self._choose = choose
        self._vdso = vdso
        self._catalogs: dict[ModuleFile, Catalog] = {}
        self.is_live = self.recovers_faults = is_live

    def catalog(self, module: Module) -> Catalog:
        if module.file not in self._catalogs:
            self._catalogs[module.file] = Catalog(module.file)
        return self._catalogs[module.file]

    def find(
        self, name: str, modules: Sequence[Module], types: Collection[int]
    ) -> tuple[Module, Symbol] | None:
        """The program's own symbols come first, then what libraries export, then all else."""
        searches = [
            *((module, Catalog.own if module.is_main else Catalog.exported) for module in modules),
            *((module, Catalog.find) for module in modules),
        ]
        for module, search in searches:
            if found := [each for each in search(self.catalog(module), name) if each.type in types]:
                return module, _only(name, module, found)
        return None

    def only_copy(self, name: str, modules: Sequence[Module]) -> tuple[Module, Symbol] | None:
        """The optimiser's copy that has taken a function's place. A `.part` lacks its first statements."""
        for module in modules:
            if copies := self.catalog(module).copies(name):
                if len(copies) == 1 and ".part." not in copies[0].name:
                    return module, copies[0]
                raise InputError(
                    f"{module.path}: of `{name}` the optimiser left only {listed(it.name for it in copies)}: "
                    "give one of those names"
                )
        return None

    def symbol(self, name: str) -> TargetFunction | TargetVariable | int | None:
        if self.is_live and name.startswith("__vdso_"):
            return self._in_vdso(name)
        modules = self._modules()
        found = self.find(name, modules, FUNCTIONS_AND_GLOBALS)
        if not self.is_live and (slotted := self._through_slot(modules[0], name, found and found[1])):
            return slotted
        if found is None:
            values = (self.catalog(module).enumerator(name) for module in modules)
            return next((value for value in values if value is not None), None)
        module, symbol = found
        catalog, address = self.catalog(module), module.bias + symbol.link_address
        if symbol.type == elf.STT_OBJECT:
            type = catalog.variable_type(demangle(symbol.name), symbol.link_address)
            return TargetVariable(address, symbol.size, type)
        if is_resolver(symbol):
            chosen = self._choose(address)
            return TargetFunction(chosen) if chosen else None
        # Every call from a snippet asks for this one, which is not worth opening libc's debug file.
        return TargetFunction(
            address, None if name == "__errno_location" else catalog.signature(symbol.link_address)
        )

    def _in_vdso(self, name: str) -> TargetFunction | None:
        if (module := self._vdso()) and (symbol := module.file.symbol(name)):
            return TargetFunction(module.bias + symbol.link_address)
        return None

    def _through_slot(
        self, module: Module, name: str, own: Symbol | None
    ) -> TargetFunction | TargetVariable | None:
        """A file reaches an import, an IFUNC and a global that a program may have copied through its GOT."""
        file, catalog = module.file, self.catalog(module)
        if own is None or is_resolver(own):
            for slot in file.slots:
                if slot.name == name or (own and slot.resolver == own.link_address):
                    return TargetFunction(slot.link_address, catalog.declared_signature(name), indirect=True)
        if own is None or own.type == elf.STT_OBJECT:
            for row in relocations(file.elf):
                if row.type == elf.R_X86_64_GLOB_DAT:
                    symbol = file.dynamic_symbols[row.symbol_index]
                    if symbol.name == (own.name if own else name) and symbol.type == elf.STT_OBJECT:
                        type = catalog.variable_type(name, own.link_address if own else None)
                        return TargetVariable(row.link_address, symbol.size or 8, type, indirect=True)
        return None

    def bindings(self, module: Module, slot: Slot) -> list[int | None]:
        """Every function that a GOT slot may come to hold. None stands for one that is not known."""
        if not self.is_live:
            return [None]
        if slot.resolver:
            return [self._choose(module.bias + slot.resolver)]
        return [
            self._choose(address) if is_resolver(symbol) else address
            for each in self._modules()
            for symbol in self.catalog(each).versions(slot.name)
            for address in [each.bias + symbol.link_address]
        ]

    def names(self) -> Iterator[str]:
        for module in self._modules():
            yield from (name for name, _ in self.catalog(module).spellings())
            yield from (slot.name for slot in module.file.slots)

    def type(self, name: str) -> Type | None:
        return next(filter(None, (self.catalog(module).type(name) for module in self._modules())), None)


def _only(name: str, module: Module, symbols: list[Symbol]) -> Symbol:
    """A global wins over statics of the same name."""
    exposed = [each for each in symbols if each.binding != elf.STB_LOCAL and each.name == name]
    distinct = {symbol.link_address: symbol for symbol in exposed or symbols}
    if len(distinct) > 1:
        rows = (f"{demangle(symbol.name)} at {address:#x}" for address, symbol in distinct.items())
        raise InputError(
            f"{module.path}: `{name}` could be {listed(rows, 'or')}: give the parameters too, "
            "or take them all with functions()"
        )
    return next(iter(distinct.values()))


def listed(items: Iterable[str], word: str = "and") -> str:
    rows = list(items)
    if len(rows) > _MOST_LISTED:
        rows[_MOST_LISTED - 1 :] = [f"{len(rows) - _MOST_LISTED + 1} more"]
    return f"{', '.join(rows[:-1])} {word} {rows[-1]}" if len(rows) > 1 else rows[0]
