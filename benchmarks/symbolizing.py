"""Time `underglass symbolize` beside addr2line and llvm-addr2line, with start-up counted."""

import os
import random
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from dwarf.samples import parse_arguments
from measuring import UNDERGLASS, Usage, measure, median

from underglass.elf.file import ElfFile

OURS = [str(UNDERGLASS), "symbolize"]
# The command, and whether the cache is emptied first.
CONTENDERS = {
    "underglass, empty cache": (OURS, True),
    "underglass, warm cache": (OURS, False),
    "underglass --jobs 1, empty cache": ([*OURS, "--jobs", "1"], True),
    "llvm-addr2line": (["llvm-addr2line"], False),
    "addr2line": (["addr2line"], False),
}


def answers(command: list[str], path: str, addresses: Path) -> list[tuple[list[str], str]]:
    """For each address: every frame's place and every inlined function's name; and the outermost name."""
    text = subprocess.check_output([*command, "-afi", "-e", path], input=addresses.read_text(), text=True)
    stacks = [each.splitlines() for each in re.split(r"(?m)^0x\w+\n", text.replace(":?\n", ":0\n"))[1:]]
    return [(lines[:-2] + lines[-1:], lines[-2]) for lines in stacks]


def main() -> None:
    arguments = parse_arguments(__doc__, runs=5)
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder, "cache")
        os.environ.update(XDG_CACHE_HOME=str(cache), DEBUGINFOD_URLS="")
        lists = {}
        for path in arguments.files:
            text = ElfFile.open(path).section(".text")
            for count in (10_000, 1):
                chosen = random.Random(1).sample(
                    range(text.link_address, text.link_address + text.size), count
                )
                addresses = lists[path, count] = Path(folder, str(len(lists)))
                addresses.write_text("".join(f"{address:#x}\n" for address in chosen))
                results: dict[str, list[Usage]] = {name: [] for name in CONTENDERS}
                for _ in range(arguments.runs):
                    for name, (command, is_cold) in CONTENDERS.items():
                        if is_cold:
                            shutil.rmtree(cache, ignore_errors=True)
                        with addresses.open() as source:
                            line = [*command, "-a", "-f", "-i", "-C", "-e", path]
                            results[name].append(measure(line, stdin=source))
                print(f"\n{path}, {count} of its addresses (medians)")
                for name, runs in results.items():
                    seconds, _, memory = median(runs)
                    print(f"  {name:<34}{seconds:7.3f} s {memory:6.0f} MiB")
        # Last, since a child's peak size starts from its parent's.
        for path in arguments.files:
            ours, theirs = (
                answers(command, path, lists[path, 10_000]) for command in (OURS, ["llvm-addr2line"])
            )
            pairs = list(zip(ours, theirs, strict=True))
            print(f"\n{path}: {sum(a == b for a, b in pairs)} of 10000 answers are LLVM's;")
            print(f"  {sum(a[0] == b[0] for a, b in pairs)} apart from the name of the outermost function")


if __name__ == "__main__":
    main()
