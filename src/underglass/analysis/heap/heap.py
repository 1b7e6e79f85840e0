"""The Python side of heap.h."""

import os
from typing import TYPE_CHECKING

from underglass.analysis.errors.errors import Errors
from underglass.analysis.heap import layouts
from underglass.analysis.heap.layouts import HeapBlock, HeapSettings, HeapTotals
from underglass.analysis.heap.options import HeapOptions

if TYPE_CHECKING:
    from underglass import GuestBlock, GuestProcess, GuestThread
    from underglass.analysis.errors.layouts import Error
    from underglass.reports.findings import Finding, HeapSummary, Note
    from underglass.symbols.module import Module

_REPLACEABLE = ("_Znwm", "_Znam", "_ZdlPv", "_ZnwmSt11align_val_t")


class Heap:
    """A tool makes one, and calls each method that has the name of one of its own.

    These call the methods of `errors` in their turn, to which `friendly` and `depth` go. The tool's
    `helper_events`, `local_size` and `cache_key` must include ours.
    """

    helper_events = Errors.helper_events
    local_size = Errors.local_size

    def __init__(self, options: HeapOptions, friendly: bool = False, depth: int = 0) -> None:
        self.options = options
        self._replacements: dict[object, dict[int, bytes]] = {}  # by file, then link address
        self.errors = errors = Errors(friendly, depth)
        self.on_message, self.before_exec, self.finish = errors.on_message, errors.before_exec, errors.finish
        errors.kinds |= dict.fromkeys(range(layouts.MISUSE_FREE, layouts.MISUSE_POOL + 1), self._misuse)

    @property
    def cache_key(self) -> object:
        status = os.stat(os.path.join(os.path.dirname(__file__), "functions.py"))
        return status.st_mtime_ns, status.st_size

    def instrument(self, block: "GuestBlock") -> bool:
        """Whether the block starts one of the allocator's functions. Its own code may still run."""
        file = block.module
        if file not in self._replacements:
            from underglass.analysis.heap.functions import replacements

            self._replacements[file] = replacements(file) if file else {}
        function = not block.variant and self._replacements[file].get(block.link_address)
        if function:
            block.before("heap", data=function)
        return bool(function)

    def start(self, process: "GuestProcess", parent: "GuestProcess | None") -> None:
        self.errors.start(process, parent)
        if parent:
            return
        options = self.options
        settings = HeapSettings(
            alignment=options.alignment,
            redzone=options.redzone_size + -options.redzone_size % 16,
            quarantine=options.freelist_vol,
            big_block=options.freelist_big_blocks or 1 << 63,
            malloc_fill=options.malloc_fill,
            free_fill=options.free_fill,
            stacks=options.keep_stacktraces,
            checks=options.reports_misuse,
            checks_families=options.show_mismatched_frees,
            checks_realloc_zero=options.show_realloc_size_zero,
            realloc_zero_frees=options.realloc_zero_bytes_frees,
        )
        process.write(process.symbol("ug_heap_settings"), bytes(settings))

    def on_module(self, process: "GuestProcess", module: "Module") -> None:
        """If it exports an operator new, the C++ library's other operators must run, and lead to it."""
        self.errors.on_module(process, module)
        symbols = module.file.dynamic_symbols
        is_own = not module.name.startswith(layouts.CXX_LIBRARIES) and any(map(symbols.find, _REPLACEABLE))
        if is_own and not any(map(symbols.find, ("mallocx", "tc_malloc", "mi_malloc", "__cxa_throw"))):
            process.write(process.symbol("ug_heap_settings") + HeapSettings.offset("has_own_new"), b"\1")

    def block_near(self, process: "GuestProcess", address: int) -> HeapBlock | None:
        """The one that holds an address or is close to it. It may be custom, or released."""
        found = process.call("ug_heap_block_near", address)
        return HeapBlock.from_buffer_copy(process.read(found, HeapBlock.SIZE)) if found else None

    def describe(self, process: "GuestProcess", thread: "GuestThread", address: int) -> "tuple[Note, ...]":
        """Where any address is, in Valgrind's words. `thread` is the one that waits."""
        from underglass.analysis.heap.wording import describe_block

        if block := self.block_near(process, address):
            return describe_block(block, address, self.errors.stacks(process))
        return self.errors.describe(process, thread, address)

    def summary(self, process: "GuestProcess") -> "HeapSummary":
        from underglass.reports.findings import Amount, HeapSummary

        it = HeapTotals.from_buffer_copy(process.read(process.call("ug_heap_sum_totals"), HeapTotals.SIZE))
        in_use = Amount(it.bytes_allocated - it.bytes_released, it.allocations - it.releases)
        return HeapSummary(in_use, it.allocations, it.releases, it.bytes_allocated)

    def _misuse(self, thread: "GuestThread", error: "Error") -> "Finding":
        from underglass.analysis.heap.wording import misuse

        return misuse(thread, error, self.errors.stacks(thread.process), self.describe)
