"""A profile as Cachegrind gives it: the file that cg_annotate reads, and the closing summary."""

from collections.abc import Iterator
from itertools import groupby

from underglass.errors import printable
from underglass.reports.profile import Profile
from underglass.reports.saving import save
from underglass.reports.writer import command_line

INSTRUCTION_EVENTS = ("Ir",)
CACHE_EVENTS = ("Ir", "I1mr", "ILmr", "Dr", "D1mr", "DLmr", "Dw", "D1mw", "DLmw")
BRANCH_EVENTS = ("Bc", "Bcm", "Bi", "Bim")

# Paragraphs of rows. A row has a label, the events of each of its parts, and for a rate those of its base.
_DATA, _BRANCHES = "Dr, Dw", "Bc, Bi"
_SUMMARY = (
    [
        ("I refs:", "Ir", ""),
        ("I1  misses:", "I1mr", ""),
        ("LLi misses:", "ILmr", ""),
        ("I1  miss rate:", "I1mr", "Ir"),
        ("LLi miss rate:", "ILmr", "Ir"),
    ],
    [
        ("D refs:", _DATA, ""),
        ("D1  misses:", "D1mr, D1mw", ""),
        ("LLd misses:", "DLmr, DLmw", ""),
        ("D1  miss rate:", "D1mr, D1mw", _DATA),
        ("LLd miss rate:", "DLmr, DLmw", _DATA),
    ],
    [
        ("LL refs:", "I1mr D1mr, D1mw", ""),
        ("LL misses:", "ILmr DLmr, DLmw", ""),
        ("LL miss rate:", "ILmr DLmr, DLmw", "Ir Dr, Dw"),
    ],
    [
        ("Branches:", _BRANCHES, ""),
        ("Mispredicts:", "Bcm, Bim", ""),
        ("Mispred rate:", "Bcm, Bim", _BRANCHES),
    ],
)


def describe_cache(name: str, size: int, ways: int, line_size: int) -> str:
    """A line for a profile's `descriptions`. Sizes are in bytes."""
    placement = "direct-mapped" if ways == 1 else f"{ways}-way associative"
    return f"{name} cache:         {size} B, {line_size} B, {placement}"


def write_profile(profile: Profile, path: str) -> None:
    save(path, (f"{printable(line)}\n" for line in _lines(profile)), "--cachegrind-out-file")


def _lines(profile: Profile) -> Iterator[str]:
    yield from (f"desc: {description}" for description in profile.descriptions)
    yield f"cmd: {command_line(profile.command)}"
    yield f"events: {' '.join(profile.events)}"
    for file, in_file in groupby(sorted(profile.costs), lambda place: place.file):
        yield f"fl={file}"
        for function, places in groupby(in_file, lambda place: place.function):
            yield f"fn={function}"
            yield from (" ".join(map(str, (place.line, *profile.costs[place]))) for place in places)
    yield f"summary: {' '.join(map(str, profile.totals().values()))}"


def summary_lines(profile: Profile) -> list[str]:
    """`I refs:` and all else that the profile's events allow."""
    totals = profile.totals()
    width = max(len(f"{max(totals.values()) * 2:,}"), len("100.00%"))  # a sum of two may gain a digit

    def parts(formula: str) -> list[int]:
        """The whole, then each part if there are two."""
        values = [sum(totals[event] for event in part.split()) for part in formula.split(",")]
        return [sum(values), *values] if len(values) > 1 else values

    lines: list[str] = []
    for paragraph in _SUMMARY:
        rows = [row for row in paragraph if set(row[1].replace(",", "").split()) <= set(totals)]
        lines += [""] if lines and rows else []
        for label, formula, base in rows:
            if base:
                digits, units = (1 if "," in base else 2), ("", "")
                pairs = zip(parts(formula), parts(base), strict=True)
                cells = [f"{count / (among or 1):.{digits}%}" for count, among in pairs]
            else:
                units = ("cond", "ind") if formula.startswith("B") else ("rd", "wr")
                cells = [f"{value:,}" for value in parts(formula)]
            whole, *halves = (cell.rjust(width) for cell in cells)
            split = f"  ({halves[0]} {units[0]:<4} + {halves[1]} {units[1]:<2})" if halves else ""
            lines.append(f"{label:<14} {whole}{split}")
    return lines
