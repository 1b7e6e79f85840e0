"""Heap profiles together: the sum of their peaks, and the whole of the one that peaked highest."""

import re
from collections import Counter

from underglass.reports.digest.flames import ALL, OTHERS, Flame
from underglass.reports.digest.ranks import Spread
from underglass.reports.digest.sources import Line
from underglass.reports.massif import HeapNode, HeapProfile, Snapshot

_ADDRESS = re.compile(r"^0x[0-9A-Fa-f]+: ")
_BELOW_THRESHOLD = re.compile(r"in \d+ places?, (all )?below")
_SITE = re.compile(r"(.*) \((?!in /)([^()]*):(\d{1,20})\)")


class SiteTree:
    """Bytes by call site, from the allocation outwards. Addresses are dropped, as they differ by rank."""

    def __init__(self) -> None:
        self.bytes = 0
        self.callers: dict[str, SiteTree] = {}

    def add(self, node: HeapNode) -> "SiteTree":
        self.bytes += node.bytes
        for child in node.children:
            if child.bytes:
                site = OTHERS if _BELOW_THRESHOLD.match(child.label) else _ADDRESS.sub("", child.label)
                (self.callers.get(site) or self.callers.setdefault(site, SiteTree())).add(child)
        return self

    def flame(self, label: str = ALL) -> Flame:
        """The widest first."""
        children = [tree.flame(site) for site, tree in self.callers.items()]
        return Flame(label, self.bytes, sorted(children, key=lambda it: -it.value))


class HeapSum:
    def __init__(self, first: HeapProfile) -> None:
        self.highest = first
        self.ranks = 0
        self.spread = Spread()  # of the peak's whole size
        self.peaks = SiteTree()

    def add(self, profile: HeapProfile, rank: str) -> None:
        size = peak_of(profile).size
        if size > self.spread.most:
            self.highest = profile
        self.ranks += 1
        self.spread.add(size, rank)
        if trees := [it for it in profile.snapshots if it.tree]:
            self.peaks.add(max(trees, key=_height).tree or HeapNode(0, ""))

    def by_function(self) -> Counter[str]:
        """The bytes that each function holds at the peaks, with those of its callees."""
        sums: Counter[str] = Counter()
        for path, size in self.peaks.flame().paths():
            sums.update(dict.fromkeys({split_site(site)[0] for site in path} - {OTHERS}, round(size)))
        return sums


def peak_of(profile: HeapProfile) -> Snapshot:
    """A run that never frees has none marked."""
    return max(profile.snapshots, key=_height)


def _height(snapshot: Snapshot) -> tuple[bool, int]:
    return snapshot.is_peak, snapshot.size


def split_site(site: str) -> tuple[str, Line]:
    """The function, and its line if that is known."""
    found = _SITE.fullmatch(site)
    return (found[1], (found[2], int(found[3]))) if found else (site, ("???", 0))
