from collections.abc import Callable

_Buffer = bytes | memoryview
_Damage = tuple[int, int]  # how many entries could not be read, and the offset of one
_Modules = tuple[tuple[int, int, int, int | bytes], ...]  # sorted (start, end, bias, table or its address)

def build_table(
    code_start: int,
    code_size: int,
    eh_frame_address: int,
    eh_frame: _Buffer,
    debug_frame: _Buffer,
    implied_debug_frame: _Buffer,
    /,
) -> tuple[bytes, _Damage, _Damage]:
    """The table, and the damage to .eh_frame and to .debug_frame."""

def build_directory(modules: _Modules, /) -> bytes: ...
def walk(modules: _Modules, context: bytes, read: Callable[[int, int], bytes], limit: int, /) -> bytes:
    """Frames of 64 bits each, from the general registers of a struct sigcontext."""
