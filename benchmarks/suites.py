"""Runs CPython's tests and stress-ng's stressors alone and under a tool, and prints each difference.

usage: python benchmarks/suites.py [--tool none|memcheck|trace] [--python PATH] [--keep DIR] [NAME...]

A NAME is a file of CPython's tests, such as test_os, a stressor, "cpython" or "stress-ng". The tests are
those of the Python that runs this, which needs its `test` package. Each run has namespaces of its own, so it
reaches only loopback and leaves no process behind.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

CPYTHON = """
    threading signal subprocess mmap ctypes ssl os posix faulthandler select socket resource fork1 wait3 wait4
    thread threadsignals threading_local poll epoll fcntl pty time math cmath float decimal hashlib zlib bz2
    lzma struct pyexpat fileio tempfile gc locale multiprocessing_fork
"""
# No namespace keeps the first from the host. The second stops the whole file on a kernel that lacks it.
LEFT_OUT = ["*VSOCK*", "*UDPLITE*"]

# A stressor, the number of its operations, and what else keeps it small: for the processor, memory,
# signals and processes.
STRESSORS = """
    atomic 200; branch 20000; bsearch 2; context 200; cpu 170; crypt 4; fp 40; fp-error 200; funccall 20;
    funcret 40; goto 2000; hash 40; heapsort 1 --heapsort-size 8192; hsearch 2; icache 4;
    judy 1 --judy-size 4096; longjmp 20; lsearch 1 --lsearch-size 1024; matrix 40;
    matrix-3d 20 --matrix-3d-size 32; mergesort 1 --mergesort-size 8192; misaligned 1; nop 20; priv-instr 100;
    qsort 1 --qsort-size 8192; radixsort 1 --radixsort-size 8192; regs 2; rotate 20;
    shellsort 1 --shellsort-size 8192; skiplist 2; str 200; tree 1 --tree-size 4096;
    tsearch 1 --tsearch-size 4096; vdso 2000; vecfp 20; vecmath 4; vecshuf 2; vecwide 20; wcs 200; x86cpuid 4;
    zlib 4;

    brk 2000 --brk-notouch; dynlib 4; fault 200; flushcache 2; list 1 --list-size 1000;
    malloc 2000 --malloc-max 256 --malloc-pthreads 2; membarrier 20; memcpy 2;
    memfd 2 --memfd-bytes 4M --memfd-fds 8; memrate 2 --memrate-bytes 1M; mincore 20; mlock 50;
    mmap 4 --mmap-bytes 1M --mmap-mprotect; mmapaddr 200; mmapfixed 30; mprotect 2000;
    mremap 2 --mremap-bytes 1M; msync 20 --msync-bytes 1M; munmap 200; pagemove 2 --pagemove-bytes 256K;
    pkey 200; randlist 2; remap 2; seal 20; shm 2 --shm-bytes 1M --shm-objs 4;
    shm-sysv 2 --shm-sysv-bytes 1M --shm-sysv-segs 4; sparsematrix 1 --sparsematrix-items 500; stackmmap 2;
    stream 2 --stream-l3-size 256K; vm 2000 --vm-bytes 1M; vm-rw 4 --vm-rw-bytes 1M; vm-segv 4; vm-splice 50;
    madvise 2; mmapmany 2000; tlb-shootdown 4; vm-addr 2;

    alarm 20; bad-altstack 40; itimer 200 --itimer-freq 1000; kill 200; nanosleep 200 --nanosleep-threads 4;
    sigabrt 20; sigchld 20; sigfd 500; sigfpe 500; sigio 200 --timeout 2; signal 500; signest 200;
    sigpending 500; sigpipe 200; sigq 500; sigrt 200; sigsegv 500; sigsuspend 200; sigtrap 500;
    timer 500 --timer-freq 1000; timerfd 200 --timerfd-freq 1000; usersyscall 200;

    clone 40 --clone-max 4; daemon 10; dekker 500; exit-group 4; fork 20; futex 200; get 10; kcmp 20; mq 200;
    msg 200; mutex 200; peterson 500; pidfd 10; pipe 500; poll 50; prctl 4; pthread 40 --pthread-max 8;
    ptrace 200; rlimit 20; seccomp 10; sem 200 --timeout 2; sem-sysv 200; session 10; sleep 20 --sleep-max 4;
    switch 500; vfork 20; wait 50; exec 8 --exec-max 2; personality 20; spawn 4
"""
STRESS = {name: rest for name, *rest in map(str.split, STRESSORS.split(";"))}

UNDERGLASS = str(Path(sys.executable).parent / "underglass")
ENGINE = ["-q", "--trace-children=yes", "--log-file=logs/%p.%n"]
TOOLS = {
    "native": [],
    "none": [UNDERGLASS, "valgrind", "--tool=none", *ENGINE],
    "memcheck": [UNDERGLASS, "memcheck", *ENGINE, "--leak-check=no"],
    "trace": [UNDERGLASS, "trace", "-f", "-o", os.devnull],
}
# The shell is the namespace's first process: it collects orphans, and all end with it.
ISOLATED = [
    "--net",
    "--ipc",
    "--pid",
    "--mount-proc",
    "--kill-child",
    "sh",
    "-c",
    'ip link set lo up && "$@"; exit',
    "-",
]


class Outcome(NamedTuple):
    results: dict[str, str]  # by test
    messages: Counter[str]  # the tool's
    seconds: float


def command(name: str, python: str) -> list[str]:
    if name in STRESS:
        count, *rest = STRESS[name]
        common = "--verify --seed 1 --oomable --no-oom-adjust --metrics-brief --timeout 30"
        return ["stress-ng", f"--{name}", "1", f"--{name}-ops", count, *common.split(), *rest]
    ignored = [f"--ignore={pattern}" for pattern in LEFT_OUT]
    return [python, "-m", "test", "-v", "--junit-xml=results.xml", "--tempdir=.", *ignored, name]


def results(folder: Path) -> dict[str, str]:
    output = (folder / "output").read_text(errors="replace")
    found = {"status": (folder / "status").read_text().split()[0]}
    if (folder / "results.xml").exists():
        for case in ElementTree.parse(folder / "results.xml").iter("testcase"):
            marks = [part.tag for part in case if part.tag in ("skipped", "failure", "error")]
            found[case.attrib.get("name", "")] = marks[0] if marks else "passed"
    else:
        # A stressor that hangs, or whose child dies, can still end with status 0.
        for line in re.findall(r"^stress-ng: (?:fail|error|warn): +\[\d+\] (.*)", output, re.MULTILINE):
            found[re.sub(r"0x\w+|\d+", "N", line)] = "said"
        if done := re.search(r"^stress-ng: metrc: \[\d+\] \S+ +(\d+) +([\d.]+)", output, re.MULTILINE):
            found["operations"] = "none" if done[1] == "0" else "late" if float(done[2]) >= 30 else "done"
    return found


def messages(folder: Path) -> Counter[str]:
    """The first line and the top frames of each, but for the accounts of deaths, which the tests judge."""
    found: Counter[str] = Counter()
    for log in (folder / "logs").iterdir():
        text = re.sub(r"(?m)^==\d+== ?|^Thread \d+.*:\n", "", log.read_text(errors="replace"))
        for message in map(str.strip, text.split("\n\n")):
            if message and not message.startswith("Process terminating"):
                frames = re.findall(r"(?m)^ +(?:at|by) 0x\w+: (\S+)", message)
                found[
                    " < ".join([re.sub(r"0x\w+| \[process .*", "", message.splitlines()[0]), *frames[:3]])
                ] += 1
    return found


def run(name: str, tool: str, root: Path, options: argparse.Namespace) -> Outcome:
    """A run that has its folder already is not made again."""
    folder = root / f"{name}.{tool}"
    if not (folder / "status").exists():
        (folder / "logs").mkdir(parents=True, exist_ok=True)
        # As the real root, some stressors would change the machine.
        user = ["--map-user=1000", "--map-group=1000", "--keep-caps"] if name in STRESS or os.getuid() else []
        line = ["timeout", "--signal=KILL", str(options.limit), "unshare", *user, *ISOLATED]
        line += TOOLS[tool] + command(name, options.python)
        start = time.monotonic()
        with open(folder / "output", "w") as output:
            status = subprocess.call(line, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        (folder / "status").write_text(f"{status} {time.monotonic() - start}")
    return Outcome(results(folder), messages(folder), float((folder / "status").read_text().split()[1]))


def differences(native: Outcome, watched: Outcome) -> list[str]:
    changed = [
        f"{test}: {native.results.get(test, 'absent')}, and now {watched.results.get(test, 'absent')}"
        for test in native.results | watched.results
        if native.results.get(test) != watched.results.get(test)
    ]
    return changed + [f"{message} ({count} times)" for message, count in watched.messages.most_common()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=["cpython", "stress-ng"])
    parser.add_argument("--tool", choices=[*TOOLS][1:], default="none")
    parser.add_argument("--python", default=sys.executable, metavar="PATH", help="whose tests to run")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep each run's output here, and reuse it")
    parser.add_argument("--limit", type=int, default=1800, metavar="SECONDS", help="for each run")
    options = parser.parse_args()
    groups = {"cpython": [f"test_{name}" for name in CPYTHON.split()], "stress-ng": list(STRESS)}
    names = [name for given in options.names for name in groups.get(given, [given])]
    if unknown := [name for name in names if name not in STRESS and not name.startswith("test_")]:
        parser.error(f"{unknown[0]} is not a test's file, nor one of these stressors: {', '.join(STRESS)}")
    totals: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            native, watched = (
                run(name, tool, options.keep or Path(scratch), options) for tool in ("native", options.tool)
            )
            found, counts = differences(native, watched), Counter(native.results.values())
            passed = counts["passed"] + counts["done"]
            if not passed:
                print(f"{name}: nothing of it runs here, even alone", flush=True)
                continue
            totals.update(runs=1, passed=passed, differences=len(found))
            times = f"{native.seconds:.1f} s, then {watched.seconds:.1f} s"
            headline = f"{name}: {passed} pass alone; {times}; {len(found) or 'no'} differences"
            print(headline, *found[:20], sep="\n    ", flush=True)
    print("{runs} runs, in which {passed} tests pass alone: {differences} differences".format_map(totals))
    return int(totals["differences"] > 0 or not totals["runs"])


if __name__ == "__main__":
    sys.exit(main())
