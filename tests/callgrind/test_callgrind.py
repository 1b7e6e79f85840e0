"""Callgrind's graphs, beside known answers and Valgrind's."""

import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

HEADERS = f"-I{Path(__file__).parents[1]}"
PRELUDE = """
    #include "client_request.h"
    #define APART __attribute__((noinline, noipa))
    #define SPIN(times) for (volatile int i = 0; i < (times); i++)
    #define WORK(name) APART void name(void) { SPIN(1000); }
    enum { DUMP = 0x43540000, ZERO, TOGGLE, DUMP_AT, START, STOP };
"""
SORTING = r"""
    #include <stdio.h>
    #include <stdlib.h>
    APART int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }
    APART int fib(int n) { volatile int sum = n < 2 ? n : fib(n - 1) + fib(n - 2); return sum; }
    APART void sort(void) {
        int numbers[200];
        for (int i = 0; i < 200; i++) numbers[i] = rand();
        qsort(numbers, 200, sizeof(int), compare);
    }
    int main(void) { SPIN(30) sort(); printf("%d\n", fib(24)); }
"""
# With a simulation, helpers do what probes otherwise do in line.
either_way = pytest.mark.parametrize("simulation", ["--cache-sim=no", "--cache-sim=yes"])


class Graph:
    """A profile's first event, by the names of functions. Valgrind's levels of recursion are merged."""

    def __init__(self, path):
        self.own, self.calls, self.costs = Counter(), Counter(), Counter()
        self.text = Path(path).read_text()
        self.header = dict(re.findall(r"^(\w+): +(.*)", self.text, re.MULTILINE))
        width, names, count = len(self.header["positions"].split()), {}, None
        for line in self.text.splitlines():
            if found := re.fullmatch(r"(c?fn)=(\(\d+\))? ?(.*)", line):
                name = names.setdefault(found[2] or found[3], re.sub(r"'\d+$|@.*", "", found[3]))
                names[found[1]] = name
            elif line.startswith("calls="):
                count = int(line[6:].split()[0])
            elif re.match(r"[\d+*-]", line):
                cost = int([*line.split(), 0][width])
                if count is None:
                    self.own[names["fn"]] += cost
                else:
                    self.calls[names["fn"], names["cfn"]] += count
                    self.costs[names["fn"], names["cfn"]] += cost
                count = None
        self.total = int(self.header["totals"].split()[0])

    def under(self, function):
        return sum(cost for (_, callee), cost in self.costs.items() if callee == function)

    def balances(self, *functions):
        """Whether each costs its callers just what it and its callees cost."""
        spent = Counter(self.own)
        for (caller, _), cost in self.costs.items():
            spent[caller] += cost
        return all(self.under(each) == spent[each] > 0 for each in functions)


@pytest.fixture
def build(compile_c):
    return lambda source, flags="-O1", **more: compile_c(PRELUDE + source, f"{flags} {HEADERS}", **more)


@pytest.fixture
def profile(engine, tmp_path):
    def run(*arguments, status=0, name="out"):
        done = engine("-q", "--tool=callgrind", "--callgrind-out-file=out", *arguments)
        assert (done.returncode, done.stderr if status == 0 else "") == (status, "")
        graph = Graph(tmp_path / name)
        assert graph.total == sum(graph.own.values())
        return graph

    return run


@either_way
@pytest.mark.parametrize("linking", ["-static", "-pie", "-no-pie -fno-pie -Wl,-z,now"])
def test_counts_agree_with_valgrinds(build, profile, need, tmp_path, linking, simulation):
    program = build(SORTING, f"-O1 -g {linking}")
    peer = [need("valgrind"), "--tool=callgrind", f"--callgrind-out-file={tmp_path}/peer", program]
    subprocess.run(peer, check=True, capture_output=True)
    ours, theirs = profile(simulation, program), Graph(tmp_path / "peer")
    assert ours.total == pytest.approx(theirs.total, rel=0.01)
    for arc in (("main", "sort"), ("sort", "rand"), ("sort", "qsort"), ("main", "fib"), ("fib", "fib")):
        assert ours.calls[arc] == theirs.calls[arc] > 0
    for function in ("fib", "compare", "sort"):
        assert ours.own[function] == pytest.approx(theirs.own[function], rel=0.001)
    assert ours.costs["main", "sort"] == pytest.approx(theirs.costs["main", "sort"], rel=0.01)
    assert ours.balances("main", "sort", "compare", "rand")


@either_way
def test_recursion_is_counted_once(build, profile, simulation):
    source = """
        void odd(int);
        APART void even(int n) { SPIN(10); if (n) odd(n - 1); SPIN(1); }
        APART void odd(int n) { SPIN(10); if (n) even(n - 1); SPIN(1); }
        int main(void) { even(50000); }"""
    graph = profile(simulation, build(source))
    assert (graph.calls["even", "odd"], graph.calls["odd", "even"]) == (25000, 25000)
    assert graph.under("even") == graph.own["even"] + graph.own["odd"]
    assert graph.own["odd"] < graph.under("odd") < graph.under("even")


@either_way
def test_tail_calls_are_calls(build, profile, simulation):
    source = r"""
        WORK(last) WORK(afterwards)
        void (*volatile pointer)(void) = last;
        APART void direct(void) { last(); }
        APART void indirect(void) { pointer(); }
        void conditional(int);
        __asm__(".text; .type conditional, @function; conditional: test %edi, %edi; jnz last; ret");
        void pong(long);
        APART void ping(long n) { if (n) pong(n - 1); }
        APART void pong(long n) { ping(n); }
        int main(void) {
            SPIN(3) direct(), indirect(), conditional(i);
            ping(1000000);
            afterwards();
        }"""
    graph = profile(simulation, build(source, "-O2"))
    assert [graph.calls[caller, "last"] for caller in ("direct", "indirect", "conditional")] == [3, 3, 2]
    assert graph.calls["ping", "pong"] == 1000000
    assert graph.balances("main", "direct", "indirect", "conditional", "last", "afterwards")


@either_way
def test_longjmp_ends_the_calls_that_it_leaves(build, profile, simulation):
    source = """
        #include <setjmp.h>
        jmp_buf back;
        WORK(afterwards)
        APART void inner(void) { longjmp(back, 1); }
        APART void outer(void) { inner(); SPIN(1); }
        int main(void) { SPIN(5) if (!setjmp(back)) outer(); else afterwards(); }"""
    graph = profile(simulation, build(source, "-O1 -Wl,-z,now"))
    assert graph.calls["main", "afterwards"] == graph.calls["outer", "inner"] == 5
    assert graph.under("outer") < graph.under("afterwards") / 10
    assert graph.balances("main", "outer", "inner")


def test_an_exception_ends_the_calls_that_it_leaves(build, profile):
    source = """
        APART void afterwards() { SPIN(200000); }
        APART void inner() { throw 1; }
        APART void outer() { inner(); SPIN(1); }
        int main() { SPIN(5) try { outer(); } catch (int) { afterwards(); } }"""
    graph = profile(build(source, "-O2", compiler="c++", suffix=".cpp"))
    assert graph.calls["main", "afterwards()"] == graph.calls["outer()", "inner()"] == 5
    assert graph.under("outer()") < graph.under("afterwards()") / 5
    assert graph.calls["main", "main"] == 0


@pytest.mark.parametrize("flags", ["0", "SA_ONSTACK"])
@pytest.mark.parametrize("ending", ["", "siglongjmp(back, 1);"])
def test_a_handler_costs_the_interrupted_code_nothing(build, profile, flags, ending):
    source = f"""
        #include <setjmp.h>
        #include <signal.h>
        sigjmp_buf back;
        APART void work(void) {{ SPIN(10000); }}
        APART void handler(int _) {{ work(); {ending} }}
        APART void interrupted(void) {{ raise(SIGUSR1); SPIN(1); }}
        APART void outer(void) {{ SPIN(3) if (!sigsetjmp(back, 1)) interrupted(); work(); SPIN(1); }}
        int main(void) {{
            char stack[65536];
            sigaltstack(&(stack_t){{.ss_sp = stack, .ss_size = sizeof stack}}, 0);
            sigaction(SIGUSR1, &(struct sigaction){{.sa_handler = handler, .sa_flags = {flags}}}, 0);
            outer();
        }}"""
    graph = profile(build(source, "-O1 -Wl,-z,now"))
    assert graph.costs["handler", "work"] == 3 * graph.costs["outer", "work"]
    assert graph.under("interrupted") < 1000
    assert graph.balances("main", "outer", "interrupted", "work")


THREADS = """
    #include <pthread.h>
    WORK(work)
    APART void *worker(void *times) { SPIN((long)times) work(); return 0; }
    int main(void) {
        pthread_t threads[4];
        for (long i = 0; i < 3; i++) pthread_create(&threads[i], 0, worker, (void *)(100 * (i + 1)));
        for (long i = 0; i < 3; i++) pthread_join(threads[i], 0);
        pthread_create(&threads[3], 0, worker, (void *)400);
        pthread_join(threads[3], 0);
    }"""


def test_threads_add_up(build, profile):
    graph = profile(build(THREADS, "-O1 -pthread"))
    assert graph.calls["worker", "work"] == 1000
    assert graph.balances("worker", "work")


def test_threads_can_have_a_file_each(build, profile, tmp_path):
    first = profile("--separate-threads=yes", build(THREADS, "-O1 -pthread"), name="out-01")
    others = [Graph(tmp_path / f"out-{number:02}") for number in range(2, 6)]
    assert "work" not in first.own
    assert [each.header["thread"] for each in others] == ["2", "3", "4", "5"]
    assert [each.calls["worker", "work"] for each in others] == [100, 200, 300, 400]
    assert all(each.balances("worker", "work") for each in others)


STAGES = """
    WORK(before) WORK(inside) WORK(after)
    APART void bench_one(int depth) { inside(); if (depth) bench_one(depth - 1); SPIN(1); }
    int main(void) { before(); %s; bench_one(1); %s; after(); }"""


@either_way
@pytest.mark.parametrize(
    ("options", "requests", "counted"),
    [
        (["--toggle-collect=bench_*"], ("", ""), "inside"),
        (["--toggle-collect=bench_*", "--collect-atstart=yes"], ("", ""), "before after"),
        (["--collect-atstart=no"], ("REQUEST(TOGGLE, 0)", "REQUEST(TOGGLE, 0)"), "inside"),
        (["--instr-atstart=no"], ("REQUEST(START, 0)", "REQUEST(STOP, 0)"), "inside"),
        ([], ("REQUEST(STOP, 0)", "REQUEST(START, 0)"), "before after"),
        ([], ("REQUEST(ZERO, 0)", ""), "inside after"),
        (["--zero-before=bench_one"], ("", ""), "inside after"),
    ],
)
def test_only_the_chosen_part_is_counted(build, profile, options, requests, counted, simulation):
    graph = profile(simulation, *options, build(STAGES % requests))
    assert {"before", "inside", "after"} & graph.own.keys() == set(counted.split())
    assert graph.balances(*counted.split())
    assert graph.calls["bench_one", "inside"] == 2 * ("inside" in counted)


@pytest.mark.parametrize(
    ("options", "requests", "trigger"),
    [
        ([], ("REQUEST(DUMP, 0)", 'REQUEST(DUMP_AT, "stage two")'), "Client Request: stage two"),
        (["--dump-before=bench_one", "--dump-after=bench_one"], ("", ""), "--dump-after=bench_one"),
    ],
)
def test_dumps_divide_the_run(build, profile, tmp_path, options, requests, trigger):
    last = profile(*options, build(STAGES % requests))
    parts = [Graph(tmp_path / "out.1"), Graph(tmp_path / "out.2"), last]
    assert [{"before", "inside", "after"} & it.own.keys() for it in parts] == [
        {"before"},
        {"inside"},
        {"after"},
    ]
    assert [each.header["part"] for each in parts] == ["1", "2", "3"]
    assert all(each.balances("main") for each in parts)
    assert f"desc: Trigger: {trigger}\n" in parts[1].text


@pytest.mark.parametrize("options", [[], ["--cache-sim=yes", "--branch-sim=yes", "--dump-instr=yes"]])
@pytest.mark.cold
def test_profiles_repeat_with_a_cold_or_a_warm_cache(build, profile, options):
    source = SORTING.replace("SPIN(30) sort();", "SPIN((unsigned long)malloc(1 << 20) / 4096 % 61) sort();")
    program = build(source, "-O2 -g")
    cold, warm = (re.sub("pid: .*", "", profile(*options, program).text) for _ in range(2))
    assert cold == warm


def test_instructions_can_be_told_apart(build, profile):
    program = build("WORK(work) int main(void) { work(); }", "-O1 -g")
    graph = profile("--dump-instr=yes", "--compress-strings=no", program)
    [address] = re.findall(r"0*(\w+) T work", subprocess.check_output(["nm", program], text=True))
    assert graph.header["positions"] == "instr line"
    assert f"\nfn=work\n0x{address} 7 1\n" in graph.text


def test_a_stripped_program_has_its_functions_by_address(build, profile, need):
    program = build("WORK(work) int main(void) { SPIN(7) work(); }")
    [address] = re.findall(r"(\w+) T work", subprocess.check_output([need("nm"), program], text=True))
    subprocess.run([need("strip"), program], check=True)
    graph = profile(program)
    assert [count for (_, callee), count in graph.calls.items() if callee == f"0x{address}"] == [7]
    assert graph.balances(f"0x{address}")


def test_an_unloaded_library_and_generated_code_keep_their_calls(build, profile):
    build("WORK(plugin)", name="libplugin.so")
    source = r"""
        #include <dlfcn.h>
        #include <string.h>
        #include <sys/mman.h>
        int main(void) {
            void *library = dlopen("libplugin.so", RTLD_NOW), *plugin = dlsym(library, "plugin");
            void (*code)(void *) = mmap((void *)0x10000000, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            memcpy(code, "\x50\xff\xd7\x58\xc3", 5); /* push %rax; call *%rdi; pop %rax; ret */
            SPIN(4) code(plugin);
            dlclose(library);
        }"""
    graph, generated = profile(build(source)), f"{0x10000000:#018x}"
    assert graph.calls["main", generated] == graph.calls[generated, "plugin"] == 4
    assert graph.balances(generated, "plugin")


def test_a_crash_leaves_the_open_calls_with_their_costs(build, profile):
    program = build(
        "WORK(work) APART void doomed(void) { work(); *(volatile int *)8 = 0; } int main() { doomed(); }"
    )
    assert profile(program, status=-signal.SIGSEGV).balances("main", "doomed", "work")


def test_a_forked_child_has_its_own_file(build, engine, tmp_path):
    source = """
        #include <sys/wait.h>
        #include <unistd.h>
        WORK(in_child) WORK(in_parent)
        int main(void) { if (fork()) { wait(0); in_parent(); } else in_child(); }"""
    assert engine("--tool=callgrind", build(source)).returncode == 0
    graphs = list(map(Graph, tmp_path.glob("callgrind.out.*")))
    assert sorted((it.calls["main", "in_child"], it.calls["main", "in_parent"]) for it in graphs) == [
        (0, 1),
        (1, 0),
    ]


def test_callgrind_annotate_reads_the_file(build, profile, need, tmp_path):
    graph = profile("--cache-sim=yes", build(SORTING, "-O1 -g"))
    command = [need("callgrind_annotate"), "--inclusive=yes", "--auto=no", tmp_path / "out"]
    done = subprocess.run(command, text=True, capture_output=True, check=True)
    assert done.stderr == ""
    assert re.search(rf"^{graph.total:,} .*PROGRAM TOTALS", done.stdout, re.MULTILINE)
    for function in ("main", "fib"):
        assert re.search(rf"^ *{graph.under(function):,} .*program.c:{function} ", done.stdout, re.MULTILINE)


def test_callgrind_annotate_lists_a_function_once_from_beside_its_source(build, profile, need, tmp_path):
    program = build(SORTING, "-O1 -g")
    source = re.search(r"/\S*program\.c", profile(program).text)[0]
    command = [need("callgrind_annotate"), "--inclusive=yes", "--auto=no", tmp_path / "out"]
    text = subprocess.check_output(command, text=True, cwd=Path(source).parent)
    assert text.count("program.c:fib") == 1


@either_way
@pytest.mark.parametrize("leaving", ["", "siglongjmp(back, 1);"])
def test_a_handler_is_no_part_of_the_function_that_toggles(build, profile, simulation, leaving):
    source = f"""#include <setjmp.h>
        #include <signal.h>
        sigjmp_buf back;
        WORK(in_handler) WORK(later) WORK(outside)
        void handle(int number) {{ in_handler(); {leaving} }}
        APART void measured(void) {{ if (!sigsetjmp(back, 1)) raise(SIGUSR1); later(); }}
        int main(void) {{ signal(SIGUSR1, handle); measured(); outside(); }}"""
    graph = profile(simulation, "--toggle-collect=measured", build(source))
    assert graph.own["later"] > 1000 and graph.own["in_handler"] == graph.own["outside"] == 0
    assert graph.total == graph.under("measured")


def test_the_summary_has_valgrinds_shape(engine):
    text = engine("--tool=callgrind", "--cache-sim=yes", "true").stderr
    assert "Events    : Ir Dr Dw I1mr D1mr D1mw ILmr DLmr DLmw\n" in text
    collected = int(re.search(r"Collected : (\d+)( \d+){8}\n", text)[1])
    assert re.search(rf"I   refs: +{collected:,}\n", text)


def test_the_command_ends_with_the_costliest_calls(build, cli):
    done = cli("callgrind", build(SORTING, "-O1 -g -static"))
    assert done.returncode == 0
    assert re.search(r"% +[\d,]+ +150,049  fib\n", done.stderr)
    assert re.search(r"program.c:\d+  APART int fib", done.stderr)


def test_what_is_not_supported_is_refused_by_name(engine):
    done = engine("--tool=callgrind", "--collect-jumps=yes", "echo", "ran")
    assert (done.returncode, done.stdout) == (1, "")
    assert "--collect-jumps=yes is not supported" in done.stderr
