"""Cachegrind's counts, beside known answers and Valgrind's."""

import re
import signal
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from underglass.analysis.caches import geometry

CACHES = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=1048576,16,64"]
HEADERS = f"-I{Path(__file__).parents[1]}"

MIXED = r"""
    #include <stdio.h>
    #include <stdlib.h>
    static int table[700][700];
    static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
    __attribute__((noinline)) long by_columns(void) {
        long sum = 0;
        for (int column = 0; column < 700; column++)
            for (int row = 0; row < 700; row++)
                sum += ((volatile int *)table[row])[column];
        return sum;
    }
    int main(void) {
        for (int row = 0; row < 700; row++)
            for (int column = 0; column < 700; column++)
                table[row][column] = rand();
        for (int row = 0; row < 20; row++)
            qsort(table[row], 100, sizeof(int), compare);
        printf("%ld\n", by_columns());
    }
"""


class Output:
    """A profile, summed by function and by line."""

    def __init__(self, path):
        self.functions, self.lines, self.totals = defaultdict(Counter), defaultdict(Counter), Counter()
        for line in Path(path).read_text().splitlines():
            if line.startswith("events:"):
                events = line.split()[1:]
            elif line.startswith("fl="):
                file = Path(line[3:]).name
            elif line.startswith("fn="):
                function = line[3:]
            elif line[0].isdigit():
                number, *counts = map(int, line.split())
                for sums in (self.functions[function], self.lines[file, number], self.totals):
                    sums.update(dict(zip(events, counts, strict=True)))


@pytest.fixture
def profile(engine, tmp_path):
    def run(*arguments, status=0):
        done = engine("-q", "--tool=cachegrind", "--cachegrind-out-file=out", *CACHES, *arguments)
        assert (done.returncode, done.stderr if status == 0 else "") == (status, "")
        return Output(tmp_path / "out")

    return run


@pytest.fixture
def last_line(compile_c, profile):
    """The costs of the last of some instructions, which find untouched memory at rbx."""

    def run(*instructions):
        lines = [".globl _start", "_start: lea area(%rip), %rbx", *instructions, "mov $60, %eax"]
        lines += ["xor %edi, %edi", "syscall", ".bss", ".balign 4096", "area: .zero 65536", ""]
        program = compile_c("\n".join(lines), "-g -nostdlib -static", suffix=".s")
        costs = profile("--cache-sim=yes", program).lines["program.s", 2 + len(instructions)]
        return {event: costs[event] for event in ("Ir", "Dr", "D1mr", "Dw", "D1mw") if costs[event]}

    return run


@pytest.mark.parametrize(
    "options",
    [[], ["--I1=16384,1,32", "--D1=49152,12,64", "--LL=262144,4,128"], ["--D1=4096,32,128", "--I1=512,8,64"]],
    ids=["usual", "odd shapes", "one set"],
)
def test_totals_are_within_one_percent_of_valgrinds(compile_c, profile, need, tmp_path, options):
    words = ["--cache-sim=yes", "--branch-sim=yes", *options, compile_c(MIXED, "-O1 -g -static")]
    peer = [need("valgrind"), "--tool=cachegrind", f"--cachegrind-out-file={tmp_path}/peer", *CACHES]
    subprocess.run([*peer, *words], check=True, capture_output=True)
    ours, theirs = profile(*words), Output(tmp_path / "peer")
    for event in ("Ir", "Dr", "Dw", "D1mr", "D1mw", "DLmr", "DLmw", "Bc"):
        assert ours.totals[event] == pytest.approx(theirs.totals[event], rel=0.01), event
    for event in ("Ir", "Dr", "I1mr"):
        assert ours.functions["by_columns"][event] == theirs.functions["by_columns"][event]


@pytest.mark.parametrize(
    ("instructions", "costs"),
    [
        (["addl $1, (%rbx)"], {"Ir": 1, "Dr": 1, "D1mr": 1}),
        (["mov 60(%rbx), %rax"], {"Ir": 1, "Dr": 1, "D1mr": 1}),
        (["mov (%rbx), %rax", "mov 60(%rbx), %rax"], {"Ir": 1, "Dr": 1, "D1mr": 1}),
        (["mov 60(%rbx), %rax", "mov 64(%rbx), %rax"], {"Ir": 1, "Dr": 1}),
        (["mov %rbx, %rdi", "mov $200, %ecx", "rep stosb"], {"Ir": 201, "Dw": 200, "D1mw": 4}),
        (["mov %rbx, %rdi", "xor %ecx, %ecx", "rep stosb"], {"Ir": 1}),
        (["mov (%rbx), %rax", "mov $512, %edx", "bt %rdx, (%rbx)"], {"Ir": 1, "Dr": 1, "D1mr": 1}),
        (["movups 56(%rbx), %xmm0"], {"Ir": 1, "Dr": 1, "D1mr": 1}),
        (["mov (%rbx), %rax", "movups 56(%rbx), %xmm0"], {"Ir": 1, "Dr": 1, "D1mr": 1}),
        (["prefetcht0 (%rbx)"], {"Ir": 1}),
    ],
    ids=[
        "change",
        "straddle",
        "half missing",
        "second line",
        "rep",
        "empty rep",
        "bit string",
        "vector",
        "half a vector",
        "hint",
    ],
)
def test_references_of_one_instruction(last_line, instructions, costs):
    assert last_line(*instructions) == costs


ONES, INDEXES = "vpcmpeqd %ymm1, %ymm1, %ymm1", ["mov $1000, %eax", "vmovd %eax, %xmm2"]


@pytest.mark.parametrize(
    ("feature", "instructions", "costs"),
    [
        ("avx2", [ONES, "vmaskmovps (%rbx), %ymm1, %ymm0"], {"Ir": 1, "Dr": 8, "D1mr": 1}),
        ("avx2", ["vmaskmovps (%rbx), %ymm1, %ymm0"], {"Ir": 1}),
        ("avx2", [ONES, *INDEXES, "vpgatherdd %ymm1, (%rbx,%ymm2,4), %ymm0"], {"Ir": 1, "Dr": 8, "D1mr": 2}),
        (
            "avx512bw",
            ["mov (%rbx), %rax", "mov $15, %eax", "kmovd %eax, %k1", "vmovdqu8 60(%rbx), %zmm0{%k1}"],
            {"Ir": 1, "Dr": 1},
        ),
    ],
    ids=["all lanes", "no lanes", "gather", "opmask"],
)
def test_only_active_lanes_count(last_line, feature, instructions, costs):
    if feature not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"needs {feature}")
    assert last_line(*instructions) == costs


@pytest.mark.parametrize(
    ("operation", "event", "missing"), [("push", "D1mw", {0, 3}), ("pop", "D1mr", {0, 5})]
)
@pytest.mark.parametrize("ways", [8, 4])
def test_a_miss_in_a_run_of_pushes_or_pops_is_on_its_own_line(
    compile_c, profile, operation, event, missing, ways
):
    lines = [".globl _start", ".balign 64; _start: lea area+4120(%rip), %rsp", *[f"{operation} %rax"] * 7]
    lines += ["mov $60, %eax", "xor %edi, %edi", "syscall", ".bss", ".balign 4096", "area: .zero 8192", ""]
    program = compile_c("\n".join(lines), "-g -nostdlib -static", suffix=".s")
    costs = profile("--cache-sim=yes", f"--D1=32768,{ways},64", program).lines
    assert [costs["program.s", 3 + step][event] for step in range(7)] == [
        step in missing for step in range(7)
    ]


@pytest.mark.parametrize("lines", [2, 8, 9])
def test_a_set_keeps_as_many_lines_as_it_has_ways(last_line, lines):
    visits = [f"mov {4096 * line}(%rbx), %rax" for line in range(lines)]
    assert last_line(*visits, *visits[:1], *visits, visits[0]).get("D1mr", 0) == (lines > 8)


def test_only_random_branches_are_mispredicted(compile_c, profile):
    program = compile_c("""
        volatile int sink;
        static unsigned long state = 1;
        static int coin(void) { return (state = state * 6364136223846793005 + 1) >> 63; }
        void heads(void) {}
        void tails(void) {}
        void (*sides[])(void) = {heads, tails};
        void steady(void) { for (int i = 0; i < 20000; i++) if (i % 2) sink++; }
        void erratic(void) { for (int i = 0; i < 20000; i++) if (coin()) sink++; }
        void indirect(void) { for (int i = 0; i < 20000; i++) sides[coin()](); }
        int main(void) { steady(); erratic(); indirect(); }""")
    costs = profile("--branch-sim=yes", program).functions
    assert costs["steady"]["Bc"] == costs["erratic"]["Bc"] == 40001
    assert costs["steady"]["Bcm"] < 100
    assert costs["erratic"]["Bcm"] == pytest.approx(10000, rel=0.1)
    assert (costs["indirect"]["Bi"], costs["indirect"]["Bim"]) == (20000, pytest.approx(10000, rel=0.1))


@pytest.mark.parametrize("at_start", ["no", "yes"])
def test_the_program_starts_and_stops_the_counting(compile_c, profile, at_start):
    source = """
        #include "client_request.h"
        #define WORK(name) void name(void) { for (volatile int i = 0; i < 1000; i++); }
        WORK(before) WORK(inside) WORK(after)
        int main(void) { before(); REQUEST(0x43470000, 0); inside(); REQUEST(0x43470001, 0); after(); }"""
    costs = profile("--cache-sim=yes", f"--instr-at-start={at_start}", compile_c(source, HEADERS)).functions
    assert costs["inside"]["Ir"] > 5000
    assert costs["before"]["Ir"] == costs["inside"]["Ir"] * (at_start == "yes")
    assert "after" not in costs


def test_threads_are_counted_exactly(compile_c, profile):
    source = """
        #include <pthread.h>
        #define WORK(name) void *name(void *_) { for (volatile int i = 0; i < 300000; i++); return 0; }
        WORK(alone) WORK(together)
        int main(void) {
            pthread_t threads[4];
            for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, together, 0);
            for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
            alone(0);
        }"""
    costs = profile("--cache-sim=yes", compile_c(source, "-pthread")).functions
    for event in ("Ir", "Dr", "Dw"):
        assert costs["together"][event] == 4 * costs["alone"][event] > 0


def test_a_forked_child_has_its_own_file(compile_c, engine, tmp_path):
    program = compile_c("""
        #include <unistd.h>
        #include <sys/wait.h>
        void in_child(void) {}
        void in_parent(void) {}
        int main(void) { if (fork()) { wait(0); in_parent(); } else in_child(); }""")
    assert engine("--tool=cachegrind", program).returncode == 0
    found = [
        {"in_child", "in_parent"} & Output(it).functions.keys() for it in tmp_path.glob("cachegrind.out.*")
    ]
    assert sorted(map(list, found)) == [["in_child"], ["in_parent"]]


def test_a_crash_leaves_a_profile(compile_c, profile):
    program = compile_c("void work(void) {} int main(void) { work(); return *(volatile int *)8; }")
    assert profile("--cache-sim=yes", program, status=-signal.SIGSEGV).functions["work"]["Ir"]


@pytest.mark.cold
def test_counts_repeat_with_a_cold_or_a_warm_cache(compile_c, profile):
    program = compile_c(MIXED, "-O2 -g")
    cold, warm = (profile("--cache-sim=yes", "--branch-sim=yes", program).lines for _ in range(2))
    assert cold["program.c", 10]["D1mr"]
    assert cold == warm


def test_cg_annotate_reads_the_file(compile_c, profile, need, tmp_path):
    totals = profile("--cache-sim=yes", compile_c(MIXED, "-O1 -g")).totals
    text = subprocess.check_output([need("cg_annotate"), tmp_path / "out"], text=True)
    assert re.search(rf"{totals['Ir']:,}.*PROGRAM TOTALS", text)
    assert "by_columns" in text


def test_the_command_ends_with_the_worst_lines(compile_c, cli):
    done = cli("cachegrind", *CACHES, compile_c(MIXED, "-O1 -g"))
    assert done.returncode == 0
    assert "D1  misses:" in done.stderr
    assert re.search(r"\d  by_columns\n", done.stderr)
    assert "program.c:10  sum += ((volatile int *)table[row])[column];" in done.stderr


@pytest.mark.parametrize(
    ("option", "remedy"),
    [
        ("--D1=32768", "as in 32768,8,64"),
        ("--D1=32768,8,48", "line size a power of two"),
        ("--LL=3145728,16,64", "number of sets"),
        ("--cachegrind-out-file=%z", "must start %p"),
    ],
)
def test_a_bad_option_is_refused_before_the_run(engine, option, remedy):
    done = engine("--tool=cachegrind", option, "echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert remedy in done.stderr


def test_a_file_that_cannot_be_written_is_named(engine):
    done = engine("-q", "--tool=cachegrind", "--cachegrind-out-file=missing/out", "true")
    assert "missing/out: No such file or directory; name another file" in done.stderr


def test_detected_sets_are_made_a_power_of_two(tmp_path):
    for name, row in {"index0": ("Data", 1, "48K", 12), "index3": ("Unified", 3, "30720K", 20)}.items():
        (tmp_path / name).mkdir()
        files = ("type", "level", "size", "ways_of_associativity", "coherency_line_size")
        for file, value in zip(files, (*row, 64), strict=True):
            (tmp_path / name / file).write_text(f"{value}\n")
    assert geometry.detect(str(tmp_path)) == (
        geometry.USUAL.instructions,
        (48 << 10, 12, 64),
        (30 << 20, 30, 64),
    )
