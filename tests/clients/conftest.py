import os

import pytest


@pytest.fixture
def shims(cli, tmp_path):
    """A folder, with a space and an accent in its name, that has `valgrind`, `ltrace` and `addr2line`."""
    folder = tmp_path / "my tóols"
    assert cli("shims", folder).returncode == 0
    return folder


@pytest.fixture
def with_shims(shims):
    return {**os.environ, "PATH": f"{shims}:{os.environ['PATH']}"}


@pytest.fixture
def faulty():
    """Source with an invalid write on line 4, an undefined condition on line 5 and a leak from line 6."""
    return """#include <stdlib.h>
        int main(void) {
            char *volatile block = malloc(8);
            block[8] = 1;
            if (block[0] == 7) free(malloc(1));
            free(block), block = malloc(24), block = 0;
        }"""
