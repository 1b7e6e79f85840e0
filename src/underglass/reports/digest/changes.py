"""What differs between two digests."""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from underglass.errors import InputError, warn
from underglass.reports.digest.findings import Group, identity
from underglass.reports.digest.gather import Digest
from underglass.reports.digest.names import comparable, without_level


class Change(NamedTuple):
    name: str
    old: int
    new: int

    @property
    def growth(self) -> int:
        return self.new - self.old

    @property
    def percent(self) -> str:
        return f"{self.growth / self.old:+.2%}" if self.old else "new" if self.new else "+0.00%"

    def exceeds(self, limit: Fraction) -> bool:
        """Whether it grew by more than this share of what it was."""
        return self.growth > self.old * limit


class Comparison(NamedTuple):
    """`rows` holds each `subject`, such as a function, that changed. What grew most is first."""

    total: Change
    subject: str
    rows: list[Change]


class _Measure(NamedTuple):
    total: int
    subject: str
    parts: Counter[tuple[str, ...]]  # the first of a key is what people see


def compare(old: Digest, new: Digest) -> list[Comparison]:
    before, after = dict(_measures(old)), dict(_measures(new))
    if not before.keys() & after.keys():
        raise InputError(
            f"cannot compare {', '.join(before)} with {', '.join(after)}; give two outputs of one tool"
        )
    for name in sorted(before.keys() ^ after.keys()):
        warn(f"{name} is not compared: only one side has it")
    return [_comparison(name, it, after[name]) for name, it in before.items() if name in after]


def _comparison(name: str, old: _Measure, new: _Measure) -> Comparison:
    rows = [Change(key[0], old.parts[key], new.parts[key]) for key in {**old.parts, **new.parts}]
    changed = sorted((it for it in rows if it.growth), key=lambda it: -it.growth)
    return Comparison(Change(name, old.total, new.total), old.subject, changed)


def _measures(digest: Digest) -> Iterator[tuple[str, _Measure]]:
    """Functions match by name alone, since two builds are seldom in one place."""
    sums: dict[str, Counter[tuple[str, ...]]] = {}
    for costs in digest.costs.values():
        parts = sums.setdefault(f"{costs.tool} {costs.event}", Counter())
        for function, own in costs.own.items():
            parts[comparable(without_level(function).name),] += own[costs.chosen]
    yield from ((name, _Measure(parts.total(), "function", parts)) for name, parts in sums.items())
    if heap := digest.heap:
        parts = Counter()
        for name, size in heap.by_function().items():
            parts[comparable(name),] += size
        yield "peak heap bytes", _Measure(heap.spread.total, "function, with its callees", parts)
    if digest.findings.ranks:
        errors: Counter[tuple[str, ...]] = Counter()
        leaks: Counter[tuple[str, ...]] = Counter()
        for group in filter(lambda it: it.is_error, digest.findings.groups()):
            (leaks if group.first.leak else errors)[_key(group)] += group.bytes or group.count
        yield "errors", _Measure(errors.total(), "error", errors)
        yield "leaked bytes", _Measure(leaks.total(), "leak", leaks)


def _key(group: Group) -> tuple[str, ...]:
    title = f"{group.first.kind} in {group.culprit.function or '???'}"
    return title, *identity(group.first, with_lines=False)
