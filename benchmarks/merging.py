"""The time and memory that `underglass report DIR` takes for many ranks: python benchmarks/merging.py [RANKS]

The files of one real rank are Valgrind's, or for JSON ours. Each copy gets costs of its own in the program's
functions. Every line of every file is read and added, whether or not it differs.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import UNDERGLASS, measure

STEPS = ["p[999] = 1;"] * 5 + ["free(p);"] * 45  # five errors and five leaks, in 50 functions
PROGRAM = (
    "#include <stdio.h>\n#include <stdlib.h>\n"
    + "".join(f"void step{n}(void) {{\nchar *p = malloc(999);\n{it}\n}}\n" for n, it in enumerate(STEPS))
    + f'int main(void) {{\n{"".join(f"step{n}();" for n in range(len(STEPS)))}\nputs("");\n}}\n'
)
TOOLS = {
    "XML": ["valgrind", "--xml=yes", "--xml-file=sample"],
    "JSON": [UNDERGLASS, "memcheck", "--json-file=sample"],
    "massif": ["valgrind", "--tool=massif", "--massif-out-file=sample"],
    "cachegrind": ["valgrind", "--tool=cachegrind", "--cache-sim=yes", "--cachegrind-out-file=sample"],
    "callgrind": ["valgrind", "--tool=callgrind", "--callgrind-out-file=sample"],
}


def of_rank(text: str, rank: int) -> str:
    text, changed = re.subn(r"(?m)^(fn=.*step\d+\n\S+ )(\d+)", lambda it: f"{it[1]}{int(it[2]) + rank}", text)
    return re.sub(
        r"(?m)^((?:summary|totals): )(\d+)", lambda it: f"{it[1]}{int(it[2]) + changed * rank}", text
    )


def merge(tool: str, ranks: int) -> str:
    subprocess.run([*TOOLS[tool], "./program"], check=True, capture_output=True)
    sample = Path("sample").read_text()
    # With compressed names, a function may be named first where it is called.
    for number, name in re.findall(r"fn=(\(\d+\)) (step\d+)", sample):
        sample = sample.replace(f"\nfn={number}\n", f"\nfn={number} {name}\n")
    with tempfile.TemporaryDirectory() as directory:
        for rank in range(ranks):
            Path(directory, f"rank.{rank}").write_text(of_rank(sample, rank))
        wall, busy, peak = measure([UNDERGLASS, "report", directory])
    return f"{len(sample) // 1000:4} kB each  {wall:5.1f} s  {busy:5.1f} s busy  {int(peak)} MiB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        Path("program.c").write_text(PROGRAM)
        subprocess.run(["cc", "-g", "program.c", "-o", "program"], check=True)
        for tool in TOOLS:
            print(f"{tool:<12}{merge(tool, int(sys.argv[1]) if sys.argv[1:] else 10_000)}", flush=True)
