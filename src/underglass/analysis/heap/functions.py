"""Which functions of a module are its allocator's, and what each does. Only translation needs this."""

import re
from collections.abc import Iterator

from underglass.analysis.heap import layouts as to
from underglass.analysis.heap.layouts import HeapFunction
from underglass.elf import structures as elf
from underglass.elf.structures import Symbol
from underglass.symbols.module import ModuleFile

# Names, what they do, their arguments and their rules. An argument is a pointer, size, count, alignment or
# flags by its first letter, or "-". Of several names for one address, the earliest counts.
Rows = list[tuple[str, int, str, int]]
_STANDARD: Rows = [
    ("malloc", to.DOES_ALLOCATE, "s", 0),
    ("free cfree", to.DOES_RELEASE, "p", 0),
    ("calloc", to.DOES_ALLOCATE, "cs", to.RULE_ZEROES),
    ("realloc", to.DOES_RESIZE, "ps", 0),
    ("reallocarray", to.DOES_RESIZE, "pcs", 0),
    ("reallocf", to.DOES_RESIZE, "ps", to.RULE_FREES_ON_FAILURE),
    ("memalign", to.DOES_ALLOCATE, "as", to.RULE_ROUNDS_ALIGNMENT),
    ("aligned_alloc", to.DOES_ALLOCATE, "as", 0),
    ("posix_memalign", to.DOES_ALLOCATE, "pas", to.RULE_STORES_RESULT),
    ("valloc", to.DOES_ALLOCATE, "s", to.RULE_PAGE_ALIGNED),
    ("pvalloc", to.DOES_ALLOCATE, "s", to.RULE_PAGE_ALIGNED | to.RULE_WHOLE_PAGES),
    ("free_sized", to.DOES_RELEASE, "ps", 0),
    ("free_aligned_sized", to.DOES_RELEASE, "pas", 0),
    ("malloc_usable_size malloc_size", to.DOES_MEASURE, "p", 0),
    ("mallinfo", to.DOES_INFORM, "p", 0),
    ("mallinfo2", to.DOES_INFORM_WIDELY, "p", 0),
]


def _prefixed(prefix: str) -> Rows:
    return [(" ".join(prefix + name for name in row[0].split()), *row[1:]) for row in _STANDARD]


_EXTENDED: Rows = [
    ("mallocx", to.DOES_ALLOCATE, "sf", 0),
    ("rallocx", to.DOES_RESIZE, "psf", 0),
    ("dallocx sdallocx sdallocx_noflags", to.DOES_RELEASE, "p", 0),
    ("sallocx xallocx", to.DOES_MEASURE, "p", 0),
    ("nallocx tc_nallocx", to.DOES_ROUND, "s", 0),
]
# By a function that only that allocator has.
_OTHERS: dict[str, Rows] = {
    "mallocx": _EXTENDED,
    "tc_malloc": [
        *_prefixed("tc_"),
        *_EXTENDED,
        ("tc_malloc_skip_new_handler", to.DOES_ALLOCATE, "s", 0),
        ("MallocExtension_GetAllocatedSize", to.DOES_MEASURE, "p", 0),
    ],
    "mi_malloc": [
        *_prefixed("mi_"),
        ("mi_malloc_small", to.DOES_ALLOCATE, "s", 0),
        ("mi_zalloc mi_zalloc_small", to.DOES_ALLOCATE, "s", to.RULE_ZEROES),
        ("mi_mallocn", to.DOES_ALLOCATE, "cs", 0),
        ("mi_malloc_aligned", to.DOES_ALLOCATE, "sa", 0),
        ("mi_zalloc_aligned", to.DOES_ALLOCATE, "sa", to.RULE_ZEROES),
        ("mi_calloc_aligned", to.DOES_ALLOCATE, "csa", to.RULE_ZEROES),
        ("mi_new mi_new_nothrow", to.DOES_ALLOCATE, "s", to.RULE_OPERATOR),
        ("mi_new_n", to.DOES_ALLOCATE, "cs", to.RULE_OPERATOR),
        ("mi_new_aligned mi_new_aligned_nothrow", to.DOES_ALLOCATE, "sa", to.RULE_OPERATOR),
        ("mi_reallocn", to.DOES_RESIZE, "pcs", 0),
        ("mi_rezalloc", to.DOES_RESIZE, "ps", to.RULE_ZEROES),
        ("mi_recalloc", to.DOES_RESIZE, "pcs", to.RULE_ZEROES),
        ("mi_realloc_aligned", to.DOES_RESIZE, "psa", 0),
        ("mi_rezalloc_aligned", to.DOES_RESIZE, "psa", to.RULE_ZEROES),
        ("mi_recalloc_aligned", to.DOES_RESIZE, "pcsa", to.RULE_ZEROES),
        ("mi_free_size mi_free_aligned mi_free_size_aligned", to.DOES_RELEASE, "p", 0),
        ("mi_strdup strdup", to.DOES_DUPLICATE, "p", 0),
        ("mi_strndup strndup", to.DOES_DUPLICATE, "ps", 0),
        ("mi_usable_size", to.DOES_MEASURE, "p", 0),
        ("mi_expand", to.DOES_NOT_EXPAND, "p", 0),
        ("mi_good_size mi_malloc_good_size malloc_good_size", to.DOES_ROUND, "s", 0),
        (
            "mi_heap_new mi_heap_get_default mi_heap_get_backing mi_malloc_aligned_at mi_zalloc_aligned_at "
            "mi_calloc_aligned_at mi_realpath",
            to.DOES_OWN_BLOCKS,
            "",
            0,
        ),
    ],
}

# The Itanium ABI's names for the replaceable operators.
_OPERATOR = re.compile(r"_Z(?:(n[wa])m|(d[la])Pv(m)?)(St11align_val_t)?(?:RKSt9nothrow_t)?")
_OPERATOR_STARTS = ("_Znwm", "_Znam", "_ZdlPv", "_ZdaPv")
_FIELDS = {"p": "pointer", "s": "size", "c": "count", "a": "alignment", "f": "flags"}


def _function(name: str, does: int, arguments: str, rules: int, family: int) -> HeapFunction:
    places = {field: arguments.find(letter) % 256 for letter, field in _FIELDS.items()}
    return HeapFunction(does, family, rules, len(arguments), name=name.encode()[:22], **places)


def replacements(file: ModuleFile) -> dict[int, bytes]:
    """The HeapFunction for each entry, by link address."""
    if file.name.startswith("ld-linux"):  # whose early allocator takes no part in the heap
        return {}
    # In a dynamically linked file, a malloc that is not exported is not the heap's.
    find = file.dynamic_symbols.find if file.elf.needed else file.symbol

    def defined(name: str) -> Symbol | None:
        symbol = find(name)
        return symbol if symbol and symbol.type == elf.STT_FUNC else None

    others = [row for mark, rows in _OTHERS.items() if defined(mark) for row in rows]
    rows = [*_STANDARD, *others] if defined("malloc") else []
    plain = (
        (symbol.link_address, _function(name, does, arguments, rules, _family(name, rules)))
        for names, does, arguments, rules in rows
        for name in names.split()
        if (symbol := defined(name))
    )
    found: dict[int, HeapFunction] = {}
    for address, function in (*plain, *_operators(file, is_allocator=bool(rows and others))):
        first = found.setdefault(address, function)
        if (first.family, first.arguments) != (function.family, function.arguments):
            first.family = to.FAMILY_ANY
    return {address: bytes(function) for address, function in found.items()}


def _family(name: str, rules: int) -> int:
    """mi_free and its kin release what mi_new gives, and the operators call them."""
    return to.FAMILY_ANY if name.startswith("mi_") or rules & to.RULE_OPERATOR else to.FAMILY_MALLOC


def _operators(file: ModuleFile, is_allocator: bool) -> Iterator[tuple[int, HeapFunction]]:
    """The program's own are not replaced. They may be inlined or keep headers, and they call malloc."""
    symbols = [each for aliases in file.functions_containing(_OPERATOR_STARTS).values() for each in aliases]
    is_own = symbols and not is_allocator and not _has_library_operators(file)
    for symbol in sorted(symbols, key=lambda each: len(each.name)):
        if match := _OPERATOR.fullmatch(symbol.name):
            new, delete, sized, aligned = match.groups()
            is_array = (new or delete)[1] == "a"
            does = to.DOES_OWN_NEW if is_own else to.DOES_ALLOCATE if new else to.DOES_RELEASE
            arguments = ("s" if new else "ps" if sized else "p") + "a" * bool(aligned)
            rules = to.RULE_OPERATOR | to.RULE_FORWARDS * (not is_allocator)
            name = "__builtin_" + "vec_" * is_array + ("new" if new else "delete")  # as suppressions have it
            family = to.FAMILY_NEW_ARRAY if is_array else to.FAMILY_NEW
            yield symbol.link_address, _function(name, does, arguments, rules, family)


def _has_library_operators(file: ModuleFile) -> bool:
    """Where the C++ library is linked in, its operator new is known by its call of get_new_handler."""
    if file.name.startswith(to.CXX_LIBRARIES):
        return True
    new, handler = file.symbol("_Znwm"), file.symbol("_ZSt15get_new_handlerv")
    if not (new and handler):
        return False
    code = bytes(file.elf.view_from(new.link_address)[: new.size])
    distance = handler.link_address - new.link_address
    return any(
        code.startswith(b"\xe8" + (distance - at - 5).to_bytes(4, "little", signed=True), at)
        for at in range(len(code))
    )
