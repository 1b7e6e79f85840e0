"""Translated code and its tables. All only grow, so a process can be sent what it lacks."""

from array import array
from typing import Any, Literal, NamedTuple


class Source(NamedTuple):
    """Code to translate. It starts at `start`, and branches are followed only below `end`.

    "near": addresses are link addresses, and the translations lie within 2 GiB of the module.
    "low": they are final, and all below 2 GiB.
    "changing": they are final, anywhere, and each block checks that its bytes are still the same.
    """

    data: bytes
    start: int
    end: int
    kind: Literal["near", "low", "changing"]


class Translations:
    """Offsets count from the start of `code`."""

    def __init__(self) -> None:
        self.code = bytearray()
        self.places = array("Q")  # as Place, in order
        self.relocations = array("I")
        self.entries = array("Q")  # pairs: a key, and the offset of its entry
        self.links = array("I")  # pairs: the end of a jump that was sent earlier, and where it now leads
        self.counter_bytes = 0
        self.labels: list[tuple[int, int, int, Any]] = []  # of counters: offset, count, address, label
        self.heads: dict[int, int] = {}  # by key: where a direct jump enters the block
        self.waiting: dict[int, list[int]] = {}  # by key: its stub, then the ends of the jumps to that
