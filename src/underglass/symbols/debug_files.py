"""Finding a program's debug information, which is often in other files.

The places are those that the GDB manual gives under "Separate Debug Files". A file that is from another
build, or is damaged, is named in a warning and passed over.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from underglass.elf.file import ElfFile
from underglass.elf.structures import SHT_NOBITS
from underglass.errors import ElfError, warn

if TYPE_CHECKING:  # Imported when first used: most files have no debug information.
    from underglass.dwarf.info import DebugInfo

DEBUG_DIRECTORIES = ("/usr/lib/debug",)


class DebugFiles(NamedTuple):
    file: ElfFile  # has the DWARF or, failing that, the full symbol table
    found_by: str  # "the file itself", "build id", ".gnu_debuglink" or "debuginfod"
    supplement: ElfFile | None  # what dwz moved out
    package: ElfFile | None  # the .dwp file
    split_directories: tuple[str, ...]  # where .dwo files may have been moved

    def __str__(self) -> str:
        """Where the information was found."""
        others = "".join(f", with {file.path}" for file in (self.supplement, self.package) if file)
        return f"{self.file.path} ({self.found_by}){others}"

    def open(self, jobs: int | None = None) -> "DebugInfo":
        from underglass.dwarf.info import DebugInfo

        return DebugInfo(
            self.file,
            supplement=self.supplement,
            package=self.package,
            split_directories=self.split_directories,
            jobs=jobs,
        )


def has_debug_info(file: ElfFile) -> bool:
    found = (file.section(name) for name in (".debug_info", ".zdebug_info"))
    return any(section and section.size and section.type != SHT_NOBITS for section in found)


def find_debug_files(program: ElfFile, directories: Sequence[str] = DEBUG_DIRECTORIES) -> DebugFiles | None:
    """Asks the servers in DEBUGINFOD_URLS, if any, for what is not on this machine."""
    found = (program, "the file itself") if has_debug_info(program) else _find_separate(program, directories)
    if found is None:
        return None
    file, found_by = found
    paths = dict.fromkeys([program.path, os.path.realpath(program.path), file.path])
    packages = _existing([f"{path}.dwp" for path in paths], lambda _: None)
    folders = tuple(dict.fromkeys(os.path.dirname(os.path.abspath(path)) for path in paths))
    return DebugFiles(file, found_by, _find_supplement(file, directories), next(packages, None), folders)


def _find_separate(program: ElfFile, directories: Sequence[str]) -> tuple[ElfFile, str] | None:
    symbols_only = None
    for found in _separate_files(program, directories):
        if has_debug_info(found[0]):
            return found
        symbols_only = symbols_only or found
    return symbols_only


def _separate_files(program: ElfFile, directories: Sequence[str]) -> Iterator[tuple[ElfFile, str]]:
    build_id, real_path = program.build_id, os.path.realpath(program.path)
    link = _section(program, ".gnu_debuglink")

    def objection(file: ElfFile) -> str | None:
        if build_id and file.build_id:
            return _other_build(file.build_id, build_id, program)
        from deflate import crc32

        matches = link and crc32(file.data) == int.from_bytes(link[-4:], "little")
        return None if matches else f"its checksum is not the one that {program.path} gives"

    if build_id:
        yield from ((file, "build id") for file in _existing(_by_build_id(build_id, directories), objection))
    if name := os.fsdecode(link.partition(b"\0")[0]):
        folder = os.path.dirname(real_path)
        folders = [folder, os.path.join(folder, ".debug"), *(root + folder for root in directories)]
        paths = [path for each in folders if (path := os.path.join(each, name)) != real_path]
        yield from ((file, ".gnu_debuglink") for file in _existing(paths, objection))
    if build_id and (fetched := _fetch(build_id, objection)):
        yield fetched, "debuginfod"


def _find_supplement(file: ElfFile, directories: Sequence[str]) -> ElfFile | None:
    name, _, identity = _section(file, ".gnu_debugaltlink").partition(b"\0")
    if not name:
        name, identity = _debug_sup(file)
    if not name:
        return None

    def objection(other: ElfFile) -> str | None:
        return _other_build(_debug_sup(other)[1] or other.build_id or b"", identity, file)

    stated = os.path.join(os.path.dirname(os.path.realpath(file.path)), os.fsdecode(name))
    # A tree of debug files may have been unpacked somewhere other than where it was meant for.
    _, is_standard, inner = stated.partition(f"{DEBUG_DIRECTORIES[0]}/")
    moved = [os.path.join(root, inner) for root in directories if is_standard]
    paths = [stated, *moved, *_by_build_id(identity, directories)]
    found = next(_existing(paths, objection), None) or _fetch(identity, objection)
    if not found:
        warn(f"{file.path}: some names and types are lost without its dwz file; install {stated}")
    return found


def _debug_sup(file: ElfFile) -> tuple[bytes, bytes]:
    """The name and the checksum in .debug_sup (DWARF 5, 7.3.6), after its version and its flag."""
    name, _, rest = _section(file, ".debug_sup")[3:].partition(b"\0")
    return name, rest[1:]


def _section(file: ElfFile, name: str) -> bytes:
    section = file.section(name)
    return bytes(file.section_data(section)) if section else b""


def _by_build_id(build_id: bytes, directories: Sequence[str]) -> list[str]:
    return [f"{root}/.build-id/{build_id[:1].hex()}/{build_id[1:].hex()}.debug" for root in directories]


def _other_build(found: bytes, wanted: bytes, owner: ElfFile) -> str | None:
    return (
        None if found == wanted else f"its build id is {found.hex()}, and {owner.path} needs {wanted.hex()}"
    )


def _existing(paths: list[str], objection: Callable[[ElfFile], str | None]) -> Iterator[ElfFile]:
    for path in filter(os.path.exists, dict.fromkeys(paths)):
        try:
            file = ElfFile.open(path)
            if not (reason := objection(file)):
                yield file
            else:
                warn(f"ignoring {path}: {reason}; install the debug file of the same build")
        except ElfError as error:
            warn(f"ignoring {error}")


def _fetch(build_id: bytes, objection: Callable[[ElfFile], str | None]) -> ElfFile | None:
    if not (servers := os.environ.get("DEBUGINFOD_URLS", "").split()) or not build_id:
        return None
    from underglass.symbols.debuginfod import fetch

    return fetch(servers, build_id, objection)
