"""Control-flow graphs, against what the processor does when it steps through the original program."""

import subprocess
from collections import Counter
from itertools import pairwise

import pytest

import underglass as ug

STEPPED = r"""
    #include <csignal>
    #include <cstdio>
    #include <cstdlib>
    #include <ucontext.h>
    #define WORK extern "C" __attribute__((noinline))
    volatile int sink;
    extern "C" __attribute__((noinline, cold)) void rare(int n) { sink += n; }
    WORK int leaf(int n) { sink++; return n + sink; }
    WORK int dense(int n) {
        switch (n) {
        case 0: sink = 3; break;
        case 1: leaf(n); [[fallthrough]];
        case 2: sink += 7; break;
        case 3: return leaf(9);
        case 4: rare(n); sink ^= 1; break;
        case 6: sink *= 5; break;
        default: return -1;
        }
        return sink;
    }
    WORK int masked(unsigned n) {
        switch (n & 7) {
        case 0: return sink; case 1: return sink * 3; case 2: return sink - 9; case 3: return sink << 2;
        case 4: return ~sink; case 5: return sink / 3; case 6: return sink | 64; case 7: return sink % 7;
        }
        __builtin_unreachable();
    }
    WORK int threaded(const unsigned char *code) {
        static void *const labels[] = {&&stop, &&add, &&twice};
        int value = leaf(0);
        goto *labels[*code++];
        add: value += leaf(1); goto *labels[*code++];
        twice: value *= 2; goto *labels[*code++];
        stop: return value;
    }
    WORK int nested(int n) {
        for (int i = 0; i < n; i++)
            for (int j = 0; j < i; j++) {
                if (leaf(j) == -5) return 1;
                if (j == 3) rare(j);
                leaf(i);
            }
        return 0;
    }
    WORK void thrower(int n) { if (n == 1) throw n; sink++; }
    WORK int catcher(int n) {
        int caught = 0;
        for (int i = 0; i < n; i++)
            try { thrower(i); } catch (int) { caught++; }
        return caught;
    }
    WORK int through(int (*function)(int), int n) { return function(n + 1); }
    volatile int five = 5;
    int (*volatile pointer)(int) = leaf;
    const unsigned char *volatile program = (const unsigned char *)"\1\2\1";
    WORK int work() {
        int sum = threaded(program) + nested(five + 1) + catcher(five) + through(pointer, five);
        for (int i = 0; i < five + 4; i++) sum += dense(i) + masked(i);
        return sum;
    }

    extern "C" char __ehdr_start[], etext[];
    static long steps[1 << 16], count;
    static void step(int, siginfo_t *, void *context) {
        char *pc = (char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
        if (pc > __ehdr_start && pc < etext) steps[count++] = pc - __ehdr_start;
    }
    int main(int argc, char **) {
        struct sigaction action = {};
        action.sa_sigaction = step; action.sa_flags = SA_SIGINFO;
        sigaction(SIGTRAP, &action, 0);
        if (argc > 1) asm volatile("pushf; orl $256, (%%rsp); popf" ::: "memory");
        int sum = work();
        asm volatile("pushf; andl $~256, (%%rsp); popf" ::: "memory");
        printf("%d\n", sum);
        for (long i = 0; i < count; i++) printf("%ld\n", steps[i]);
    }
"""
NAMES = ["rare", "leaf", "dense", "masked", "threaded", "nested", "thrower", "catcher", "through", "work"]
BUILDS = [
    ("g++", "-O0"),
    ("g++", "-O2"),
    ("g++", "-O2 -fno-pie -no-pie -fcf-protection"),
    ("g++", "-Os"),
    ("clang++", "-O0"),
    ("clang++", "-O2"),
    ("clang++", "-O2 -fno-pie -no-pie"),
]


@pytest.fixture(params=BUILDS, ids=" ".join)
def stepped(request, compile_cpp):
    """The binary, its functions, its output, and the addresses that it runs in order."""
    program = compile_cpp(STEPPED, f"{request.param[1]} -Wl,-z,now", compiler=request.param[0])
    binary = ug.Binary(program)
    output, *offsets = subprocess.run([program, "step"], capture_output=True, text=True).stdout.split()
    steps = [binary.modules[0].start + int(offset) for offset in offsets]
    return binary, [binary.function(name) for name in NAMES], f"{output}\n", steps


def test_every_step_within_a_function_follows_an_edge(stepped):
    _, functions, _, steps = stepped
    for function in functions:
        allowed = set()
        for block in function.blocks:
            addresses = [each.address for each in block.instructions]
            allowed |= {*pairwise(addresses), *((addresses[-1], it.address) for it in block.successors)}
            assert all(block in each.predecessors for each in block.successors)
        own = {each.address for each in function.instructions}
        taken = {pair for pair in pairwise(filter(own.__contains__, steps)) if pair[1] != function.address}
        assert taken and {pair for pair in taken - allowed if function.name != "catcher"} == set()


def test_counts_at_blocks_calls_and_exits_are_those_of_the_processor(stepped, count_at):
    binary, functions, output, steps = stepped
    runs, expected, points = Counter(steps), [], []
    for function in functions:
        thrown = function.name == "thrower"
        rows = [(function.entry, runs[function.address]), (function.exit, runs[function.address] - thrown)]
        rows += [(block.entry, runs[block.address]) for block in function.blocks]
        for call in function.calls:
            throws = {"thrower": 1, "__cxa_throw": 1}.get(call.callee, 0)
            rows += [(call.before, runs[call.address]), (call.after, runs[call.address] - throws)]
        points += [point for point, _ in rows]
        expected += [count for _, count in rows]
    found_output, counts = count_at(binary, points)
    assert found_output == output
    assert list(zip(map(repr, points), counts, strict=True)) == list(
        zip(map(repr, points), expected, strict=True)
    )


def test_loop_points_count_the_edges_that_the_processor_took(stepped, count_at):
    binary, functions, _, steps = stepped
    points, expected = [], []
    for function in (each for each in functions if each.name in ("nested", "catcher", "work")):
        own = {each.address for each in function.instructions}
        for loop in function.loops:
            inside = {each.address for block in loop.blocks for each in block.instructions}
            moves = Counter(pairwise(address in inside for address in steps if address in own))
            points += [loop.entry, loop.exit]
            expected += [moves[False, True], moves[True, False]]
    assert len(points) >= 8
    assert count_at(binary, points)[1] == expected


def test_jump_tables_give_exactly_their_cases(stepped):
    binary, _, _, steps = stepped
    for name in ("dense", "masked", "threaded"):
        jumps = [block for block in binary.function(name).blocks if len(block.successors) > 2]
        ends = {block.instructions[-1].address for block in jumps}
        cases = {each.address for block in jumps for each in block.successors}
        assert cases == {following for address, following in pairwise(steps) if address in ends} != set()


def test_a_stripped_file_has_the_same_functions_and_blocks(compile_cpp, need, tmp_path):
    program, stripped = compile_cpp(STEPPED, "-O2", compiler="g++"), tmp_path / "stripped"
    subprocess.run([need("strip"), program, "-o", stripped], check=True)
    named, unnamed = ug.Binary(program), ug.Binary(stripped)
    assert named.function("catcher.cold").address in [it.address for it in named.function("catcher").blocks]
    for function in map(named.function, NAMES):
        twin = unnamed.function(f"sub_{function.address:x}")
        assert [(it.address, it.size) for it in twin.blocks] == [
            (it.address, it.size) for it in function.blocks
        ]
    assert {it.address for it in unnamed.functions()} <= {it.address for it in named.functions()}


def test_loops_nest_and_count_their_iterations(compile_cpp, count_at):
    binary = ug.Binary(compile_cpp(STEPPED, "-O0"))
    outer, inner = binary.function("nested").loops
    assert (outer.depth, inner.depth) == (1, 2) and set(inner.blocks) < set(outer.blocks)
    # Unoptimised, a loop is entered at its test, which runs once more than its body.
    assert count_at(binary, [outer.iteration, inner.entry, inner.iteration])[1] == [7, 6, 15 + 6]
