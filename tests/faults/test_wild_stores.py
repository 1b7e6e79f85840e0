"""A program that writes over our memory may crash. The controller says so or carries on, and never hangs."""

import signal
from pathlib import Path

import pytest
from mishaps import PATCHING, TRANSLATING, cases


@pytest.fixture
def wild(compile_c):
    return compile_c(Path(__file__).with_name("wild.c").read_text(), "-O1 -fno-builtin")


@cases([*PATCHING, "none", "own-tool"], "trace probe scope")
def test_in_shared_memory(runs, wild, way, rounds):
    """Rings, the state of snippets and their records, and the engine's mailbox."""
    noticed = 0
    for seed in range(3 * rounds):
        run = runs.start(way, wild, seed, 30, "shared")
        said = runs.finish()
        assert "found 0" not in said
        assert run.returncode in (0, -signal.SIGSEGV, -signal.SIGBUS) or "wrote over" in said
        noticed += "wrote over" in said or "abandoned" in said or "were missed" in said
    assert noticed or way == "none"  # whose next question mends nearly any damage


def test_all_over_the_mailbox(runs, compile_c):
    source = r"""#include <stdio.h>
        int main(void) {
            char line[512], *start;
            for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
                if (strstr(line, "memfd:underglass") && sscanf(line, "%p", &start))
                    for (memset(start, 'A', 128);;) {}
        }"""
    runs.start("none", compile_c(source, "-include string.h -O1"))
    assert "the program wrote over the engine's mailbox" in runs.finish()


@cases(TRANSLATING, "")
def test_in_the_memory_of_the_engine_and_its_tools(runs, wild, way, rounds):
    for seed in range(rounds):
        run = runs.start(way, wild, seed, 30, "private")
        said = runs.finish()
        assert "found 0" not in said
        assert run.returncode <= 0 or "wrote over" in said
