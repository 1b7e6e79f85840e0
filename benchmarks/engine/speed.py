"""Times one engine tool beside Valgrind's on real programs, in one run.

A workload counts only if its output under the tool equals its native output.
Needs gcc, g++, gzip, bzip2, sqlite3, perl, valgrind and the distribution's python3.
"""

import argparse
import os
import random
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent / "workloads"
PYTHON = "/usr/bin/python3"
FLAGS = {
    "none": [],
    "memcheck": ["--leak-check=full"],
    "cachegrind": ["--cache-sim=yes"],
    "callgrind": [],
    "massif": [],
    "helgrind": [],
}
PERL = '$c{$_}++ for /(\\w+[aeiou])\\b/g; END { print scalar(keys %c), "\\n" }'


def build(source: Path, folder: Path) -> Path:
    [flags] = re.findall(r"^// build: (.*)$", source.read_text(), re.MULTILINE)
    compiler, program = "g++" if source.suffix == ".cpp" else "gcc", folder / source.stem
    subprocess.run([compiler, "-g", "-w", source, "-o", program, *flags.split()], check=True)
    return program


def run(command: list, folder: Path, **variables: str) -> tuple[bytes, float]:
    """The output and the wall time."""
    environment = {**os.environ, "DEBUGINFOD_URLS": "", **variables}
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.DEVNULL}
        subprocess.run(command, cwd=folder, env=environment, check=True, **streams)
        spent = time.perf_counter() - started
        output.seek(0)
        return output.read(), spent


def write_text(path: Path) -> None:
    dice = random.Random(1)
    words = ["".join(dice.choices("etaoinshrdlucmfw", k=dice.randint(2, 9))) for _ in range(20000)]
    chosen = dice.choices(words, [1 / (rank + 1) for rank in range(len(words))], k=900000)
    path.write_text("".join(" ".join(chosen[i : i + 12]) + "\n" for i in range(0, len(chosen), 12)))


def compiler_job(folder: Path) -> list:
    """The C++ compiler proper on one file: a large program that runs most of its code few times."""
    subprocess.run(["g++", "-E", WORKLOADS / "containers.cpp", "-o", folder / "job.ii"], check=True)
    cc1plus = subprocess.check_output(["g++", "-print-prog-name=cc1plus"], text=True).strip()
    return [cc1plus, "-quiet", "-fpreprocessed", "-O2", "-frandom-seed=1", "job.ii", "-o", "-"]


def workloads(group: str, folder: Path) -> dict[str, list]:
    if group == "start":
        return {"true": ["true"], "ls": ["ls", "-l", WORKLOADS], "python": [PYTHON, "-c", "pass"]}
    write_text(folder / "text")
    if group == "threads":
        return {"stencil": [build(WORKLOADS / "stencil.c", folder)]}
    return {
        "gzip": ["gzip", "-9cn", "text"],
        "bzip2": ["bzip2", "-9c", "text"],
        "sqlite": ["sqlite3", ":memory:", f".read {WORKLOADS / 'queries.sql'}"],
        "python": [PYTHON, WORKLOADS / "words.py", "text"],
        "perl": ["perl", "-ne", PERL, "text"],
        "compiler": compiler_job(folder),
        "matrix": [build(WORKLOADS / "matrix.c", folder)],
        "containers": [build(WORKLOADS / "containers.cpp", folder)],
    }


def seconds(command: list, folder: Path, expected: bytes, runs: int, cache: Path | None) -> float:
    """Median wall time. With no cache folder, each run starts from an empty one."""
    times = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as empty:
            output, spent = run(command, folder, XDG_CACHE_HOME=str(cache or empty))
        if output != expected:
            sys.exit(f"wrong output: {shlex.join(map(str, command))}")
        times.append(spent)
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=FLAGS)
    parser.add_argument("--group", choices=["steady", "threads", "start"], default="steady")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--cold", action="store_true", help="start from an empty translation cache")
    parser.add_argument("--runs", type=int, default=1)
    parser.add_argument("--valgrind", default="valgrind", metavar="COMMAND")
    parser.add_argument("--subject", default="underglass-valgrind", metavar="COMMAND")
    parser.add_argument("--at-least", type=float, default=0, metavar="TIMES_FASTER")
    options = parser.parse_args()
    flags = ["-q", f"--tool={options.tool}", *FLAGS[options.tool]]
    peer, subject = (shlex.split(name) + flags for name in (options.valgrind, options.subject))
    if not shutil.which(subject[0]):
        sys.exit(f"{subject[0]} is not installed")

    rows = []
    print(f"{'workload':<12}{'native s':>10}{'valgrind':>10}{'subject':>10}{'faster by':>11}")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        warm = folder / "cache"
        for title, command in workloads(options.group, folder).items():
            if options.only and title not in options.only:
                continue
            expected = run(command, folder)[0]
            native = seconds(command, folder, expected, 3, warm)
            if not options.cold:
                seconds(subject + command, folder, expected, 1, warm)
            cache = None if options.cold else warm
            ours = seconds(subject + command, folder, expected, options.runs, cache) / native
            theirs = seconds(peer + command, folder, expected, options.runs, warm) / native
            rows.append((theirs, ours))
            print(
                f"{title:<12}{native:>10.3f}{theirs:>9.1f}x{ours:>9.1f}x{theirs / ours:>10.2f}x", flush=True
            )
    theirs, ours = map(statistics.geometric_mean, zip(*rows, strict=True))
    print(
        f"{options.tool}, {options.group}, {'cold' if options.cold else 'warm'}: {ours:.1f}x native, "
        f"Valgrind {theirs:.1f}x: {theirs / ours:.2f} times as fast (geometric mean)"
    )
    return theirs / ours < options.at_least


if __name__ == "__main__":
    sys.exit(main())
