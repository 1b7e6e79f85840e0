"""Each program in programs/ has its errors marked. helgrind finds those and no others."""

import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

PROGRAMS = sorted((Path(__file__).parent / "programs").iterdir())


def marks(source):
    lines = enumerate(source.read_text().splitlines(), 1)
    return {(kind, number) for number, line in lines for kind in re.findall(r"// expect: (\w+)", line)}


def build(compile_c, source, flags=""):
    text = source.read_text()
    flags += " -g " + re.search(r"// build: (.*)", text)[1]
    return compile_c(text, flags, compiler="cc" if source.suffix == ".c" else "c++", suffix=source.suffix)


@pytest.mark.parametrize("source", PROGRAMS, ids=lambda path: path.stem)
def test_exactly_the_marked_errors_are_reported(source, compile_c, engine, tmp_path):
    options = ["--algorithm=eraser"] * ("// lockset-only" in source.read_text())
    done = engine("--tool=helgrind", "--xml=yes", "--xml-file=report", *options, build(compile_c, source))
    found = set()
    for error in ElementTree.parse(tmp_path / "report").iter("error"):
        own = (it for it in error.findall("stack[1]/frame") if it.findtext("file", "").startswith("program."))
        found.add((error.findtext("kind"), next((int(each.findtext("line")) for each in own), 0)))
    assert found <= marks(source)
    assert {kind for kind, _ in found} == {
        kind for kind, _ in marks(source)
    }  # Either side of a race will do.
    assert done.returncode == 0


def suits_the_oracle(source):
    """ThreadSanitizer has no lockset algorithm, does not see into libgomp, and faults the locale."""
    only_races = all(kind == "Race" for kind, _ in marks(source))
    return only_races and not re.search("lockset-only|-fopenmp|<locale>", source.read_text())


@pytest.mark.parametrize("source", [*filter(suits_the_oracle, PROGRAMS)], ids=lambda path: path.stem)
def test_thread_sanitizer_agrees_with_the_marks(source, compile_c, need):
    command = [need("setarch"), "-R", build(compile_c, source, "-fsanitize=thread")]
    # It can overlook two accesses in the same instant, so a race has several chances to show.
    runs = (subprocess.run(command, capture_output=True, text=True) for _ in range(5 if marks(source) else 1))
    assert any("ThreadSanitizer: data race" in run.stderr for run in runs) == bool(marks(source))
