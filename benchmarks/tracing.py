"""What tracing costs, beside ltrace and uftrace in the same run: python benchmarks/tracing.py

The cost of a call is the difference between a run with many calls and one with few, without the start.
"""

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from measuring import UNDERGLASS, Usage, compile_c, measure, median

LIBRARY = "long mix(long a, long b) { return a ^ 31 * b; }"
PROGRAM = """#include <stdlib.h>
long mix(long, long);
int main(int count, char **words) {
    long state = 0;
    for (long left = atol(words[1]); left; left--) state = mix(left, state & 0xfff);
    return 0;
}"""
OURS = shlex.quote(f"{UNDERGLASS}-ltrace")
RECORD = "uftrace record --force --no-event -A mix@arg1,arg2 -R mix@retval ./program {calls}"
FEW = 10
TRACERS = {  # the number of calls, and the command
    "ltrace, text": (20_000, "ltrace -o log -e mix ./program {calls}"),
    "uftrace, text": (1_000_000, RECORD + " && uftrace replay --no-pager > log"),
    "uftrace, summary": (3_000_000, RECORD + " && uftrace report --no-pager > log"),
    "underglass, text": (5_000_000, OURS + " -o log -e mix ./program {calls}"),
    "underglass, summary": (20_000_000, OURS + " -c -o log -e mix ./program {calls}"),
}
WHOLE_RUNS = ["ls -l /usr/bin", "git --version", "/usr/bin/python3 -c pass"]


def run(command: str) -> Usage:
    Path("log").unlink(missing_ok=True)
    shutil.rmtree("uftrace.data", ignore_errors=True)
    return measure(command)


def median_seconds(command: str) -> float:
    return median(run(command) for _ in range(5)).seconds


def check_log(name: str, calls: int) -> None:
    with open("log") as log:
        rows = (line for line in log if "mix" in line)
        whole = sum(1 for _ in rows) == calls if "text" in name else str(calls) in next(rows).split()
    if not whole:
        sys.exit(f"{name} lost calls")


def main() -> None:
    compile_c(LIBRARY, "libmix.so", "-O2", "-shared", "-fPIC")
    compile_c(PROGRAM, "program", "-O2", "-L.", "-lmix", f"-Wl,-rpath,{os.getcwd()}")
    for name, (calls, command) in TRACERS.items():
        start = median_seconds(command.format(calls=FEW))
        cost = (median_seconds(command.format(calls=calls)) - start) / (calls - FEW)
        check_log(name, calls)
        print(f"{name:22}{cost * 1e9:10.0f} ns a call{start * 1e3:8.0f} ms to start", flush=True)
    for calls in (1_000_000, 100_000_000):
        peak = run(f"{OURS} -o /dev/null -e mix ./program {calls}").peak_mib
        print(f"{calls:11,} calls as text: {peak:.1f} MiB at the peak", flush=True)
    for command in WHOLE_RUNS:
        ours, theirs = (median_seconds(f"{tracer} -o log {command}") for tracer in (OURS, "ltrace"))
        print(f"{command:26} underglass {ours:6.2f} s   ltrace {theirs:6.2f} s", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
