"""Massif's options."""

from underglass.analysis.heap.options import HeapOptions
from underglass.errors import InputError
from underglass.reports.core_options import CoreOptions
from underglass.reports.file_names import FileNames
from underglass.reports.options import choice, number, option, repeated, switch


def _percentage(text: str) -> float:
    if not (text.replace(".", "", 1).isdecimal() and float(text) <= 100):
        raise ValueError("give a percentage from 0 to 100, as in 0.5")
    return float(text)


class Settings(HeapOptions):
    """`words` are the options that were taken, for the profile's first line."""

    words: tuple[str, ...] = ()

    heap = switch(True, "profile heap blocks")
    heap_admin = number(8, "the bytes of overhead to count for each block", 0, 1024)
    stacks = switch(False, "profile the threads' stacks too")
    pages_as_heap = switch(False, "profile mapped pages, and not blocks")
    depth = number(30, "the most frames in a call path", 1, 200)
    alloc_fn = repeated(lambda text: [text], "NAME", "treat this function as a part of the allocator")
    ignore_fn = repeated(lambda text: [text], "NAME", "leave out what this function allocates")
    threshold = option(1.0, _percentage, "PERCENT", "merge call paths that hold less than this [1.0]")
    peak_inaccuracy = option(1.0, _percentage, "PERCENT", "accepted; the peak is always exact")
    time_unit = choice("i", {it: it for it in ("i", "ms", "B")}, "instructions, milliseconds or bytes")
    detailed_freq = number(10, "one in so many snapshots has call paths", 1, 1_000_000)
    max_snapshots = number(100, "the most snapshots to keep", 10, 1000)
    massif_out_file = option("massif.out.%p", str, "FILE", "where the profile goes [massif.out.%p]")

    def take(self, word: str) -> bool:
        is_ours = super().take(word)
        self.words += (word,) * is_ours
        return is_ours

    def settle(self, core: CoreOptions) -> None:
        FileNames(0).expand(self.massif_out_file)
        if self.pages_as_heap and self.stacks:
            raise InputError("--pages-as-heap=yes counts the stacks already; leave out --stacks=yes")
