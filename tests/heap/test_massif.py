"""Massif, as a user runs it."""

import re
import subprocess
from typing import NamedTuple

import pytest

SIMPLE = """#include <stdlib.h>
    void *wrapper(int size) { return malloc(size); }
    void *parse(int size) { return wrapper(size); }
    int main(void) {
        void *table = parse(1000), *text = wrapper(2001), *tiny = malloc(3);
        table = realloc(table, 4000);
        free(text);
        free(parse(1500)); free(table);
    }"""
WAVES = """#include <stdlib.h>
    int main(void) {
        static void *blocks[5000];
        for (int wave = 1; wave <= 40; wave++) {
            int count = wave == 17 ? 5000 : 4990 - wave;
            for (int each = 0; each < count; each++) blocks[each] = malloc(each % 100);
            for (int each = 0; each < count; each++) free(blocks[each]);
        }
    }"""


class Snapshot(NamedTuple):
    time: int
    heap: int
    extra: int
    stacks: int
    kind: str
    tree: list[str]


def snapshots(path):
    shape = r"time=(\d+)\n.*=(\d+)\n.*=(\d+)\n.*=(\d+)\nheap_tree=(\w+)\n([^#]*)"
    return [
        Snapshot(*map(int, figures), kind, re.sub(r"0x\w+: | \(\S+:\d+\)", "", tree).splitlines()[1:])
        for *figures, kind, tree in re.findall(shape, path.read_text())
    ]


def peak(found):
    [one] = [each for each in found if each.kind == "peak"]
    return one


@pytest.fixture
def massif(engine, tmp_path):
    def run(*arguments, status=0):
        done = engine("-q", "--tool=massif", "--massif-out-file=out", *arguments)
        assert done.returncode == status, done.stderr
        return snapshots(tmp_path / "out")

    return run


@pytest.mark.parametrize("flags", ["-g", "-g -static"])
def test_the_peak_has_its_call_paths(compile_c, massif, flags):
    found = massif("--time-unit=B", "--ignore-fn=_dl_*", "--ignore-fn=strdup", compile_c(SIMPLE, flags))
    assert (peak(found).heap, peak(found).extra) == (6004, 52)
    assert peak(found).tree == [
        " n0: 4000 main",
        " n1: 2001 wrapper",
        "  n0: 2001 main",
        " n0: 3 in 1 place, below massif's threshold (1.00%)",
    ]
    assert [(each.time, each.heap) for each in found[:3]] == [(0, 0), (1016, 1000), (3040, 3001)]
    assert found[-1].heap == 3


@pytest.mark.parametrize(
    ("option", "tree"),
    [
        ("--alloc-fn=wrap*", [" n0: 4000 main", " n0: 2001 main", " n0: 3 main"]),
        (
            "--ignore-fn=main",
            [" n2: 3001 wrapper", "  n0: 2001 main", "  n1: 1000 parse", "   n0: 1000 main"],
        ),
        ("--depth=1", [" n0: 4000 main", " n0: 2001 wrapper", " n0: 3 main"]),
    ],
)
def test_options_shape_the_tree(compile_c, massif, option, tree):
    assert peak(massif(option, "--threshold=0", compile_c(SIMPLE, "-g"))).tree == tree


@pytest.mark.parametrize("unit", ["i", "ms", "B"])
def test_snapshots_are_thinned_and_the_peak_stays_exact(compile_c, massif, unit):
    found = massif(f"--time-unit={unit}", "--max-snapshots=20", "--detailed-freq=2", compile_c(WAVES))
    assert 10 <= len(found) <= 20
    assert [each.time for each in found] == sorted(each.time for each in found)
    assert peak(found).heap == 50 * sum(range(100))
    assert peak(found).tree[0].startswith(f" n0: {peak(found).heap} main")
    assert any(each.kind == "detailed" for each in found)


def test_figures_agree_with_valgrinds_and_ms_print_reads_them(compile_c, massif, need, tmp_path):
    command = [
        need("valgrind"),
        "-q",
        "--tool=massif",
        "--peak-inaccuracy=0",
        f"--massif-out-file={tmp_path}/its",
    ]
    program = compile_c(WAVES)
    subprocess.run([*command, program], check=True)
    ours, theirs = massif(program), snapshots(tmp_path / "its")
    assert peak(ours).heap == peak(theirs).heap
    assert peak(ours).extra == pytest.approx(peak(theirs).extra, rel=0.05)
    printed = subprocess.check_output([need("ms_print"), tmp_path / "out"], text=True)
    assert f"({peak(ours).heap:,}B) (heap allocation functions)" in printed


def test_time_counts_the_instructions_of_all_threads(compile_c, massif):
    source = """#include <pthread.h>
        void *spin(void *_) { asm("mov $10000000, %%ecx; 1: dec %%ecx; jnz 1b" ::: "rcx"); return 0; }
        int main(void) { pthread_t it; pthread_create(&it, 0, spin, 0); spin(0); pthread_join(it, 0); }"""
    assert massif(compile_c(source, "-pthread"))[-1].time == pytest.approx(40e6, rel=0.01)


def test_threads_add_up(compile_c, massif):
    source = """#include <pthread.h>
        #include <stdlib.h>
        pthread_barrier_t full;
        void *work(void *_) {
            void *blocks[10000];
            for (int each = 0; each < 10000; each++) free(malloc(8)), blocks[each] = malloc(100);
            pthread_barrier_wait(&full);
            for (int each = 0; each < 10000; each++) free(blocks[each]);
        }
        int main(void) {
            pthread_t threads[4];
            pthread_barrier_init(&full, 0, 4);
            for (int each = 0; each < 4; each++) pthread_create(&threads[each], 0, work, 0);
            for (int each = 0; each < 4; each++) pthread_join(threads[each], 0);
        }"""
    assert re.match(r" n1: 4000000 work", peak(massif(compile_c(source, "-pthread"))).tree[0])


def test_stacks(compile_c, massif):
    source = """int down(int left) { volatile char room[1000]; return left ? down(left - 1) + room[0] : 0; }
        int main(void) { down(2000); }"""
    found = massif("--stacks=yes", "--heap=no", compile_c(source))
    assert 2_000_000 < peak(found).stacks < 2_150_000
    assert found[-1].stacks < 30_000


def test_pages(compile_c, massif):
    source = """#define _GNU_SOURCE
        #include <sys/mman.h>
        int main(void) {
            char *pages = mmap(0, 300 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            munmap(pages + (100 << 20), 100 << 20);
            munmap(mremap(pages, 100 << 20, 400 << 20, MREMAP_MAYMOVE), 400 << 20);
        }"""
    found = massif("--pages-as-heap=yes", compile_c(source))
    assert (peak(found).heap >> 20, found[-1].heap >> 20) == pytest.approx((503, 103), abs=3)
    assert any(
        line.endswith(f": {100 << 20} main") or f": {100 << 20} main " in line for line in peak(found).tree
    )


def test_the_programs_own_operator_new_is_part_of_the_allocator(compile_cpp, massif):
    source = """#include <cstdlib>
        void *operator new(size_t size) { return malloc(size); }
        int main() { new char[1 << 20]; }"""
    assert peak(massif(compile_cpp(source, "-g"))).tree[0] == f" n0: {1 << 20} main"


def test_a_crash_and_a_child_each_leave_a_profile(compile_c, engine, tmp_path):
    program = compile_c("""#include <stdlib.h>
        int fork(void), wait(int *);
        int main(void) { malloc(100); if (!fork()) return !malloc(20); wait(0); *(volatile int *)0 = 1; }""")
    assert engine("--tool=massif", program).returncode == -11
    assert sorted(peak(snapshots(path)).heap for path in tmp_path.glob("massif.out.*")) == [100, 120]


def test_the_command_ends_with_a_chart_and_the_peaks_paths(compile_c, cli):
    shown = cli("massif", "--time-unit=B", compile_c(SIMPLE, "-g")).stderr
    assert re.search(r"5\.9 KiB ┤ +█", shown)
    assert "Peak: 5.9 KiB (6,004 bytes asked for, 52 bytes of overhead)" in shown
    assert re.search(r"33\.3% +2\.0 KiB  wrapper \(program\.c:2\)\n +by main \(program\.c:5\)", shown)
    assert "Nothing was allocated" in cli("massif", compile_c("int main(void) {}")).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--threshold=101", "give a percentage"),
        ("--max-snapshots=3", "from 10 to 1000"),
        ("--massif-out-file=%z", "bad file name"),
        ("--stacks=yes --pages-as-heap=yes", "leave out --stacks=yes"),
        ("--massif-out-file=missing/out", "name another file with --massif-out-file"),
    ],
)
def test_bad_options(cli, options, message):
    assert message in cli("massif", *options.split(), "true").stderr


def test_an_allocation_function_may_recurse(compile_c, massif):
    source = """#include <stdlib.h>
        void *retry(int times) { return times ? retry(times - 1) : malloc(500); }
        int main(void) { free(retry(50)); }"""
    assert peak(massif("--alloc-fn=retry", "--depth=1", compile_c(source, "-g"))).tree == [" n0: 500 main"]
