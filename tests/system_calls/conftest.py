"""Builds the interpreter as an image has it, and links small programs with it and the harness."""

import platform
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).parent
PACKAGE = HERE.parents[1] / "src" / "underglass"
CALLS = PACKAGE / "engine" / "calls"
SKIPPED = 77


@pytest.fixture(scope="session")
def build_interpreter(tmp_path_factory, need):
    """build_interpreter("clang") gives the options that find the headers, and the object files."""
    if platform.machine() != "x86_64":
        pytest.skip("needs x86-64")
    headers = tmp_path_factory.mktemp("headers")
    header = [PACKAGE / "runtime" / "build.py", "header"]
    for step in (
        [*header, PACKAGE / "runtime" / "layouts.py", "runtime_layouts.h"],
        [*header, CALLS / "layouts.py", "call_layouts.h"],
        [CALLS / "generate.py", "call_table.h"],
    ):
        subprocess.run([sys.executable, "-S", "-B", *step], cwd=headers, check=True)
    includes = [f"-I{each}" for each in (headers, CALLS, PACKAGE / "runtime", HERE)]

    def build(compiler):
        directory = tmp_path_factory.mktemp(compiler)
        command = [need(compiler), "-c", "-O2", "-Wall", "-Wextra", "-Werror", *includes]
        freestanding = ["-ffreestanding", "-fPIE", "-mgeneral-regs-only", "-fno-stack-protector"]
        subprocess.run([*command, *freestanding, *CALLS.glob("*.c")], cwd=directory, check=True)
        subprocess.run([*command, HERE / "harness.c"], cwd=directory, check=True)
        return includes, sorted(directory.glob("*.o"))

    return build


@pytest.fixture(scope="session")
def interpreter(build_interpreter):
    return build_interpreter("cc")


@pytest.fixture
def check(interpreter, compile_c, tmp_path):
    """check(body, "sys/stat poll") runs C statements with harness.h and the headers named."""
    includes, objects = interpreter

    def run(body, headers="", definitions=""):
        source = '#include "harness.h"\n' + "".join(f"#include <{name}.h>\n" for name in headers.split())
        source += f"{textwrap.dedent(definitions)}\nint main(void) {{\n#line 0\n{body}\n}}"
        program = compile_c(source, " ".join(map(str, [*includes, *objects])))
        done = subprocess.run([program], cwd=tmp_path, capture_output=True, text=True, timeout=60)
        if done.returncode == SKIPPED:
            pytest.skip(done.stderr)
        assert done.returncode == 0, done.stderr

    return run
