"""An allocation-heavy program alone, under heaptrack, and under `underglass leaks` by each mechanism.

python benchmarks/leaks.py [--runs 5] [--scale 1] [--allocator jemalloc] [--alone]

Each figure is the median for the whole command, with its start, its last scan and its report. Processor time
counts every process. heaptrack only records: heaptrack_print, which finds the leaks, is not run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import UNDERGLASS, Usage, measure, median

WORKLOAD = Path(__file__).parent / "engine/workloads/containers.cpp"
TURNS = "900000"


def checked(command: list[str | Path], expected: list[str]) -> Usage:
    with tempfile.TemporaryFile("w+") as output:
        usage = measure(command, stdout=output, stderr=output)
        output.seek(0)
        text = output.read()
    if not all(words in text for words in expected):
        sys.exit(f"{command} went wrong:\n{text}")
    return usage


def build(folder: Path, scale: int, allocator: str | None) -> Path:
    source = WORKLOAD.read_text()
    assert TURNS in source
    (folder / WORKLOAD.name).write_text(source.replace(TURNS, str(int(TURNS) * scale)))
    libraries = ["-Wl,--no-as-needed", f"-l{allocator}"] if allocator else []
    subprocess.run(["c++", "-O2", WORKLOAD.name, "-o", "containers", *libraries], cwd=folder, check=True)
    return folder / "containers"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--scale", type=int, default=1, help="make the workload this many times as long")
    parser.add_argument("--allocator", help="link it with this library")
    parser.add_argument("--alone", action="store_true", help="leave heaptrack out")
    options = parser.parse_args()
    os.environ["DEBUGINFOD_URLS"] = ""
    with tempfile.TemporaryDirectory() as name:
        # An installed package has its bytecode, which an editable one never writes.
        os.environ |= {"PYTHONPYCACHEPREFIX": name, "PYTHONDONTWRITEBYTECODE": ""}
        subprocess.run(
            [sys.executable, "-m", "compileall", "-q", Path(__file__).parents[1] / "src"], check=True
        )
        program = build(Path(name), options.scale, options.allocator)
        output = subprocess.run([program], capture_output=True, text=True, check=True).stdout
        ways: dict[str, tuple[list[str | Path], list[str]]] = {
            "native": ([program], [output]),
            "heaptrack": (["heaptrack", "-o", Path(name) / "record", program], [output, "heaptrack stats"]),
        }
        if options.alone:
            del ways["heaptrack"]
        for via in ("patch", "got", "preload"):
            command: list[str | Path] = [UNDERGLASS, "leaks", "--via", via, "--", program]
            ways[f"leaks --via {via}"] = command, [output, "still reachable", "leaks: no errors"]
        # They take turns, so that a change in the machine's load falls on all. The first round fills caches.
        rounds = [[checked(*way) for way in ways.values()] for _ in range(options.runs + 1)][1:]
    medians = [(it.processor_seconds, it.seconds) for it in map(median, zip(*rounds, strict=True))]
    print(f"{'':22}{'processor':>20}{'clock':>20}")
    for label, figures in zip(ways, medians, strict=True):
        cells = (f"{it:10.2f} s {it / native:6.2f}x" for it, native in zip(figures, medians[0], strict=True))
        print(f"{label:22}{''.join(cells)}")


if __name__ == "__main__":
    main()
