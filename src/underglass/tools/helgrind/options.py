"""helgrind's options, under Valgrind's names where it has them."""

from collections.abc import Mapping
from typing import ClassVar

from underglass.analysis.heap.options import HeapOptions
from underglass.reports.options import choice, switch
from underglass.tools.helgrind.layouts import ERASER, HAPPENS_BEFORE


class Settings(HeapOptions):
    algorithm = choice(
        "happens-before", {"happens-before": HAPPENS_BEFORE, "eraser": ERASER}, "how to find races"
    )
    track_lockorders = switch(True, "report locks that are taken in conflicting orders")
    abort_on_deadlock = switch(True, "send SIGABRT once a deadlock has been reported")
    assume_atomics = switch(True, "take moves in code without debug information for atomic ones")

    IGNORED = (
        *HeapOptions.IGNORED,
        *("--history-level", "--history-backtrace-size", "--conflict-cache-size", "--delta-stacktrace"),
        *("--free-is-write", "--check-stack-refs", "--ignore-thread-creation"),
        *("--check-cond-signal-mutex=no", "--track-destroy=no"),
    )
    REFUSED: ClassVar[Mapping[str, str]] = {
        **HeapOptions.REFUSED,
        "--check-cond-signal-mutex": "a signal without the mutex is legal, and is not reported; leave it out",
        "--track-destroy": "locks that are never destroyed are not reported; leave it out",
    }
