"""The Python side of leaks.h."""

from functools import cache
from typing import TYPE_CHECKING

from underglass.analysis.heap.heap import Heap
from underglass.analysis.leaks import layouts
from underglass.analysis.leaks.layouts import LeakState
from underglass.analysis.leaks.options import LeakOptions
from underglass.reports.log import NORMAL

if TYPE_CHECKING:
    from underglass import GuestBlock, GuestProcess, GuestThread
    from underglass.analysis.leaks.checks import Check
    from underglass.analysis.leaks.guests import Origin
    from underglass.symbols.module import ModuleFile

# A static program lacks __libc_freeres, but has the part of it that frees the stacks of ended threads.
_LAST_CALLS = (
    ("libstdc++.", "_ZN9__gnu_cxx9__freeresEv"),
    ("libc.", "__libc_freeres", "__nptl_free_stacks"),
)
_CHANGES = (None, "added", "changed", "new")  # as DO_LEAK_CHECK numbers them


class Leaks:
    """A tool makes one beside its Heap, and calls each method that has the name of one of its own.

    `finish` comes before the Heap's, and writes the HEAP SUMMARY, the leaks and the LEAK SUMMARY.
    """

    helper_events = (*Heap.helper_events, "exit")

    def __init__(self, heap: Heap, options: LeakOptions) -> None:
        self._heap, self._options = heap, options
        self._last: dict[GuestProcess, Check[Origin]] = {}

    def instrument(self, block: "GuestBlock") -> None:
        """Before the tool's own probes."""
        if block.module and not block.variant and block.link_address == _exit_function(block.module):
            block.before("leaks_exit")

    def start(self, process: "GuestProcess", parent: "GuestProcess | None") -> None:
        if not parent:
            process.write(process.symbol("ug_leak_state"), bytes(LeakState(is_enabled=True)))

    def on_message(self, thread: "GuestThread", first: int, second: int, third: int) -> bool:
        """Whether the message was ours."""
        if first == layouts.MESSAGE_LEAK_CHECK:
            self.check(thread.process, not second, _CHANGES[third] if third < len(_CHANGES) else None)
        elif first == layouts.MESSAGE_LAST_CALLS:
            self._choose_last_calls(thread.process)
        return first in (layouts.MESSAGE_LEAK_CHECK, layouts.MESSAGE_LAST_CALLS)

    def finish(self, process: "GuestProcess") -> None:
        process.report.program_ended()
        if process.thread and self._is_heard(process):
            self._summarize(process)
        self._last.pop(process, None)

    def _summarize(self, process: "GuestProcess") -> None:
        report = process.report
        summary = self._heap.summary(process)
        report.heap_summary(summary)
        if self._options.leak_check != "no":
            self.check(process, self._options.leak_check == "full")
        elif summary.in_use.blocks and not report.log.options.xml:
            report.log.say("For a detailed leak analysis, rerun with: --leak-check=full", "")

    def check(self, process: "GuestProcess", is_full: bool, changes: str | None = None) -> None:
        """With the other threads stopped. `changes` shows only what is "added", "changed" or "new"."""
        from underglass.analysis.leaks.guests import check_guest

        check = check_guest(process, self._heap.errors.stacks(process), self._options)
        check.report(is_full, changes, self._last.get(process))
        self._last[process] = check
        state, totals = self._state(process), check.totals
        groups = [["definite", "indirect"], ["possible"], ["reachable"], ["suppressed"]]
        state.bytes[:] = [sum(totals[kind].bytes for kind in group) for group in groups]
        state.blocks[:] = [sum(totals[kind].blocks for kind in group) for group in groups]
        process.write(process.symbol("ug_leak_state"), bytes(state))

    def _is_heard(self, process: "GuestProcess") -> bool:
        log = process.report.log
        return self._options.leak_check == "full" or log.shows(NORMAL) or "json" in log.channels

    def _state(self, process: "GuestProcess") -> LeakState:
        return LeakState.from_buffer_copy(process.read(process.symbol("ug_leak_state"), LeakState.SIZE))

    def _choose_last_calls(self, process: "GuestProcess") -> None:
        core, state = process.report.log.options, self._state(process)
        wanted = core.run_cxx_freeres, core.run_libc_freeres
        for module in process.modules if self._is_heard(process) else ():
            for index, (library, *names) in enumerate(_LAST_CALLS):
                may_have = wanted[index] and (module.name.startswith(library) or _is_static(module.file))
                if may_have and (symbol := next(filter(None, map(module.file.symbol, names)), None)):
                    state.last_calls[index] = module.bias + symbol.link_address
            if module.name.startswith("libc.") or (module.is_main and _is_static(module.file)):
                state.library_start, state.library_end = module.start, module.end
        process.write(process.symbol("ug_leak_state"), bytes(state))


def _is_static(file: "ModuleFile") -> bool:
    return not (file.elf.needed or file.elf.soname)


@cache
def _exit_function(file: "ModuleFile") -> int | None:
    symbol = file.symbol("exit") if file.name.startswith("libc.") or _is_static(file) else None
    return symbol.link_address if symbol else None
