"""Processes and threads under the engine, as tools see them."""

import os
from array import array
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from underglass.engine.layouts import SHADOW_BIT, SHADOW_OFFSET, OwnRange
from underglass.engine.space import CodeSpace
from underglass.errors import ProcessError, ToolError
from underglass.linux import proc
from underglass.reports.report import Report
from underglass.runtime.image import Image
from underglass.symbols.module import Module, ModuleFile
from underglass.x86.codegen.registers import ARGUMENTS, GENERAL_NAMES, RDX, RSP
from underglass.x86.translate.layouts import LOCAL_STORAGE, SHADOW_REGISTERS, Guest

if TYPE_CHECKING:
    from underglass.reports.findings import Stack
    from underglass.symbols.symbolizer import Symbolizer


GuestModule = Module


class Count(NamedTuple):
    """Counters from `GuestBlock.counters`, summed over all threads. `address` is the block's, at run time."""

    address: int
    module: Module | None
    label: Any
    values: list[int]


class Link(Protocol):
    """The controller's hold on one process."""

    pid: int
    base: int
    image: Image
    memory: proc.Memory
    space: CodeSpace
    asking: int  # the Guest of the thread that waits for an answer, or 0

    def call(self, name: str, *arguments: int) -> int: ...
    def symbolizer(self, file: ModuleFile) -> "Symbolizer": ...
    def unwind_table(self, file: ModuleFile) -> bytes: ...


class GuestProcess:
    """One program in one process. After a fork or an exec there is another.

    `report` takes the tool's findings, and `report.log.say` its other messages; the program cannot close
    where they go. `status` is None until the end, and then the exit status or the negated number of a
    signal. It stays None after an exec, or SIGKILL. `state` is the tool's own.
    """

    def __init__(self, link: Link, command: list[str], report: Report) -> None:
        self._link = link
        self.command = command
        self.report = report
        self.status: int | None = None
        self.state: Any = None
        self._counted: list[tuple[Any, array[int]]] = []

    @property
    def pid(self) -> int:
        return self._link.pid

    @property
    def thread(self) -> "GuestThread | None":
        """The one that waits for the tool. None in `finish` if the process has gone, and cannot be read."""
        return GuestThread(self, self._link.asking) if self._link.asking else None

    @property
    def threads(self) -> "list[GuestThread]":
        """All that are alive. The others run on, except in `finish` and after `ug_stop_others`."""
        found, guest = [], 0
        while guest := self._link.call("ug_guest_after", guest):
            found.append(GuestThread(self, guest))
        return sorted(found, key=lambda thread: thread.number)

    @property
    def modules(self) -> list[Module]:
        return list(self._link.space.modules)

    def module_at(self, address: int) -> Module | None:
        return self._link.space.module_at(address)

    def symbolizer(self, module: Module) -> "Symbolizer":
        """For the names, lines and types of a module, by link address."""
        return self._link.symbolizer(module.file)

    def environment(self) -> list[bytes]:
        """The entries `NAME=value` that the program started with."""
        return proc.environment(self.pid)

    def mappings(self) -> list[proc.Mapping]:
        """The program's, in order. The memory of the engine and of helpers is left out."""
        link = self._link
        count = link.memory.read_word(self.symbol("ug_own_range_count"))
        words = array("Q", self.read(self.symbol("ug_own_ranges"), count * OwnRange.SIZE))
        own = sorted(each for each in zip(words[::2], words[1::2], strict=True) if all(each))
        return list(_without(link.space.mappings(), own))

    def read(self, address: int, size: int) -> bytes:
        """As much as is mapped, from the start."""
        return self._link.memory.read_some(address, size)

    def read_string(self, address: int, limit: int = 4096) -> str:
        return os.fsdecode(self.read(address, limit).partition(b"\0")[0])

    def write(self, address: int, data: bytes) -> None:
        try:
            self._link.memory.write(address, data)
        except ProcessLookupError:
            raise
        except OSError:
            raise ProcessError(
                f"process {self.pid} has no memory at {address:#x}; check the address"
            ) from None

    def read_shadow(self, address: int, size: int) -> bytes:
        """The shadow bytes of the program's memory. It needs `Tool.shadow`."""
        return self.read((address ^ SHADOW_BIT) + SHADOW_OFFSET, size)

    def fill_shadow(self, address: int, size: int, byte: int) -> None:
        """Set them all to one value. Zero takes no memory."""
        if not self._link.call("ug_fill_for_controller", address, size, byte):
            raise ToolError(
                f"{size:,} bytes at {address:#x} have no shadow; check those, and set Tool.shadow"
            )

    def symbol(self, name: str) -> int:
        """The address of a function or variable of the tool's image."""
        if name not in self._link.image.symbols:
            raise ToolError(f"the tool's image has no `{name}`; it must start with ug_, and not be static")
        return self._link.base + self._link.image.symbols[name]

    def call(self, name: str, *arguments: int) -> int:
        """Run `uint64_t name(struct ug_guest *, ...)` of the image, with up to three numbers, on `thread`."""
        self.symbol(name)
        return self._link.call(name, *arguments)

    def stack(self, frames: Iterable[int]) -> "Stack":
        """The names and lines of what `ug_stack` or `GuestThread.frames` gave."""
        from underglass.reports.frames import stack_of
        from underglass.symbols.unwind.stacks import lookup_addresses

        located = ((address, self.module_at(address)) for address in lookup_addresses(frames))
        places = (
            (at, self.symbolizer(module), module.bias) if module else (at, None, 0) for at, module in located
        )
        return stack_of(places, self.report.log.options)

    def counts(self, thread: "GuestThread | None" = None, reset: bool = False) -> Iterator[Count]:
        """Those that are not all zero. If the process has gone, as they were when it tried to exec.

        With `reset` they start again from zero. A `thread`, which must not be running, gives its own alone;
        they may include those of threads that have ended, and a call with no thread mixes them all.
        """
        if self._link.asking:
            self._read_counters(thread, reset)
        return self._labelled(self._counted)

    def _labelled(self, counted: "list[tuple[Any, array[int]]]") -> Iterator[Count]:
        for arena, values in counted:
            if arena.stretch:
                arena.stretch.unpack(graph=False)
            for offset, count, address, label in arena.translations.labels:
                if any(own := values[offset // 8 : offset // 8 + count]):
                    module = arena.module or self.module_at(address)
                    yield Count(arena.bias + address, module, label, own.tolist())

    def _read_counters(self, thread: "GuestThread | None" = None, reset: bool = False) -> None:
        if (arenas := list(self._link.space.arenas.with_counters())) and not thread:
            self._link.call("ug_gather_counters")
        guest = thread._address if thread else self._link.asking
        self._counted = [
            (each, array("Q", self.read(guest + each.counters, each.counter_bytes))) for each in arenas
        ]
        for each in arenas if reset else ():
            self.write(guest + each.counters, bytes(each.counter_bytes))


def _without(mappings: list[proc.Mapping], ranges: list[tuple[int, int]]) -> Iterator[proc.Mapping]:
    """Both are in order."""
    ranges = ranges[::-1]
    for mapping in mappings:
        start = mapping.start
        while ranges and ranges[-1][0] < mapping.end:
            if start < ranges[-1][0]:
                yield mapping._replace(start=start, end=ranges[-1][0])
            start = max(start, ranges[-1][1])
            if start > mapping.end:
                break
            ranges.pop()
        if start < mapping.end:
            yield mapping._replace(start=start)


class GuestThread:
    """Valid while the thread waits for the tool. `number` counts from 1, and `tid` is the kernel's.

    `local` and `shadow_registers` are the addresses of those parts of its storage.
    """

    def __init__(self, process: GuestProcess, address: int) -> None:
        self.process = process
        self._address = address
        self._guest = Guest.from_buffer_copy(process._link.memory.read(address, Guest.SIZE))
        self.number = self._guest.number
        self.tid = self._guest.tid
        self.local = address + LOCAL_STORAGE
        self.shadow_registers = address + SHADOW_REGISTERS

    @property
    def pc(self) -> int:
        """The runtime address of the current instruction."""
        return self._guest.pc

    @property
    def registers(self) -> dict[str, int]:
        """The general ones and "rip"."""
        return dict(zip(GENERAL_NAMES, self._guest.registers, strict=True), rip=self.pc)

    def argument(self, index: int) -> int:
        """At the entry of a function whose arguments are integers or pointers: one of them, from 0."""
        registers = self._guest.registers
        if index < len(ARGUMENTS):
            return registers[ARGUMENTS[index]]
        place = registers[RSP] + 8 * (index - len(ARGUMENTS) + 1)
        return int.from_bytes(self.process.read(place, 8), "little")

    def return_with(self, result: int = 0) -> None:
        """At the entry of a function: return from it, and run none of its code."""
        self.process._link.call("ug_return_with", result)

    def answer(self, result: int) -> None:
        """Give the result of a client request."""
        self.process._link.memory.write_word(self._address + 8 * RDX, result)

    def frames(self) -> list[int]:
        """Its stack as numbers, which is far quicker than `stack`."""
        from underglass.symbols.unwind.stacks import LoadedModule, Unwinder

        link = self.process._link
        modules = (
            LoadedModule(it.start, it.end, it.bias, partial(link.unwind_table, it.file))
            for it in link.space.modules
        )
        limit = self.process.report.log.options.num_callers
        frames = Unwinder(modules).unwind(self.registers, link.memory.read_some, limit)
        return [frame.word for frame in frames]

    def stack(self) -> "Stack":
        """Innermost first."""
        return self.process.stack(self.frames())
