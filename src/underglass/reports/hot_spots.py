"""Tables of a profile's worst functions and source lines, for a terminal."""

import os
from collections.abc import Callable, Sequence
from heapq import nlargest

from underglass.reports.callgrind import CallProfile
from underglass.reports.log import NORMAL, Log
from underglass.reports.profile import Costs, Key, Profile
from underglass.reports.terminal import BOLD, Styled, render, source_line

# A heading, the events that it adds up, and roughly what one of those costs in instructions.
_COLUMNS = (
    ("instructions", ("Ir",), 1),
    ("L1 misses", ("I1mr", "D1mr", "D1mw"), 10),
    ("LL misses", ("ILmr", "DLmr", "DLmw"), 100),
    ("mispredicts", ("Bcm", "Bim"), 10),
)
_WIDEST_NAME = 100


def hot_spots(profile: Profile, rows: int = 10, is_terminal: bool = False) -> str:
    """The worst come first, by a weighted sum of the columns. `share` is their part of that sum."""
    functions = profile.grouped(lambda place: place.function)
    lines = profile.grouped(lambda place: (place.file, place.line))
    known_lines = {place: costs for place, costs in lines.items() if place[1]}
    return render(
        _table(profile, "function", functions, _function, rows)
        + _table(profile, "line", known_lines, _line, rows),
        is_terminal,
    )


def costliest_calls(profile: CallProfile, rows: int = 10) -> list[str]:
    """A table of the functions under which most instructions ran."""
    whole = profile.totals()[0] or 1
    worst = nlargest(rows, sorted(profile.inclusive().items()), key=lambda item: item[1][1])
    table = [["share", "with callees", "calls", "function"]]
    table += [
        [f"{cost / whole:.1%}", f"{cost:,}", f"{calls:,}", _function(it.name)] for it, (calls, cost) in worst
    ]
    return _aligned(table)


def show_hot_spots(log: Log, profile: Profile, opening: list[str], paths: Sequence[str]) -> None:
    """The end of a friendly command. `paths` are those of the files that were written."""
    if log.shows(NORMAL):
        is_terminal = log.channels["text"].is_terminal
        names = ", ".join(path.removeprefix(os.path.join(log.names.directory, "")) for path in paths)
        ending = ["", f"The whole profile is in {names}"] if paths else []
        tables = hot_spots(profile, is_terminal=is_terminal)
        log.write(render(["", *opening], is_terminal) + tables + render(ending, is_terminal))


def _function(name: str) -> str:
    return name if len(name) <= _WIDEST_NAME else name[: _WIDEST_NAME - 3] + "..."


def _line(place: tuple[str, int]) -> str:
    return f"{os.path.basename(place[0])}:{place[1]}  {source_line(*place)}".rstrip()


def _table(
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
    table = [["share", *(column[0] for column in columns), subject]]
    table += [
        [f"{weight(it) / whole:.1%}", *(f"{n:,}" for n in figures(it)), label(key)] for key, it in worst
    ]
    return _aligned(table)


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(len(row[at]) for row in table) for at in range(len(table[0]) - 1)]
    heading, *body = ("  ".join([*map(str.rjust, row, widths), row[-1]]) for row in table)
    return ["", Styled.of(heading, BOLD), *body] if body else []
