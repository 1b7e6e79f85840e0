"""The profiles of one process: one for each dump, or for each thread in each."""

from operator import add

from underglass import GuestProcess
from underglass.analysis.caches.atlas import Atlases
from underglass.analysis.caches.tool import SimulatingTool
from underglass.errors import UnderglassError
from underglass.reports import cachegrind
from underglass.reports.callgrind import CACHE_EVENTS, CallProfile, Part, Style, write_call_profile
from underglass.reports.hot_spots import costliest_calls, show_hot_spots
from underglass.reports.log import ALWAYS
from underglass.reports.profile import Profile, SourcePlace
from underglass.tools.callgrind.graph import Taken, fill, take
from underglass.tools.callgrind.options import Settings


class Dumps:
    """All threads must be stopped, except in `retire`."""

    def __init__(
        self, tool: SimulatingTool, settings: Settings, process: GuestProcess, atlases: Atlases
    ) -> None:
        self._tool, self._settings, self._process, self._atlases = tool, settings, process, atlases
        self._style = Style(settings.dump_instr, settings.dump_line, settings.compress_strings)
        events = CACHE_EVENTS if tool.caches else cachegrind.INSTRUCTION_EVENTS
        self._events = events + cachegrind.BRANCH_EVENTS * tool.predicts
        self._path = process.report.log.names.expand(settings.callgrind_out_file)
        self._retired: dict[int, Taken] = {}
        self._parts = 0
        self._totals = [0] * len(self._events)

    def retire(self, number: int) -> None:
        """A thread ends, and another may get its counters."""
        thread = next(each for each in self._process.threads if each.number == number)
        counts, arcs = take(self._process, thread, self._tool.width)
        self._retired[number] = Taken(list(counts), arcs)

    def take(self) -> dict[int, Taken]:
        """By the number of the thread, or 0."""
        process, width = self._process, self._tool.width
        if not self._settings.separate_threads:
            return {0: take(process, None, width)}
        taken, self._retired = self._retired, {}
        return {thread.number: take(process, thread, width) for thread in process.threads} | taken

    def write(self, trigger: str) -> None:
        self._write(self.take(), trigger, f"{self._path}.{self._parts + 1}")

    def end(self, friendly: bool) -> None:
        taken, log = self.take(), self._process.report.log
        profiles, paths = self._write(taken, "Program termination", self._path)
        whole = Profile(self._events, self._process.command)
        whole.add(SourcePlace(), self._totals)
        summary = cachegrind.summary_lines(whole)
        if friendly:
            merged = CallProfile.merged(profiles)
            show_hot_spots(log, merged.flat(), summary + costliest_calls(merged), paths)
        else:
            collected = f"Collected : {' '.join(map(str, self._totals))}"
            padded = (
                line.replace(" refs:  ", "   refs:") if line[:2] in ("I ", "D ") else line for line in summary
            )
            log.say(f"Events    : {' '.join(self._events)}", collected, "", *padded)

    def _write(self, taken: dict[int, Taken], trigger: str, stem: str) -> tuple[list[CallProfile], list[str]]:
        """Gives the profiles, and the paths of those that could be written."""
        self._parts += 1
        process, profiles, paths = self._process, [], []
        for thread, own in sorted(taken.items()):
            profiles.append(profile := CallProfile(self._events, process.command, self._tool.descriptions()))
            fill(profile, self._atlases, own, self._tool.width, self._style)
            self._totals = list(map(add, self._totals, profile.totals()))
            path = f"{stem}-{thread:02}" if thread else stem
            try:
                write_call_profile(
                    profile, Part(process.pid, self._parts, thread, trigger), self._style, path
                )
                paths.append(path)
            except UnderglassError as error:
                process.report.log.say(f"Error: {error}", level=ALWAYS)
        return profiles, paths
