"""A base class for tools that hear of heap blocks in Python."""

from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

from underglass import Tool
from underglass.analysis.heap.heap import Heap
from underglass.analysis.heap.layouts import HeapBlock
from underglass.analysis.heap.options import HeapOptions
from underglass.analysis.heap_tool.layouts import TELL_ALLOCATION

if TYPE_CHECKING:
    from underglass import GuestBlock, GuestProcess, GuestThread
    from underglass.reports.findings import Stack
    from underglass.runtime.image import Image
    from underglass.symbols.module import Module


class HeapTool(Tool):
    """A Tool that stands in for the program's allocator, and hears of each block.

    Each event costs tens of microseconds. A method of Tool that you override must call this class's.
    The first `HeapTool.local_size` bytes of each thread's storage are in use.
    """

    helper_events: Collection[str] = Heap.helper_events
    local_size = Heap.local_size
    heap_options = HeapOptions()

    def on_allocate(self, thread: "GuestThread", block: HeapBlock) -> None:
        """The block has an `address` and a `size`. A realloc is an allocation and a release."""

    def on_release(self, thread: "GuestThread", block: HeapBlock) -> None:
        """It can still be read."""

    def allocation_stack(self, process: "GuestProcess", block: HeapBlock) -> "Stack":
        return self.heap.errors.stack(process, block.stack)

    @cached_property
    def heap(self) -> Heap:
        return Heap(self.heap_options)

    @property
    def image(self) -> "Image":
        from underglass.analysis.heap_tool._image import IMAGE

        return IMAGE

    @property
    def cache_key(self) -> object:
        return self.heap.cache_key if type(self).instrument is HeapTool.instrument else None

    def instrument(self, block: "GuestBlock") -> None:
        self.heap.instrument(block)
        if type(self).instrument is HeapTool.instrument:  # so nothing watches the steps
            block.instructions[0].run_whole()

    def start(self, process: "GuestProcess", parent: "GuestProcess | None") -> None:
        self.heap.start(process, parent)
        wanted = (
            getattr(type(self), it) is not getattr(HeapTool, it) for it in ("on_allocate", "on_release")
        )
        process.write(process.symbol("ug_wanted"), bytes(wanted))

    def on_module(self, process: "GuestProcess", module: "Module") -> None:
        self.heap.on_module(process, module)

    def on_message(self, thread: "GuestThread", first: int, second: int, third: int) -> int:
        if not self.heap.on_message(thread, first, second, third):
            block = HeapBlock.from_buffer_copy(thread.process.read(second, HeapBlock.SIZE))
            (self.on_allocate if first == TELL_ALLOCATION else self.on_release)(thread, block)
        return 0

    def before_exec(self, process: "GuestProcess") -> None:
        self.heap.before_exec(process)

    def finish(self, process: "GuestProcess") -> None:
        self.heap.finish(process)
