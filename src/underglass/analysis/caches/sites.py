"""How a block's counters are laid out, and how they become the costs of its instructions.

The first counter says how often the block ran. Each site, which is a fetch, an access or a branch, then has
counters for what cannot be worked out from that. The block's label holds the length of each instruction, and
for each site the index of its instruction and its kind.
"""

from collections.abc import Sequence
from typing import NamedTuple

from underglass.analysis.caches.layouts import (
    COST_BRANCH,
    COST_FETCH,
    COST_JUMP,
    COST_READ,
    COST_WRITE,
)

Label = tuple[bytes, bytes, bytes]


class Kind(NamedTuple):
    certain: int | None  # the event that happens whenever the block runs
    counted: range  # the events that have counters


FETCH, READ, WRITE, SOME_READS, SOME_WRITES, BRANCH, JUMP, REPEAT = range(8)
KINDS = (
    Kind(None, range(COST_FETCH + 1, COST_FETCH + 3)),
    Kind(COST_READ, range(COST_READ + 1, COST_READ + 3)),
    Kind(COST_WRITE, range(COST_WRITE + 1, COST_WRITE + 3)),
    Kind(None, range(COST_READ, COST_READ + 3)),
    Kind(None, range(COST_WRITE, COST_WRITE + 3)),
    Kind(COST_BRANCH, range(COST_BRANCH + 1, COST_BRANCH + 2)),
    Kind(COST_JUMP, range(COST_JUMP + 1, COST_JUMP + 2)),
    Kind(COST_BRANCH, range(0)),
)


def add_costs(label: Label, counters: Sequence[int], rows: Sequence[list[int]]) -> None:
    """Add what each instruction has cost to its row, which has a place for each event in use."""
    _, owners, kinds = label
    runs, at = counters[0], 1
    for row in rows:
        row[COST_FETCH] += runs
    if not kinds:
        return
    for owner, kind in zip(owners, kinds, strict=True):
        row = rows[owner]
        certain, counted = KINDS[kind]
        if certain:
            row[certain] += runs
        for event in counted:
            row[event] += counters[at]
            at += 1
