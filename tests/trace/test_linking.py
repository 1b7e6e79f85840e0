"""Calls are found however the program was linked."""

import re

import pytest
from tracing import PRELUDE

from underglass.elf.file import ElfFile

LIBRARY = "long twice(long n) { return 2 * n; } long thrice(long n) { return twice(n) + n; }"
CALLER = """
    long twice(long), thrice(long);
    __attribute__((noinline)) long last(long n) { return thrice(n); }
    int main(void) { return twice(4) + last(5); }"""
IFUNC = """
    static int chosen(int n) { return n + 1; }
    static void *resolve(void) { return chosen; }
    int pick(int) __attribute__((ifunc("resolve")));
    int main(void) { return pick(1) + pick(2); }"""


@pytest.mark.parametrize(
    "flags",
    [
        "-Wl,-z,lazy",
        "-Wl,-z,now,-z,relro",
        "-fcf-protection -Wl,-z,ibtplt",
        "-fno-plt",
        "-fno-pie -no-pie",
        "-fno-pie -no-pie -fno-plt",
        "-s -fno-asynchronous-unwind-tables",
        "-Wl,-z,noseparate-code",
        "-Os",
    ],
)
def test_calls_and_tail_calls(compile_c, trace, flags):
    compile_c(LIBRARY, name="libmath.so")
    run = trace(compile_c(CALLER, f"-O2 -lmath {flags}"))
    calls = [re.sub(r", .*\)", ")", line) for line in run.matching("^t")]
    assert (calls, run.status, run.stderr) == (["twice(4) = 8", "thrice(5) = 15"], 23, "")


@pytest.mark.parametrize(
    "flags",
    ["", "-Wl,-z,now -fno-plt", "-Wl,-z,retpolineplt", "-Wl,-z,retpolineplt,-z,now", "-fno-plt -mretpoline"],
)
def test_clang_and_lld(compile_c, trace, flags):
    compile_c(LIBRARY, name="libmath.so")
    assert (
        len(
            trace(compile_c(CALLER, f"-O2 -lmath -fuse-ld=lld {flags}", compiler="clang")).matching(
                r"^t.*= \d+$"
            )
        )
        == 2
    )


def test_call_through_a_register_is_seen_once_and_the_address_is_kept(compile_c, trace):
    compile_c(LIBRARY + "void *own(void) { return twice; }", name="libmath.so")
    program = compile_c(
        """long twice(long), thrice(long); void *own(void);
        int main(void) {
            long (*volatile pointer)(long) = twice;
            return pointer(1) + twice(2) + thrice(3) + 100 * (own() == pointer);
        }""",
        "-O2 -fno-plt -lmath",
    )
    run = trace("-e", "twice@MAIN", program)
    assert ([line.split(",")[0] for line in run.matching("twice")], run.status) == (
        ["program->twice(1", "program->twice(2"],
        115,
    )


def test_program_that_is_started_through_its_linker(compile_c, trace):
    compile_c(LIBRARY, name="libmath.so")
    program = compile_c(CALLER, "-lmath")
    assert len(trace(ElfFile.open(program).interpreter, program).matching(r"^t.*= \d+$")) == 2


def test_library_pattern_names_the_caller_with_e_and_the_callee_with_l(compile_c, trace):
    compile_c(LIBRARY, name="libmath.so")
    program = compile_c(CALLER, "-lmath")

    def names(*options):
        return [line.split("(")[0] for line in trace(*options, program).matching("->t")]

    assert names("-e", "@libmath.so") == ["libmath.so->twice"]
    assert names("-l", "libmath*") == ["program->twice", "program->thrice", "libmath.so->twice"]


def test_library_that_is_opened_closed_and_opened_again(compile_c, trace):
    library = compile_c(
        '#include <stdlib.h>\nint n; __attribute__((constructor)) void start(void) { n = atoi("7"); }',
        "-fno-builtin",
        "libplugin.so",
    )
    program = compile_c(
        PRELUDE + "int main(int c, char **v) { for (int i = 0; i < 3; i++) dlclose(dlopen(v[1], RTLD_NOW)); }"
    )
    run = trace("-e", "atoi", "-x", "start", program, library)
    assert run.matching("atoi") == ['libplugin.so->atoi("7") = 7'] * 3
    assert len(run.matching(r"^start@libplugin.so\(")) == 3


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("cc", "-static"), ("cc", "-static-pie"), ("musl-gcc", "-static"), ("musl-gcc", ""), ("cc", "-Os")],
)
def test_entries_by_name(compile_c, trace, compiler, flags):
    source = """#include <stdio.h>
        __attribute__((noinline, noipa)) long sum(long n) { return n ? n + sum(n - 1) * 1 : 0; }
        int main(void) { printf("%ld\\n", sum(2)); return !fopen("/absent", "r"); }"""
    run = trace(
        "-L",
        "-x",
        "sum+fopen",
        compile_c(source, f"-O0 {flags} -fno-optimize-sibling-calls", compiler=compiler),
    )
    assert (run.stdout, run.status, run.stderr) == ("3\n", 1, "")
    assert run.matching("^sum")[0].startswith("sum(2")
    assert run.matching("sum.*=")[-1].endswith("= 3")
    assert run.matching(r'^fopen.*"/absent".*= nil ENOENT')


@pytest.mark.parametrize("flags", ["-pie", "-no-pie", "-static"])
def test_ifunc_shows_its_resolver_and_then_its_choice(compile_c, trace, flags):
    program = compile_c(IFUNC, flags)
    resolver, *calls, _ = trace("-L", "-x", "pick", program).lines
    assert re.fullmatch(r"pick\.IFUNC\(\) = 0x\w+", resolver)
    assert [call.split(",")[0] for call in calls] == ["pick(1", "pick(2"]
    both = trace("-L", "-x", "pick+chosen", program)
    assert (len(both.matching(r"^chosen\(")), both.matching(r"^pick\(")) == (2, [])


def test_irelative_slot_is_named_by_its_ifunc_or_its_resolver(compile_c, trace):
    assert len(trace(compile_c(IFUNC)).matching(r"^pick\([12],")) == 2
    assert len(trace(compile_c(IFUNC, "-s")).matching(r"^IREL\.0x[0-9a-f]+\([12],")) == 2


def test_function_too_short_for_a_jump_takes_a_trap(compile_c, trace):
    program = compile_c(
        """__asm__(".text; .type tiny,@function; tiny: ret; .size tiny,1; .type next,@function; next: ret");
        void tiny(void), next(void);
        int main(void) { tiny(); next(); tiny(); }"""
    )
    run = trace("-L", "-x", "tiny", program)
    assert (len(run.matching(r"^tiny\(.*=")), run.status) == (2, 0)
    assert "slow trap" in run.stderr


def test_loop_back_to_the_first_instruction_is_no_call(compile_c, trace):
    program = compile_c(
        """__asm__(".text; .type down,@function; down: dec %rdi; jnz down; mov $9,%eax; ret;"
            ".size down,.-down");
        int down(long); int main(void) { return down(50); }"""
    )
    run = trace("-L", "-x", "down", program)
    assert (len(run.matching("down")), run.status) == (1, 9)
