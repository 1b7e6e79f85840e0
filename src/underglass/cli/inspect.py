"""`underglass inspect`: what a file or a live process holds, as text or as JSON."""

import argparse
import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from fnmatch import fnmatchcase
from typing import Any, NoReturn

from underglass.analysis.inspection.bindings import Snapshot
from underglass.analysis.inspection.contents import Contents, Filter
from underglass.elf.file import ElfFile
from underglass.elf.structures import ET_DYN, ET_EXEC
from underglass.errors import ElfError, InputError, printable, warn
from underglass.symbols.demangle import demangle
from underglass.symbols.module import Module, ModuleFile

Report = dict[str, Any]  # of one module, as --json gives it
WIDEST_COLUMN = 56  # A longer cell pushes only its own row along.


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `underglass inspect --help`")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="underglass inspect",
        description="Show the functions, IFUNCs, imports and debug information of a program or library. "
        "For a live process, show its modules and where each GOT slot leads, without stopping it.",
    )
    add = parser.add_argument
    add("target", metavar="FILE|PID", help="a number is a process; write ./123 for a file of that name")
    add("-n", "--name", action="append", metavar="GLOB", help="only the symbols that match; may be repeated")
    add("-m", "--module", action="append", metavar="GLOB", help="only these modules of a process, in full")
    add("-C", "--demangle", action="store_true", help="show C++ and Rust names as they were written")
    add("--json", action="store_true", help="write one JSON document")
    return parser


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    matched: set[str] = set()

    def wanted(name: str) -> bool:
        if not options.name:
            return True
        forms = {name, demangle(name, parameters=False)}
        globs = {glob for glob in options.name for form in forms if fnmatchcase(form, glob)}
        matched.update(globs)
        return bool(globs)

    if options.target.isascii() and options.target.isdecimal():
        reports = _process_reports(int(options.target), options.module, wanted)
    elif options.module:
        raise InputError("--module chooses among the modules of a process; give a pid, or leave it out")
    else:
        reports = [_file_report(options.target, wanted)]
    for glob in options.name or ():
        if glob not in matched:
            warn(f"no symbol matches '{glob}'; a pattern must match the whole name, as '*alloc' does")
    if options.json:
        print(json.dumps({"modules": reports}))
    else:
        for line in _lines(reports, options.demangle):
            print(printable(line))
    return 0


def _file_report(path: str, wanted: Filter) -> Report:
    file = ElfFile.open(path)
    if file.header.type not in (ET_EXEC, ET_DYN):
        raise ElfError(f"{path}: an object file or a core dump; give a linked program or library")
    contents = Contents(ModuleFile(file))
    return _summary(contents) | _lists(contents, wanted)


def _process_reports(pid: int, globs: list[str] | None, wanted: Filter) -> list[Report]:
    with closing(Snapshot(pid)) as snapshot:
        for glob in globs or ():
            if not any(_matches(module, glob) for module in snapshot.modules):
                raise InputError(f"no module of process {pid} matches '{glob}'; leave out -m to list them")
        reports = []
        for module in snapshot.modules:
            if globs and not any(_matches(module, glob) for glob in globs):
                continue
            contents = snapshot.contents[module.file]
            report = _summary(contents) | {"start": module.start, "end": module.end, "bias": module.bias}
            if globs or module.is_main:
                report |= _lists(contents, wanted)
            reports.append(report | {"slots": [each._asdict() for each in snapshot.bindings(module, wanted)]})
        return reports


def _matches(module: Module, glob: str) -> bool:
    names = (module.name, module.path, os.path.basename(module.path), *["MAIN"] * module.is_main)
    return any(fnmatchcase(name, glob) for name in names)


def _summary(contents: Contents) -> Report:
    file, debug = contents.file.elf, contents.debug_files
    return {
        "name": contents.file.name,
        "path": file.path,
        "kind": contents.kind,
        "build_id": file.build_id.hex() if file.build_id else None,
        "interpreter": file.interpreter,
        "needed": file.needed,
        "debug_information": debug and str(debug) + ("" if contents.has_dwarf else ", symbols only"),
    }


def _lists(contents: Contents, wanted: Filter) -> Report:
    return {
        "functions": [each._asdict() for each in contents.functions(wanted)],
        "ifuncs": [each._asdict() for each in contents.ifuncs(wanted)],
        "imports": [each._asdict() for each in contents.imports(wanted)],
    }


def _lines(reports: list[Report], readable: bool) -> Iterator[str]:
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
    widths = [min(max(map(len, column)), WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True) if width)
        yield (indent + "  ".join(cells)).rstrip()
