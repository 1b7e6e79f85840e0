"""The string functions that are replaced.

libc's own read past the ends of their strings, and compute with what they find there. Ours check exactly the
bytes that the C standard lets them touch.
"""

from bisect import bisect_right

from underglass import GuestBlock, Tool, Wrappers
from underglass.tools.memcheck import layouts

_BOUNDED, _END, _APPENDS = layouts.STRING_BOUNDED, layouts.STRING_GIVES_END, layouts.STRING_APPENDS
_MEMORY = layouts.STRING_NOT_ENDED | _BOUNDED
_BACKWARDS, _INVERTED = layouts.STRING_BACKWARDS, layouts.STRING_INVERTED
_CHECKED, _MAY_OVERLAP = layouts.STRING_CHECKED, layouts.STRING_MAY_OVERLAP

# For each helper: how it is to work, the name for bytes, and the name for wide characters.
FUNCTIONS: dict[str, list[tuple[int, str, str]]] = {
    "length": [(0, "strlen", "wcslen"), (_BOUNDED, "strnlen", "wcsnlen")],
    "search": [
        (0, "strchr", "wcschr"),
        (_END, "strchrnul", ""),
        (_BACKWARDS, "strrchr", "wcsrchr"),
        (_MEMORY, "memchr", "wmemchr"),
        (_MEMORY | _BACKWARDS, "memrchr", ""),
        (layouts.STRING_NOT_ENDED, "rawmemchr", ""),
    ],
    "compare": [
        (0, "strcmp", "wcscmp"),
        (_BOUNDED, "strncmp", "wcsncmp"),
        (_MEMORY, "memcmp", "wmemcmp"),
        (_MEMORY, "__memcmpeq", ""),
    ],
    "copy_string": [
        (0, "strcpy", "wcscpy"),
        (_END, "stpcpy", "wcpcpy"),
        (_BOUNDED, "strncpy", "wcsncpy"),
        (_BOUNDED | _END, "stpncpy", "wcpncpy"),
        (_APPENDS, "strcat", "wcscat"),
        (_APPENDS | _BOUNDED, "strncat", "wcsncat"),
    ],
    "copy": [
        (0, "memcpy", ""),
        (_END, "mempcpy", ""),
        (_MAY_OVERLAP, "memmove", ""),
        (_CHECKED, "__memcpy_chk", ""),
        (_CHECKED | _END, "__mempcpy_chk", ""),
        (_CHECKED | _MAY_OVERLAP, "__memmove_chk", ""),
    ],
    "fill": [(0, "memset", "wmemset"), (_CHECKED, "__memset_chk", "__wmemset_chk")],
    "span": [(0, "strspn", ""), (_INVERTED, "strcspn", ""), (_INVERTED | _END, "strpbrk", "")],
    "find_string": [(0, "strstr", "")],
    "compare_without_case": [
        (0, "strcasecmp", ""),
        (0, "strcasecmp_l", ""),
        (_BOUNDED, "strncasecmp", ""),
        (_BOUNDED, "strncasecmp_l", ""),
    ],
}


_LIBRARIES = ("libc.so", "libc.musl", "ld-linux", "ld-musl")
_OWN_VERSIONS = ("__str", "__wcs", "__mem", "__stp")  # how glibc names those for each kind of processor


class StringFunctions:
    """Only the C library's are replaced: a program's own function of such a name may do anything."""

    def __init__(self, tool: Tool) -> None:
        self._wrappers = Wrappers(tool)
        self._is_libc: dict[object, bool] = {None: False}
        self._starts: dict[object, list[int]] = {}
        for helper, rows in FUNCTIONS.items():
            for how, *names in rows:
                for width, name in zip((1, 4), names, strict=True):
                    if name:
                        self._wrappers.replace(name, helper, tag=how | width)
        self._wrappers.replace("getenv", "choose_allocator")  # see blocks.c

    def _has_libc(self, block: GuestBlock) -> bool:
        if (file := block.module) and file not in self._is_libc:
            self._is_libc[file] = file.name.startswith(_LIBRARIES) or file.is_static_program
        return self._is_libc[file]

    def instrument(self, block: GuestBlock) -> None:
        if self._has_libc(block):
            self._wrappers.instrument(block)

    def may_read_ahead(self, block: GuestBlock) -> bool:
        """Whether the block may be in one that is not replaced, such as the dynamic linker's own."""
        file = block.module
        if not file or not self._has_libc(block) or not file.is_static_program:
            return self._has_libc(block)
        starts = self._starts[file] = self._starts.get(file) or sorted(file.functions)
        index = bisect_right(starts, block.link_address)
        return not index or any(it.name.startswith(_OWN_VERSIONS) for it in file.functions[starts[index - 1]])
