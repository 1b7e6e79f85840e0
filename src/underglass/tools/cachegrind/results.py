"""Makes the profile of a process that has ended, writes it and sums it up."""

from underglass import GuestProcess
from underglass.analysis.caches.costs import costs_by_address, places_of
from underglass.analysis.caches.layouts import EVENTS
from underglass.analysis.caches.tool import SimulatingTool
from underglass.errors import UnderglassError
from underglass.reports import cachegrind
from underglass.reports.hot_spots import show_hot_spots
from underglass.reports.log import ALWAYS
from underglass.reports.profile import Profile


def report(tool: SimulatingTool, process: GuestProcess, pattern: str, friendly: bool) -> None:
    events = cachegrind.CACHE_EVENTS if tool.caches else cachegrind.INSTRUCTION_EVENTS
    profile = Profile(events + cachegrind.BRANCH_EVENTS * tool.predicts, process.command, tool.descriptions())
    columns = list(map(EVENTS.index, profile.events))
    for module, rows in costs_by_address(process, process.counts()).items():
        for address, place in places_of(process, module, rows).items():
            row = rows[address]
            profile.add(place, [row[column] for column in columns])
    log = process.report.log
    path = log.names.expand(pattern)
    summary = cachegrind.summary_lines(profile)
    try:
        cachegrind.write_profile(profile, path)
    except UnderglassError as error:
        log.say(f"Error: {error}", level=ALWAYS)
        path = ""
    if friendly:
        show_hot_spots(log, profile, summary, path)
    else:
        log.say("", *summary)
