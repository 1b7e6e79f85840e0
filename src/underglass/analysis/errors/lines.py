"""Source lines, for a tool that needs them while it instruments and so has no process to ask."""

from functools import cache

from underglass.dwarf.info import DebugInfo
from underglass.symbols.module import ModuleFile
from underglass.symbols.symbolizer import Symbolizer


def line_at(file: ModuleFile, link_address: int) -> tuple[str | None, int]:
    """The innermost path and line, or None and 0."""
    info = _debug_info(file)
    return info.lines_of([link_address])[0] if info else (None, 0)


@cache
def _debug_info(file: ModuleFile) -> DebugInfo | None:
    return Symbolizer(file.elf).info
