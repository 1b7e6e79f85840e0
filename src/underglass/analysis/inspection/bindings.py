"""The modules of a live process, and where their GOT slots lead. The process is read, and never stopped."""

import os
from bisect import bisect_right
from collections.abc import Iterator
from typing import Literal, NamedTuple

from underglass.analysis.inspection.contents import Contents, Filter
from underglass.elf import structures as elf
from underglass.elf.file import ElfFile
from underglass.elf.relocations import Slot, relocations
from underglass.elf.structures import Symbol
from underglass.elf.versions import Need, needed_versions
from underglass.errors import ElfError, ProcessError, warn
from underglass.linux import proc
from underglass.symbols.module import Module, ModuleFile, ModuleFinder, span_at

VDSO = "[vdso]"
State = Literal["not yet bound", "bound", "interposed", "absent"]


class Binding(NamedTuple):
    runtime_address: int  # of the slot
    name: str
    state: State  # "absent" is a weak import that nothing defines
    value: int
    library: str | None = None  # that holds the value
    function: str | None = None  # there, if it has another name
    instead_of: str | None = None  # the library that would supply an interposed function


class Snapshot:
    """The modules are those of the moment that it was made; a slot is read when it is asked for."""

    def __init__(self, pid: int) -> None:
        try:
            self._mappings = proc.mappings(pid)
            if not self._mappings:
                raise ProcessError(f"process {pid} has ended or is a kernel thread; give a running program")
            entry = proc.auxiliary_vector(pid).get(proc.AT_ENTRY, 0)
            ElfFile.open(f"/proc/{pid}/exe", os.readlink(f"/proc/{pid}/exe"))  # Refuses a 32-bit one.
            self._memory = proc.Memory(pid, writable=False)
        except (ProcessLookupError, FileNotFoundError):
            raise ProcessError(f"there is no process {pid}; for a file of that name, give ./{pid}") from None
        except PermissionError:
            raise ProcessError(
                f"process {pid} may not be read; "
                "run as root, or as its user with kernel.yama.ptrace_scope at 0"
            ) from None
        found = list(dict.fromkeys(self._find_modules(pid, entry)))
        self.contents = {file: Contents(file) for file in dict.fromkeys(module.file for module in found)}
        programs = [module for module in found if self.contents[module.file].kind.endswith("executable")]
        # After `ld.so PROGRAM`, the entry point that the kernel knows is the loader's.
        if len(programs) == 1 and not any(module.is_main and module.file.elf.interpreter for module in found):
            found = [module._replace(is_main=module is programs[0]) for module in found]
        self.modules = sorted(found, key=lambda module: not module.is_main)
        self._by_address = sorted(found, key=lambda module: module.start)
        self._by_name = {
            name: module.file for module in found for name in (os.path.basename(module.path), module.name)
        }
        self._dynamic: dict[ModuleFile, dict[str, list[Symbol]]] = {}
        self._scopes: dict[ModuleFile, list[ModuleFile]] = {}

    def close(self) -> None:
        self._memory.close()

    def _find_modules(self, pid: int, entry: int) -> Iterator[Module]:
        finder = ModuleFinder()
        for mapping in self._mappings:
            try:
                if mapping.path == VDSO:
                    image = self._memory.read_some(mapping.start, mapping.end - mapping.start)
                    yield Module.at(ModuleFile(ElfFile(image, VDSO)), mapping.start, False)
                elif module := finder.find(pid, mapping, entry):
                    yield module
            except ElfError as error:
                warn(f"leaving out {error}")

    def bindings(self, module: Module, wanted: Filter) -> list[Binding]:
        file = module.file
        symbols = file.dynamic_symbols
        needs = needed_versions(file.elf, len(symbols))
        indexes = {each.link_address: each.symbol_index for each in relocations(file.elf)}
        found = []
        for slot in sorted(file.slots):
            name = (
                slot.name or self._name_at(module, module.bias + slot.resolver) or f"IREL.{slot.resolver:#x}"
            )
            if wanted(name):
                index = indexes[slot.link_address]
                is_weak = bool(slot.name) and symbols[index].binding == elf.STB_WEAK
                found.append(self._binding(module, slot, name, needs[index] if slot.name else None, is_weak))
        return found

    def _binding(self, module: Module, slot: Slot, name: str, need: Need | None, is_weak: bool) -> Binding:
        address = module.bias + slot.link_address
        word = self._memory.read_some(address, 8)
        if len(word) < 8:
            raise ProcessError(f"process {self._memory.pid} ended or unloaded {module.name}; try again")
        value = int.from_bytes(word, "little")
        # The file has a lazy slot lead back into the PLT, and the loader adds the bias.
        initial = int.from_bytes(module.file.elf.view_from(slot.link_address)[:8], "little")
        if value == 0 or (slot.type != elf.R_X86_64_GLOB_DAT and value in (initial, initial + module.bias)):
            return Binding(address, name, "absent" if is_weak and not value else "not yet bound", value)

        holder = self._module_at(value)
        expected = self._supplier(module.file, name, need) if slot.name else module.file
        rightful = expected.name if expected else None
        if holder is None:
            mapped = span_at(self._mappings, value)
            place = (mapped.path or "anonymous memory") if mapped else "unmapped memory"
            return Binding(address, name, "interposed", value, place, None, rightful)

        named = self._dynamic_named(holder.file, slot.name)
        exact = [symbol for symbol in named if symbol.link_address + holder.bias == value]
        if any(symbol.section_index == elf.SHN_UNDEF for symbol in exact):
            # A program that is not position-independent makes its PLT entry the function's address.
            return Binding(address, name, "bound", value, holder.name, f"{name}@plt")
        function = None if exact else self._name_at(holder, value)
        if (exact and holder.path != VDSO) or _has_ifunc(named):
            is_bound = expected in (None, holder.file)
        elif expected and (not slot.name or _has_ifunc(self._dynamic_named(expected, name))):
            is_bound = holder.path == VDSO or holder.file in self._scope(expected)  # a resolver's choice
        else:
            is_bound = False
        if is_bound:
            return Binding(address, name, "bound", value, holder.name, function)
        return Binding(address, name, "interposed", value, holder.name, function, rightful)

    def _module_at(self, runtime_address: int) -> Module | None:
        index = bisect_right(self._by_address, runtime_address, key=lambda module: module.start) - 1
        return (
            self._by_address[index] if index >= 0 and runtime_address < self._by_address[index].end else None
        )

    def _name_at(self, module: Module, runtime_address: int) -> str | None:
        symbols = self.contents[module.file].symbols.get(runtime_address - module.bias)
        return symbols[0].name if symbols else None

    def _dynamic_named(self, file: ModuleFile, name: str) -> list[Symbol]:
        if file not in self._dynamic:
            self._dynamic[file] = {}
            for symbol in file.dynamic_symbols:
                if symbol.name and symbol.link_address:
                    self._dynamic[file].setdefault(symbol.name, []).append(symbol)
        return self._dynamic[file].get(name, [])

    def _scope(self, file: ModuleFile) -> list[ModuleFile]:
        """A file and all that it needs, breadth first, as the loader would search them for it alone."""
        if file not in self._scopes:
            scope = self._scopes[file] = [file]
            for member in scope:
                needed = (self._by_name.get(os.path.basename(name)) for name in member.elf.needed)
                scope += (each for each in needed if each and each not in scope)
        return self._scopes[file]

    def _supplier(self, file: ModuleFile, name: str, need: Need | None) -> ModuleFile | None:
        """Where an import would come from if the process held only the file and what that needs."""
        versioned = need and self._by_name.get(need.library)
        for each in self._scope(versioned or file):
            if any(symbol.section_index != elf.SHN_UNDEF for symbol in self._dynamic_named(each, name)):
                return each
        return None


def _has_ifunc(symbols: list[Symbol]) -> bool:
    return any(symbol.type == elf.STT_GNU_IFUNC for symbol in symbols)
