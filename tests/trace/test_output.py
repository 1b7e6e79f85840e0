"""The shape of a trace under each option."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest
from tracing import PRELUDE

import underglass as ug

SOURCE = (
    PRELUDE
    + """static int compare(const void *a, const void *b) { return strcmp(*(char **)a, *(char **)b); }
    static inline __attribute__((always_inline)) void sort(char **words) { qsort(words, 2, 8, compare); }
    void ignore(int number) {}
    int main(void) {
        char *words[] = {"pear", "apple"}, buffer[16];
        sort(words);
        snprintf(buffer, sizeof buffer, "%s %.1f", words[0], sqrt(6.25));
        open("/absent", O_RDONLY | O_CLOEXEC);
        signal(SIGUSR1, ignore); raise(SIGUSR1);
        usleep(20000);
        return 3;
    }"""
)


@pytest.fixture
def program(compile_c):
    return compile_c(SOURCE, "-g -fno-builtin -lm")


def test_plain_lines_go_to_standard_error(program, cli):
    done = cli("trace", program)
    lines = done.stderr.splitlines()
    assert (done.returncode, done.stdout, lines[-1]) == (3, "", "+++ exited (status 3) +++")
    for expected in [
        'strcmp("pear", "apple")'.ljust(49) + "= 15",
        "<... qsort resumed> )".ljust(49) + "= <void>",
        "sqrt(6.250000)".ljust(49) + "= 2.500000",
        'snprintf("apple 2.5", 16, "%s %.1f", "apple", 2.500000) = 9',
        "raise(SIGUSR1 <no return ...>",
        "--- SIGUSR1 (User defined signal 1) ---",
    ]:
        assert expected in lines
    assert re.search(r'^open\("/absent", O_RDONLY\|O_CLOEXEC.*= -1 ENOENT \(No such', done.stderr, re.M)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ("-t", r"\d\d:\d\d:\d\d strcmp\(.*"),
        ("-tt", r"\d\d:\d\d:\d\d\.\d{6} strcmp\(.*"),
        ("-r", r"  0\.\d{6} strcmp\(.*"),
        ("-T", r"strcmp\(.* <0\.\d{6}>"),
        ("-i", r"\[0x[0-9a-f]+\] strcmp\(.*"),
        ("-f", r"\d+ strcmp\(.*"),
        ("-s 2", r'strcmp\("pe"\.\.\., "ap"\.\.\.\) += 15'),
        ("-a 30", r'strcmp\("pear", "apple"\)      = 15'),
        ("-e qsort+strcmp --indent=3", r"   program->strcmp\(.*"),
        ("-L -x strcmp@libc*", r'strcmp@libc\.so\.6\("pear".*'),
    ],
)
def test_option(program, trace, options, pattern):
    assert any(re.fullmatch(pattern, line) for line in trace(*options.split(), program).text.splitlines())


def test_times_are_the_clocks(program, trace):
    before = time.time()
    [line] = trace("-ttt", "-T", program).matching("usleep")
    assert before <= float(line.split()[0]) <= time.time()
    assert 0.0199 <= float(line.split("<")[-1][:-1]) <= time.time() - before


def test_signals_can_be_hidden(program, trace):
    assert trace("-b", program).matching("raise|---") == ["raise(SIGUSR1) = 0"]


def test_system_calls_nest_inside_library_calls(program, trace):
    lines = trace("-S", "-e", "open", program).lines
    start = next(index for index, line in enumerate(lines) if "->open" in line)
    assert re.match(r'openat@SYS\(AT_FDCWD, "/absent", .*= -1 ENOENT', lines[start + 1])
    assert lines[start + 2].startswith("<... open resumed>")
    assert not [line for line in lines if re.match("rt_sigprocmask|memfd_create|mremap", line)]


def test_summary(program, trace):
    run = trace("-c", "-e", "strcmp@MAIN+usleep", program)
    assert run.text.splitlines()[:2] == [
        "% time     seconds  usecs/call     calls      function",
        "------ ----------- ----------- --------- --------------------",
    ]
    assert run.counts() == {"usleep": 1, "strcmp": 1}
    assert re.fullmatch(r"100\.00 +\d\.\d{6} +2 total", run.lines[-1])


def test_stacks_have_lines_and_inlined_calls(program, trace):
    first = SOURCE.splitlines().index(next(line for line in SOURCE.splitlines() if "qsort" in line)) + 1
    assert trace("-w", "2", "-e", "qsort", program).lines[1:3] == [
        f"    at sort ({program}.c:{first})",
        f"    at main ({program}.c:{first + 4})",
    ]
    system = trace("-w", "8", "-L", "-S", program).text.partition('"/absent"')[2].partition("@SYS")[0]
    assert f"at main ({program}.c:{first + 6})" in system


def test_names_are_demangled_on_request(compile_cpp, trace):
    program = compile_cpp("namespace n { int f(int x) { return x; } } int main() { return n::f(2); }", "-g")
    assert trace("-L", "-x", "n::f", program).lines[0] == "_ZN1n1fEi(2) = 2"
    assert trace("-L", "-C", "-x", "n::f", program).lines[0] == "n::f(2) = 2"


def test_own_function_with_a_standard_name_is_described_by_its_debug_information(compile_c, trace):
    program = compile_c("double send(double x) { return x; } int main(void) { return send(2); }", "-g")
    assert trace("-L", "-x", "send", program).lines[0] == "send(2.000000) = 2.000000"


def test_each_function_of_a_tail_call_gets_its_result(compile_c, trace):
    program = compile_c(
        "#include <math.h>\n__attribute__((noipa)) double root(double x) { return cbrt(x); }\n"
        "int main(void) { return root(8); }",
        "-g -O2 -lm",
    )
    assert trace("-x", "root", program).matching(r"^(<\.* )?(root|cbrt)") == [
        "root(8.000000 <unfinished ...>",
        "cbrt(8.000000) = 2.000000",
        "<... root resumed> ) = 2.000000",
    ]


def test_json(program, trace):
    records = [json.loads(line) for line in trace("--json", "-w", "1", program).text.splitlines()]
    by_name = {record.get("name"): record for record in records}
    assert records[0] == {"type": "trace", "version": 1}
    assert (
        by_name["strcmp"].items()
        >= {"arguments": ["pear", "apple"], "result": 15, "caller": "program"}.items()
    )
    assert by_name["strcmp"]["depth"] == by_name["qsort"]["depth"] + 1
    assert by_name["strcmp"]["stack"][0]["function"] == "compare"
    assert (by_name["open"]["errno"], by_name["SIGUSR1"]["type"]) == ("ENOENT", "signal")
    assert records[-1].items() >= {"type": "exit", "status": 3}.items()
    total = json.loads(trace("--json", "-c", "-e", "sqrt", program).lines[1])
    assert (total["type"], total["name"], total["calls"]) == ("total", "sqrt", 1)


def test_name_with_control_characters_stays_text(compile_c, trace):
    program = compile_c(
        r'int odd(void) __asm__("\"a\033[2Jb\""); int odd(void) { return 0; } int main() { odd(); }'
    )
    assert trace("-L", "-x", "a?*Jb", program).lines[0].startswith(r"a\x1b[2Jb(")


def test_python_iterator(program):
    with ug.trace([program], calls="sqrt+open") as calls:
        found = [(call.name, call.arguments[0], call.result, call.errno, call.pid) for call in calls]
    assert found == [("sqrt", 6.25, 2.5, None, calls.pid), ("open", "/absent", -1, "ENOENT", calls.pid)]
    assert calls.status == 3


def test_leaving_the_iterator_early_lets_the_program_finish(compile_c):
    program = compile_c(
        "int main(void) { long n = 0; while (labs(n++) < 3000000) {} return 5; }", "-fno-builtin"
    )
    with ug.trace([program], calls="labs") as calls:
        assert next(calls).arguments == [0]
    assert os.waitstatus_to_exitcode(os.waitpid(calls.pid, 0)[1]) == 5


def test_only_a_cold_part_is_left_out_for_its_name(compile_c):
    program = compile_c(
        """int start(void) __asm__("main.coldStart"), part(void) __asm__("main.cold.1");
        int start(void) { return 1; }
        int part(void) { return 2; }
        int main(void) { return start() + part(); }"""
    )
    assert [call.name for call in ug.trace([program], functions="main.*")] == ["main.coldStart"]


def test_the_locale_that_python_gives_itself_stays_out_of_a_traced_program(compile_c):
    program = compile_c(PRELUDE + 'int main(void) { return !!getenv("LC_CTYPE"); }')
    script = """if True:
        import os, sys, underglass as ug
        print(os.environ["LC_CTYPE"], [call.result for call in ug.trace(sys.argv[1:], calls="getenv")])"""
    done = subprocess.run(
        [sys.executable, "-c", script, program], env={"PATH": os.environ["PATH"]}, capture_output=True
    )
    assert done.stdout.split()[1:] == [b"[None]"], done.stderr


@pytest.mark.parametrize("target", ["ls", Path("ls"), ["sleep", 1]])
def test_a_target_that_is_no_list_of_words_is_refused(target):
    with pytest.raises(ug.UnderglassError, match=r"give (a list|strings)"):
        ug.trace(target)
