"""What all readers share: opening a file, and the two ways to refuse one."""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from underglass.errors import InputError

CUT_SHORT = "the file ends too soon"


class ForeignFile(InputError):
    """No tool wrote this file."""


class DamagedFile(InputError):
    """A tool wrote this file, but it is unfinished or has been changed."""

    def __init__(self, path: str, line: int, cause: str) -> None:
        super().__init__(f"{path}:{line}: {cause}; let its run finish, or run the tool again")


@contextmanager
def opened(path: str) -> Iterator[TextIO]:
    """As text with plain line ends. A failure to read it, at any point, is an InputError."""
    opener = gzip.open if path.endswith(".gz") else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as file:
            yield file
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"cannot unpack {path}: {error}; compress the original again") from None
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror or error}; name a tool's output file"
        ) from None


def figure(value: Any) -> int:
    """Inside `members`: a count or a size, which later sums and ratios must be able to hold."""
    if not abs(whole := int(value)) < 1 << 64:
        raise ValueError("a figure has more than 64 bits")
    return whole


def last_line(text: str) -> int:
    return text.rstrip().count("\n") + 1


def json_lines(path: str, file: TextIO) -> Iterator[tuple[int, Any]]:
    """The value on each line that is not blank, with the line's number."""
    for number, line in enumerate(file, 1):
        if not line.isspace():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError):
                cause = "this line is not one whole JSON object" if line.endswith("\n") else CUT_SHORT
                raise DamagedFile(path, number, cause) from None


@contextmanager
def members(path: str, line: int) -> Iterator[None]:
    """Around code that takes a record apart: what is missing or of the wrong type is damage."""
    try:
        yield
    except KeyError as error:
        raise DamagedFile(path, line, f"this record has no {error}") from None
    except (AttributeError, OverflowError, TypeError, ValueError) as error:
        raise DamagedFile(path, line, f"this record has a wrong value ({error})") from None
