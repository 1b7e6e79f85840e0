"""What is said about damaged debug information, and how a search loses one unit and goes on."""

from collections.abc import Iterator
from contextlib import contextmanager

from underglass.errors import DwarfError, warn


def damaged(label: str, offset: int, cause: str) -> DwarfError:
    """`label` names the file and the section. The native reader calls this too."""
    return DwarfError(f"{label} is damaged at {offset:#x}: {cause}; rebuild or reinstall the file")


@contextmanager
def skipping(what: str) -> Iterator[None]:
    try:
        yield
    except DwarfError as error:
        warn(f"leaving out {what}: {error}")
