"""Gives a running program its unwind tables, as the controller would."""

import struct
import subprocess
from pathlib import Path

from underglass.elf.file import ElfFile
from underglass.symbols import unwind

INCLUDE = f"-I{Path(__file__).parents[1]}/src/underglass/symbols/unwind"
TABLES_ADDRESS = 0x200000000000

# A program defines ug_read, includes this, and calls receive_tables.
RECEIVER = f"""
#include <stdio.h>
#include <sys/mman.h>
#include "unwind.h"
static const struct ug_unwind_directory *directory;
static void receive_tables(void) {{
    uint64_t header[2];
    puts("ready"), fflush(stdout);
    fread(header, sizeof header, 1, stdin);
    char *tables = mmap((void *){TABLES_ADDRESS}, header[0], 3, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0);
    fread(tables, header[0], 1, stdin);
    directory = (const void *)(tables + header[1]);
}}
"""


def loaded_modules(pid, debug_files=None):
    """`debug_files` maps a module's path to that of its separate debug file."""
    ranges = {}
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, *_, path = line.split()
        if path.startswith("/") or path == "[vdso]":
            ranges.setdefault(path, []).extend(int(edge, 16) for edge in span.split("-"))
    for path, (start, *_, end) in ranges.items():
        file = ElfFile(read_memory(pid, start, end - start), path) if path == "[vdso]" else ElfFile.open(path)
        debug_file = ElfFile.open(debug_files[path]) if path in (debug_files or {}) else None
        bias = start - (file.loads[0].link_address & ~0xFFF)
        yield unwind.LoadedModule(start, end, bias, lambda f=file, d=debug_file: unwind.build_table(f, d))


def read_memory(pid, address, size):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        memory.seek(address)
        return memory.read(size)


def run_with_tables(program, *arguments, debug_files=None):
    """What the program prints after it has its tables."""
    with subprocess.Popen([program, *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            tables, rows = b"", []
            for start, end, bias, table in loaded_modules(process.pid, debug_files):
                rows.append((start, end, bias, TABLES_ADDRESS + len(tables)))
                tables += table()
            image = tables + unwind.build_directory(rows)
            output, _ = process.communicate(struct.pack("<QQ", len(image), len(tables)) + image, timeout=120)
        finally:
            process.kill()
    assert process.returncode == 0
    return output.decode()
