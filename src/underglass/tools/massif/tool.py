"""The tool: the shared heap, a footprint of its blocks, and a profile when a process ends."""

from __future__ import annotations

from typing import TYPE_CHECKING

from underglass import Tool
from underglass.analysis.footprint.footprint import UNITS, Footprint
from underglass.analysis.footprint.layouts import MESSAGE_IS_IGNORED, FootprintSettings
from underglass.analysis.heap.heap import Heap
from underglass.tools.massif._image import IMAGE
from underglass.tools.massif.options import Settings

if TYPE_CHECKING:
    from underglass import GuestBlock, GuestProcess, GuestThread

_SPARE_FRAMES = 2  # for the allocator's entry, and an operator new that calls it
_WRAPPER_FRAMES = 100  # for --alloc-fn, of which one may recurse or match many functions


class Massif(Tool):
    """With `friendly`, it ends with a chart and the call paths that hold the peak."""

    name = "massif"
    title = "Massif, a heap profiler"
    image = IMAGE
    fixed_addresses = True
    counts = False
    local_size = Footprint.local_size

    def __init__(self, settings: Settings, friendly: bool = False) -> None:
        self._settings, self._friendly = settings, friendly
        self._has_blocks = settings.heap and not settings.pages_as_heap
        if not self._has_blocks:
            settings.keep_stacktraces = 0
        self._heap = Heap(
            settings, depth=settings.depth + _SPARE_FRAMES + _WRAPPER_FRAMES * bool(settings.alloc_fn)
        )
        self._footprint = Footprint(
            FootprintSettings(
                unit=UNITS[settings.time_unit],
                most_snapshots=settings.max_snapshots,
                detailed_period=settings.detailed_freq,
                asks_about_stacks=bool(settings.ignore_fn),
                follows_stacks=settings.stacks,
            ),
            settings.pages_as_heap,
        )
        self.helper_events = {*Heap.helper_events, *self._footprint.helper_events}
        self.on_module = self._heap.on_module  # type: ignore[method-assign]
        self._children: set[GuestProcess] = set()

    @property
    def cache_key(self) -> object:
        return self._has_blocks and self._heap.cache_key, self._footprint.cache_key

    def instrument(self, block: GuestBlock) -> None:
        if self._has_blocks:
            self._heap.instrument(block)
        self._footprint.instrument(block)

    def start(self, process: GuestProcess, parent: GuestProcess | None) -> None:
        self._heap.start(process, parent)
        if parent:
            self._children.add(process)
        for name, value in ("admin", self._settings.heap_admin), ("alignment", self._settings.alignment):
            process.write(process.symbol(f"ug_massif_{name}"), value.to_bytes(8, "little"))
        self._footprint.start(process, parent)

    def on_message(self, thread: GuestThread, first: int, second: int, third: int) -> int:
        from underglass.tools.massif.paths import CallPaths

        if first != MESSAGE_IS_IGNORED:
            return self._heap.on_message(thread, first, second, third)
        process = thread.process
        process.state = process.state or CallPaths(process, self._heap.errors.stacks(process), self._settings)
        return int(process.state.is_ignored(second))

    def finish(self, process: GuestProcess) -> None:
        from underglass.tools.massif.results import report

        moments, stacks = self._footprint.finish(process), self._heap.errors.stacks(process)
        report(process, moments, stacks, self._settings, self._friendly, process in self._children)
        self._children.discard(process)
        self._heap.finish(process)


def make(settings: Settings, friendly: bool) -> Tool:
    return Massif(settings, friendly)
