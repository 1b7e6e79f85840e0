"""Tells the program's code from that of the libraries which implement threads."""

from bisect import bisect_right
from functools import cache
from typing import Any

PROGRAM, C_LIBRARY, OPENMP = range(3)

# How the names of modules start, and in a static program those of functions.
_MODULES = {
    C_LIBRARY: ("libc.so", "libc.musl", "libpthread.so", "ld-linux", "ld-musl", "[vdso]", "linux-vdso"),
    OPENMP: ("libgomp", "libomp.", "libiomp5."),
}
_FUNCTIONS = {
    PROGRAM: ("_Z", "_R", "__cxa_guard", "__rust"),
    OPENMP: ("gomp_", "GOMP_", "omp_", "__kmp"),
    C_LIBRARY: ("_", "pthread_", "sem_", "start_thread", "create_thread", "setxid_", "get_cached_stack"),
}


def has_c_library(file: Any) -> bool:
    """`file` is a `GuestBlock.module`."""
    return bool(file and (file.name.startswith(_MODULES[C_LIBRARY]) or file.is_static_program))


@cache
def _starts(file: Any) -> list[int]:
    return sorted(file.functions)


def role_at(file: Any, link_address: int) -> int:
    if not file:
        return PROGRAM
    if not file.is_static_program:
        return next((role for role, starts in _MODULES.items() if file.name.startswith(starts)), PROGRAM)
    index = bisect_right(_starts(file), link_address)
    names = [each.name for each in file.functions[_starts(file)[index - 1]]] if index else []
    for role, starts in _FUNCTIONS.items():
        if any(name.startswith(starts) for name in names):
            return role
    return PROGRAM
