"""Valgrind's words for heap blocks and their misuse."""

from collections.abc import Callable

from underglass import GuestProcess, GuestThread
from underglass.analysis.errors.layouts import Error
from underglass.analysis.errors.stacks import Stacks
from underglass.analysis.heap import layouts
from underglass.analysis.heap.layouts import HeapBlock
from underglass.reports.findings import Finding, Note

# The kind in XML and in suppressions, the headline, and whether the address is described.
_MISUSES = {
    layouts.MISUSE_FREE: ("InvalidFree", "Free", "Invalid free() / delete / delete[] / realloc()", True),
    layouts.MISUSE_FAMILY: ("MismatchedFree", "Free", "Mismatched free() / delete / delete []", True),
    layouts.MISUSE_SIZE: (
        "MismatchedAllocateDeallocateSize",
        "SizeMismatch",
        "Mismatched {pair} size value: {first}",
        True,
    ),
    layouts.MISUSE_ALIGNMENT: (
        "MismatchedAllocateDeallocateAlignment",
        "AlignMismatch",
        "Mismatched {pair} alignment alloc value: {first} dealloc value: {alignment}",
        True,
    ),
    layouts.MISUSE_FISHY: (
        "FishyValue",
        "FishyValue",
        "Argument '{argument}' of function {function} has a fishy (possibly negative) value: {negative}",
        False,
    ),
    layouts.MISUSE_BAD_ALIGNMENT: (
        "InvalidAlignment",
        "BadAlign",
        "Invalid alignment value: {first} (should be {rule})",
        False,
    ),
    layouts.MISUSE_NO_SIZE: (
        "InvalidSize",
        "UnsafeZeroSize",
        "Unsafe allocation with size of zero is implementation-defined",
        False,
    ),
    layouts.MISUSE_REALLOC_ZERO: ("ReallocSizeZero", "ReallocZero", "realloc() with size 0", True),
    layouts.MISUSE_POOL: ("InvalidMemPool", "Mempool", "Illegal memory pool address", True),
}
_PAIRS = {layouts.FAMILY_NEW: "new/delete", layouts.FAMILY_NEW_ARRAY: "new[]/delete[]"}
_ALIGNMENT_RULES = {
    layouts.RULE_STORES_RESULT: "non-zero, a power of 2 and a multiple of sizeof(void*)",
    layouts.RULE_OPERATOR: "non-zero and a power of 2",
}


def misuse(
    thread: GuestThread,
    error: Error,
    stacks: Stacks,
    describe: Callable[[GuestProcess, GuestThread, int], tuple[Note, ...]],
) -> Finding:
    kind, suppression_kind, shape, has_address = _MISUSES[error.kind]
    first, second, family, _ = error.values
    function = thread.process.read_string(error.name, 32) if error.name else ""
    argument = "nmemb" if error.size else "size"
    headline = shape.format(
        first=first,
        negative=first - 2**64,
        pair=_PAIRS.get(family, f"malloc/{function}"),
        alignment=second or "default-aligned",
        rule=next((text for rule, text in _ALIGNMENT_RULES.items() if second & rule), "power of 2"),
        argument=argument,
        function=function,
    )
    notes = describe(thread.process, thread, error.address) if has_address else ()
    extra = f"{function}({argument})" if error.kind == layouts.MISUSE_FISHY else None
    return Finding(kind, headline, thread.number, stacks.named(error.stack), notes, suppression_kind, extra)


def position(address: int, start: int, size: int) -> str:
    """Such as "4 bytes inside"."""
    if address < start:
        return f"{start - address:,} bytes before"
    offset = address - start
    return f"{offset:,} bytes inside" if offset < size else f"{offset - size:,} bytes after"


def describe_block(block: HeapBlock, address: int, stacks: Stacks) -> tuple[Note, ...]:
    where = position(address, block.address, block.size)
    text = f"Address {address:#x} is {where} a block of size {block.size:,}"
    if block.is_live:
        state = "client-defined" if block.family == layouts.FAMILY_POOLED else "alloc'd"
        return (Note(f"{text} {state}", stacks.named(block.stack)),)
    released = Note(f"{text} free'd", stacks.named(block.release_stack))
    return (released, Note("Block was alloc'd at", stacks.named(block.stack))) if block.stack else (released,)
