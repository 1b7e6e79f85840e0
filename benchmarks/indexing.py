"""Measure how indexing scales with threads, and what thread safety costs one thread."""

import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from dwarf.samples import parse_arguments

from underglass import cache
from underglass.dwarf import names
from underglass.dwarf.sections import SECTIONS, load_sections
from underglass.dwarf.threads import parallel_map
from underglass.elf.file import ElfFile
from underglass.symbols.debug_files import DebugFiles, find_debug_files

SUPPORT = Path(__file__).with_name("dwarf")
NATIVE = SUPPORT.parents[1] / "src/underglass/dwarf/native"


def time_index(files: DebugFiles, jobs: int, clock: Callable[[], float] = time.perf_counter) -> float:
    """From open sections to a name index that is in the cache."""
    with files.open(jobs) as info:
        for item in cache.items():
            if item.kind == "names":
                os.unlink(item.path)
        start = clock()
        assert info.index
        return clock() - start


def serial_fraction(files: DebugFiles) -> float:
    """The share of one thread's processor time that is outside the steps that threads divide."""
    parallel = 0.0

    def timed_map(work, items, jobs):
        nonlocal parallel
        start = time.thread_time()
        results = parallel_map(work, items, jobs)
        parallel += time.thread_time() - start
        return results

    with mock.patch.object(names, "parallel_map", timed_map):
        total = time_index(files, 1, time.thread_time)
    return 1 - parallel / total


def scaling(files: DebugFiles, runs: int) -> None:
    time_index(files, 1)
    cores = len(os.sched_getaffinity(0))
    counts = [count for count in (1, 2, 4, 8, 16, 32) if count <= max(cores, 2)]
    rounds = [[time_index(files, count) for count in counts] for _ in range(runs)]
    seconds = [statistics.median(each) for each in zip(*rounds, strict=True)]
    for count, taken in zip(counts, seconds, strict=True):
        print(f"  index, --jobs {count:<3}{taken * 1000:8.1f} ms  {seconds[0] / taken:5.2f} times")
    with files.open() as info:
        sizes = [unit.end - unit.offset for unit in info.units()]
    limit = sum(sizes) / max(sizes)
    print(f"  the largest unit, which one thread reads, is 1/{limit:.1f} of the whole")
    fractions = {
        "timed directly": statistics.median(serial_fraction(files) for _ in range(runs)),
        # Karp and Flatt's measure, which also counts contention for memory and for the GIL.
        "from the speed-up": max((seconds[-1] / seconds[0] - 1 / counts[-1]) / (1 - 1 / counts[-1]), 0),
    }
    for method, serial in fractions.items():
        predicted = 1 / (serial + (1 - serial) / min(32, limit))
        print(f"  serial fraction {method}: {serial:.1%}, which predicts {predicted:.1f} times on 32 threads")


def build(library: Path, *flags: str) -> ctypes.CDLL:
    sources = [path for path in NATIVE.glob("*.c") if path.name != "module.c"]
    # Aligned, so that where the two builds happen to put a loop does not count.
    options = ["-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-falign-functions=64", f"-I{NATIVE}", *flags]
    subprocess.run(["cc", *options, SUPPORT / "read_all.c", *sources, "-o", library], check=True)
    return ctypes.CDLL(str(library))


def safety(files: DebugFiles, builds: list[ctypes.CDLL], runs: int) -> None:
    sections = load_sections(files.file, jobs=2)
    contents = [bytes(sections[name].content) for name in SECTIONS]
    words = [word for each in contents for word in (0, ctypes.cast(each, ctypes.c_void_p).value, len(each))]
    table = (ctypes.c_size_t * len(words))(*words)  # of struct ug_section

    def timed(library: ctypes.CDLL) -> float:
        start = time.thread_time()
        assert library.read_all(table)
        return time.thread_time() - start

    safe, plain = builds
    rounds = [[timed(library) for library in (safe, plain, plain, safe)] for _ in range(runs)]
    costs = sorted((a + d) / (b + c) - 1 for a, b, c, d in rounds)
    print(f"  thread safety costs {statistics.median(costs):+.1%} (from {costs[0]:+.1%} to {costs[-1]:+.1%})")


def main() -> None:
    arguments = parse_arguments(__doc__, runs=9)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XDG_CACHE_HOME=folder, DEBUGINFOD_URLS="")
        builds = [build(Path(folder, "safe.so")), build(Path(folder, "plain.so"), f"-I{SUPPORT / 'plain'}")]
        for path in arguments.files:
            print(f"\n{path}")
            files = find_debug_files(ElfFile.open(path))
            scaling(files, arguments.runs)
            safety(files, builds, arguments.runs)


if __name__ == "__main__":
    main()
