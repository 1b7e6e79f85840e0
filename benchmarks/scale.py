"""How processor time and peak memory grow with ten times the work.

    python benchmarks/scale.py [WORD...]    # only the rows whose names hold all the words

Each row runs with one unit of work, the usual number and ten times that. Growth is the ratio of what the
last two cost beyond the first, so 10 is linear. Time is summed over the controller and the program, and so
are their peaks. Every run of a row starts from the same cache: one that a run of one unit has filled.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

UNDERGLASS = Path(sys.executable).with_name("underglass")
PR_SET_CHILD_SUBREAPER = 36
HEADERS = "".join(f"#include <{name}.h>\n" for name in ("dlfcn", "pthread", "stdio", "stdlib", "unistd"))


def blocks(count: int, size: str) -> str:
    """A list that stays reachable, and as many blocks that are lost or freed."""
    return f"""void *list; int main(void) {{
        for (long n = 0; n < {count}; n++) {{
            void **block = malloc({size}), *other = malloc({size});
            *block = list, list = block;
            if (n % 2) free(other);
        }} }}"""


def threads(count: int) -> str:
    """All alive at once."""
    return f"""pthread_barrier_t all; pthread_t ids[{count}];
    void *work(void *unused) {{ free(malloc(9)), write(1, "", 0), pthread_barrier_wait(&all); }}
    int main(void) {{
        pthread_attr_t small;
        pthread_attr_init(&small), pthread_attr_setstacksize(&small, 1 << 17);
        pthread_barrier_init(&all, 0, {count});
        for (int n = 0; n < {count}; n++) if (pthread_create(ids + n, &small, work, 0)) abort();
        for (int n = 0; n < {count}; n++) pthread_join(ids[n], 0);
    }}"""


def functions(count: int, body: str, main: str = "all(0);") -> str:
    """`all` calls each once."""
    each = "".join(f"void f{n}(void) {{ {body.replace('#', str(n))} }}\n" for n in range(count))
    return f"""volatile int cells[{count}], *volatile block; {each}
    void (*table[])(void) = {{{",".join(f"f{n}" for n in range(count))}}};
    void *all(void *unused) {{ for (int n = 0; n < {count}; n++) table[n](); }}
    int main(void) {{ block = malloc(4); {main} }}"""


TWICE = "pthread_t other; pthread_create(&other, 0, all, 0); all(0); pthread_join(other, 0);"
PLAIN = "for (int n = 0; n < 3; n++) if (cells[#] & n) cells[#] += #; else cells[0] ^= n;"
PROGRAMS: dict[str, Callable[[int], str]] = {
    "small blocks": lambda count: blocks(count, "16 + n % 200"),
    "large blocks": lambda count: blocks(count, "40000 + n % 50 * 1000"),
    "threads": threads,
    "bad writes": lambda count: functions(count, "block[1] = #;"),
    "leaks": lambda count: functions(count, "block = malloc(4);"),
    "races": lambda count: functions(count, "cells[#]++;", TWICE),
    "functions": lambda count: functions(count, PLAIN),
    "branches in one function": lambda count: (
        f"volatile int cell; int main(void) {{ {'if (cell & 1) cell += 3; else cell++;' * count} }}"
    ),
}
COUNTING = """
import underglass as ug
passed = ug.Counter()
@ug.snippet
def count():
    passed.add(1)
"""
SCRIPTS = {
    "batch.py": "with program.batch():\n    for it in program.functions('f[0-9]*'): it.entry.insert(count)",
    "singly.py": "for it in program.functions('f[0-9]*'): it.entry.insert(count)",
    "blocks.py": "with program.batch():\n    for b in program.function('main').blocks: b.entry.insert(count)",
    "write.py": "program.function('write').entry.insert(count)",
}
COMMANDS = {
    **{tool: f"valgrind --tool={tool}" for tool in ("none", "cachegrind", "callgrind", "massif")},
    "memcheck": "valgrind --leak-check=full --error-limit=no",
    "helgrind": "valgrind --tool=helgrind --error-limit=no",
    "trace": "trace -f -o trace.log",
    "trace -x": "trace -L -x f[0-9]*@MAIN -o trace.log",
    "scope": "scope -o events.json --",
    "a snippet": "probe write.py --",
    "snippets in a batch": "probe batch.py --",
    "snippets one by one": "probe singly.py --",
    "snippets at blocks": "probe blocks.py --",
    "rewrite": "rewrite singly.py -o copy",
}
ROWS = [
    ("small blocks", 200_000, ["memcheck", "massif", "helgrind"]),
    ("large blocks", 3000, ["memcheck"]),
    ("threads", 100, ["helgrind"]),
    (
        "threads",
        400,
        ["none", "memcheck", "callgrind", "trace", "scope", "a snippet"],
    ),
    ("bad writes", 1000, ["memcheck"]),
    ("leaks", 1000, ["memcheck", "massif"]),
    ("races", 1000, ["helgrind"]),
    ("functions", 1000, ["trace -x", "snippets in a batch", "snippets one by one", "rewrite"]),
    ("functions", 1000, ["none", "memcheck", "callgrind"]),
    ("branches in one function", 1000, ["snippets at blocks", "none", "memcheck"]),
]


def build(name: str, count: int) -> str:
    path = f"./{name.replace(' ', '_')}_{count}"
    if not os.path.exists(path):
        Path(f"{path}.c").write_text(HEADERS + PROGRAMS[name](count))
        subprocess.run(["cc", "-w", "-g", "-fno-builtin", "-pthread", f"{path}.c", "-o", path], check=True)
    return path


def measure(command: str, program: str, cache: str) -> tuple[float, float]:
    """Seconds and MiB. The engine's controller is nobody's child, and comes to us as an orphan."""
    environment = {**os.environ, "XDG_CACHE_HOME": os.path.abspath(cache), "DEBUGINFOD_URLS": ""}
    with open("log", "w") as log:
        run = subprocess.Popen([UNDERGLASS, *command.split(), program], env=environment, stderr=log)
    seconds = peak = 0.0
    with suppress(ChildProcessError):
        while True:
            pid, status, usage = os.wait4(-1, 0)
            seconds, peak = seconds + usage.ru_utime + usage.ru_stime, peak + usage.ru_maxrss / 1024
            if pid == run.pid:
                run.returncode = status
    if run.returncode:
        sys.exit(f"{command} {program} failed:\n{Path('log').read_text()[-2000:]}")
    return seconds, peak


def afresh(command: str, program: str) -> tuple[float, float]:
    shutil.rmtree("cache", ignore_errors=True)
    shutil.copytree("filled", "cache")
    return measure(command, program, "cache")


def growth(one: float, usual: float, tenfold: float, noise: float) -> str:
    return f"{(tenfold - one) / (usual - one):.1f}" if usual - one > noise else "-"


def main(folder: str) -> None:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    os.chdir(folder)
    for name, text in SCRIPTS.items():
        Path(name).write_text(COUNTING + text)
    print("| Work | Usual | Under | Seconds | Growth | MiB | Growth |\n" + "|---" * 7 + "|")
    for name, usual, commands in ROWS:
        for command in commands:
            if all(word in f"{name} {command}" for word in sys.argv[1:]):
                shutil.rmtree("filled", ignore_errors=True)
                os.mkdir("filled")
                measure(COMMANDS[command], build(name, 1), "filled")
                results = [afresh(COMMANDS[command], build(name, count)) for count in (1, usual, 10 * usual)]
                seconds, peaks = zip(*results, strict=True)
                cells = [name, f"{usual:,}", command]
                cells += [", ".join(f"{each:.2f}" for each in seconds), growth(*seconds, noise=0.04)]
                cells += [", ".join(f"{each:,.0f}" for each in peaks), growth(*peaks, noise=2)]
                print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(folder)
