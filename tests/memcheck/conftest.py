import json
import subprocess
from pathlib import Path

import pytest


@pytest.fixture
def memcheck(engine, tmp_path):
    """memcheck(option, program) gives the CompletedProcess, with the JSON report's `findings`."""

    def run(*arguments, **options):
        report = tmp_path / "report.json"
        done = engine("-q", f"--json-file={report}", *arguments, **options)
        done.findings = [
            it for line in report.read_text().splitlines() for it in json.loads(line)["findings"]
        ]
        return done

    return run


@pytest.fixture(scope="session")
def valgrind_headers(need):
    """The flag that finds <valgrind/memcheck.h>."""
    return f"-I{Path(need('valgrind')).resolve().parents[1] / 'include'}"


@pytest.fixture(scope="session")
def library(need):
    """library("libjemalloc.so.2") gives its path. Without it the test is skipped, or in CI fails."""

    def find(name):
        path = subprocess.check_output([need("cc"), f"-print-file-name={name}"], text=True).strip()
        return path if "/" in path else need(name)

    return find
