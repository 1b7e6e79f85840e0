"""How the kernel lays out the programs that a thread starts. See personality(2)."""

from collections.abc import Iterator
from contextlib import contextmanager

from underglass.errors import warn
from underglass.linux import _native

_QUERY, _ADDR_NO_RANDOMIZE = 0xFFFF_FFFF, 0x40000


@contextmanager
def fixed_addresses(wanted: bool) -> Iterator[None]:
    """What this thread forks or executes meanwhile has no address randomisation, nor have its descendants."""
    old = None
    try:
        if wanted:
            old = _native.personality(_native.personality(_QUERY) | _ADDR_NO_RANDOMIZE)
    except OSError as error:
        warn(f"addresses stay random, so counts may vary: {error.strerror}; allow personality(2) in seccomp")
    try:
        yield
    finally:
        if old is not None:
            _native.personality(old)
