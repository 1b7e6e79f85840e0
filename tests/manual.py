"""Finds the examples in the manual."""

import re
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCED = r"^ *```(\w*)\n(.*?)^ *```$"
_INLINE = r"`(underglass(?:-\w+)? [^`]+)`"


class Example(NamedTuple):
    language: str
    text: str
    line: int


def examples(page):
    """Fenced blocks, and commands within a sentence or a table, in order."""
    text = page.read_text()
    for found in re.finditer(f"{_FENCED}|{_INLINE}", text, re.DOTALL | re.MULTILINE):
        line = text.count("\n", 0, found.start()) + 1
        if found[3]:
            yield Example("inline", " ".join(found[3].split()), line)
        else:
            yield Example(found[1], textwrap.dedent(found[2]), line)


def prose(page):
    return re.sub(_FENCED, "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each that stays within the project."""
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", re.sub("`[^`]*`", "", prose(page))):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings}
