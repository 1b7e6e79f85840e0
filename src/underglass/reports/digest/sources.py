"""Finds the source files that a run names, which may have moved since, or be named without a directory."""

import os
from collections.abc import Sequence
from functools import cache

Line = tuple[str, int]  # a source file, and a number in it or 0


class Sources:
    def __init__(self, directories: Sequence[str]) -> None:
        self._directories = directories
        self.find = cache(self._find)

    def _find(self, path: str) -> str | None:
        """The path itself, or the longest ending of it that is in one of the directories."""
        parts = path.split("/")
        moved = (os.path.join(root, *parts[at:]) for at in range(len(parts)) for root in self._directories)
        return next(filter(os.path.isfile, (path, *moved)), None)
