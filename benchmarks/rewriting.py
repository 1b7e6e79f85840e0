"""What rewriting costs: a counter at an entry, and counters all over bash, beside the originals."""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from measuring import compile_c, measure

import underglass as ug

CALLS = 200_000_000
LOOP = f"""
__attribute__((noinline)) long step(long n) {{ asm volatile(""); return 3 * n + 1; }}
int main(void) {{ long n = 0; for (long i = 0; i < {CALLS}; i++) n = step(n); return n == 0; }}
"""
SCRIPT = "for ((i = 0; i < 200000; i++)); do n=$((n + i % 7)); done"


def seconds(*command: str | Path) -> float:
    """The best of five runs."""
    return min(measure(command).seconds for _ in range(5))


def rewrite(path: Path, copy: Path, choose: Callable[[ug.Binary], list[ug.Point]]) -> str:
    start, binary, passes = time.perf_counter(), ug.Binary(path), ug.Counter()

    @ug.snippet
    def count() -> None:
        passes.add(1)

    points = choose(binary)
    binary.insert(count, points)
    binary.write(copy, state=f"{copy}.state", partial=True)
    return f"{len(points):,} points written in {time.perf_counter() - start:.1f} s"


def main(folder: Path) -> None:
    loop, copy, bash = folder / "loop", folder / "copy", Path(shutil.which("bash") or "bash")
    compile_c(LOOP, loop, "-O2")
    rewrite(loop, copy, lambda binary: [binary.function("step").entry])
    print(f"an entry counter: {(seconds(copy) - seconds(loop)) / CALLS * 1e9:.1f} ns a call")
    choices: dict[str, Callable[[ug.Binary], list[ug.Point]]] = {
        "entry": lambda binary: [each.entry for each in binary.functions()],
        "block": lambda binary: [block.entry for each in binary.functions() for block in each.blocks],
    }
    for name, choose in choices.items():
        written = rewrite(bash, copy, choose)
        ratio = seconds(copy, "-c", SCRIPT) / seconds(bash, "-c", SCRIPT)
        print(f"bash, every {name}: {written}; it runs {ratio:.1f} times as long")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
