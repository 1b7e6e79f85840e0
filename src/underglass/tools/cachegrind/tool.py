"""The tool: the simulator's probes in every block, and a profile when a process ends."""

from __future__ import annotations

from typing import TYPE_CHECKING

from underglass.analysis.caches.tool import SimulatingTool
from underglass.tools.cachegrind._image import IMAGE
from underglass.tools.cachegrind.options import Settings

if TYPE_CHECKING:
    from underglass import GuestBlock, GuestProcess, Tool


class Cachegrind(SimulatingTool):
    """With `friendly`, it ends with the worst functions and lines."""

    name = "cachegrind"
    title = "Cachegrind, a profiler of instructions, caches and branches"
    image = IMAGE
    helper_events = ("thread_start", "request")

    def __init__(self, settings: Settings, friendly: bool = False) -> None:
        super().__init__(settings, is_running=settings.instr_at_start)
        self._settings, self._friendly = settings, friendly

    def instrument(self, block: GuestBlock) -> None:
        self.instrumenter.instrument(block, row=None)

    def finish(self, process: GuestProcess) -> None:
        from underglass.tools.cachegrind.results import report

        if self.has_ended(process):
            report(self, process, self._settings.cachegrind_out_file, self._friendly)


def make(settings: Settings, friendly: bool) -> Tool:
    return Cachegrind(settings, friendly)
