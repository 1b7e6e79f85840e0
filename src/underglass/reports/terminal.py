"""What text for people shares: colour, tables, and lines of source."""

import os
from functools import lru_cache

from underglass.errors import printable

BOLD, FAINT, RED = "1", "2", "1;31"  # ECMA-48, Select Graphic Rendition
_WIDEST = 100  # characters in a name or a line of source


class Styled(str):
    """A line with a style of its own."""

    style = ""

    @classmethod
    def of(cls, text: str, style: str) -> "Styled":
        line = cls(text)
        line.style = style
        return line


def render(lines: list[str], is_terminal: bool) -> str:
    """Safe for a terminal, and in colour on one unless NO_COLOR is set."""
    in_colour = is_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return "".join(
        f"\x1b[{it.style}m{printable(it)}\x1b[0m\n"
        if in_colour and isinstance(it, Styled)
        else f"{printable(it)}\n"
        for it in lines
    )


def table(heading: list[str], rows: list[list[str]]) -> list[str]:
    """After a blank line, and nothing if there are no rows. All columns but the last are set to the right."""
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    first, *body = ("  ".join([*map(str.rjust, row[:-1], widths), row[-1]]) for row in (heading, *rows))
    return ["", Styled.of(first, BOLD), *body] if body else []


def clipped(text: str) -> str:
    return text if len(text) <= _WIDEST else text[: _WIDEST - 3] + "..."


def source_line(path: str | None, line: int) -> str:
    """Without its indentation. Empty if it cannot be read."""
    lines = source_lines(path) if path else []
    return clipped(lines[line - 1].strip().expandtabs(4)) if 0 < line <= len(lines) else ""


@lru_cache(maxsize=16)
def source_lines(path: str) -> list[str]:
    if not os.path.isfile(path):  # debug information can name a pipe or a device
        return []
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            return list(file)
    except OSError:
        return []
