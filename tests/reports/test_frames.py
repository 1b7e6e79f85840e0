"""The addresses of a real program, as frames."""

import subprocess

import pytest

from underglass.elf.file import ElfFile
from underglass.reports.core_options import CoreOptions
from underglass.reports.findings import StackFrame
from underglass.reports.frames import stack_of
from underglass.symbols.symbolizer import Symbolizer

BIAS = 0x7000_0000
SOURCE = """\
    #include <cstdio>
    extern "C" void _start();
    [[gnu::noinline]] void leaf() { std::printf("%p ", __builtin_return_address(0)); }
    [[gnu::always_inline]] inline void inner(int) { leaf(); }
    [[gnu::noinline]] void outer(char) { inner(1); std::printf("%p ", __builtin_return_address(0)); }
    int main() { outer(0); std::printf("%p", (char *)_start + 1); }
"""


@pytest.fixture
def places(compile_cpp):
    """In outer, in main and in _start."""
    program = compile_cpp(SOURCE, "-g -no-pie")
    symbolizer = Symbolizer(ElfFile.open(program))
    return [(int(it, 16) - 1 + BIAS, symbolizer, BIAS) for it in subprocess.check_output(program).split()]


def test_a_stack_has_inlined_frames_and_ends_at_main(places, tmp_path):
    stack = stack_of([(8, None, 0), *places], CoreOptions())
    program, directory = str(tmp_path / "program"), str(tmp_path)
    assert stack == (
        StackFrame(8),
        StackFrame(places[0][0], program, "inner(int)", "_Z5inneri", directory, "program.cpp", 4, True),
        StackFrame(places[0][0], program, "outer(char)", "_Z5outerc", directory, "program.cpp", 5),
        StackFrame(places[1][0], program, "main", "main", directory, "program.cpp", 6),
    )


def test_options_shape_a_stack(places):
    def names(places, **settings):
        return [frame.function for frame in stack_of(places, CoreOptions(**settings))]

    assert names(places, num_callers=1, demangle=False) == ["_Z5inneri", "_Z5outerc"]
    assert names(places, read_inline_info=False, show_below_main=True) == ["outer(char)", "main", "_start"]
    assert names(places[::-1]) == ["(below main)"]
