"""The cost of a stack inside a program, beside glibc's backtrace, and of building tables.

Usage: python benchmarks/unwind.py [ELF FILE ...]
"""

import os
import random
import sys
import tempfile
import timeit
from pathlib import Path

from measuring import compile_c

from underglass.elf.file import ElfFile
from underglass.symbols.unwind import build_table

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from unwind_support import INCLUDE, RECEIVER, run_with_tables

FUNCTIONS = 1024

PROGRAM = """
#include <execinfo.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static uint64_t stack_low, stack_size;
static inline bool ug_read(void *to, uint64_t from, size_t size) {
    return from - stack_low <= stack_size - size && memcpy(to, (void *)from, size);
}
RECEIVER
enum { DEPTH = 24, STACKS = 50000 };
static size_t (*take)(void);
static uint64_t frames[64];
extern size_t (*const functions[])(int, uint64_t);

static size_t ours(void) {
    uint64_t *frame = __builtin_frame_address(0);
    return ug_unwind(directory, frame[1], (uint64_t)(frame + 2), frame[0], frames, 64);
}
static size_t glibcs(void) { return backtrace((void **)frames, 64); }
static size_t nothing(void) { return 0; }

/* Each function calls one that its seed picks, so every seed gives another stack. */
#define FUNCTION(name, room) static size_t name(int depth, uint64_t seed) { \\
    volatile char locals[room]; \\
    locals[0] = 0; \\
    seed = seed * 6364136223846793005 + 1442695040888963407; \\
    return (depth ? functions[(seed >> 40) % FUNCTIONS](depth - 1, seed) : take()) + locals[0]; }
DEFINITIONS

static double best_time(size_t (*method)(void), int distinct, size_t *frame_count) {
    double best = 1e30;
    take = method;
    for (int round = 0; round < 5; round++) {
        clock_t start = clock();
        *frame_count = 0;
        for (int i = 0; i < STACKS; i++) *frame_count += functions[0](DEPTH, i % distinct);
        double elapsed = (clock() - start) * 1e9 / CLOCKS_PER_SEC;
        best = elapsed < best ? elapsed : best;
    }
    return best;
}

static double cost_of_a_frame(size_t (*method)(void), int distinct) {
    size_t count;
    double overhead = best_time(nothing, distinct, &count), total = best_time(method, distinct, &count);
    return (total - overhead) / count;
}

int main(int argc, char **argv) {
    stack_size = 1 << 16, stack_low = (uint64_t)argv - stack_size;
    receive_tables();
    for (long distinct = 1; distinct <= STACKS; distinct *= STACKS)
        printf("%5ld distinct stacks: %5.1f ns a frame; backtrace %5.1f\\n", distinct,
               cost_of_a_frame(ours, distinct), cost_of_a_frame(glibcs, distinct));
}
"""


def time_walks():
    generator = random.Random(1)
    names = [f"f{number}" for number in range(FUNCTIONS)]
    definitions = [f"FUNCTION({name}, {generator.randrange(1, 400)})" for name in names]
    definitions.append(f"size_t (*const functions[])(int, uint64_t) = {{{', '.join(names)}}};")
    source = PROGRAM.replace("RECEIVER", RECEIVER).replace("DEFINITIONS", "\n".join(definitions))
    with tempfile.TemporaryDirectory() as directory:
        program = f"{directory}/walks"
        compile_c(source, program, "-w", "-O2", "-fno-ipa-icf", f"-DFUNCTIONS={FUNCTIONS}", INCLUDE)
        print(run_with_tables(program), end="")


def time_building(path):
    seconds = min(timeit.repeat(lambda: build_table(ElfFile.open(path)), number=1, repeat=5))
    size = len(build_table(ElfFile.open(path)))
    print(
        f"{path} ({os.path.getsize(path) / 1e6:.1f} MB): {seconds * 1e3:.1f} ms, {size / 1e6:.2f} MB of table"
    )


if __name__ == "__main__":
    time_walks()
    for path in sys.argv[1:]:
        time_building(path)
