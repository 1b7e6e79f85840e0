"""A user's own tools: `underglass run`, helpers in C, and the examples."""

import os
import re
import textwrap
from importlib.resources import files
from pathlib import Path

import pytest

import underglass as ug

EXAMPLES = Path(__file__).parents[2] / "examples"
LOOP = """
    #include <stdlib.h>
    volatile int cell;
    int main(int count, char **words) { for (int n = atoi(words[1]); n; n--) cell = n; return 3; }
"""


@pytest.fixture
def tool_file(tmp_path):
    def write(source):
        (tmp_path / "my_tool.py").write_text("import underglass as ug\n" + textwrap.dedent(source))
        return "my_tool.py"

    return write


def test_run_finds_the_tool_and_takes_the_options(cli, tool_file, tmp_path):
    path = tool_file("""
        class Base(ug.Tool):
            def finish(self, process):
                print(self.name, process.command, process.status)
                process.report.log.say("logged", level=0)
        class Mine(Base):
            name = "mine"
        if __name__ == "__main__":
            raise SystemExit("not as a script")
    """)
    done = cli("run", "--tool", path, "--log-file=log", "--", "sh", "-c", "exit 4")
    assert (done.returncode, done.stdout, done.stderr) == (4, "mine ['sh', '-c', 'exit 4'] 4\n", "")
    assert (tmp_path / "log").read_text().endswith("logged\n")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1", "my_tool.py has no tool; define a subclass"),
        ("class A(ug.Tool): pass\nclass B(ug.Tool): pass", "has the tools A, B; choose with"),
        (
            "class A(ug.Tool):\n def __init__(self, size): pass",
            "'size'; choose with a line such as `tool = A",
        ),
        ("class A(ug.Tool):\n def __init__(self): 1 / 0", "my_tool.py:3: ZeroDivisionError"),
        ("def (", "my_tool.py:2: invalid syntax"),
        (
            "class A(ug.Tool):\n def instrument(self, block): block.before(7)",
            "my_tool.py:3: 7 cannot be attached",
        ),
    ],
)
def test_a_bad_file_is_explained_in_a_line(cli, tool_file, source, message):
    done = cli("run", f"--tool={tool_file(source)}", "true")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["true"], "no tool was given"),
        (["--tool", "absent.py", "true"], "absent.py: No such file"),
        (["--tool", "my_tool.py"], "no program was given"),
        (["--tool", "my_tool.py", "--fast", "true"], "`underglass run --help` lists"),
    ],
)
def test_a_bad_command_line_is_explained(cli, tool_file, arguments, message):
    tool_file("tool = ug.Tool()")
    done = cli("run", *arguments)
    assert done.returncode == 1
    assert message in done.stderr


def test_an_exception_shows_the_tools_frames_and_ends_the_program(cli, tool_file):
    path = tool_file("""
        def fail():
            raise KeyError("mine")
        class Mine(ug.Tool):
            def on_module(self, process, module):
                fail()
    """)
    done = cli("run", "--tool", path, "sleep", "1000")
    assert done.returncode == 1
    assert re.findall(r'File "(.*)", line (\d+)', done.stderr) == [("my_tool.py", "7"), ("my_tool.py", "4")]
    assert done.stderr.endswith("KeyError: 'mine'\n")


HELPERS = """
    #include "engine.h"
    #include "step.h"
    uint64_t ug_sum, ug_exits;
    UG_HELPER(add) { ug_sum += STEP; }
    UG_WRAPPER(enter) { call->note = call->arguments[0] * call->tag; }
    UG_WRAPPER(leave) { call->result += call->note; }
    UG_WRAPPER(instead) { ug_return(guest, 30); }
    void ug_on_event(struct ug_guest *guest, const struct ug_event *event) { ug_exits += event->detail; }
"""


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_helpers_in_c_are_compiled_and_cached(compile_c, need, tmp_path, monkeypatch, compiler):
    class Mine(ug.Tool):
        helper_events = ("exit",)
        image = None

        def __init__(self):
            self.image = ug.compile_helpers(folder / "helpers.c", ["-Werror"])
            self.wrappers = ug.Wrappers(self)
            self.wrappers.wrap("f", "enter", "leave", tag=10)
            self.wrappers.replace("g", "instead")

        def instrument(self, block):
            self.wrappers.instrument(block)
            if "f" in block.names:
                block.before("add")

        def finish(self, process):
            self.found = [process.read(process.symbol(name), 1)[0] for name in ("ug_sum", "ug_exits")]

    (folder := tmp_path / "a folder").mkdir()
    (folder / "helpers.c").write_text(HELPERS)
    program = compile_c(
        "long f(long n) { return n; } int g(void) {} int main() { return f(2) + g(); }", "-static"
    )
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setenv("PATH", f"{Path(need(compiler)).parent}:{os.environ['PATH']}")
    for step in 4, 6:
        (folder / "step.h").write_text(f"#define STEP {step}\n")
        assert ug.run(program, tool := Mine()).status == 52
        assert tool.found == [step, 52]
    monkeypatch.setenv("PATH", "")
    assert Mine().image == tool.image
    (folder / "step.h").write_text("")
    with pytest.raises(ug.ToolError, match="needs a C compiler"):
        Mine()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("UG_HELPER(x) { missing = 1; }", "helpers.c:2:"),
        ("int puts(const char *); UG_HELPER(x) { puts(0); }", "puts"),
        ('const char *ug_name = "x";', "may not keep addresses"),
        ("__thread int ug_own;", "no thread-local"),
    ],
)
def test_bad_helpers_are_explained(cli, tool_file, tmp_path, source, message):
    (tmp_path / "helpers.c").write_text(f'#include "engine.h"\n{source}\n')
    done = cli(
        "run", "--tool", tool_file("class A(ug.Tool): image = ug.compile_helpers('helpers.c')"), "true"
    )
    assert done.returncode == 1
    assert done.stderr.startswith("underglass: my_tool.py:2: ")
    assert message in done.stderr


def test_the_block_counter(cli, compile_c):
    program, counts = compile_c(LOOP, "-O1 -static"), []
    for rounds in "1000", "3000":
        done = cli("run", "--tool", EXAMPLES / "block_counter.py", "--", program, rounds)
        assert done.returncode == 3
        counts.append([int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*", done.stdout)])
    assert [after - before for before, after in zip(*counts, strict=True)] == [2000, 2000 * 3]


def test_the_memory_tracer(cli, compile_c, tmp_path):
    source = """
        #include <stdio.h>
        volatile short cell;
        int main(void) { printf("%p", &cell); for (int n = 0; n < 20000; n++) cell = n; return cell & 1; }"""
    done = cli("run", "--tool", EXAMPLES / "memory_tracer.py", "--", compile_c(source, "-O1"))
    lines = [line.split() for line in (tmp_path / "memory.trace").read_text().splitlines()]
    assert done.returncode == 1
    assert [(way, size) for _, way, at, size in lines if at == done.stdout] == [("W", "2")] * 20000 + [
        ("R", "2")
    ]


def test_the_taint_tracker(cli, compile_c, tmp_path):
    source = """
        #include <fcntl.h>
        #include <string.h>
        #include <unistd.h>
        char secret[8], first[700], second[700];
        void fine(void) {}
        void dispatch(void) { ((void (*)(void))((char *)fine + secret[2] - 'c'))(); }
        int main(void) {
            read(open("secret", O_RDONLY), secret, 3);
            read(open("public", O_RDONLY), first, 6);
            first[13] = secret[0];
            first[333] = secret[1] + 1;
            memcpy(second + 1, first, 600);
            write(1, second, 700);
            memcpy(second, first + 10, 5);
            write(1, second, 10);
            memset(second, 0, 700);
            write(1, second, 700);
            dispatch();
        }"""
    (tmp_path / "secret").write_text("abc")
    (tmp_path / "public").write_text("public")
    command = ("run", "--tool", EXAMPLES / "taint_tracker.py", "--", compile_c(source, "-fno-builtin"))
    done = cli(*command, env={**os.environ, "TAINT": "secret"})
    assert (done.returncode, len(done.stdout)) == (0, 1410)
    assert re.findall(r"== (.*), in", done.stderr) == [
        *(f"bytes {at} to {at} of write(buf) are tainted" for at in (14, 334, 3)),
        "tainted bytes decide where this jump goes",
    ]
    assert done.stderr.endswith("in dispatch < main\n")


def test_the_options_for_helpers_outlast_the_source_tree():
    options = (files("underglass") / "engine" / "image_options").read_text()
    assert "-ffreestanding" in options
    assert "/" not in options


def test_a_joined_block_runs_only_after_the_code_before_it(compile_c, cli, tool_file):
    path = tool_file("""
        @ug.probe
        def note_end(code):
            code.store(code.local, code.input)
        @ug.probe
        def check_start(code):
            code.count(0)
            with code.when(code.load(code.local) != code.input):
                code.count(1)
        class Joiner(ug.Tool):
            local_size = 8
            def instrument(self, block):
                if block.join_previous():
                    block.before(check_start(), block.address, block.counters(2))
                last = block.instructions[-1]
                block.before(note_end(), last.address + len(last.code))
            def finish(self, process):
                print(*map(sum, zip(*(count.values for count in process.counts()))))
    """)
    joined, strayed = map(int, cli("run", "--tool", path, "-q", "--", compile_c(LOOP), "5").stdout.split())
    assert (joined > 1000, strayed) == (True, 0)


@pytest.mark.parametrize("side", ["before", "after"])
def test_a_fault_is_placed_exactly_among_probes_that_come_to_nothing(compile_c, cli, tool_file, side):
    path = tool_file(f"""
        @ug.probe
        def nothing(code):
            pass
        class Idle(ug.Tool):
            def instrument(self, block):
                for instruction in block.instructions:
                    if instruction.code == b"\\x90":
                        instruction.{side}(nothing())
    """)
    program = compile_c("""
        #define _GNU_SOURCE
        #include <signal.h>
        #include <unistd.h>
        extern char start[];
        void on_fault(int number, siginfo_t *info, void *context) {
            _exit((char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] - start);
        }
        int main(void) {
            sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
            __asm__ volatile("start: mov %eax, %eax; nop; mov %eax, %eax; movl $0, 8");
        }""")
    assert cli("run", "--tool", path, "-q", "--", program).returncode == 5
