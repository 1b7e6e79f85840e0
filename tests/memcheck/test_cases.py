"""Each program in cases/ gets exactly the errors that its `// expect:` comments mark.

`// build:` gives flags, each `// variant:` more flags for one run, and `// needs:` features of the processor.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"
SOURCES = sorted(CASES.iterdir())
LEAKS = ("--leak-check=full", "--show-leak-kinds=definite,indirect,possible")
CXX = {"cc": "c++", "gcc": "g++", "clang": "clang++"}


def directives(source, name):
    return re.findall(rf"^// {name}: *(.*)$", source.read_text(), re.MULTILINE)


def marked(source):
    lines = enumerate(source.read_text().splitlines(), 1)
    return {(kind, number) for number, line in lines for kind in line.partition("// expect:")[2].split()}


def reported(findings, source):
    def line(finding):
        return next((it["line"] for it in finding["stack"] if it["file"] == f"program{source.suffix}"), 0)

    return {(each["kind"], line(each)) for each in findings}


@pytest.fixture
def build(compile_c, library):
    def build(source, flags="", compiler="cc"):
        if not set(" ".join(directives(source, "needs")).split()) <= set(
            Path("/proc/cpuinfo").read_text().split()
        ):
            pytest.skip("the processor lacks a feature")
        flags = " ".join(["-g", *directives(source, "build"), flags])
        if "-luring" in flags:
            library("liburing.so")
        compiler = CXX[compiler] if source.suffix == ".cpp" else compiler
        return compile_c(source.read_text(), flags, compiler=compiler, suffix=source.suffix)

    return build


@pytest.fixture
def check(memcheck):
    def check(source, program, *options):
        done = memcheck(*LEAKS, *options, program)
        assert reported(done.findings, source) == marked(source), done.stderr
        if not marked(source):
            native = subprocess.run([program], capture_output=True, text=True)
            assert (done.returncode, done.stdout) == (native.returncode, native.stdout)

    return check


@pytest.mark.parametrize(
    ("source", "variant"),
    [
        pytest.param(source, variant, id=f"{source.stem} {variant}".strip())
        for source in SOURCES
        for variant in directives(source, "variant") or [""]
    ],
)
def test_exactly_the_marked_errors_are_reported(build, check, source, variant):
    check(source, build(source, variant))


@pytest.mark.parametrize("name", ["uninit_through_copies.c", "stack_variables.c", "guarded_branches.c"])
def test_tracking_origins_changes_no_verdict(build, check, name):
    check(CASES / name, build(CASES / name), "--track-origins=yes")


@pytest.mark.parametrize("level", ["-O0", "-O2", "-O3 -march=native"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize(
    "source",
    [
        pytest.param(source, id=source.stem, marks=() if source.stem == "ok_optionals" else pytest.mark.slow)
        for source in SOURCES
        if not marked(source)
    ],
)
def test_correct_programs_are_clean_however_they_are_compiled(build, check, source, compiler, level):
    check(source, build(source, level, compiler))


@pytest.mark.parametrize("name", ["ok_tight_strings.c", "use_after_free.c", "heap_off_by_one.c"])
@pytest.mark.parametrize("flags", ["", "-static"])
def test_musl(build, check, name, flags):
    check(CASES / name, build(CASES / name, flags, "musl-gcc"))


@pytest.mark.parametrize("name", ["ok_containers.cpp", "use_after_free.c"])
@pytest.mark.parametrize("allocator", ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"])
def test_other_allocators(build, check, library, name, allocator):
    check(CASES / name, build(CASES / name, f"-Wl,--no-as-needed {library(allocator)}"))


@pytest.mark.parametrize("name", ["ok_tight_strings.c", "string_functions.c"])
def test_a_dynamic_linker_and_libc_with_no_debug_files(build, check, library, need, tmp_path, name):
    for each in "ld-linux-x86-64.so.2", "libc.so.6":
        removed = ["-R", ".note.gnu.build-id", "-R", ".gnu_debuglink"]
        subprocess.run([need("objcopy"), *removed, shutil.copy(library(each), tmp_path)], check=True)
    flags = f"-fno-builtin -Wl,--dynamic-linker={tmp_path}/ld-linux-x86-64.so.2"
    check(CASES / name, build(CASES / name, flags))
