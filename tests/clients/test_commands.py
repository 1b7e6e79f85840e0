"""The commands that set a user up, and the options that concern no one tool."""

import os
import pty
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from underglass.cli.commands import COMMANDS

UNDERGLASS = Path(sys.executable).with_name("underglass")


def test_each_command_answers_a_question_and_has_an_example(cli):
    listing = cli("--help").stdout
    for name, (question, example) in COMMANDS.items():
        assert re.search(rf"{re.escape(question)} +{name}\n", listing)
        run = cli(name, "--help")
        assert (name, run.returncode, run.stdout.splitlines()[-1]) == (name, 0, f"  underglass {example}")


def test_help_is_a_command_too(cli):
    assert (cli("help").stdout, cli("help", "cache").stdout) == (cli("-h").stdout, cli("cache", "-h").stdout)


def test_a_path_that_the_locale_cannot_spell_is_escaped(cli, compile_c):
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    program = compile_c("int main(void) {}", "-g", "café")
    assert cli("symbolize", "-se", program, "main", env=ascii_only).stdout == "caf\\xe9.c:1\n"


def test_shims_need_no_environment(shims, compile_c, cli, tmp_path):
    program = compile_c('int main(void) { return puts("hi") < 0; }', "-g -no-pie")
    address = next(line for line in subprocess.getoutput(f"nm {program}").splitlines() if " main" in line)

    def run(name, *arguments):
        home = {"XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
        return subprocess.run([shims / name, *arguments], env=home, capture_output=True, text=True)

    assert re.fullmatch(r"valgrind-\d+\.\d+\.\d+\n", run("valgrind", "--version").stdout)
    assert "ERROR SUMMARY: 0 errors" in run("valgrind", program).stderr
    assert 'puts("hi")' in run("ltrace", program).stderr
    assert run("addr2line", "-e", program, address.split()[0]).stdout == f"{program}.c:1\n"
    assert run("addr2line", "--version").stdout == run("ltrace", "--version").stdout != ""
    assert cli("shims", shims).returncode == 0


def test_shims_replace_nobody_elses_file(cli, tmp_path):
    (tmp_path / "ltrace").write_text("mine")
    run = cli("shims", tmp_path)
    assert (run.returncode, "is not ours" in run.stderr) == (1, True)
    assert ((tmp_path / "ltrace").read_text(), (tmp_path / "valgrind").exists()) == ("mine", False)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("underglass ca", {"cache", "cachegrind", "callgrind"}),
        ("underglass memcheck --leak-ch", {"--leak-check="}),
    ],
)
@pytest.mark.parametrize("shell", ["bash", "fish", "zsh"])
def test_completion(shell, line, expected, need):
    script = {
        "bash": f"""eval "$(underglass completion bash)"; COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
            _underglass; printf '%s\\n' "${{COMPREPLY[@]}}" """,
        "fish": f"underglass completion fish | source; complete -C '{line}'",
        "zsh": f"""compdef() {{ }}; compset() {{ false }}; compadd() {{ print -l -- ${{(M)@:#$PREFIX*}} }}
            eval "$(underglass completion zsh)"; words=({line})
            CURRENT=$#words PREFIX=$words[-1]; _underglass""",
    }[shell]
    path = {**os.environ, "PATH": f"{UNDERGLASS.parent}:{os.environ['PATH']}"}
    offered = subprocess.run([need(shell), "-c", script], env=path, capture_output=True, text=True).stdout
    assert {each.split("\t")[0] for each in offered.splitlines()} >= expected
    assert "trace" not in offered


def test_the_doctor_gives_remedies(cli, compile_c):
    well = cli("doctor", compile_c("int main(void) {}", "-g"), "ls")
    assert (well.returncode, "FAULT" in well.stdout, "program has it" in well.stdout) == (0, False, True)
    limit = (1 << 31, 1 << 31)
    ill = cli(
        "doctor",
        compile_c("int main(void) {}"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, limit),
    )
    assert (ill.returncode, "ulimit -v unlimited" in ill.stdout, "build it with -g" in ill.stdout) == (
        1,
        True,
        True,
    )


def test_long_work_shows_a_line_that_leaves_the_programs_output_whole():
    script = """if True:
        import os, sys
        from underglass.progress import progress
        progress.is_wanted = True
        os.write(2, b"name: ")
        with progress.doing("thinking"):
            sys.stdin.read()
        os.write(2, b"none")"""
    ours, theirs = pty.openpty()
    shown = b""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        while b"thinking" not in shown:
            shown += os.read(ours, 100)
        process.stdin.close()
        while b"none" not in shown:
            shown += os.read(ours, 100)
    os.close(ours)
    line = rb"\x1b7\x1b\[\?7lunderglass: thinking, \d+ s\x1b\[\?7h\x1b8"
    assert re.fullmatch(rb"name: (%b)+\x1b\[Knone" % line, shown)


DESCRIPTORS = """int main(void) {
    int kept = open("/dev/null", 0), ends[2];
    pipe(ends);
    close(ends[0]), close(77);
    close(ends[0]);
    write(88, "", 1);
    close(-1);
    dup2(kept, 40), syscall(436, 40, 50, 0), close(40); // close_range
}"""


def test_descriptors_that_are_misused_or_left_open(compile_c, engine, tmp_path):
    program, options = compile_c(DESCRIPTORS, "-g"), ["--tool=none", "--error-exitcode=9"]
    run = engine(*options, "--track-fds=yes", "--gen-suppressions=all", program)
    found = re.findall(r"== (\w[^\n]*descriptor [^\n]*)\n.*?main \(program.c:(\d)\)", run.stderr, re.DOTALL)
    assert [(re.sub(r"\[\d+\]", "", text), int(line)) for text, line in found] == [
        ("File descriptor 4 is already closed", 5),
        ("File descriptor 88 was never created", 6),
        ("File descriptor -1 Invalid file descriptor", 7),
        ("File descriptor 40 is already closed", 8),
        ("Open file descriptor 3: /dev/null", 2),
        ("Open file descriptor 5: pipe:", 3),
    ]
    assert (run.returncode, "FILE DESCRIPTORS: 5 open (3 inherited) at exit." in run.stderr) == (9, True)
    assert engine(*options, "-q", "--track-fds=all", program).stderr.count("<inherited from parent>") == 3
    assert "Open file" not in engine(*options, "--track-fds=bad", program).stderr
    (tmp_path / "all.supp").write_text(
        "\n".join(re.findall(r"^{$.*?^}$", run.stderr, re.DOTALL | re.MULTILINE))
    )
    assert engine(*options, "--track-fds=yes", "--suppressions=all.supp", program).returncode == 0


def test_gdb_sees_the_programs_own_state_at_an_error(compile_c, started, need):
    source = """#include <stdlib.h>
        __attribute__((noinline)) void poke(char *block, long index) { block[index] = 1; }
        int main(void) {
            char *block = malloc(10);
            strcpy(block, "hello");
            poke(block, 10);
            return puts("went on") < 0;
        }"""
    command = [
        UNDERGLASS,
        "valgrind",
        "-q",
        "--break-on-error",
        compile_c(source, "-g -O1 -fno-ipa-cp -fno-builtin"),
    ]
    process = started(*command, stderr=subprocess.PIPE)
    assert os.WSTOPSIG(os.waitpid(process.pid, os.WUNTRACED)[1]) == signal.SIGSTOP
    questions = [word for each in ("bt", "print index", "print *block@5") for word in ("-ex", each)]
    seen = subprocess.check_output([need("gdb"), "-batch", "-p", str(process.pid), *questions], text=True)
    assert re.search(r'#0 .*poke \(.*#1 .* main .*\$1 = 10\n\$2 = "hello"', seen, re.DOTALL)
    process.send_signal(signal.SIGCONT)
    output, report = process.communicate()
    assert (process.returncode, output, f"gdb -p {process.pid}" in report) == (0, "went on\n", True)


def test_each_example_in_the_help_runs(tmp_path):
    examples = Path(__file__).parents[2] / "examples"
    (tmp_path / "tool.py").write_text((examples / "block_counter.py").read_text())
    (tmp_path / "script.py").write_text("def instrument(program):\n    pass\n")
    for name, (_, example) in COMMANDS.items():
        path = {**os.environ, "PATH": f"{UNDERGLASS.parent}:{os.environ['PATH']}"}
        run = subprocess.run(
            ["sh", "-c", f"underglass {example}"], cwd=tmp_path, env=path, capture_output=True
        )
        assert (name, run.returncode) == (name, 0), run.stderr
