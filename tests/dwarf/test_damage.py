"""Damaged input gives an error or a warning that says where, and spares the rest."""

import random
import shutil
import struct
import warnings
from collections import Counter
from contextlib import suppress

import pytest
from dwarf_forms import open_info

from underglass.dwarf import constants as dw
from underglass.dwarf.info import DebugInfo
from underglass.elf.file import ElfFile
from underglass.errors import DwarfError, ElfError, UnderglassWarning
from underglass.symbols.symbolizer import Symbolizer


def changed(program, section, offset, content):
    file = ElfFile.open(program)
    data, start = bytearray(file.data), file.section(section).file_offset + offset
    data[start : start + len(content)] = content
    return ElfFile(bytes(data), "changed")


def test_a_damaged_unit_is_lost_alone(built):
    sound = open_info(built("gcc-5"))
    main, measure = (sound.function(name) for name in ("main", "measure"))
    info = DebugInfo(changed(built("gcc-5"), ".debug_info", main.entry.offset, b"\xff\x7f"))
    assert info.frames(measure.link_address) == sound.frames(measure.link_address)  # and with no warning
    message = (
        rf"changed: \.debug_info is damaged at {main.entry.offset + 2:#x}: an entry has an unknown abbrev"
    )
    with pytest.warns(UnderglassWarning, match=message):
        assert info.frames(main.link_address) == [sound.frames(main.link_address)[0]._replace(function=None)]
    with pytest.warns(UnderglassWarning, match=message):
        assert (info.function("main"), info.function("measure").line) == (None, measure.line)


def test_damaged_lines_spare_the_names(built):
    address = open_info(built("gcc-5")).function("main").link_address
    info = DebugInfo(changed(built("gcc-5"), ".debug_line", 4, b"\x09"))
    with pytest.warns(UnderglassWarning, match=r"\.debug_line is damaged at 0x6: a line table's version"):
        assert [(frame.function, frame.path) for frame in info.frames(address)] == [("main", None)]


def test_a_damaged_table_of_addresses_costs_only_time(built):
    sound = open_info(built("gcc-5"))
    address = sound.function("measure").link_address
    with pytest.warns(UnderglassWarning, match=r"\.debug_aranges is damaged at 0x0"):
        assert DebugInfo(changed(built("gcc-5"), ".debug_aranges", 4, b"\x09")).frames(
            address
        ) == sound.frames(address)


def test_a_unit_that_runs_past_the_section_ends_the_list(built):
    second = open_info(built("gcc-5")).units()[1].offset
    with pytest.warns(UnderglassWarning, match=rf"damaged at {second:#x}: a unit's length"):
        info = DebugInfo(changed(built("gcc-5"), ".debug_info", second, b"\0\0\0\1"))
    assert info.function("main").link_address


@pytest.mark.parametrize("form", ["zlib", "zstd"])
@pytest.mark.parametrize(
    ("offset", "content", "cause"),
    [
        (0, b"\x07", "neither zlib nor zstd"),
        (8, struct.pack("Q", 1 << 40), "claim to hold 1099511627776"),
        (8, struct.pack("Q", 10), "does not decompress to 10 bytes"),
        (8, struct.pack("Q", 100_000), "does not decompress to 100000 bytes"),
        (24, b"\xff" * 40, "does not decompress"),
    ],
)
def test_damaged_compression_leaves_the_symbols(built, form, offset, content, cause):
    address = open_info(built(form)).function("measure").link_address
    symbolizer = Symbolizer(changed(built(form), ".debug_info", offset, content))
    with pytest.warns(UnderglassWarning, match=rf"using symbols alone: changed: \.debug_info .*{cause}"):
        assert symbolizer.frames(address) == [("measure", None, 0, 0, 0)]


def test_a_type_that_contains_itself_is_an_error(built):
    typedef = open_info(built("gcc-5")).type("Node_t").entry
    reference = struct.pack("I", typedef.value(dw.DW_AT_type))
    file = ElfFile.open(built("gcc-5"))
    place = bytes(file.section_data(file.section(".debug_info"))).index(reference, typedef.offset + 5)
    info = DebugInfo(changed(built("gcc-5"), ".debug_info", place, struct.pack("I", typedef.offset)))
    with pytest.raises(DwarfError, match=rf"damaged at {typedef.offset:#x}: a type contains itself"):
        info.type("Node_t").size  # noqa: B018


def test_entries_that_share_one_long_range_list_cannot_exhaust_memory(compile_c, tmp_path):
    """20,000 functions each claim the same 20,000 ranges, in a file of half a megabyte."""
    source = r"""
        .globl main; main: ret
        .section .debug_abbrev
        .byte 1, 0x11, 1, 0x55, 0x17, 0, 0    # a unit, with children and DW_AT_ranges
        .byte 2, 0x2e, 0, 0x55, 0x17, 0, 0, 0 # a function, with DW_AT_ranges
        .section .debug_info
        .long 2f - 1f; 1: .short 4; .long 0; .byte 8
        .byte 1; .long 0
        .rept 20000; .byte 2; .long 0; .endr
        .byte 0; 2:
        .section .debug_ranges
        .rept 20000; .quad 0x1000, 0x2000; .endr
        .quad 0, 0
        .section .note.GNU-stack
    """
    info = open_info(compile_c(source, suffix=".s"))
    with pytest.warns(UnderglassWarning, match="more ranges than its size allows"):
        assert info.frames(0x1800) == []


def test_an_object_file_is_refused(built):
    with pytest.raises(DwarfError, match=r"main\.o: an object file .* give the linked program"):
        open_info(built("gcc-5").with_name("main.o"))


def read_type(type, seen):
    if type not in seen:
        seen.add(type)
        with suppress(DwarfError):
            _ = (
                str(type),
                type.size,
                type.alignment,
                type.enumerators,
                type.is_passed_by_reference,
                type.variants,
            )
            for other in (type.target, type.resolved, *(member.type for member in type.members)):
                read_type(other, seen)


def read_everything(program):
    symbolizer = Symbolizer(ElfFile.open(program), jobs=1)
    symbolizer.frames_of(range(0x1000, 0x1500, 16))
    if info := symbolizer.info:
        seen = set()
        info.line_addresses("shared.h", 23)
        for function in [*info.functions(), *info.functions("geometry::Shape::scaled")]:
            with suppress(DwarfError):
                _ = str(function), function.path, function.line, function.link_address
                for parameter in function.signature.parameters if function.signature else ():
                    read_type(parameter.type, seen)
        for variable in filter(None, map(info.variable, ("nodes", "per_thread"))):
            with suppress(DwarfError):
                _ = str(variable), variable.link_address, variable.tls_offset
        info.type("Node_t")


def mutate(data, sections, generator):
    """A few bytes of one section; or, now and then, the file cut short."""
    if generator.random() < 0.03:
        return data[: generator.randrange(len(data))]
    [section] = generator.choices(sections, [section.size**0.5 for section in sections])
    data = bytearray(data)
    for _ in range(generator.choice([1, 1, 2, 8])):
        place = section.file_offset + generator.randrange(section.size)
        data[place] = generator.choice(
            [0, 0x7F, 0x80, 0xFF, (data[place] + 1) % 256, generator.randrange(256)]
        )
    return data


TARGETS = [
    *[
        (form, "program")
        for form in ("gcc-2", "gcc-5", "gcc-5-64bit", "clang-5", "gcc-4-type-units", "zstd", "dwz")
    ],
    ("dwz-5", "common.debug"),
    ("gcc-4-dwp", "program.dwp"),
    ("clang-5-dwp", "program.dwp"),
    ("clang-5-dwp", "program"),
]


@pytest.mark.parametrize("rounds", [100, pytest.param(3000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("form", "name"), TARGETS)
def test_mutated_files_give_only_our_errors_and_warnings(built, tmp_path, form, name, rounds):
    folder = shutil.copytree(built(form).parent, tmp_path / "copy")
    data = (folder / name).read_bytes()
    sections = [
        each for each in ElfFile(data, name).sections if "debug" in each.name or each.name == ".symtab"
    ]
    generator, outcomes = random.Random(f"{form} {name}"), Counter()
    for _ in range(rounds):
        (folder / name).unlink()  # The last round may still have it mapped.
        (folder / name).write_bytes(mutate(data, sections, generator))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UnderglassWarning)
            try:
                read_everything(folder / "program")
                outcomes["warned" if caught else "quiet"] += 1
            except ElfError:
                outcomes["refused"] += 1
    assert outcomes["warned"]
    assert outcomes["quiet"]
