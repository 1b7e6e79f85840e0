"""Makes the profile of a process that has ended, writes it and sums it up."""

from underglass import GuestProcess
from underglass.analysis.caches.atlas import Atlas
from underglass.analysis.caches.costs import by_module, costs_by_position, picker
from underglass.analysis.caches.tool import SimulatingTool
from underglass.errors import UnderglassError
from underglass.reports import cachegrind
from underglass.reports.hot_spots import show_hot_spots
from underglass.reports.log import ALWAYS
from underglass.reports.profile import Profile, SourcePlace


def report(tool: SimulatingTool, process: GuestProcess, pattern: str, friendly: bool) -> None:
    events = cachegrind.CACHE_EVENTS if tool.caches else cachegrind.INSTRUCTION_EVENTS
    profile = Profile(events + cachegrind.BRANCH_EVENTS * tool.predicts, process.command, tool.descriptions())
    pick = picker(profile.events)
    for module, counts in by_module(process.counts()).items():
        atlas = Atlas(process, module)
        for (function, file, line, _), row in costs_by_position(atlas, counts, tool.width).items():
            profile.add(SourcePlace(file, atlas.name(function) or "???", line), pick(row))
    log = process.report.log
    paths = [log.names.expand(pattern)]
    summary = cachegrind.summary_lines(profile)
    try:
        cachegrind.write_profile(profile, paths[0])
    except UnderglassError as error:
        log.say(f"Error: {error}", level=ALWAYS)
        paths = []
    if friendly:
        show_hot_spots(log, profile, summary, paths)
    else:
        log.say(*summary)
