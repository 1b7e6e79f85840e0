"""The command, the Python face, options, and programs that end badly or ask for much."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import underglass as ug

INCLUDED = ("signal", "stdio", "stdlib", "string", "sys/mman", "unistd")
HEADERS = "".join(f"#include <{name}.h>\n" for name in INCLUDED)
OVERRUN = "volatile char *block = malloc(24); block[24] = 1;"
PEAK = """
    char line[99];
    for (FILE *status = fopen("/proc/self/status", "r"); fgets(line, sizeof line, status);)
        if (!strncmp(line, "VmHWM:", 6)) printf("%d", atoi(line + 6) / 1024);
"""


@pytest.fixture
def program(compile_c):
    return lambda body: compile_c(f"{HEADERS}volatile int sink; int main(void) {{\n{body}\n}}", "-g")


def kinds(done):
    return [each["kind"] for each in done.findings]


def test_errors_come_back_as_objects(program):
    error, leak = ug.run(program(f"{OVERRUN} block = 0;"), tool=ug.Memcheck(["--leak-check=full"])).errors
    assert isinstance(error, ug.Finding)
    assert (error.kind, error.stack[0].function, error.stack[0].line) == ("InvalidWrite", "main", 8)
    assert error.notes[0].stack[0].function == "malloc"
    assert leak.leak == ug.Leak("definite", 24, 1)


def test_an_unknown_option_is_refused_in_python():
    with pytest.raises(ug.InputError, match="memcheck has no option --leek-check"):
        ug.Memcheck(["--leek-check=full"])


def test_the_command_shows_source_lines_variables_and_leaks(cli, program):
    done = cli("memcheck", program("char name[8];\nwrite(-1, name + 2, 4);\nsink = !malloc(5);"))
    assert "9 | write(-1, name + 2, 4);" in done.stderr
    assert '2 bytes inside local variable "name"' in done.stderr
    assert "5 bytes in 1 blocks are definitely lost" in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--ignore-ranges=0x20-0x10", "lower address"),
        ("--ignore-ranges=16", "in hexadecimal"),
        ("--ignore-range-below-sp=1-9", "the greater first"),
        ("--workaround-gcc296-bugs=yes", "--ignore-range-below-sp"),
        ("--track-origins=yes --undef-value-errors=no", "leave one out"),
    ],
)
def test_a_bad_option_is_explained(engine, options, words):
    done = engine(*options.split(), "true")
    assert done.returncode == 1
    assert words in done.stderr


@pytest.mark.parametrize(
    ("option", "gone"),
    [
        ("--expensive-definedness-checks=yes", None),
        ("--undef-value-errors=no", "UninitCondition"),
        ("--ignore-ranges=0x10-0x20,0x100000000000-0x7fffffffffff", "Invalid"),
        ("--ignore-range-below-sp=300-200", "InvalidRead"),
    ],
)
def test_options_hide_kinds_of_error(memcheck, program, option, gone):
    body = f"""{OVERRUN} if (*block) sink++;
        __asm__ volatile("sub $4000, %rsp; add $4000, %rsp; cmpb $0, -256(%rsp)");"""
    expected = [it for it in ("InvalidWrite", "UninitCondition", "InvalidRead") if not (gone and gone in it)]
    assert kinds(memcheck(option, program(body))) == expected


def test_partial_loads_can_be_errors(memcheck, program):
    path = program("sink = *(volatile long *)calloc(1, 5);")
    assert kinds(memcheck(path)) == []
    assert kinds(memcheck("--partial-loads-ok=no", path)) == ["InvalidRead"]


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("abort();", -signal.SIGABRT),
        ("*(volatile int *)8 = 1;", -signal.SIGSEGV),
        ("((void (*)(void))8)();", -signal.SIGSEGV),
        ("strlen((char *)8 + sink) && sink++;", -signal.SIGSEGV),
        ("raise(SIGKILL);", -signal.SIGKILL),
        ('execlp("false", "false", NULL);', 1),
    ],
)
def test_an_error_is_reported_whatever_ends_the_program(engine, program, ending, status):
    done = engine(program(OVERRUN + ending))
    assert done.returncode == status
    assert "0 bytes after a block of size 24 alloc'd" in done.stderr
    assert done.stderr.count("Invalid ") + done.stderr.count("Jump to") == 1 + (status == -signal.SIGSEGV)


def test_a_smashed_heap_leaves_the_records_whole(memcheck, program):
    done = memcheck(
        program("""
            char *blocks[100];
            for (int i = 0; i < 100; i++) blocks[i] = malloc(24);
            memset(blocks[50] - 2000, 0xff, 4000 + sink);
            for (int i = 0; i < 100; i++) free(blocks[i]);
            for (int i = 0; i < 100; i++) free(malloc(24));
            free(blocks[50]);""")
    )
    assert (done.returncode, kinds(done)) == (0, ["InvalidWrite", "InvalidFree"])
    assert done.findings[1]["notes"][0]["text"].endswith("0 bytes inside a block of size 24 free'd")


def test_a_million_repeats_are_one_error_and_cost_no_memory(memcheck, program):
    def run(count):
        return memcheck(program(f"char *block = malloc(8); for (int i = {count}; i--;) block[8] = 1; {PEAK}"))

    once, often = run(1), run(1_000_000)
    assert [each["count"] for each in often.findings] == [1_000_000]
    assert int(often.stdout) <= int(once.stdout) + 4


def test_a_huge_block_costs_only_what_is_touched(memcheck, program):
    done = memcheck(
        program(f"""
            for (int round = 0; round < 2; round++) {{
                char *block = malloc(1L << 30);
                block[1 << 29] = 1;
                if (block[1 << 29]) sink++;
                if (block[(1 << 29) + 1]) sink++;
                free(block);
                block = calloc(1L << 30, 1);
                if (block[1 << 28]) sink++;
                free(block);
            }} {PEAK}""")
    )
    assert [(each["kind"], each["count"]) for each in done.findings] == [("UninitCondition", 2)]
    assert int(done.stdout) < 100


@pytest.mark.slow
@pytest.mark.parametrize("size", [1000, 1 << 31])
def test_a_program_of_2_gib_takes_at_most_two_and_a_half_times_that(memcheck, program, size):
    path = program(f"for (long n = (1L << 31) / {size}; n--;) memset(malloc({size}), 1, {size}); {PEAK}")
    assert int(memcheck(path).stdout) <= 2.5 * int(subprocess.check_output([path]))


def test_python_gets_its_plain_allocator_and_keeps_its_environment(memcheck, need):
    script = "import os, sys; print('PYTHONMALLOC' in os.environ, sys.getallocatedblocks() > 0)"
    python = need("/usr/bin/python3")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONMALLOC"}
    done = memcheck(python, "-Sc", script, env=environment)
    assert (done.stdout, done.stderr) == ("False False\n", "")
    chosen = memcheck(python, "-Sc", script, env=environment | {"PYTHONMALLOC": "pymalloc"})
    assert chosen.stdout == "True True\n"


@pytest.mark.slow
def test_real_programs_have_no_error_that_valgrind_lacks():
    script = Path(__file__).parents[2] / "benchmarks" / "false_errors.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
