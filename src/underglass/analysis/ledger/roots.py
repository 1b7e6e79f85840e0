"""Decides which memory of a stopped process is the program's own, and so may keep a block reachable.

Whatever is in doubt is a root: that may hide a leak, but makes no false one.
"""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from underglass.analysis.leaks import layouts as leaks
from underglass.analysis.leaks.checks import regions_of
from underglass.analysis.leaks.layouts import LeakRegion
from underglass.analysis.ledger import layouts
from underglass.analysis.ledger.allocators import jemalloc_cache
from underglass.analysis.ledger.layouts import Area, Leaf, Ledger
from underglass.linux.proc import Mapping, Memory
from underglass.runtime.layouts import PAGE_SIZE
from underglass.symbols.module import Module

_OWN_FILE = "/memfd:underglass"
_LARGEST_FILE_READ = 1 << 26  # of a larger mapping, only the pages that the process has touched are read
_ALLOCATORS_PAGES = re.compile(re.escape(bytes([layouts.PAGE_ALLOCATORS])) + b"+")
_CONTROL_BLOCK_SIZE = PAGE_SIZE  # glibc's struct pthread is smaller
_CONTROL_BLOCK_ALIGNMENT = 64
_ARENA_HEAP_SIZE = 1 << 26
_THREAD_VARIABLES = 4 * PAGE_SIZE  # how far below a thread's pointer an allocator's are looked for


class Thread(NamedTuple):
    sp: int  # nothing below it is in use
    pointer: int
    registers: bytes


def areas_of(memory: Memory, ledger: Ledger) -> dict[int, Area]:
    found: dict[int, Area] = {}
    address = ledger.newest_area
    while address and address not in found:
        found[address] = Area.from_buffer_copy(memory.read(address, Area.SIZE))
        address = found[address].older
    return found


class Roots:
    """All that is writable or anonymous, until parts are taken away. `values` are roots outside memory."""

    def __init__(
        self, memory: Memory, mappings: list[Mapping], threads: Sequence[Thread], inner_stacks: range
    ) -> None:
        self._memory, self._mappings, self._threads = memory, mappings, threads
        self._inner_stacks = inner_stacks
        self._holes: list[range] = []
        self._bins: list[range] = []
        self.values = bytearray(b"".join(each.registers for each in threads))
        for thread in threads:
            self._keep_thread_vector(thread.pointer)
        for mapping in mappings:
            if mapping.permissions == "rw-p" and not mapping.inode:
                self._trim_stack(mapping)

    def leave_out(self, start: int, end: int) -> None:
        self._holes.append(range(start, end))

    def _words(self, address: int, count: int) -> Sequence[int]:
        return memoryview(self._memory.read_some(address, 8 * count).ljust(8 * count, b"\0")).cast("Q")

    def _keep_thread_vector(self, pointer: int) -> None:
        """A thread's second word points to its vector of TLS blocks, which glibc starts one entry earlier."""
        self.values += struct.pack("<2Q", pointer, max(self._words(pointer, 2)[1] - 16, 0))

    def _trim_stack(self, mapping: Mapping) -> None:
        """Frames that have returned are no roots. Nor are the stacks that glibc keeps from ended threads."""
        is_main = mapping.path == "[stack]"
        start, pointer = (mapping.start, 0) if is_main else self._thread_stack(mapping)
        inside = [each.sp for each in self._threads if start <= each.sp < mapping.end]
        if pointer:
            self._keep_thread_vector(pointer)
        if inside and (is_main or pointer):
            if min(inside) not in self._inner_stacks:
                self.leave_out(start, min(inside))
        elif pointer and all(each.pointer != pointer for each in self._threads):
            self.leave_out(start, pointer)

    def _thread_stack(self, mapping: Mapping) -> tuple[int, int]:
        """Its start and its thread pointer, or zeros.

        At the top is a block that points to itself (the TLS ABI), and has the stack's start and size.
        """
        page = mapping.end - _CONTROL_BLOCK_SIZE
        words = self._words(page, _CONTROL_BLOCK_SIZE // 8)
        for index in range(0, len(words), _CONTROL_BLOCK_ALIGNMENT // 8):
            if words[index] == page + 8 * index:
                for start, size in zip(words[index:], words[index + 1 :], strict=False):
                    if size and not start % PAGE_SIZE and start + size == mapping.end and start:
                        return max(start, mapping.start), words[index]
        return 0, 0

    def leave_out_allocators_maps(self, leaves: dict[int, int]) -> None:
        """What the allocator has mapped since the hooks came holds no block that they have not seen."""
        for address, base in leaves.items():
            for run in _ALLOCATORS_PAGES.finditer(
                self._memory.read(address + Leaf.offset("pages"), layouts.LEAF_PAGES)
            ):
                self.leave_out(base + run.start() * PAGE_SIZE, base + run.end() * PAGE_SIZE)

    def leave_out_heaps(self, ledger: Ledger, leaves: dict[int, int]) -> None:
        """The break, and the heaps of glibc's other arenas. Only if every block is known."""
        for heap in (each for each in self._mappings if each.path == "[heap]"):
            # A static program has its first thread's variables at the start.
            pointers = [each.pointer for each in self._threads if heap.start <= each.pointer < heap.end]
            start = max(pointers) + _CONTROL_BLOCK_SIZE if pointers else heap.start
            self.leave_out(start, min(ledger.break_start or heap.end, heap.end))
            self.leave_out(max(ledger.break_end or heap.end, start), heap.end)
        for base in leaves.values():
            arena, _, used, size = self._words(base, 4)  # the arena lies just behind such a header
            if (
                0 < arena % _ARENA_HEAP_SIZE <= 64
                and 0 < used <= size <= _ARENA_HEAP_SIZE
                and not size % PAGE_SIZE
            ):
                self.leave_out(base, base + size)

    def leave_out_thread_caches(self) -> None:
        """jemalloc's lists of free blocks, in which the address of one that was handed out stays behind."""
        for thread in self._threads:
            start = thread.pointer - _THREAD_VARIABLES
            words = (
                [
                    word
                    for at in range(start, thread.pointer, PAGE_SIZE)
                    for word in self._words(at, PAGE_SIZE // 8)
                ]
                if start > 0
                else []
            )
            self._holes += jemalloc_cache(words)

    def distrust_bins(self, modules: Sequence[Module]) -> None:
        for module in modules:
            if module.name.startswith("libc.so"):
                self._bins.append(range(module.start, module.end))
            elif module.file.is_static_program and (arena := module.file.symbol("main_arena")):
                start = module.bias + arena.link_address
                self._bins.append(range(start, start + arena.size))

    def regions(self) -> Iterator[LeakRegion]:
        """Sorted and apart."""
        holes, bins = _edges(self._holes), _edges(self._bins)
        cuts = sorted({*holes, *bins})
        for mapping, region in zip(self._mappings, regions_of(self._mappings), strict=True):
            if mapping.path == _OWN_FILE:
                continue
            if not mapping.path and mapping.permissions[0] == "r":  # sealed tables, and compiled code
                region.flags |= leaks.REGION_ROOT
            if region.flags & leaks.REGION_ROOT:
                region.flags |= layouts.REGION_CHANGING
            if region.flags & leaks.REGION_ROOT and region.end - region.start > _LARGEST_FILE_READ:
                region.flags &= ~leaks.REGION_FILE
            start = region.start
            for end in (*cuts[bisect_right(cuts, start) : bisect_right(cuts, region.end - 1)], region.end):
                flags = region.flags & ~(leaks.REGION_ROOT * (bisect_right(holes, start) % 2))
                yield LeakRegion(start, end, flags | layouts.REGION_BINS * (bisect_right(bins, start) % 2))
                start = end


def _edges(spans: list[range]) -> list[int]:
    """The starts and ends of their union, in turn."""
    edges: list[int] = []
    for span in sorted(filter(None, spans), key=lambda each: each.start):
        if edges and span.start <= edges[-1]:
            edges[-1] = max(edges[-1], span.stop)
        else:
            edges += span.start, span.stop
    return edges
