"""Telling runs apart: a rank's name, lists of ranks, and the spread of a figure across them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby

_NUMBER = re.compile("[0-9]+")
_MOST_LISTED = 30


def declared_rank(variables: Mapping[str, str]) -> str | None:
    """The value of a run's %q variable, if that is a rank."""
    return next((value for name, value in variables.items() if "RANK" in name or "PROCID" in name), None)


def ranks_by_name(paths: Iterable[str]) -> dict[str, str]:
    """The one number in each file's name, else the lowest that tells it from its like, else that name."""
    families: defaultdict[str, list[str]] = defaultdict(list)
    for path in paths:
        families[_NUMBER.sub("0", os.path.basename(path))].append(path)
    ranks: dict[str, str] = {}
    for family in families.values():
        names = list(map(os.path.basename, family))
        columns = list(zip(*(map(int, _NUMBER.findall(name)) for name in names), strict=True))
        if len(columns) > 1:  # a rank is lower than a pid
            columns = [each for each in columns if len(set(each)) == len(family) > 1]
        ranks.update(zip(family, map(str, min(columns, key=max)) if columns else names, strict=True))
    return ranks


def natural_order(text: str) -> list[int | str]:
    """A sort key that puts "rank9" before "rank10"."""
    return [int(it) if at % 2 else it for at, it in enumerate(re.split("([0-9]+)", text))]


def rank_list(ranks: Iterable[str]) -> str:
    """Such as "0-3, 7". A long list is cut."""
    names = set(ranks)
    numbers = sorted(int(it) for it in names if it.isdecimal())
    spans = ([it for _, it in span] for _, span in groupby(enumerate(numbers), lambda it: it[1] - it[0]))
    others = sorted((it for it in names if not it.isdecimal()), key=natural_order)
    parts = [*(f"{it[0]}-{it[-1]}" if len(it) > 1 else str(it[0]) for it in spans), *others]
    return ", ".join(parts[:_MOST_LISTED]) + " and more" * (len(parts) > _MOST_LISTED)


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
