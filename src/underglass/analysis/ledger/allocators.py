"""Which allocator a process has, and which of its calls the hooks would miss."""

import re
from collections.abc import Collection, Iterator, Sequence

from underglass.symbols.module import Module, ModuleFile

NOTHROW_FORMS = [f"_Zn{kind}m{aligned}RKSt9nothrow_t" for aligned in ("", "St11align_val_t") for kind in "wa"]

_MARKS = ("mallocx", "tc_malloc", "mi_malloc")  # only jemalloc, tcmalloc and mimalloc define these
_MAKES_OR_FREES = re.compile(
    r"(m|r|x|d|sd)allocx|free_(aligned_)?sized|reallocf|(tc|mi)_\w*(alloc|free|new|delete|dup|realpath|expand)\w*"
)
_FEWEST_BINS = 20


def is_allocator(file: ModuleFile) -> bool:
    """Whether it has one that takes the place of the C library's, with C++ operators of its own."""
    return bool(file.symbol("malloc")) and any(map(file.symbol, _MARKS))


def allocator_library(modules: Sequence[Module]) -> Module | None:
    return next((each for each in modules if not each.is_main and is_allocator(each.file)), None)


def unseen_functions(modules: Sequence[Module], hooked: Collection[str]) -> Iterator[str]:
    """Those of the allocator's library that other modules call, and that have no hook."""
    if library := allocator_library(modules):
        for name in sorted({slot.name for each in modules if each != library for slot in each.file.slots}):
            if name not in hooked and _MAKES_OR_FREES.fullmatch(name) and library.file.symbol(name):
                yield name


def jemalloc_cache(words: Sequence[int]) -> list[range]:
    """The lists of a thread's cache, if its bins are among these words in the form that 5.3 gives them.

    A bin is three words. The first points into its list. The last has, from bit 16 and from bit 32, the low
    16 bits of the list's start and end. Each list starts where the one before ends.
    """
    for phase in range(3):
        lists: list[range] = []
        for head, bounds in zip(words[phase::3], words[phase + 2 :: 3], strict=False):
            start, end = head - (head - (bounds >> 16)) % 0x10000, head + ((bounds >> 32) - head) % 0x10000
            is_bin = 0 < start < end < start + 0x10000
            if is_bin and lists and lists[-1].stop == start:
                lists.append(range(start, end))
            elif len(lists) >= _FEWEST_BINS:
                return lists
            else:
                lists = [range(start, end)] * is_bin
    return []
