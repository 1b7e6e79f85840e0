"""Telling runs apart: a rank's name, lists of ranks, and the spread of a figure across them."""

import os
import re
from collections.abc import Iterable, Mapping
from itertools import groupby


def rank_name(path: str, variables: Mapping[str, str]) -> str:
    """The value of its %q variable, else the one number in its file's name, else that name."""
    if values := [value for name, value in variables.items() if "RANK" in name or "PROCID" in name]:
        return values[0]
    name = os.path.basename(path)
    numbers = re.findall("[0-9]+", name)
    return str(int(numbers[0])) if len(numbers) == 1 else name


def natural_order(text: str) -> list[int | str]:
    """A sort key that puts "rank9" before "rank10"."""
    return [int(it) if at % 2 else it for at, it in enumerate(re.split("([0-9]+)", text))]


def rank_list(ranks: Iterable[str]) -> str:
    """Such as "0-3, 7"."""
    names = set(ranks)
    numbers = sorted(int(it) for it in names if it.isdecimal())
    spans = ([it for _, it in span] for _, span in groupby(enumerate(numbers), lambda it: it[1] - it[0]))
    others = sorted((it for it in names if not it.isdecimal()), key=natural_order)
    return ", ".join([*(f"{it[0]}-{it[-1]}" if len(it) > 1 else str(it[0]) for it in spans), *others])


class Spread:
    """Of one figure. A rank that gives none counts as 0."""

    __slots__ = ("_least", "_seen", "most", "rank", "total")

    def __init__(self) -> None:
        self._seen = self._least = self.most = self.total = 0
        self.rank = ""  # that with the most

    def add(self, value: int, rank: str) -> None:
        if value > self.most or not self._seen:
            self.most, self.rank = value, rank
        if value < self._least or not self._seen:
            self._least = value
        self._seen += 1
        self.total += value

    def figures(self, ranks: int) -> tuple[int, int, int, str]:
        """The least, the mean, the most, and who had the most."""
        return self._least if self._seen == ranks else 0, round(self.total / ranks), self.most, self.rank
