"""Call graphs unfolded into stacks, as the folded format shows them."""

import random
from collections import Counter

import pytest
from report_samples import CALLGRIND, cachegrind, call_graph, massif, trace


@pytest.fixture
def folded(report, put):
    def run(text, *options):
        lines = report(put("profile", text), "--format", "folded", *options).splitlines()
        return {stack: int(count) for stack, _, count in (line.rpartition(" ") for line in lines)}

    return run


def test_each_kind_of_profile_folds(folded):
    assert folded(CALLGRIND) == {"main": 100, "main;parse": 600, "main;write": 300}
    assert folded(CALLGRIND, "--event", "Dr") == {"main": 10, "main;parse": 20}
    assert folded(cachegrind()) == {"main": 100, "parse": 600}
    assert folded(massif())["main (demo.c:4);grow (demo.c:8)"] == 1000
    assert folded(trace())["(program);fread;read@SYS"] == 125_000_000


def test_a_shared_callee_is_divided_by_what_each_caller_paid(folded):
    own = {"main": 0, "a": 0, "b": 0, "c": 40, "d": 60}
    calls = {("main", "a"): 75, ("main", "b"): 25, ("a", "c"): 75, ("b", "c"): 25, ("c", "d"): 60}
    stacks = folded(call_graph(own, calls))
    assert stacks == {"main;a;c": 30, "main;a;c;d": 45, "main;b;c": 10, "main;b;c;d": 15}


def test_a_deep_mutual_recursion_folds_into_one_turn(folded):
    own = {"main": 1, "even": 1000, "odd": 3000, "log": 500}
    calls = {
        ("main", "even"): 4500,
        ("even", "odd"): 9**7,
        ("odd", "even"): 9**7 - 3000,
        ("even", "log"): 500,
    }
    stacks = folded(call_graph(own, calls))
    assert stacks == {"main": 1, "main;even": 1000, "main;even;odd": 3000, "main;even;log": 500}


@pytest.mark.parametrize("recursion_costs", [True, False])
@pytest.mark.parametrize("seed", range(2))
def test_every_function_keeps_its_own_cost_in_a_tangle_of_cycles(folded, seed, recursion_costs):
    choices, own, calls = random.Random(seed), Counter(), Counter()

    def run(name, stack):
        own[name] += (cost := choices.randrange(1000, 2000))
        for callee in choices.choices("abcde", k=2 * (len(stack) < 8)):
            inner = run(callee, [*stack, callee])
            calls[name, callee] += inner * (recursion_costs or callee not in stack)
            cost += inner
        return cost

    run("main", [])
    found = Counter()
    for stack, count in folded(call_graph(own, calls)).items():
        assert stack.startswith("main")
        found[stack.split(";")[-1]] += count
    assert found.total() == own.total()
    assert {name: found[name] for name in own} == pytest.approx(own, rel=0.001, abs=2)


def test_a_very_long_chain_and_a_cycle_with_no_way_in_keep_the_total(folded):
    chain = {(f"f{n}", f"f{n + 1}"): 4999 - n for n in range(4999)}
    assert sum(folded(call_graph({f"f{n}": 1 for n in range(5000)}, chain)).values()) == 5000
    assert sum(folded(call_graph({"a": 0, "b": 0, "c": 2}, {("a", "b"): 5, ("b", "a"): 5})).values()) == 2


def test_code_entered_by_a_jump_counts_for_the_function_that_was_called(folded):
    own, calls = {"main": 100, "mempcpy": 10, "memcpy": 50}, {("main", "mempcpy"): 40, ("main", "memcpy"): 20}
    assert folded(call_graph(own, calls)) == {"main": 100, "main;mempcpy": 40, "main;memcpy": 20}


def test_a_name_cannot_break_a_stack(folded):
    assert folded(call_graph({"<[u8; 4]>::f\x1b": 5}, {})) == {"<[u8: 4]>::f\\x1b": 5}
