"""The files that the debug-information benchmarks read, unless others are named."""

import argparse
import glob
import os
import shutil
import sys

from underglass.elf.file import ElfFile
from underglass.symbols.debug_files import find_debug_files


def parse_arguments(description: str, runs: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("files", nargs="*", help="default: Debian's python3-dbg and librados2-dbg")
    parser.add_argument("--runs", type=int, default=runs)
    arguments = parser.parse_args()
    arguments.files = arguments.files or _default_files()
    print(
        f"{len(os.sched_getaffinity(0))} cores, load {os.getloadavg()[0]:.2f}, {arguments.runs} runs of each"
    )
    return arguments


def _default_files() -> list[str]:
    python = shutil.which("python3-dbg")
    ceph = glob.glob("/usr/lib/x86_64-linux-gnu/ceph/libceph-common.so.?")
    if not python or not ceph or not find_debug_files(ElfFile.open(ceph[0])):
        sys.exit("install Debian's python3-dbg and librados2-dbg, or name other files")
    return [os.path.realpath(python), ceph[0]]
