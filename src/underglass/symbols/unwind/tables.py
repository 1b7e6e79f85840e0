"""Unwind tables and their directory, as bytes to write into a target. unwind_table.h has the layouts."""

from collections.abc import Iterable

from underglass.elf import structures as elf
from underglass.elf.eh_frame import FrameIndex
from underglass.elf.file import ElfFile
from underglass.errors import DwarfError, ElfError, warn
from underglass.symbols.unwind import _native
from underglass.symbols.unwind.plt import describe_plts

_CODE_SIZE_LIMIT = 1 << 32


def build_table(file: ElfFile, debug_file: ElfFile | None = None) -> bytes:
    """The table of a module, from its .eh_frame, and from the .debug_frame in it or in its debug file.

    It does not depend on where it or the module is loaded. Damaged entries are left out, with a warning.
    """
    code = [segment for segment in file.loads if segment.flags & elf.PF_X]
    start = min((segment.link_address for segment in code), default=0)
    size = max((segment.link_address + segment.file_size for segment in code), default=0) - start
    if size >= _CODE_SIZE_LIMIT:
        raise ElfError(f"{file.path}: its code spans over 4 GiB, too much to unwind; link it closer together")
    debug_label, debug_frame = _debug_frame([file, debug_file] if debug_file else [file])
    address, eh_frame = FrameIndex(file).contents
    table, *damage = _native.build_table(start, size, address, eh_frame, debug_frame, describe_plts(file))
    for label, (count, offset) in zip((f"{file.path}: .eh_frame", debug_label), damage, strict=True):
        if count:
            warn(
                f"{label} is damaged at offset {offset:#x} ({count} bad entries in all), so some stacks "
                "may be incomplete; rebuild or reinstall it"
            )
    return table


def build_directory(modules: Iterable[tuple[int, int, int, int]]) -> bytes:
    """A struct ug_unwind_directory, from each module's start, end, load bias and table address.

    The modules do not overlap. In the target, tables and the directory must be aligned to 8 bytes.
    """
    return _native.build_directory(tuple(sorted(modules)))


def _debug_frame(files: list[ElfFile]) -> tuple[str, bytes | memoryview]:
    for file in files:
        section = file.section(".debug_frame") or file.section(".zdebug_frame")
        if section and section.type != elf.SHT_NOBITS:
            from underglass.dwarf.sections import section_content

            try:
                return f"{file.path}: {section.name}", section_content(file, section)
            except DwarfError as error:
                warn(str(error))
    return "", b""
