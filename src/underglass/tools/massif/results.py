"""Makes the profile of a process that has ended, writes it and shows it."""

import os

from underglass import GuestProcess
from underglass.analysis.errors.stacks import Stacks
from underglass.analysis.footprint.footprint import Moment
from underglass.errors import UnderglassError
from underglass.reports.log import ALWAYS, NORMAL, VERBOSE
from underglass.reports.massif import HeapProfile, Snapshot, write_heap_profile
from underglass.tools.massif.options import Settings
from underglass.tools.massif.paths import CallPaths


def report(
    process: GuestProcess,
    moments: list[Moment],
    stacks: Stacks,
    settings: Settings,
    friendly: bool,
    is_child: bool,
) -> None:
    log = process.report.log
    if not moments:
        level = NORMAL if friendly and not is_child else VERBOSE
        log.say(
            "No profile: the program got SIGKILL, or executed another (see --trace-children).", level=level
        )
        return
    paths = CallPaths(process, stacks, settings)
    snapshots = []
    for time, heap, extra, in_stacks, shares, is_peak in moments:
        tree = None if shares is None else paths.tree(shares, heap + extra + in_stacks)
        snapshots.append(Snapshot(time, heap, extra, in_stacks, tree, is_peak))
    profile = HeapProfile(" ".join(process.command), settings.time_unit, snapshots)
    path = log.names.expand(settings.massif_out_file)
    try:
        write_heap_profile(profile, " ".join(settings.words), path)
        ending = f"The whole profile is in {os.path.relpath(path, log.names.directory)}"
    except UnderglassError as error:
        log.say(f"Error: {error}", level=ALWAYS)
        ending = ""
    if not friendly:
        log.say("")
    elif log.shows(NORMAL):
        from underglass.reports.massif_chart import overview, peak_line
        from underglass.reports.terminal import render

        lines = [f"Process {process.pid}. {peak_line(profile)}"] if is_child else ["", *overview(profile), ""]
        log.write(render([*lines, *filter(None, [ending])], log.channels["text"].is_terminal))
