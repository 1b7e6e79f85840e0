"""The file in which a rewritten program keeps its state: a header, each object's bytes, then JSON.

Users keep these files. A change to this layout, or to that of any kind of state, needs a new version and a
reader for the old one.
"""

import json
import os
import stat
from collections.abc import Iterable

from underglass.errors import InputError, SnippetError
from underglass.patch.layouts import LONGEST_PATH, SavedHeader, Saving
from underglass.snippets.state import State
from underglass.snippets.storage import Placement

_MAGIC = b"underglass state\n"
_VERSION = 1


def describe(placements: Iterable[Placement], offset: int) -> tuple[bytes, bytes]:
    """The header, and the description that is to go at `offset`. Addresses count from the header."""
    description = json.dumps([each._asdict() for each in placements]).encode()
    header = SavedHeader(
        magic=_MAGIC, version=_VERSION, description_offset=offset, description_size=len(description)
    )
    return bytes(header), description


def saving_to(path: str | os.PathLike[str]) -> Saving:
    before, numbered, after = os.fsencode(path).partition(b"%p")
    if not 0 < len(before + numbered + after) < LONGEST_PATH or 0 in before + after or b"%p" in after:
        raise InputError(
            f"{os.fspath(path)!r} cannot name a state file: use under {LONGEST_PATH} bytes, and %p once"
        )
    return Saving(before=before, numbered=bool(numbered), after=after)


def read_state(path: str | os.PathLike[str]) -> dict[str, State]:
    """What a rewritten program has saved so far, by name. It may still be running.

    Objects that share a name are `name`, `name#2` and so on. Runs of snippets that were abandoned are
    Counters with names like "abandoned at probe.py:12: bad address". Raises InputError for any other file.
    """
    data, name = _content(path), os.fspath(path)
    header = SavedHeader.from_buffer_copy(data.ljust(SavedHeader.SIZE, b"\0"))
    if header.version > _VERSION:
        raise InputError(f"{name}: it has format {header.version}, from a later release; upgrade underglass")
    found: dict[str, State] = {}
    try:
        for row in json.loads(data[header.description_offset :][: header.description_size]):
            placement = Placement(**row)
            content = data[placement.address :][: placement.size]
            if any(content) or not placement.name.startswith("abandoned at "):
                key, number = placement.name, 1
                while key in found:
                    key = f"{placement.name}#{(number := number + 1)}"
                found[key] = placement.restore(content)
    except (ValueError, TypeError, KeyError, AttributeError, SnippetError):
        raise InputError(f"{name}: the saved state is cut short or damaged; run the program again") from None
    return found


def _content(path: str | os.PathLike[str]) -> bytes:
    try:
        if stat.S_ISREG(os.stat(path).st_mode):
            with open(path, "rb") as file:
                if file.read(len(_MAGIC)) == _MAGIC:
                    return _MAGIC + file.read()
    except OSError as error:
        raise InputError(f"{os.fspath(path)}: {error.strerror}; has the rewritten program run?") from None
    raise InputError(f"{os.fspath(path)}: not saved state; give the file that `state` named in Binary.write")
