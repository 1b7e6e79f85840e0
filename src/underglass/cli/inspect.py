"""`underglass inspect`: what a file or a live process holds, as text or as JSON."""

import argparse
import json
import os
from contextlib import closing
from fnmatch import fnmatchcase
from typing import NoReturn

from underglass.analysis.inspection.bindings import Snapshot
from underglass.analysis.inspection.contents import Contents, Filter
from underglass.cli.inspect_text import Report, report_lines
from underglass.elf.file import ElfFile
from underglass.elf.structures import ET_DYN, ET_EXEC
from underglass.errors import ElfError, InputError, printable, warn
from underglass.symbols.demangle import demangle
from underglass.symbols.module import Module, ModuleFile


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
        for line in report_lines(reports, options.demangle):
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
