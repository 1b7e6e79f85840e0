"""What optimisers do to functions must not give a snippet wrong values, or lose calls in silence."""

import subprocess

import pytest

import underglass as ug

UNUSED = """
    static __attribute__((noinline)) int mix(int first, int unused, int last) {
        return first * last + rand();
    }
    int main(int count, char **words) {
        return !(mix(count + 10, count, count + 30) + mix(count, 5, count + 1));
    }
"""
BOTH = """
    __attribute__((noinline)) int scale(int n, int by) { while (rand() % by == 99) n /= by; return n / by; }
    int main(int count, char **words) {
        int sum = 0;
        for (int n = 0; n < 999 * count; n++) sum += scale(n, 7);
        return !(sum + scale(5, count));
    }
"""


def values(program, function, pick):
    seen = []

    @ug.snippet
    def note(call):
        ug.emit(seen.append, call.args[pick])

    with ug.launch([program]) as process:
        process.function(function).entry.insert(note)
        process.wait()
    return seen


@pytest.mark.filterwarnings("ignore:.*not called as its source says")  # from version 15, it says so
def test_a_parameter_after_one_that_clang_removed_is_not_misread(build):
    assert values(build(UNUSED, "-O0", compiler="clang"), "mix", "last") == [31, 2]
    program = build(UNUSED, compiler="clang")
    with pytest.raises(ug.SnippetError, match=r"parameter `(unused|last)`.*for entry of Function mix"):
        values(program, "mix", "last")
    assert values(program, "mix", 0) == [11, 1]


def test_a_function_is_found_as_the_copy_that_took_its_place(build):
    program = build(UNUSED, compiler="gcc")
    with pytest.warns(ug.UnderglassWarning, match=r"mix\.\w+\.0.* is not called as its source says"):
        assert values(program, "mix", 1) == [31, 2]


def test_calls_that_go_to_a_copy_are_not_lost_in_silence(build):
    binary = ug.Binary(build(BOTH, "-O3", compiler="gcc"))
    with pytest.warns(ug.UnderglassWarning, match=r"some calls of scale go to scale\.constprop\.0"):
        assert binary.function("scale").symbol == "scale"
    assert [each.symbol for each in binary.functions("scale.*")] == ["scale.constprop.0"]


def test_a_bool_is_only_ever_given_0_or_1(build):
    @ug.snippet
    def change(call):
        call.result = 256
        ug.target.flag = -1
        ug.target.bits.on = 2

    program = build("""
        _Bool flag;
        struct { _Bool on : 1; } bits;
        KEPT _Bool never(void) { return 0; }
        KEPT int widen(_Bool b) { return b; }
        int main(void) { int result = never(); return 100 * result + 10 * flag + bits.on; }""")
    with ug.launch([program]) as process:
        assert process.call("widen", 256) == 1
        process.function("never").exit.insert(change)
        assert process.wait() == ug.Exited(111)


@pytest.mark.parametrize("level", ["0", "2"])
def test_a_rust_parameter_of_no_size_takes_no_register(need, tmp_path, level):
    (tmp_path / "unit.rs").write_text("""
        #[inline(never)] fn after(_nothing: (), n: usize) -> usize { n * 3 }
        fn main() { println!("{}", after((), std::env::args().count() + 4)); }""")
    subprocess.run([need("rustc"), "-g", f"-Copt-level={level}", "unit.rs"], cwd=tmp_path, check=True)
    assert values(tmp_path / "unit", "unit::after", "n") == [5]
