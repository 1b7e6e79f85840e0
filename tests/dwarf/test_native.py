"""The C reader on its own, under the sanitizers."""

import struct
import subprocess
from pathlib import Path

import pytest

from underglass.dwarf import _native
from underglass.dwarf.sections import SECTIONS, load_sections
from underglass.elf import structures as elf
from underglass.elf.file import ElfFile
from underglass.elf.symbols import static_symbols

SOURCE = Path(__file__).parents[2] / "src/underglass/dwarf/native"
DRIVERS = Path(__file__).with_name("native")


@pytest.fixture(scope="session")
def driver(tmp_path_factory, need):
    def build(name, *flags, compiler="gcc", without=()):
        sources = [path for path in SOURCE.glob("*.c") if path.name not in ("module.c", *without)]
        program = tmp_path_factory.mktemp("driver") / name
        options = [
            "-std=gnu11",
            "-g",
            "-O1",
            "-Wall",
            "-Wextra",
            "-Werror",
            "-pthread",
            f"-I{SOURCE}",
            *flags,
        ]
        subprocess.run([need(compiler), *options, DRIVERS / f"{name}.c", *sources, "-o", program], check=True)
        # ThreadSanitizer cannot lay out its memory under the widest address randomisation.
        return [need("setarch"), "-R", program]

    return build


@pytest.fixture(scope="session")
def table_checks(driver):
    return driver("table_checks", "-fsanitize=thread", without=["table.c"])


def output_of(*command, timeout=300):
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def image_of(program):
    sections = load_sections(ElfFile.open(program), jobs=1)
    contents = [sections[name].content for name in SECTIONS]
    return struct.pack(f"{len(contents)}I", *map(len, contents)) + b"".join(contents)


def test_threads_that_meet_a_resize_help_with_it_while_finding_goes_on(table_checks):
    assert output_of(*table_checks, "helping").splitlines() == [
        "others cleared 255 and copied 0; 2048 found",
        "others copied 63; 2048 found",
        "16384 slots; 2051 found",
    ]


def test_threads_that_insert_one_key_all_get_one_item(table_checks):
    assert output_of(*table_checks, "racing") == "20000 found, 0 wrong\n"


def test_32_threads_read_one_file_without_a_race(driver, compile_cpp, tmp_path):
    source = """#include <map>
        #include <string>
        int main(int argc, char **argv) { std::map<std::string, int> seen; return seen[argv[0]]; }"""
    (tmp_path / "image").write_bytes(image_of(compile_cpp(source, "-g -O2")))
    stress = driver("stress", "-fsanitize=thread")
    answers, faults, disagreements = map(int, output_of(*stress, tmp_path / "image", "8").split())
    assert answers > 1000
    assert (faults, disagreements) == (0, 0)


def test_the_only_writable_variable_is_the_module_definition_that_python_needs():
    file = ElfFile.open(_native.__file__)
    writable = {number for number, section in enumerate(file.sections) if section.name in (".data", ".bss")}
    symbols = [each for each in static_symbols(file) if each.type in (elf.STT_OBJECT, elf.STT_TLS)]
    names = {each.name.split(".")[0] for each in symbols if each.size and each.section_index in writable}
    assert names - {"completed"} == {"definition"}  # `completed` is the C runtime's
    assert not file.segment(elf.PT_TLS)


@pytest.mark.slow
def test_fuzzing_finds_no_fault(driver, built, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    for form in ("gcc-2", "gcc-5", "gcc-5-64bit", "gcc-lto", "gcc-5-type-units", "clang-4", "clang-5", "dwz"):
        (corpus / form).write_bytes(image_of(built(form)))
    flags = ("-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-DUG_LARGEST_BLOCK=0")
    options = ("-seed=1", "-max_total_time=180", "-timeout=20", "-malloc_limit_mb=256")
    command = [*driver("fuzz", *flags, compiler="clang"), *options, corpus]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-4000:]
    assert len(list(corpus.iterdir())) > 100  # It reached code that the samples do not.
