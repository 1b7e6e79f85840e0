"""memcheck, as a Tool."""

import os
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from underglass import Tool
from underglass.analysis.heap.heap import Heap
from underglass.analysis.leaks.leaks import Leaks
from underglass.tools.memcheck import layouts, mpi
from underglass.tools.memcheck._image import IMAGE
from underglass.tools.memcheck.labels import Labels
from underglass.tools.memcheck.layouts import Checking, MemcheckSettings
from underglass.tools.memcheck.options import Settings

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from underglass import GuestBlock, GuestModule, GuestProcess, GuestThread
    from underglass.analysis.errors.layouts import Error
    from underglass.reports.findings import Finding


class Memcheck(Tool):
    """Finds memory errors and leaks: `ug.run(program, tool=ug.Memcheck()).errors`.

    `options` are memcheck's own, such as "--leak-check=full"; those that all tools share go to `run`.
    With `friendly`, addresses on the stack are described by the names of variables.
    Raises InputError for a bad option.
    """

    name = "memcheck"
    title = "Memcheck, a memory error detector"
    image = IMAGE
    suppressions = (os.path.join(os.path.dirname(__file__), "default.supp"),)
    shadow = True
    counts = False
    local_size = Heap.local_size + Checking.SIZE
    helper_events = (
        *Leaks.helper_events,
        *("call_argument", "call_reads", "call_may_write", "call_wrote", "call_return"),
        *("map", "unmap", "remap", "signal", "signal_return", "fault", "thread_exit"),
    )

    def __init__(self, options: "Sequence[str] | Settings" = (), *, friendly: bool = False) -> None:
        self._settings = options if isinstance(options, Settings) else Settings().given(self.name, options)
        self._heap = Heap(self._settings, friendly)
        self._leaks = Leaks(self._heap, self._settings)
        self._has_seen_mpi = False
        # A child may start after its parent has finished.
        self._labels: WeakKeyDictionary[GuestProcess, Labels] = WeakKeyDictionary()
        self._heap.errors.kinds |= dict.fromkeys(range(layouts.FAULT + 1), self._finding)

    @property
    def cache_key(self) -> object:
        return self._heap.cache_key, self._settings.track_origins

    @cached_property
    def _check(self) -> "Callable[[GuestBlock], None]":
        from underglass.tools.memcheck.checks import Checker

        return Checker(self, self._settings.track_origins).check

    def instrument(self, block: "GuestBlock") -> None:
        self._leaks.instrument(block)
        self._heap.instrument(block)
        self._check(block)

    def start(self, process: "GuestProcess", parent: "GuestProcess | None") -> None:
        self._heap.start(process, parent)
        self._leaks.start(process, parent)
        self._labels[process] = self._labels[parent].copy() if parent else Labels()
        if not parent:
            self._configure(process)

    def _configure(self, process: "GuestProcess") -> None:
        settings, core = self._settings, process.report.log.options
        settings.settle(core)
        has_chosen = any(entry.startswith(b"PYTHONMALLOC=") for entry in process.environment())
        shared = MemcheckSettings(
            core.max_stackframe,
            settings.partial_loads_ok,
            settings.track_origins,
            not has_chosen,
            *settings.ignore_range_below_sp,
        )
        process.write(process.symbol("ug_memcheck_settings"), bytes(shared))
        for first, last in settings.ignore_ranges:
            process.call("ug_ignore_range", first, last - first + 1, 1)

    def on_module(self, process: "GuestProcess", module: "GuestModule") -> None:
        self._heap.on_module(process, module)
        self._has_seen_mpi |= mpi.is_mpis(module)
        if self._has_seen_mpi:
            mpi.mark_code(process)

    def on_message(self, thread: "GuestThread", first: int, second: int, third: int) -> int:
        if first == layouts.MESSAGE_NAME_BLOCK:
            return self._labels[thread.process].add(thread.process, second, third)
        if first == layouts.MESSAGE_FORGET_BLOCK:
            return not self._labels[thread.process].remove(second)
        if not self._leaks.on_message(thread, first, second, third):
            self._heap.on_message(thread, first, second, third)
        return 0

    def _finding(self, thread: "GuestThread", error: "Error") -> "Finding | None":
        from underglass.tools.memcheck.wording import finding

        if error.kind in layouts.ABOUT_UNDEFINED and not self._settings.undef_value_errors:
            return None
        return finding(thread, error, self._heap, self._labels[thread.process])

    def before_exec(self, process: "GuestProcess") -> None:
        self._heap.before_exec(process)

    def finish(self, process: "GuestProcess") -> None:
        self._leaks.finish(process)
        self._heap.finish(process)
        if process.status is not None:
            process.report.error_summary()


def make(settings: Settings, friendly: bool) -> Tool:
    return Memcheck(settings, friendly=friendly)
