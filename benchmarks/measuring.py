"""What the benchmarks share: our command, building a program, and timing a run."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

UNDERGLASS = Path(sys.executable).with_name("underglass")


class Usage(NamedTuple):
    """Of a command and all the descendants that it waited for."""

    seconds: float  # by the clock
    processor_seconds: float
    peak_mib: float  # the largest resident set of any of them, which is at least our own


def measure(command: str | Sequence[str | Path], **options: Any) -> Usage:
    """A string goes to the shell. The options are Popen's. A command that fails ends the benchmark."""
    options.setdefault("stdout", subprocess.DEVNULL)
    start = time.perf_counter()
    process = subprocess.Popen(command, shell=isinstance(command, str), **options)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed with status {process.returncode}: {command}")
    return Usage(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def median(runs: Iterable[Usage]) -> Usage:
    return Usage(*map(statistics.median, zip(*runs, strict=True)))


def compile_c(source: str, output: str | Path, *flags: str) -> None:
    subprocess.run(["cc", "-xc", "-", "-o", output, *flags], input=source, text=True, check=True)
