"""What `underglass trace --json` writes, as its records or as a profile of time."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, TextIO

from underglass.reports.callgrind import CallProfile, Function
from underglass.reports.profile import accumulate
from underglass.reports.readers.files import DamagedFile, figure, json_lines, members
from underglass.reports.readers.packed import CostRun, OwnCosts

_VERSION = 1
_EVENTS = ("ns",)
_NOWHERE = ("???", 0, 0)
_PROGRAM = Function("(program)")
_Callees = dict[Function, tuple[int, ...]]  # how often each was called, and for how many nanoseconds


def trace_records(path: str, file: TextIO) -> Iterator[tuple[int, Any]]:
    """Each but the header, with the number of its line."""
    for line, record in json_lines(path, file):
        with members(path, line):
            is_header = record["type"] == "trace"
            if is_header and record["version"] != _VERSION:
                raise DamagedFile(path, line, f"version {record['version']} of the format is not known")
        if not is_header:
            yield line, record


def call_name(record: Any) -> str:
    return f"{record['name']}{'@SYS' * (record['type'] == 'syscall')}"


def read_trace(path: str, file: TextIO) -> list[CostRun]:
    """The one event is "ns". A call that did not return lasts as long as the calls inside it."""
    profile = CallProfile(_EVENTS, ())
    # A call is written when it ends, so its callees have come before it, one level deeper.
    ended: defaultdict[object, dict[int, _Callees]] = defaultdict(dict)

    def add(function: Function, own: int, callees: _Callees) -> None:
        profile.add(function, _NOWHERE, (own,))
        for callee, (count, time) in callees.items():
            profile.add_call(function, (_NOWHERE, callee, _NOWHERE), count, (time,))

    for line, record in trace_records(path, file):
        with members(path, line):
            if record["type"] == "total":
                function, time = Function(str(record["name"])), figure(round(record["seconds"] * 1e9))
                add(function, time, {})
                add(_PROGRAM, 0, {function: (figure(record["calls"]), time)})
            elif record["type"] in ("call", "syscall"):
                function, depth = Function(call_name(record)), int(record["depth"])
                levels = ended[record["tid"]]
                callees = levels.pop(depth + 1, {})
                inside = sum(time for _, time in callees.values())
                time = max(figure(round(float(record.get("duration", 0)) * 1e9)), inside)
                add(function, time - inside, callees)
                accumulate(levels.setdefault(depth, {}), function, (1, time))
    for levels in ended.values():
        for callees in levels.values():
            add(_PROGRAM, 0, callees)
    own: OwnCosts = [(function, tuple(costs[_NOWHERE])) for function, costs in profile.costs.items()]
    return [CostRun("trace", (), _EVENTS, own, profile)]
