"""Writes a whole file of results."""

from collections.abc import Iterable

from underglass.errors import UnderglassError


def save(path: str, text: Iterable[str], option: str) -> None:
    """UnderglassError if it cannot be written. `option` is the one that names the file."""
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(text)
    except OSError as error:
        raise UnderglassError(
            f"cannot write {path}: {error.strerror}; name another file with {option}"
        ) from None
