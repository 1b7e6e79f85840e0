"""memcheck's options, under Valgrind's names."""

from __future__ import annotations

from underglass.analysis.leaks.options import LeakOptions
from underglass.errors import InputError
from underglass.reports.options import integer, option, repeated, switch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import ClassVar

    from underglass.reports.core_options import CoreOptions

_FARTHEST_BELOW = 1 << 30


def _ranges(text: str) -> list[tuple[int, int]]:
    """The first and the last address of each."""
    try:
        ranges = [(int(low, 16), int(high, 16)) for low, high in (it.split("-") for it in text.split(","))]
    except ValueError:
        raise ValueError("give ranges in hexadecimal, as in 0x1000-0x1fff,0x8000-0x80ff") from None
    if not all(low <= high < 1 << 63 for low, high in ranges):
        raise ValueError("give the lower address of each range first, and none above 0x7fffffffffffffff")
    return ranges


def _distances(text: str) -> tuple[int, int]:
    most, dash, least = text.partition("-")
    if not dash or integer(least, 1, _FARTHEST_BELOW) > integer(most, 1, _FARTHEST_BELOW):
        raise ValueError("give two distances, the greater first, as in 8192-8189")
    return int(least), int(most)


class Settings(LeakOptions):
    undef_value_errors = switch(True, "report uses of undefined values")
    track_origins = switch(False, "say where each undefined value came from")
    partial_loads_ok = switch(True, "allow an aligned load that is only partly inside a block")
    ignore_ranges = repeated(_ranges, "0xFIRST-0xLAST,...", "report no invalid access to these addresses")
    ignore_range_below_sp = option((0, 0), _distances, "MOST-LEAST", "nor so far below the stack pointer")

    IGNORED = (*LeakOptions.IGNORED, "--expensive-definedness-checks", "--workaround-gcc296-bugs=no")
    REFUSED: ClassVar[Mapping[str, str]] = {
        **LeakOptions.REFUSED,
        "--workaround-gcc296-bugs": "use --ignore-range-below-sp=1024-1",
    }

    def settle(self, core: CoreOptions) -> None:
        super().settle(core)
        if self.track_origins and not self.undef_value_errors:
            raise InputError("--track-origins=yes has no effect with --undef-value-errors=no; leave one out")
