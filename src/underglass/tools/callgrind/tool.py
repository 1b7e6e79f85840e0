"""The tool: it attaches the probes, answers the helpers, and says when a profile is due."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from underglass.analysis.caches.tool import SimulatingTool
from underglass.reports.wildcards import matches
from underglass.tools.callgrind import layouts
from underglass.tools.callgrind._image import IMAGE
from underglass.tools.callgrind.layouts import Calls, Choices
from underglass.tools.callgrind.options import Settings

if TYPE_CHECKING:
    from underglass import GuestBlock, GuestModule, GuestProcess, GuestThread, Tool
    from underglass.analysis.caches.atlas import Atlas, Atlases
    from underglass.tools.callgrind.dumps import Dumps
    from underglass.tools.callgrind.probes import CallInstrumenter


class _State:
    """Of one process. `modules` are all that it has had, since arcs may lead to one that is gone."""

    def __init__(self, modules: list[GuestModule]) -> None:
        self.modules = list(modules)
        self.atlases: Atlases | None = None
        self.dumps: Dumps | None = None


class Callgrind(SimulatingTool):
    """With `friendly`, it ends with the costliest functions and lines."""

    name = "callgrind"
    title = "Callgrind, a profiler of calls"
    image = IMAGE
    helper_events = ("thread_start", "thread_exit", "signal", "signal_return", "request")
    changes_are_writes = True

    def __init__(self, settings: Settings, friendly: bool = False) -> None:
        super().__init__(settings, is_running=settings.instr_atstart, own_size=Calls.SIZE)
        self._settings, self._friendly = settings, friendly
        self._patterns = {
            layouts.TRAIT_TOGGLES: settings.toggle_collect,
            layouts.TRAIT_ZERO_BEFORE: settings.zero_before,
            layouts.TRAIT_DUMP_BEFORE: settings.dump_before,
            layouts.TRAIT_DUMP_AFTER: settings.dump_after,
        }

    @cached_property
    def _probes(self) -> CallInstrumenter:
        from underglass.tools.callgrind.probes import CallInstrumenter

        return CallInstrumenter(self.instrumenter, in_line=self.width == 1)

    def instrument(self, block: GuestBlock) -> None:
        self._probes.instrument(block)

    def start(self, process: GuestProcess, parent: GuestProcess | None) -> None:
        super().start(process, parent)
        settings = self._settings
        collects = (
            not settings.toggle_collect if settings.collect_atstart is None else settings.collect_atstart
        )
        choices = Choices(self.width, collects, any(self._patterns.values()), settings.separate_threads)
        process.write(process.symbol("ug_choices"), bytes(choices))
        process.state = _State(parent.state.modules if parent else [])

    def on_module(self, process: GuestProcess, module: GuestModule) -> None:
        process.state.modules.append(module)

    def _atlases(self, process: GuestProcess) -> Atlases:
        from underglass.analysis.caches.atlas import Atlases

        state: _State = process.state
        if state.atlases is None:
            state.atlases = Atlases(process, state.modules)
        return state.atlases

    def _dumps(self, process: GuestProcess) -> Dumps:
        from underglass.tools.callgrind.dumps import Dumps

        state: _State = process.state
        state.dumps = state.dumps or Dumps(self, self._settings, process, self._atlases(process))
        return state.dumps

    def on_message(self, thread: GuestThread, first: int, second: int, third: int) -> int:
        process = thread.process
        if first == layouts.TELL_CALLEE:
            return self._traits(self._atlases(process).at(second), second)
        dumps = self._dumps(process)
        if first == layouts.TELL_THREAD_ENDS:
            dumps.retire(second)
        elif first == layouts.TELL_ZERO:
            dumps.take()
        elif first == layouts.TELL_DUMP:
            dumps.write(f"Client Request: {process.read_string(second)}" if second else "Client Request")
        else:
            atlas = self._atlases(process).at(second)
            option = "--dump-before" if first == layouts.TELL_DUMP_BEFORE else "--dump-after"
            dumps.write(f"{option}={atlas.name(second - atlas.bias)}")
        return 0

    def _traits(self, atlas: Atlas, address: int) -> int:
        start = address - atlas.bias
        if atlas.functions.around(start)[0] != start and not atlas.functions.is_stub(start):
            return layouts.TRAIT_KNOWN
        names = atlas.readable_names(start) if any(self._patterns.values()) else []
        traits = layouts.TRAIT_KNOWN | layouts.TRAIT_STARTS_FUNCTION
        for trait, patterns in self._patterns.items():
            if any(matches(pattern, name) for pattern in patterns for name in names):
                traits |= trait
        return traits

    def finish(self, process: GuestProcess) -> None:
        if self.has_ended(process):
            self._dumps(process).end(self._friendly)


def make(settings: Settings, friendly: bool) -> Tool:
    return Callgrind(settings, friendly)
