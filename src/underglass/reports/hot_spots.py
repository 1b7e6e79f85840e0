"""Tables of a profile's worst functions and source lines, for a terminal."""

import os
from collections.abc import Callable, Sequence
from heapq import nlargest

from underglass.reports.callgrind import CallProfile
from underglass.reports.log import NORMAL, Log
from underglass.reports.profile import Costs, Key, Profile
from underglass.reports.terminal import clipped, render, source_line, table

# A heading, the events that it adds up, and roughly what one of those costs in instructions.
_COLUMNS = (
    ("instructions", ("Ir",), 1),
    ("L1 misses", ("I1mr", "D1mr", "D1mw"), 10),
    ("LL misses", ("ILmr", "DLmr", "DLmw"), 100),
    ("mispredicts", ("Bcm", "Bim"), 10),
)


def hot_spots(profile: Profile, rows: int = 10, is_terminal: bool = False) -> str:
    """The worst come first, by a weighted sum of the columns. `share` is their part of that sum."""
    functions = profile.grouped(lambda place: place.function)
    lines = profile.grouped(lambda place: (place.file, place.line))
    known_lines = {place: costs for place, costs in lines.items() if place[1]}
    return render(
        _worst(profile, "function", functions, clipped, rows)
        + _worst(profile, "line", known_lines, _line, rows),
        is_terminal,
    )


def costliest_calls(profile: CallProfile, rows: int = 10) -> list[str]:
    """A table of the functions under which most instructions ran."""
    whole = profile.totals()[0] or 1
    worst = nlargest(rows, sorted(profile.inclusive().items()), key=lambda item: item[1][1])
    cells = [
        [f"{cost / whole:.1%}", f"{cost:,}", f"{calls:,}", clipped(it.name)] for it, (calls, cost) in worst
    ]
    return table(["share", "with callees", "calls", "function"], cells)


def show_hot_spots(log: Log, profile: Profile, opening: list[str], paths: Sequence[str]) -> None:
    """The end of a friendly command. `paths` are those of the files that were written."""
    if log.shows(NORMAL):
        is_terminal = log.channels["text"].is_terminal
        names = ", ".join(path.removeprefix(os.path.join(log.names.directory, "")) for path in paths)
        ending = ["", f"The whole profile is in {names}"] if paths else []
        tables = hot_spots(profile, is_terminal=is_terminal)
        log.write(render(["", *opening], is_terminal) + tables + render(ending, is_terminal))


def _line(place: tuple[str, int]) -> str:
    return f"{os.path.basename(place[0])}:{place[1]}  {source_line(*place)}".rstrip()


def _worst(
    profile: Profile, subject: str, groups: dict[Key, Costs], label: Callable[[Key], str], rows: int
) -> list[str]:
    columns = [column for column in _COLUMNS if set(column[1]) <= set(profile.events)]
    positions = [[profile.events.index(event) for event in events] for _, events, _ in columns]

    def figures(costs: Costs) -> list[int]:
        return [sum(costs[at] for at in each) for each in positions]

    def weight(costs: Costs) -> int:
        return sum(figure * column[2] for figure, column in zip(figures(costs), columns, strict=True))

    whole = weight(tuple(profile.totals().values())) or 1
    worst = nlargest(rows, groups.items(), key=lambda item: weight(item[1]))
    cells = [[f"{weight(it) / whole:.1%}", *(f"{n:,}" for n in figures(it)), label(key)] for key, it in worst]
    return table(["share", *(column[0] for column in columns), subject], cells)
