"""Names, points and patches, which processes share with files."""

import pytest

import underglass as ug

TAILS = r"""
    #include <setjmp.h>
    #include <stdio.h>
    #include <stdlib.h>
    #define WORK __attribute__((noipa))
    jmp_buf back;
    WORK int last(int n) { if (n < 0) longjmp(back, 1); return n * 2; }
    WORK int middle(int n) { return last(n + 1); }
    WORK int first(int n) { return n == 0 ? 7 : middle(n + 10); }
    WORK int odd(int n);
    WORK int even(int n) { return n == 0 ? 1 : odd(n - 1); }
    WORK int odd(int n) { return n == 0 ? 0 : even(n - 1); }
    WORK long parse(const char *text) { return strtol(text, 0, 10); }
    WORK int through(int (*function)(int)) { return function(4); }
    int main(void) {
        int a = first(0), b = first(1), c = last(50);
        if (!setjmp(back)) first(-100);
        int d = last(3), e = even(6);
        long f = parse("12");
        printf("%d %d %d %d %d %ld %d\n", a, b, c, d, e, f, through(last));
    }
"""
PLAIN = r"""
    #include <stdio.h>
    struct point { int x, y; };
    struct point origin = {3, 4};
    __attribute__((noinline)) int twice(int value) { return 2 * value; }
    int main(void) {
        int sum = 0;
        for (int i = 0; i < 5; i++)
            sum += i % 2 ? twice(i) : 1;
        printf("%d\n", sum);
        return 0;
    }
"""


@pytest.fixture
def plain(compile_c):
    return ug.Binary(compile_c(PLAIN, "-g -O0"))


@pytest.fixture
def tails(compile_c):
    """Its functions are exported, so their callers are not all known."""
    return ug.Binary(compile_c(TAILS, "-g -O2 -rdynamic", compiler="gcc"))


@ug.snippet
def add_thousand(call):
    call.result += 1000


def appending(digit, trail):
    @ug.snippet
    def append():
        if trail.value < 10**9:
            trail.value = 10 * trail.value + digit

    return append


def test_an_exit_that_changes_the_result_waits_for_the_function_jumped_to(tails, run_rewritten):
    tails.function("first").exit.insert(add_thousand)
    assert run_rewritten(tails)[0] == "1007 1024 100 6 1 12 8\n"


def test_functions_that_jump_to_each_other_exit_once_for_each_entry(tails, run_rewritten):
    tails.function("even").exit.insert(add_thousand)
    assert run_rewritten(tails)[0] == "7 24 100 6 4001 12 8\n"


def test_the_callee_of_a_tail_jump_exits_first(tails, run_rewritten):
    @ug.snippet
    def negate(call):
        call.result = -call.result

    tails.function("middle").exit.insert(add_thousand)
    tails.function("last").exit.insert(negate)
    assert run_rewritten(tails)[0] == "7 976 -100 -6 1 12 -8\n"


@pytest.mark.parametrize(("name", "callee"), [("parse", "strtol"), ("through", "other code")])
def test_a_result_that_cannot_be_seen_is_refused_but_the_exit_is_counted(tails, count_at, name, callee):
    with pytest.raises(ug.UnderglassError, match=f"{name} at .* jump to {callee}.*`after`"):
        tails.function(name).exit.insert(add_thousand)
    assert count_at(tails, [tails.function(name).exit]) == ("7 24 100 6 1 12 8\n", [1])


@pytest.mark.parametrize("flags", ["-O2", "-O2 -g -fno-plt", "-Os -fno-pie -no-pie"])
def test_an_exit_by_a_jump_to_a_library_is_seen_where_the_callers_go_on(compile_c, run_rewritten, flags):
    source = r"""
        #include <stdio.h>
        #include <stdlib.h>
        #define WORK __attribute__((noipa))
        WORK long parse_number(const char *text) { return *text ? strtol(text, 0, 10) : 5; }
        WORK long parse_field(const char *text) { return *text == '#' ? labs(7) : parse_number(text + 1); }
        WORK long either(const char *text) { return *text == '!' ? strtol("9", 0, 10) : parse_number(text); }
        WORK long kept(const char *text) { return strtol(text, 0, 10); }
        long (*volatile pointer)(const char *) = kept;
        int main(void) {
            printf("%ld %ld %ld ", parse_number("12"), parse_number(""), parse_field(" 3"));
            printf("%ld %ld %ld %ld\n", parse_field("#"), either("!"), either("4"), pointer("6"));
        }"""
    binary = ug.Binary(compile_c(source, flags, compiler="gcc"))
    for function in binary.functions("parse_*"):
        function.exit.insert(add_thousand)
    with pytest.raises(ug.UnderglassError, match=r"kept at .* jump to strtol"):
        binary.function("kept").exit.insert(add_thousand)
    assert run_rewritten(binary)[0] == "1012 1005 2003 1007 9 1004 6\n"


def test_an_exit_that_reads_the_program_waits_or_says_that_it_cannot(tails, run_rewritten):
    seen = ug.Variable()

    @ug.snippet
    def look(call):
        seen.value = call.registers.rax & 0xFFFF

    with pytest.warns(ug.UnderglassWarning, match="look runs early.* jump to strtol"):
        tails.function("parse").exit.insert(look).remove()
    tails.function("middle").exit.insert(look)
    assert run_rewritten(tails)[1]["seen"].value == 24


def test_call_sites_have_the_callees_arguments_and_result(plain, run_rewritten):
    @ug.snippet
    def shift(call):
        call.args.value += ug.target.origin.y

    assert [call.callee for call in plain.function("main").calls] == ["twice", "printf"]
    call = plain.function("main").calls[0]
    call.before.insert(shift)
    call.after.insert(add_thousand)
    assert run_rewritten(plain)[0] == f"{3 + 2 * 5 + 2 * 7 + 2000}\n"


def test_a_line_is_counted_each_time_another_leads_to_it(plain, count_at):
    assert count_at(plain, [plain.line("program.c", line) for line in (7, 8, 9, 10)])[1] == [1, 6, 5, 1]
    with pytest.raises(ug.UnderglassError, match=r"program\.c:3 has no code"):
        plain.line("program.c", 3)


def test_an_instruction_is_found_by_its_address(plain, count_at):
    first, second, *_, last = plain.function("twice").instructions
    assert (str(last), plain.instruction(second.address).size) == ("ret", second.size)
    assert count_at(plain, [first.after, plain.instruction(last.address).before])[1] == [2, 2]
    with pytest.raises(ug.UnderglassError, match="no instruction starts there"):
        plain.instruction(second.address + 1)
    with pytest.raises(ug.UnderglassError, match="does not lead to the next"):
        last.after.insert(appending(1, ug.Variable()))


def test_snippets_run_in_a_stated_order_and_leave_alone(plain, run_rewritten):
    trail, main = ug.Variable(), plain.function("main")
    main.instructions[0].before.insert(appending(6, trail))
    main.blocks[0].entry.insert(appending(5, trail))
    patches = [main.entry.insert(appending(digit, trail)) for digit in (2, 3, 4)]
    main.entry.insert(appending(1, trail), first=True)
    assert run_rewritten(plain)[1]["trail"].value == 123456
    patches[1].remove()
    patches[1].remove()
    assert run_rewritten(plain)[1]["trail"].value == 12456


def test_a_batch_that_fails_changes_nothing(plain, run_rewritten):
    trail, main = ug.Variable(), plain.function("main")
    kept = main.entry.insert(appending(1, trail))
    with pytest.raises(ug.UnderglassError, match="does not lead"), plain.batch():
        kept.remove()
        main.exit.insert(appending(2, trail))
        main.instructions[-1].after.insert(appending(3, trail))
    with pytest.raises(KeyError), plain.batch():
        main.exit.insert(appending(4, trail))
        raise KeyError
    with plain.batch():
        main.exit.insert(appending(5, trail)).remove()
        main.exit.insert(appending(6, trail))
    assert run_rewritten(plain)[1]["trail"].value == 16


def test_an_unknown_function_suggests_near_names(plain):
    with pytest.raises(ug.UnderglassError, match="no function `twise`: did you mean twice"):
        plain.function("twise")


def test_demangled_names_work_and_overloads_must_be_told_apart(compile_cpp):
    source = "namespace n { int f(int) { return 1; } int f(char) { return 2; } int g() { return 3; } }"
    binary = ug.Binary(compile_cpp(source + " int main() {}"))
    assert binary.function("n::g") == binary.function("_ZN1n1gEv")
    assert binary.function("n::f(char)").symbol == "_ZN1n1fEc"
    assert [each.name for each in binary.functions("n::f")] == ["n::f(int)", "n::f(char)"]
    with pytest.raises(ug.UnderglassError, match=r"could be n::f\(\w+\) at 0x\w+ or n::f"):
        binary.function("n::f")


def test_a_versioned_name_means_its_default_version(compile_c, tmp_path):
    (tmp_path / "versions").write_text("OLD { }; NEW { } OLD;")
    source = """
        __attribute__((symver("pick@@NEW"))) int new_pick(void) { return 2; }
        __attribute__((symver("pick@OLD"))) int old_pick(void) { return 1; }"""
    flags = f"-Wl,--version-script={tmp_path}/versions"
    binary = ug.Binary(compile_c(source, flags, "libpick.so", "gcc"))
    assert binary.function("pick") == binary.function("new_pick")


def test_an_ifunc_in_a_file_is_refused_as_a_function_but_can_be_called(compile_c, run_rewritten):
    length = ug.Variable()

    @ug.snippet
    def measure():
        length.value = ug.target.strlen("seven..")

    binary = ug.Binary(compile_c(PLAIN, "-static"))
    with pytest.raises(ug.UnderglassError, match="`strlen` is an IFUNC"):
        binary.function("strlen")
    binary.function("main").entry.insert(measure)
    with pytest.warns(ug.UnderglassWarning, match="may change errno"):
        assert run_rewritten(binary)[1]["length"].value == 7


def output_of(path, tmp_path, prepare):
    with open(tmp_path / "output", "w") as output, ug.launch([path], stdout=output) as process:
        prepare(process)
        process.wait()
    return (tmp_path / "output").read_text()


def test_in_a_process_an_exit_follows_a_jump_into_a_library(tails, tmp_path):
    def prepare(process):
        for name in ("parse", "first"):
            process.function(name).exit.insert(add_thousand)

    assert output_of(tails.modules[0].path, tmp_path, prepare) == "1007 1024 100 6 1 1012 8\n"


def test_in_a_process_an_ifunc_means_the_function_that_it_chose(compile_c, tmp_path):
    source = """
        #include <stdio.h>
        int slow(void) { return 1; } int fast(void) { return 2; }
        void *choose(void) { return fast; }
        int pick(void) __attribute__((ifunc("choose")));
        __attribute__((noipa)) int outer(void) { return pick(); }
        int main(void) { printf("%d %d", pick(), outer()); }"""

    def prepare(process):
        assert process.function("pick") == process.function("fast")
        process.function("outer").exit.insert(add_thousand)

    assert output_of(compile_c(source, "-O2", compiler="gcc"), tmp_path, prepare) == "2 1002"


@pytest.mark.filterwarnings("error")
def test_in_a_process_an_exit_that_only_updates_state_runs_at_the_jump(tails, tmp_path):
    exits, depths = ug.Counter(), ug.HashMap()

    @ug.snippet
    def count(call):
        exits.add(1)
        depths[call.stack_pointer] = exits.value + ug.thread_id()

    output_of(tails.modules[0].path, tmp_path, lambda process: process.function("through").exit.insert(count))
    assert (exits.value, len(depths)) == (1, 1)


def test_parts_that_are_looked_up_twice_are_equal(tails):
    once, again = tails.function("main"), tails.function("main", module=tails.modules[0])
    assert set(once.blocks + once.calls) == set(again.blocks + again.calls)
    assert tails.instruction(once.address) == again.instructions[0] != again.blocks[0]
