"""Entries, lines and frames in every form, beside those of LLVM."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest
from dwarf_forms import FORMS, open_info

from underglass.dwarf import constants as dw
from underglass.dwarf.entries import END_SEQUENCE, IS_STMT
from underglass.elf.file import ElfFile
from underglass.symbols.symbolizer import Symbolizer


def llvm_frames(need, program, addresses, moved=("", "")):
    command = [need("llvm-symbolizer"), "--output-style=JSON", "--no-demangle", "-e", program]
    lines = subprocess.check_output(command, input="\n".join(map(hex, addresses)), text=True).splitlines()
    keys = ("FunctionName", "FileName", "Line", "Column", "Discriminator")
    return {
        address: [tuple(frame[key] for key in keys) for frame in json.loads(line.replace(*moved))["Symbol"]]
        for address, line in zip(addresses, lines, strict=True)
    }


def comparable(frames):
    """LLVM names the outermost frame by its symbol, which may be a clone's or an alias."""
    *inner, (name, *place) = [
        (name or "", path or "", *rest) for name, path, *rest in frames or [("", "", 0, 0, 0)]
    ]
    return [*inner, (re.sub(r"([CD])1E", r"\g<1>2E", name.partition(".")[0]), *place)]


def code_of(info):
    return [
        address for function in info.functions() for bounds in function.ranges for address in range(*bounds)
    ]


def assert_frames_agree(need, program, reference, addresses):
    symbolizer = Symbolizer(ElfFile.open(program))
    found = symbolizer.frames_of(addresses)
    expected = llvm_frames(need, reference, addresses, (str(reference.parent), str(program.parent)))
    assert {key: comparable(each) for key, each in found.items()} == {
        key: comparable(each) for key, each in expected.items()
    }
    assert [symbolizer.frames(address) for address in addresses[::50]] == list(found.values())[::50]
    return found


@pytest.mark.parametrize("form", FORMS)
def test_every_address_has_the_frames_that_llvm_gives(built, need, form):
    # LLVM 14 reads neither zstd nor dwz, and loses inlined calls in split units, so it gets the same code
    # with plain debug information.
    plain = built(form.partition("-dw")[0] if "split" in FORMS[form].flags else form)
    addresses = code_of(open_info(built(form)))
    assert len(addresses) > 200
    found = assert_frames_agree(need, built(form), plain.with_name("linked"), addresses)
    assert max(map(len, found.values())) == 3


def dumped(need, path, *options):
    """It fails, after dumping all, on a split file whose ranges are in the program."""
    return subprocess.run([need("llvm-dwarfdump"), *options, path], capture_output=True, text=True).stdout


@pytest.mark.parametrize("form", [form for form in FORMS if not FORMS[form].afterwards or "dwp" in form])
def test_entries_are_those_that_llvm_dumps(built, need, form):
    """The tag, name and line of each, and where its type is."""
    folder = built(form).parent
    expected = []
    for path in [built(form), *folder.glob("*.dw[op]")]:
        for text in re.split(r"\n(?=0x\w+: +DW_TAG)", dumped(need, path, "--debug-info", "--debug-types"))[
            1:
        ]:
            name = re.search(r'DW_AT_name\t\("(.*)"\)', text)
            line = re.search(r"DW_AT_decl_line\t\((\d+)\)", text)
            tag = getattr(dw, re.search(r"DW_TAG_\w+", text)[0], 0)
            expected.append((tag, name[1] if name else "", int(line[1]) if line else 0, text.count("DW_AT_")))
    known = {value for name, value in vars(dw).items() if name.startswith("DW_TAG")}
    found = [
        (
            entry.tag if entry.tag in known else 0,
            entry.text(dw.DW_AT_name) or "",
            entry.number(dw.DW_AT_decl_line) or 0,
            len(entry.attributes),
        )
        for unit in open_info(built(form)).units()
        for entry in unit.entries()
    ]
    assert len(found) > 100
    assert sorted(found) == sorted(expected)


@pytest.mark.parametrize(
    "form", ["gcc-2", "gcc-3", "gcc-4", "gcc-5", "gcc-5-64bit", "clang-2", "clang-4", "clang-5"]
)
def test_line_tables_are_those_that_llvm_dumps(built, need, form):
    rows = re.findall(
        r"^0x(\w{16}) +(\d+) +(\d+) +\d+ +\d+ +(\d+) (.*)", dumped(need, built(form), "--debug-line"), re.M
    )
    expected = [
        (int(address, 16), *map(int, numbers), "is_stmt" in flags, "end_seq" in flags)
        for address, *numbers, flags in rows
    ]
    found = [
        (
            row.link_address,
            row.line,
            row.column,
            row.discriminator,
            bool(row.flags & IS_STMT),
            bool(row.flags & END_SEQUENCE),
        )
        for unit in open_info(built(form)).units()
        for row in unit.rows()
    ]
    assert len(found) > 50
    assert found == expected


RUST = """\
pub enum Shape { Dot, Line(u32), Box { width: u16, height: u16 } }
#[inline(never)]
#[no_mangle]
pub fn area(shape: &Shape, scale: u64) -> u64 {
    let sides: Vec<u64> = match *shape {
        Shape::Dot => vec![],
        Shape::Line(length) => vec![length.into()],
        Shape::Box { width, height } => vec![width.into(), height.into()],
    };
    sides.iter().map(|side| side * scale).product()
}
fn main() { println!("{}", area(std::hint::black_box(&Shape::Dot), std::env::args().count() as u64)); }
"""


def test_rust(need, tmp_path):
    (tmp_path / "shapes.rs").write_text(RUST)
    subprocess.run([need("rustc"), "-g", "-O", "-Awarnings", "shapes.rs"], cwd=tmp_path, check=True)
    info = open_info(program := tmp_path / "shapes")
    area = info.function("shapes::area")
    assert_frames_agree(need, program, program, list(range(*area.ranges[0])))
    addresses = random.Random(1).sample(code_of(info), 2000)
    found, expected = info.frames_of(addresses), llvm_frames(need, program, addresses)
    # The linker merges equal functions, so the outermost frame has several right names.
    for address in addresses:
        ours, theirs = comparable(found[address]), comparable(expected[address])
        assert (ours[:-1], ours[-1][1:]) == (theirs[:-1], theirs[-1][1:])
    shape, scale = area.signature.parameters
    assert (scale.name, str(scale.type)) == ("scale", "u64")
    discriminant, variants = shape.type.target.variants
    assert (discriminant.offset, [each.name for each in variants.values()]) == (0, ["Dot", "Line", "Box"])


def test_10000_addresses_of_pythons_debug_build(need):
    program = Path(need("python3-dbg")).resolve()
    text = ElfFile.open(program).section(".text")
    addresses = random.Random(3).sample(range(text.link_address, text.link_address + text.size), 10_000)
    found, expected = (
        Symbolizer(ElfFile.open(program)).frames_of(addresses),
        llvm_frames(need, program, addresses),
    )
    assert sum(comparable(found[each]) == comparable(expected[each]) for each in addresses) >= 9950
    assert sum(len(frames) > 1 for frames in found.values()) > 100
