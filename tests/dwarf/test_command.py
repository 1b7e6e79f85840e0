"""`underglass symbolize`, beside addr2line."""

import subprocess
import sys
from pathlib import Path

import pytest

from underglass.elf.file import ElfFile
from underglass.elf.symbols import static_symbols

SOURCE = """\
volatile int sink;
namespace n {
__attribute__((always_inline)) inline void inner(int n) { sink = n; }
__attribute__((always_inline)) inline void outer(int n) {
    inner(n);
    sink = 2;
}
}
__attribute__((noinline)) void caller(long n) {
    n::outer(n);
}
static __attribute__((noinline)) void local(long n) { sink = n; }
int main(int argc, char **argv) { local(argc); }
"""


@pytest.fixture
def program(compile_cpp):
    return compile_cpp(SOURCE, "-g -O1")


def address_of(program, name):
    return static_symbols(ElfFile.open(program)).find(name).link_address


@pytest.mark.parametrize(
    "flags", ["", "-f", "-afiC", "-a -f -i -C -p", "-pi", "-ps", "-fps --inlines --demangle"]
)
def test_output_is_addr2lines(program, cli, need, flags):
    names = ["main", "_start", "frame_dummy", "_Z6callerl", "_ZL5locall"]
    addresses = ["0", "ffffff", *(hex(address_of(program, name) + 1) for name in names)]
    arguments = [*flags.split(), "-e", program, *addresses]
    result = cli("symbolize", *arguments)
    assert (result.stdout, result.stderr) == (
        subprocess.check_output([need("addr2line"), *arguments], text=True),
        "",
    )


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_an_address_in_a_global_gives_its_definition(compile_cpp, cli, compiler):
    source = """extern long table[4];
        long table[4];
        namespace n { static int hidden = 1; }
        int main() { return n::hidden++; }"""
    program = compile_cpp(source, "-g", compiler=compiler)
    result = cli("symbolize", "-fpsCe", program, "table+8", "_ZN1nL6hiddenE")
    assert result.stdout == "table at program.cpp:2\nn::hidden at program.cpp:3\n"


def test_a_static_function_has_one_name_in_all_its_parts(compile_cpp, cli):
    source = """static __attribute__((noipa)) int check(int n) { if (n > 9) throw n; return n; }
        int main(int argc, char **) { return check(argc); }"""
    program = compile_cpp(source, "-g -O2", compiler="g++")
    result = cli("symbolize", "-fCe", program, "_ZL5checki", "_ZL5checki.cold")
    assert result.stdout.splitlines()[::2] == ["check(int)", "check(int)"]


def test_each_line_is_answered_before_the_next_is_sent(program):
    command = [Path(sys.executable).with_name("underglass"), "symbolize", "-sfe", program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        for question, answer in [("main", ["main\n", "program.cpp:13\n"]), (",", ["??\n", "??:0\n"])]:
            print(question, file=process.stdin, flush=True)
            assert [process.stdout.readline(), process.stdout.readline()] == answer
    assert process.returncode == 0


def test_input_as_people_save_it(program, cli):
    main = address_of(program, "main")
    result = cli(
        "symbolize", "-se", program, input=f"\ufeff{main:#x}\r\n  {main:X} \r\nnonsense!\r\nmain + 0x1"
    )
    assert result.stdout.split() == ["program.cpp:13", "program.cpp:13", "??:0", "program.cpp:13"]
    assert "warning: 'nonsense!' is not an address" in result.stderr


def test_without_debug_information_symbols_answer_and_the_remedy_is_given(compile_c, cli):
    library = compile_c("int exported(void) { return 1; }", "-s", name="library.so")
    result = cli("symbolize", "-fe", library, "exported+1")
    assert (result.returncode, result.stdout) == (0, "exported\n??:?\n")
    assert "has no debug information; build it with -g" in result.stderr


def test_it_says_where_the_information_was(built, cli):
    program = built("debuglink")
    assert f"is in {program}.debug (.gnu_debuglink)" in cli("symbolize", "-ve", program, "main").stderr


def test_a_path_cannot_control_the_terminal(compile_c, cli):
    program = compile_c('#line 1 "/a\\033[2J\\n\\377é.c"\nint main() {}', "-g")
    assert cli("symbolize", "-e", program, "main").stdout == "/a\\x1b[2J\\n\\udcffé.c:1\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["0x10"], "a.out: No such file or directory"),
        (["-e", "program.cpp", "0x10"], "not an ELF file"),
        (["-e", "program", "1" * 17], "is not an address"),
        (["-e", "program", "--jobs", "0"], "give a number from 1"),
        (["--colour"], "--colour not recognized; see"),
    ],
)
def test_mistakes_get_one_line(program, cli, arguments, message):
    result = cli("symbolize", *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr
