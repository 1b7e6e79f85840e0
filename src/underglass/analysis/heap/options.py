"""Options of the heap, for a tool's table to inherit."""

from underglass.analysis.heap.layouts import KEEP_ALLOCATION, KEEP_LATEST, KEEP_RELEASE
from underglass.reports.options import Options, choice, integer, number, option, switch

_KEPT_STACKS = {
    "alloc": KEEP_ALLOCATION,
    "free": KEEP_RELEASE,
    "alloc-and-free": KEEP_ALLOCATION | KEEP_RELEASE,
    "alloc-then-free": KEEP_ALLOCATION | KEEP_RELEASE | KEEP_LATEST,
    "none": 0,
}


def _alignment(text: str) -> int:
    if (value := integer(text, 16, 4096)).bit_count() != 1:
        raise ValueError("give a power of 2")
    return value


def _byte(text: str) -> int:
    digits = text.lower().removeprefix("0x")
    if len(digits) not in (1, 2) or digits.strip("0123456789abcdef"):
        raise ValueError("give a byte in hexadecimal, as in 0xAB")
    return int(digits, 16)


class HeapOptions(Options):
    """For a tool that only watches blocks."""

    alignment = option(16, _alignment, "N", "the least alignment of heap blocks [16]")
    redzone_size = number(0, "the least unused bytes on each side of a heap block", 0, 4096)
    realloc_zero_bytes_frees = switch(True, "realloc to a size of 0 frees, and gives NULL")

    freelist_vol = 0
    freelist_big_blocks = 0
    malloc_fill = -1
    free_fill = -1
    keep_stacktraces = KEEP_ALLOCATION
    reports_misuse = False
    show_mismatched_frees = False
    show_realloc_size_zero = False


class CheckedHeapOptions(HeapOptions):
    """For one that reports misuse, and needs redzones and a quarantine."""

    redzone_size = number(16, "the least unused bytes on each side of a heap block", 0, 4096)
    freelist_vol = number(20_000_000, "the bytes of freed blocks to keep out of use")
    freelist_big_blocks = number(1_000_000, "blocks as large as this are used again first")
    malloc_fill = option(-1, _byte, "BYTE", "fill new blocks with this")
    free_fill = option(-1, _byte, "BYTE", "fill freed blocks with this")
    keep_stacktraces = choice("alloc-and-free", _KEPT_STACKS, "the stacks to keep for a block")
    reports_misuse = True
    show_mismatched_frees = switch(True, "report a release that does not suit the allocation")
    show_realloc_size_zero = switch(True, "report realloc to a size of 0")
