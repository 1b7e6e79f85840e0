"""The Python side of errors.h."""

from collections.abc import Callable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from underglass.analysis.errors import layouts
from underglass.analysis.errors.layouts import Error, ErrorRow
from underglass.analysis.errors.stacks import History, Stacks

if TYPE_CHECKING:
    from underglass import GuestProcess, GuestThread
    from underglass.reports.findings import Finding, Note, Stack
    from underglass.symbols.module import Module

Wording = Callable[["GuestThread", Error], "Finding | None"]


class Errors:
    """A tool makes one, and passes on `start`, `on_module`, `on_message`, `before_exec` and `finish`.

    `kinds` has, for each `kind` that the tool gives to `ug_report`, a function that makes the Finding, or
    None to ignore all of its sort. Stacks have `depth` frames, by default --num-callers.
    With `friendly`, `describe` names variables.
    """

    helper_events = ("thread_start", "forking", "forked", "request")
    local_size = layouts.LOCAL_SIZE

    def __init__(self, friendly: bool = False, depth: int = 0) -> None:
        self.kinds: dict[int, Wording] = {}
        self._friendly, self._depth = friendly, depth
        self._stacks: dict[GuestProcess, Stacks] = {}
        # A child may start after its parent has finished.
        self._histories: WeakKeyDictionary[GuestProcess, History] = WeakKeyDictionary()
        # By the address of its row: an error's handle, and how many of it the report has.
        self._reported: dict[GuestProcess, dict[int, tuple[int, int]]] = {}

    def start(self, process: "GuestProcess", parent: "GuestProcess | None") -> None:
        depth = min(self._depth or process.report.log.options.num_callers, layouts.MOST_FRAMES)
        self._histories[process] = history = list(self._histories[parent]) if parent else []
        self._stacks[process] = Stacks(process, history)
        self._stacks[process].set_depth(depth)
        self._reported[process] = {}
        if parent:
            process.call("ug_forget_errors")

    def on_module(self, process: "GuestProcess", module: "Module") -> None:
        self._stacks[process].add_module(module)

    def on_message(self, thread: "GuestThread", first: int, second: int, third: int) -> bool:
        """Whether the message was ours. The tool's own have a `first` below FIRST_SHARED."""
        process = thread.process
        if first == layouts.MESSAGE_ERROR:
            error = Error.from_buffer_copy(process.read(second, Error.SIZE))
            if finding := self.kinds[error.kind](thread, error):
                self._reported[process][third] = process.report.add(finding), 1
        elif first == layouts.MESSAGE_COUNT:
            self.collect(process)
        return first in (layouts.MESSAGE_ERROR, layouts.MESSAGE_COUNT)

    def collect(self, process: "GuestProcess") -> None:
        """Bring the report's counts up to date."""
        if not process.thread:  # it has gone
            return
        reported = self._reported[process]
        for row, (handle, known) in reported.items():
            count = ErrorRow.from_buffer_copy(process.read(row, ErrorRow.SIZE)).count
            process.report.repeat(handle, count - known)
            reported[row] = handle, count

    before_exec = collect

    def finish(self, process: "GuestProcess") -> None:
        """After the last use of the process's stacks, and before its ERROR SUMMARY."""
        self.collect(process)
        del self._stacks[process], self._reported[process]

    def stacks(self, process: "GuestProcess") -> Stacks:
        return self._stacks[process]

    def stack(self, process: "GuestProcess", id: int) -> "Stack":
        """For a result of `ug_stack_id`. It is empty for 0."""
        return self._stacks[process].named(id)

    def describe(self, process: "GuestProcess", thread: "GuestThread", address: int) -> "tuple[Note, ...]":
        """Where an address is, but for heap blocks: see `Heap.describe`. `thread` is the one that waits."""
        from underglass.analysis.errors.addresses import describe

        return describe(process, thread, address, self._friendly)
