"""The table of -c."""

from collections.abc import Iterator

from underglass.analysis.calls.journal import Total
from underglass.errors import printable

_RULE = "------ ----------- ----------- --------- --------------------"


def by_time(totals: list[Total]) -> list[Total]:
    return sorted(totals, key=lambda total: (-total.seconds, total.name))


def table(totals: list[Total]) -> Iterator[str]:
    """A call's time includes that of the calls inside it. One that never returns adds none."""
    seconds = sum(total.seconds for total in totals)
    yield "% time     seconds  usecs/call     calls      function"
    yield _RULE
    for name, calls, spent in by_time(totals):
        share = 100 * spent / seconds if seconds else 0
        yield f"{share:6.2f} {spent:11.6f} {int(spent * 1e6 / calls):11} {calls:9} {printable(name)}"
    yield _RULE
    yield f"100.00 {seconds:11.6f} {'':11} {sum(total.calls for total in totals):9} total"
