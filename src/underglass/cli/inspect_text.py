"""What `underglass inspect` has found, as text."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from underglass.symbols.demangle import demangle

Report = dict[str, Any]  # of one module, as --json gives it
_WIDEST_COLUMN = 56  # A longer cell pushes only its own row along.


def report_lines(reports: list[Report], readable: bool) -> Iterator[str]:
    def spelled(name: str) -> str:
        return demangle(name) if readable else name

    for index, report in enumerate(reports):
        yield from [""] * bool(index)
        yield report["path"]
        facts = {
            "kind": report["kind"],
            "loaded at": "start" in report and f"{report['start']:#x}-{report['end']:#x}",
            "build id": report["build_id"],
            "interpreter": report["interpreter"],
            "needs": " ".join(report["needed"]),
            "debug info": report["debug_information"] or "none found",
        }
        yield from _table([(label, fact) for label, fact in facts.items() if fact], "  ")
        for key, title in (("functions", "functions"), ("ifuncs", "IFUNCs, with their resolvers")):
            rows = [_function_row(each, list(map(spelled, each["names"]))) for each in report.get(key, ())]
            yield from _section(f"{title} ({len(rows)})", rows)
        rows = [_import_row(each, spelled(each["name"])) for each in report.get("imports", ())]
        yield from _section(f"imports ({len(rows)})", rows)
        slots = report.get("slots", ())
        counts = Counter(each["state"] for each in slots)
        rows = [
            (f"{each['runtime_address']:#x}", spelled(each["name"]), _destination(each)) for each in slots
        ]
        yield from _section(f"GOT slots ({', '.join(f'{n} {state}' for state, n in counts.items())})", rows)


def _function_row(function: Report, names: list[str]) -> Sequence[str]:
    source = f"{function['path']}:{function['line'] or '?'}" if function["path"] else ""
    aliases = f"also {', '.join(names[1:])}" if names[1:] else ""
    return f"{function['link_address']:#08x}", names[0], function["signature"] or "", source, aliases


def _import_row(each: Report, name: str) -> Sequence[str]:
    return name, each["version"] or "", each["library"] or "", "weak" * each["is_weak"]


def _destination(slot: Report) -> str:
    if not slot["library"]:
        return "absent (weak)" if slot["state"] == "absent" else slot["state"]
    place = slot["library"] + (f" ({slot['function']})" if slot["function"] else "")
    if slot["state"] == "bound":
        return f"bound to {place}"
    return f"interposed by {place}" + (f", instead of {slot['instead_of']}" if slot["instead_of"] else "")


def _section(title: str, rows: Sequence[Sequence[str]]) -> Iterator[str]:
    if rows:
        yield from ("", f"  {title}", *_table(rows, "    "))


def _table(rows: Sequence[Sequence[str]], indent: str) -> Iterator[str]:
    widths = [min(max(map(len, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        yield (indent + "  ".join(cells)).rstrip()
