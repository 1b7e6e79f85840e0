import contextlib
import random
import re
import subprocess

import pytest
from elftools.dwarf.callframe import FDE
from elftools.elf.elffile import ELFFile

from underglass.elf.eh_frame import FrameIndex
from underglass.elf.file import ElfFile
from underglass.errors import ElfError

CATCHER = """
    #include <cstdio>
    struct Noisy { ~Noisy() { puts("gone"); } };
    extern "C" __attribute__((noinline)) void thrower(int n) { if (n) throw n; }
    extern "C" __attribute__((noinline)) int catcher(int n) {
        try { Noisy a; thrower(n); Noisy b; thrower(n - 1); } catch (int caught) { return caught; }
        return 0;
    }
    int main(int argc, char **) { return catcher(argc); }
"""


def ranges_by_pyelftools(path):
    with open(path, "rb") as stream:
        entries = ELFFile(stream).get_dwarf_info().EH_CFI_entries()
        headers = [entry.header for entry in entries if isinstance(entry, FDE)]
    return sorted((each.initial_location, each.initial_location + each.address_range) for each in headers)


@pytest.mark.parametrize("flags", ["", "-no-pie -fno-pic", "-Wl,--no-eh-frame-hdr", "-static"])
def test_ranges_are_those_of_the_entries(compile_cpp, flags):
    program = compile_cpp(CATCHER, f"-O2 {flags}")
    index, expected = FrameIndex(ElfFile.open(program)), ranges_by_pyelftools(program)
    assert index.starts == [start for start, _ in expected]
    for start, end in expected:
        assert start == end or index.range_at(start) == index.range_at(end - 1) == (start, end)
    assert index.range_at(expected[0][0] - 1) is None
    assert index.range_at(expected[-1][1]) is None


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("g++", "-O0"), ("g++", "-O2"), ("g++", "-O2 -no-pie -fno-pic"), ("clang++", "-O2")],
)
def test_landing_pads_are_those_in_the_assembly(compile_cpp, need, compiler, flags):
    program = compile_cpp(CATCHER, f"{flags} -save-temps=obj -Wa,-L -Wl,--discard-none", compiler=compiler)
    [assembly] = program.parent.glob("*.s")
    # A call site is three differences of labels: its start, its size and its landing pad.
    labels = re.findall(
        r"(?:\s\.uleb128 \.L\w+-\.L\w+.*\n){2}\s\.uleb128 (\.L(?:tmp)?\d+)-", assembly.read_text()
    )
    symbols = subprocess.check_output([need("nm"), program], text=True)
    addresses = {name: int(at, 16) for at, name in re.findall(r"(\w{16}) . (\S+)", symbols)}
    index = FrameIndex(ElfFile.open(program))
    assert labels
    assert {pad for start in index.starts for pad in index.landing_pads(start)} == {
        addresses[label] for label in labels
    }
    assert index.landing_pads(addresses["_start"]) == []


@pytest.mark.parametrize("flags", ["", "-Wl,--no-eh-frame-hdr"])
def test_damage_is_reported_or_harmless(compile_cpp, flags):
    file = ElfFile.open(compile_cpp(CATCHER, flags))
    parts = [each for each in file.sections if each.name.startswith((".eh_frame", ".gcc_except_table"))]
    generator, survived = random.Random(1), 0
    for _ in range(500):
        data = bytearray(file.data)
        for part in generator.choices(parts, k=3):
            data[part.file_offset + generator.randrange(part.size)] = generator.randrange(256)
        with contextlib.suppress(ElfError):
            index = FrameIndex(ElfFile(bytes(data), "damaged"))
            for start in index.starts:
                index.landing_pads(start)
            survived += 1
    assert 0 < survived < 500
