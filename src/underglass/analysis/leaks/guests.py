"""The scan of a process under the engine, which runs inside it."""

from dataclasses import dataclass, field

from underglass import GuestProcess
from underglass.analysis.errors.stacks import Stacks
from underglass.analysis.leaks.checks import Check, Scan, heuristic_bits, regions_of
from underglass.analysis.leaks.layouts import LeakResult, LossRecord
from underglass.analysis.leaks.options import LeakOptions
from underglass.linux import proc


@dataclass(frozen=True)
class Origin:
    """A stack, by as much of it as --leak-resolution compares."""

    compared: object
    id: int = field(compare=False)


def check_guest(process: GuestProcess, stacks: Stacks, options: LeakOptions) -> Check[Origin]:
    regions = list(regions_of(process.mappings()))
    process.write(process.call("ug_leaks_prepare", len(regions)), b"".join(map(bytes, regions)))
    is_resident = proc.fields(process.pid).get("VmSwap", "").split()[:1] == ["0"]
    answer = process.call("ug_leaks_scan", heuristic_bits(options), is_resident)
    result = LeakResult.from_buffer_copy(process.read(answer, LeakResult.SIZE))
    data = process.read(result.records, result.count * LossRecord.SIZE)
    process.call("ug_leaks_release")
    depth = options.leak_resolution
    rows = (
        (row, Origin(tuple(stacks.addresses(row.stack)[:depth]) if depth else row.stack, row.stack))
        for row in (LossRecord * result.count).from_buffer_copy(data)
    )
    thread = process.thread.number if process.thread else 1
    return Check(Scan(result, rows), lambda origin: stacks.named(origin.id), process.report, options, thread)
