"""helgrind, as a Tool."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from underglass import Tool
from underglass.analysis.heap.heap import Heap
from underglass.tools.helgrind import layouts
from underglass.tools.helgrind._image import IMAGE
from underglass.tools.helgrind.layouts import HelgrindSettings, Race, Watch
from underglass.tools.helgrind.options import Settings

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from underglass import GuestBlock, GuestModule, GuestProcess, GuestThread
    from underglass.analysis.errors.layouts import Error
    from underglass.reports.findings import Finding

_GLIBC_MUTEX_KIND = 16  # the offset of __kind. In musl it comes first.
_MUSL = ("libc.so", "libc.musl-x86_64.so.1", "ld-musl-x86_64.so.1")


class Helgrind(Tool):
    """Finds data races, deadlocks and the misuse of locks: `ug.run(program, tool=ug.Helgrind()).errors`.

    `options` are helgrind's own, such as "--algorithm=eraser"; those that all tools share go to `run`.
    With `friendly`, addresses on the stack are described by the names of variables.
    Raises InputError for a bad option.
    """

    name = "helgrind"
    title = "Helgrind, a thread error detector"
    suppressions = (os.path.join(os.path.dirname(__file__), "default.supp"),)
    image = IMAGE
    shadow = True
    counts = False
    local_size = Heap.local_size + Watch.SIZE
    helper_events = (
        *Heap.helper_events,
        *("thread_create", "thread_exit", "exit", "signal", "map", "unmap", "remap"),
        *("call", "call_reads", "call_wrote", "call_return"),
    )

    def __init__(self, options: "Sequence[str] | Settings" = (), *, friendly: bool = False) -> None:
        self._settings = options if isinstance(options, Settings) else Settings().given(self.name, options)
        self._heap = Heap(self._settings, friendly)
        self._heap.errors.kinds |= dict.fromkeys(range(layouts.DEADLOCK + 1), self._finding)
        self._assumed: set[GuestProcess] = set()

    @property
    def cache_key(self) -> object:
        return self._heap.cache_key

    @cached_property
    def _check(self) -> "Callable[[GuestBlock], None]":
        from underglass.tools.helgrind.checks import Checker

        return Checker(self).check

    def instrument(self, block: "GuestBlock") -> None:
        self._heap.instrument(block)
        self._check(block)

    def start(self, process: "GuestProcess", parent: "GuestProcess | None") -> None:
        self._heap.start(process, parent)
        it = self._settings
        shared = HelgrindSettings(it.algorithm, it.track_lockorders, it.abort_on_deadlock, _GLIBC_MUTEX_KIND)
        if not parent:
            process.write(process.symbol("ug_helgrind_settings"), bytes(shared))

    def on_module(self, process: "GuestProcess", module: "GuestModule") -> None:
        self._heap.on_module(process, module)
        is_musl = module.file.symbol("__init_tp") if module.file.is_static_program else module.name in _MUSL
        if is_musl:
            process.write(
                process.symbol("ug_helgrind_settings") + HelgrindSettings.offset("mutex_kind"), bytes(4)
            )

    def on_message(self, thread: "GuestThread", first: int, second: int, third: int) -> int:
        process = thread.process
        if first == layouts.ASK_VERDICT:
            return self._verdict(process, Race.from_buffer_copy(process.read(second, Race.SIZE)))
        if first == layouts.TELL_LIMIT:
            from underglass.reports.log import ALWAYS
            from underglass.tools.helgrind.wording import LIMITS

            process.report.log.say(f"Warning: {LIMITS[second]}", level=ALWAYS)
        else:
            self._heap.on_message(thread, first, second, third)
        return 0

    def _verdict(self, process: "GuestProcess", race: Race) -> int:
        from underglass.tools.helgrind.verdicts import ASSUMED_ATOMIC, verdict

        found = verdict(process, self._heap.errors.stacks(process), race)
        if found != ASSUMED_ATOMIC:
            return found
        if not self._settings.assume_atomics:
            return layouts.IS_RACE
        self._assumed.add(process)
        return layouts.IS_ATOMIC

    def _finding(self, thread: "GuestThread", error: "Error") -> "Finding | None":
        from underglass.tools.helgrind.verdicts import is_internal
        from underglass.tools.helgrind.wording import Wording

        stacks = self._heap.errors.stacks(thread.process)
        if error.kind == layouts.EXIT_HOLDING and error.values[0] and is_internal(stacks, error.values[0]):
            return None  # as musl's exit does
        return Wording(self._heap, thread, error).finding()

    def before_exec(self, process: "GuestProcess") -> None:
        self._heap.before_exec(process)

    def finish(self, process: "GuestProcess") -> None:
        self._heap.finish(process)
        if process in self._assumed:
            self._assumed.remove(process)
            process.report.log.say(
                "Some unordered loads and stores in code without debug information were taken to be atomic.",
                "To see them, build with -g, or rerun with --assume-atomics=no",
                "",
            )
        if process.status is not None:
            process.report.error_summary()


def make(settings: Settings, friendly: bool) -> Tool:
    return Helgrind(settings, friendly=friendly)
