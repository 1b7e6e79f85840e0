"""Makes real calls through harness.c, which captures and shows them."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from underglass.analysis.calls.values.program import Limits, compile_prototype

HERE = Path(__file__).parent
PACKAGE = HERE.parents[1] / "src" / "underglass"
VALUES = PACKAGE / "analysis" / "calls" / "values"
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"
HEADERS = "errno fcntl math stdint stdio stdlib string sys/mman sys/stat unistd wchar"


class Shown(NamedTuple):
    text: str
    arguments: list
    result: object
    errno: str | None


@pytest.fixture(scope="session")
def value_includes(tmp_path_factory):
    """The compiler's options that find the headers."""
    folder = tmp_path_factory.mktemp("layouts")
    header = ["header", VALUES / "layouts.py", folder / "values_layouts.h"]
    subprocess.run([sys.executable, "-S", "-B", PACKAGE / "runtime" / "build.py", *header], check=True)
    return [f"-I{folder}", f"-I{VALUES}", f"-I{HERE}"]


@pytest.fixture(scope="session")
def harness(tmp_path_factory, value_includes, need):
    folder = tmp_path_factory.mktemp("harness")
    sources = [HERE / "harness.c", VALUES / "show.c", VALUES / "text.c"]
    options = ["-c", "-g", "-Wall", "-Wextra", "-Werror", *SANITIZE.split(), *value_includes]
    subprocess.run([need("gcc"), *options, *sources], cwd=folder, check=True)
    return sorted(folder.glob("*.o"))


@pytest.fixture
def spy(harness, compile_c, tmp_path):
    """spy(prototypes, statements) gives a Shown for each SPY(n, function)(...) in the statements."""

    def run(prototypes, statements, above="", limits=(), mutations=0, link="", language="c", **options):
        programs = [compile_prototype(each, Limits(*limits), **options) for each in prototypes]
        (tmp_path / "programs").write_bytes(b"".join(len(p).to_bytes(4, "little") + p for p in programs))
        source = "".join(f"#include <{name}.h>\n" for name in HEADERS.split())
        source += f'#include "harness.h"\nvoid nothing() {{}}\n{above}\nvoid run(void) {{ {statements} }}'
        calls = compile_c(source, f"-c -O1 -fPIE -I{HERE} -Wno-psabi", "calls.o", "gcc", f".{language}")
        program = compile_c(
            "", f"{calls} {' '.join(map(str, harness))} {link} {SANITIZE} -lm -lstdc++", compiler="gcc"
        )
        command = [program, tmp_path / "programs", str(mutations)]
        done = subprocess.run(
            command, capture_output=True, env={"ASAN_OPTIONS": "detect_leaks=0"}, timeout=60
        )
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        lines = done.stdout.decode().split("\n")[:-1]
        return [
            Shown(text, *json.loads(data, parse_constant=pytest.fail))
            for text, data in zip(lines[::2], lines[1::2], strict=True)
        ]

    return run
