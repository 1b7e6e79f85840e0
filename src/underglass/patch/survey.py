"""Facts about a file's code that no single routine shows. All addresses are link addresses."""

import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from underglass.elf import structures as elf
from underglass.elf.relocations import Slot, relocations
from underglass.elf.structures import Symbol
from underglass.patch.routines import Routine, Routines
from underglass.symbols.demangle import COLD_NAME
from underglass.symbols.unwind.stacks import LoadedModule, Unwinder
from underglass.symbols.unwind.tables import build_table
from underglass.x86.flow import CALLS, Flow
from underglass.x86.idioms import returns_from_signal
from underglass.x86.jump_tables import Table

_NEVER_RETURNS = re.compile(
    r"abort|_?exit|_Exit|quick_exit|pthread_exit|v?errx?|_*(sig)?longjmp(_chk)?|__assert(_perror)?_fail"
    r"|__(stack_)?chk_fail|_Unwind_Resume|_ZSt9terminatev|_ZSt\d+__throw_\w+"
    r"|__cxa_(throw\w*|rethrow|bad_cast|bad_typeid|call_unexpected|call_terminate)"
)
_STACK = 1 << 46  # a made-up stack pointer, far from any file


class Survey:
    """`named` gives the symbols of each function, if they are needed."""

    def __init__(self, routines: Routines, named: Callable[[], Mapping[int, Sequence[Symbol]]]) -> None:
        self.routines = routines
        self.file = routines.file
        self._named = named
        self._returns: dict[int, bool] = {}

    def name(self, address: int) -> str:
        """Of the function that starts there; empty if there is none."""
        symbols = self._named().get(address)
        return symbols[0].name if symbols else ""

    def label(self, address: int) -> str:
        """The same, but never empty."""
        return self.name(address) or f"sub_{address:x}"

    @cached_property
    def _unwinder(self) -> Unwinder:
        end = max(each.link_address + each.file_size for each in self.file.code)
        return Unwinder([LoadedModule(0, end, 0, lambda: build_table(self.file.elf))])

    def has_frame(self, address: int) -> bool | None:
        """Whether anything lies on the stack above the return address. None without unwind information."""
        if not self.file.frames.range_at(address):
            return None

        def read(start: int, size: int) -> bytes:
            """Each word holds its own address, so the caller's pc shows where it was found."""
            words = range(start & ~7, start + size + 7, 8)
            return struct.pack(f"<{len(words)}Q", *words)[start % 8 :][:size]

        frames = self._unwinder.unwind({"rip": address, "rsp": _STACK, "rbp": _STACK + (1 << 20)}, read, 2)
        return frames[1].address != _STACK if len(frames) > 1 else None

    def stub_slot(self, address: int) -> Slot | None:
        """The GOT slot that the PLT entry at an address jumps through."""
        slot = self.routines.slot_jumped_through(address)
        return slot if slot and not self.name(address) else None

    def callee(self, routine: Routine, index: int) -> int | Slot | None:
        """Where a call or a jump leads, unless that is computed."""
        if (target := routine.targets.get(index)) is not None:
            return self.stub_slot(target) or target
        return self.file.slots_by_address.get(routine.memory_target(index) or 0)

    def may_return(self, callee: int | Slot | None) -> bool:
        if not isinstance(callee, int):
            return not (callee and _NEVER_RETURNS.fullmatch(callee.name))
        if callee not in self._returns:
            self._returns[callee] = not (_NEVER_RETURNS.fullmatch(self.name(callee)) or self._is_shut(callee))
        return self._returns[callee]

    def _is_shut(self, address: int) -> bool:
        """Whether a function has no way out but through calls."""
        if not (self.routines.is_code(address) and (span := self.file.frames.range_at(address))):
            return False
        routine = self.routines.at(address)
        if routine.end < span[1] or Flow.RETURN in routine.flows or Flow.INDIRECT_JUMP in routine.flows:
            return False
        last = next((index for index in reversed(range(len(routine))) if not routine.is_padding(index)), 0)
        ends = routine.flows[last] in CALLS or not routine.flows[last].falls_through
        return ends and all(routine.start <= target < routine.end for target in routine.jump_targets())

    @cached_property
    def _relocated(self) -> dict[int, int]:
        """Some linkers leave a stored address to its relocation alone."""
        rows = relocations(self.file.elf)
        return {row.link_address: row.addend for row in rows if row.type == elf.R_X86_64_RELATIVE}

    def entries(self, table: Table) -> Iterator[int]:
        """Without a length, to the end of its segment."""
        size, data = table.entry_size, self.file.elf.view_from(table.address)
        for offset in range(0, len(data) - size + 1, size)[: table.length]:
            entry = int.from_bytes(data[offset : offset + size], "little", signed=True)
            yield table.base + (entry or self._relocated.get(table.address + offset, 0))

    def owner(self, address: int) -> int:
        """The entry of the function that holds an address; for a cold part with no name, its own start."""
        start = self.routines.at(address).start
        if COLD_NAME.search(name := self.name(start)):
            for entry, symbols in self._named().items():
                if any(symbol.name == COLD_NAME.sub("", name) for symbol in symbols):
                    return entry
        return start

    def ends_signals(self, address: int) -> bool:
        """Whether signal handlers return there, so it is no function. glibc's FDE starts a byte early."""
        code = bytes(self.file.elf.view_from(address)[:16])
        return returns_from_signal(code) or returns_from_signal(code[1:])

    def looks_cold(self, start: int) -> bool:
        """Whether a routine with no name is a part of another function, by how it starts and ends."""
        references = self.routines.references
        is_only_jumped_to = references.long_jumps_to(start) and not references.is_taken(start)
        # A compiler calls a function that never returns: it does not jump to it.
        return bool(self.has_frame(start) or (is_only_jumped_to and not self.may_return(start)))

    def unnamed_routines(self) -> Iterator[int]:
        """The starts of those that only unwind information shows, but for PLT entries."""
        named, sections = self._named(), self.file.elf.sections
        stubs = [range(it.link_address, it.link_address + it.size) for it in sections if "plt" in it.name]
        for start in dict.fromkeys(self.file.frames.starts):
            if start in named or not self.routines.is_code(start) or any(start in span for span in stubs):
                continue
            span = self.file.frames.range_at(start)
            if span and span[0] == start and not self.stub_slot(start):
                yield start
