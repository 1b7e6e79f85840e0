"""The Python side of footprint.h."""

import time
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from underglass.analysis.footprint import layouts
from underglass.analysis.footprint.layouts import FootprintSettings, FootprintThread, Sample, Samples, Share

if TYPE_CHECKING:
    from underglass import GuestBlock, GuestProcess

UNITS = {"i": layouts.TIME_IN_INSTRUCTIONS, "ms": layouts.TIME_IN_TICKS, "B": layouts.TIME_IN_BYTES}


class Moment(NamedTuple):
    """A snapshot. If it is detailed, `shares` has a stack's id and its bytes for each that holds any."""

    time: int
    heap: int
    extra: int
    stacks: int
    shares: list[tuple[int, int]] | None
    is_peak: bool


class Footprint:
    """A tool makes one beside its Errors or Heap, and calls `instrument` and `start` after theirs.

    With `asks_about_stacks`, the tool must answer MESSAGE_IS_IGNORED for each new stack.
    """

    local_size = layouts.FOOTPRINT_LOCAL + FootprintThread.SIZE

    def __init__(self, settings: FootprintSettings, counts_pages: bool) -> None:
        self._settings, self._counts_pages = settings, counts_pages
        self._starts: WeakKeyDictionary[GuestProcess, float] = WeakKeyDictionary()
        self.cache_key = settings.unit == layouts.TIME_IN_INSTRUCTIONS, bool(settings.follows_stacks)
        self.helper_events = ["thread_create", "thread_start", "thread_exit", "forking", "forked"]
        self.helper_events += ["map", "unmap", "remap"] * counts_pages

    def instrument(self, block: "GuestBlock") -> None:
        from underglass.analysis.footprint.probes import instrument

        instrument(block, *self.cache_key)

    def start(self, process: "GuestProcess", parent: "GuestProcess | None") -> None:
        self._starts[process] = self._starts[parent] if parent else time.monotonic()
        if parent:
            return
        self._settings.largest_frame = process.report.log.options.max_stackframe
        process.write(process.symbol("ug_footprint_settings"), bytes(self._settings))
        process.call("ug_footprint_begin")
        for mapping in process.mappings() if self._counts_pages else ():
            if not mapping.path.startswith("[v"):  # the kernel's own, such as the vDSO
                process.call("ug_footprint_add_pages", mapping.start, mapping.end - mapping.start)

    def finish(self, process: "GuestProcess") -> list[Moment]:
        """In order, with the peak if anything was ever held. Empty if the process has gone."""
        milliseconds = 1000 * (time.monotonic() - self._starts[process])
        if not process.thread:
            return []
        found = Samples.from_buffer_copy(process.read(process.call("ug_footprint_end"), Samples.SIZE))
        others = (Sample * found.count).from_buffer_copy(
            process.read(found.others, found.count * Sample.SIZE)
        )

        def moment(sample: Sample, is_peak: bool = False) -> Moment:
            words = memoryview(process.read(sample.shares, sample.share_count * Share.SIZE)).cast("Q")
            shares = list(zip(words[::2], words[1::2], strict=True)) if sample.shares else None
            is_timed = self._settings.unit == layouts.TIME_IN_TICKS
            when = int(sample.time * milliseconds / found.ticks) if is_timed else sample.time
            return Moment(when, sample.heap, sample.extra, sample.stacks, shares, is_peak)

        moments = list(map(moment, others))
        if found.peak.heap + found.peak.extra + found.peak.stacks:
            moments.insert(found.before_peak, moment(found.peak, is_peak=True))
        return moments
