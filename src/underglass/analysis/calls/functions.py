"""Finds what to hook in a module, by a tool's choice of names."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Protocol

from underglass.analysis.calls.types import Integer, Prototype
from underglass.elf.structures import R_X86_64_JUMP_SLOT
from underglass.symbols import ifunc
from underglass.symbols.demangle import COLD_NAME
from underglass.symbols.module import Module as Module
from underglass.x86.references import SlotUse, slot_uses

_RESOLVER = Prototype(Integer(8, "address"), ())


class Function(NamedTuple):
    kind: Literal["import", "entry"]
    name: str
    module: Module  # the one that calls an import, or that holds an entry
    address: int = 0  # of an entry
    prototype: Prototype | None = None  # where that is fixed, and must not be looked up
    chooses: str = ""  # it returns the address of a function, which is to be traced under this name

    @property
    def is_go(self) -> bool:
        return self.kind == "entry" and self.module.file.is_go(self.address - self.module.bias)


class Choice(Protocol):
    """Each `pick` gets the aliases of one function, and gives the name to show it by, or None."""

    def looks_at_entries(self, module: Module) -> bool: ...

    def entry_words(self) -> Sequence[str] | None:
        """Each symbol that `pick_entry` may pick holds one of these. None if there is no such list."""

    def pick_entry(self, names: Sequence[str], module: Module) -> str | None: ...

    def looks_at_imports(self, module: Module) -> bool: ...

    def pick_import(self, names: Sequence[str], module: Module) -> str | None: ...

    def meet(self, module: Module) -> bool:
        """Hear of a new module, and say whether more imports of the others may now be picked."""


class Import(NamedTuple):
    slot: int  # its link address
    function: Function | None  # None if it was not picked
    uses: list[SlotUse]
    only_called: bool  # the program never takes the slot's value for the function's address


def entries(module: Module, choice: Choice) -> Iterator[Function]:
    if not choice.looks_at_entries(module):
        return
    words, file = choice.entry_words(), module.file
    for address, symbols in (file.functions if words is None else file.functions_containing(words)).items():
        name = choice.pick_entry([each.name for each in symbols if not COLD_NAME.search(each.name)], module)
        if name is None:
            continue
        function = Function("entry", name, module, module.bias + address)
        if any(ifunc.is_resolver(each) and each.name == name for each in symbols):
            function = function._replace(name=ifunc.resolver_name(name), prototype=_RESOLVER, chooses=name)
        yield function


def imports(module: Module, choice: Choice) -> list[Import]:
    """Every slot that the module's code uses, if any is picked."""
    if not choice.looks_at_imports(module):
        return []
    found = {}
    for slot in module.file.slots:
        name = choice.pick_import(ifunc.slot_names(module.file, slot), module)
        function = None if name is None else Function("import", name, module)
        found[slot.link_address] = Import(slot.link_address, function, [], slot.type == R_X86_64_JUMP_SLOT)
    if any(each.function for each in found.values()):
        for use in slot_uses(module.file.elf, found):
            found[use.slot].uses.append(use)
    return [each for each in found.values() if each.uses]
