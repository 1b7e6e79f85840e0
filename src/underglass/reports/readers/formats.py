"""Chooses a reader by the way that a file starts."""

import re
from collections.abc import Callable, Sequence
from typing import TextIO

from underglass.reports.activity import Activity
from underglass.reports.massif import HeapProfile
from underglass.reports.readers.checks import Check, read_json, read_xml
from underglass.reports.readers.costs import read_costs
from underglass.reports.readers.files import DamagedFile, ForeignFile, opened
from underglass.reports.readers.massif import read_massif
from underglass.reports.readers.packed import CostRun
from underglass.reports.readers.scope import read_scope
from underglass.reports.readers.trace import read_trace

Run = CostRun | HeapProfile | Check | Activity
_START = 1 << 16  # characters; the command line may precede all that tells two formats apart
_HEADER = r"\s*(?:(?:#|[a-z]+:).*\n\s*)*?"
_READERS: dict[str, Callable[[str, TextIO], Sequence[Run]]] = {
    r'\s*\{\s*"(?:format":\s*"ndjson|type":\s*"(?:evt|metric))"': read_scope,
    r'\s*\{.*"format":\s*"underglass-report"': read_json,
    r'\s*\{.*"type":\s*"trace"': read_trace,
    r"\s*(?:<\?xml.*?\?>\s*)?<valgrindoutput>": read_xml,
    _HEADER + "time_unit:": read_massif,
    _HEADER + "(?:events:|# callgrind format|desc:|cmd:)": read_costs,
}


def read(path: str) -> Sequence[Run]:
    """All that a file holds, or else an InputError that names it."""
    with opened(path) as file:
        start = file.read(_START)
        for pattern, reader in _READERS.items():
            if re.match(pattern, start):
                file.seek(0)
                return reader(path, file)
    if not start.strip():
        raise DamagedFile(path, 1, "the file is empty")
    raise ForeignFile(
        f"{path}:1: this is not a file that a report can be made from; give a cachegrind, callgrind or"
        " massif profile, findings from --xml-file or --json-file, or the output of `trace --json`"
        " or `scope -o`"
    )
