"""`underglass-valgrind` around the program: its id, its end, its limits, and the cache of translations."""

import os
import re
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from glob import glob
from pathlib import Path

import pytest

LAUNCHER = Path(sys.executable).with_name("underglass-valgrind")
NONE = ("-q", "--tool=none")
HELLO = '#include <stdio.h>\nint main(void) { puts("%s"); }'


def limited(kind, value):
    return lambda: resource.setrlimit(kind, (value, value))


def controller_of(pid):
    """It has the program's memory open."""
    for link in glob("/proc/[0-9]*/fd/*"):
        with suppress(OSError):
            if os.readlink(link) == f"/proc/{pid}/mem":
                return int(link.split("/")[2])
    raise AssertionError("no controller")


def test_the_program_has_the_launchers_id_and_gives_its_status(compile_c, started):
    program = compile_c('#include <stdio.h>\nint main(void) { printf("%d", getpid()); return 42; }')
    process = started(LAUNCHER, *NONE, program)
    assert (process.stdout.read(), process.wait()) == (str(process.pid), 42)


@pytest.mark.parametrize(
    ("body", "number", "top"),
    [
        ("__builtin_trap();", signal.SIGILL, r"crash \(program.c:1\)"),
        ("((void (*)(void))16)();", signal.SIGSEGV, r"\?\?\?\n.*: crash \(program.c:1\)"),
        ('__asm__("mov %gs:0, %rax");', signal.SIGILL, r"crash \(program.c:1\)"),
    ],
)
def test_a_crash_gives_its_signal_and_a_stack(body, number, top, compile_c, engine):
    run = engine(*NONE, compile_c(f"void crash(void) {{ {body} }}\nint main(void) {{ crash(); }}", "-g"))
    assert run.returncode == -number
    assert re.search(
        rf"default action of signal {number:d} .*at 0x\w+: {top}\n.*: main ", run.stderr, re.DOTALL
    )
    assert ("uses gs" in run.stderr) == ("%gs" in body)


def test_an_unknown_call_that_fails_needs_no_warning(compile_c, engine):
    source = """#include <errno.h>
        int main(void) {
            ioctl(0, 0x7777, 0);
            return syscall(999) == -1 && errno == ENOSYS;
        }"""
    run = engine(*NONE, compile_c(source), stdin=subprocess.DEVNULL)
    assert (run.returncode, run.stderr) == (1, "")


def test_a_program_that_cannot_run_gives_the_shells_status(engine, tmp_path):
    (tmp_path / "text").write_text("hello")
    assert [engine(*NONE, name).returncode for name in ("missing", "./missing", "./text")] == [127, 127, 126]


def test_a_script_with_no_first_line_goes_to_the_shell(engine, tmp_path):
    (tmp_path / "script").write_text("echo $1")
    (tmp_path / "script").chmod(0o755)
    assert engine(*NONE, "./script", "hello").stdout == "hello\n"


def test_children_are_followed_only_on_request(compile_c, engine):
    source = """int main(void) {
        long words[6] = {0x1001}, answer = 0;
        __asm__("rol $3, %%rdi; rol $13, %%rdi; rol $61, %%rdi; rol $51, %%rdi; xchg %%rbx, %%rbx"
                : "+d"(answer) : "a"(words) : "memory");
        return answer;
    }"""
    program = compile_c(source)
    script = f"{program}; echo $?; ./missing 2> /dev/null; exec {program}"
    follow = "--trace-children=yes"
    for options, followed in ([], 0), ([follow], 1), ([follow, "--trace-children-skip=*/program"], 0):
        run = engine(*NONE, *options, "sh", "-c", script)
        assert (run.stdout, run.returncode, run.stderr) == (f"{followed}\n", followed, "")


@pytest.mark.parametrize("tool", ["none", "memcheck"])
def test_an_unlimited_stack_stays_so(tool, compile_c, engine):
    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the stack has a hard limit")
    source = """#include <sys/resource.h>
        int deep(int n) { volatile char room[1000]; room[0] = 1; return n ? deep(n - 1) + room[0] : 0; }
        int main(void) {
            struct rlimit limit;
            getrlimit(RLIMIT_STACK, &limit);
            return limit.rlim_cur != RLIM_INFINITY || deep(50000) != 50000;
        }"""
    unlimited = limited(resource.RLIMIT_STACK, resource.RLIM_INFINITY)
    run = engine("-q", f"--tool={tool}", compile_c(source), preexec_fn=unlimited)
    assert (run.returncode, run.stderr) == (0, "")


def test_too_little_address_space_is_explained(compile_c, engine):
    program, limit = compile_c(HELLO % "fits"), limited(resource.RLIMIT_AS, 1 << 30)
    assert engine(*NONE, program, preexec_fn=limit).stdout == "fits\n"
    run = engine("-q", "--tool=memcheck", program, preexec_fn=limit)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)
    assert "ulimit -v" in run.stderr


WAITS = '#include <stdio.h>\nint main(void) { puts("ready"); fflush(stdout); getchar(); }'


def test_the_program_ends_with_a_message_if_the_controller_dies(compile_c, started):
    process = started(LAUNCHER, *NONE, compile_c(WAITS), stderr=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    os.kill(controller_of(process.pid), signal.SIGKILL)
    assert "the controller has gone" in process.communicate("\n")[1]
    assert process.returncode == 1


def test_the_controller_leaves_when_the_program_is_killed(compile_c, started):
    process = started(LAUNCHER, *NONE, compile_c(WAITS), stderr=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    process.kill()
    assert process.stderr.read() == ""  # which the controller holds too


def test_a_stopped_program_goes_on(compile_c, started):
    process = started(LAUNCHER, *NONE, compile_c(WAITS))
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGSTOP)
    while Path(f"/proc/{process.pid}/stat").read_text().split()[2] != "T":
        time.sleep(0.01)
    process.send_signal(signal.SIGCONT)
    process.communicate("\n")
    assert process.returncode == 0


def test_children_in_a_pid_namespace(engine, need):
    command = [need("unshare"), "--user", "--map-root-user", "--pid", "--fork", "sh", "-c", "(echo $$) | cat"]
    if subprocess.run(command, capture_output=True).returncode:
        pytest.skip("namespaces are not allowed")
    run = engine(*NONE, "--trace-children=yes", *command)
    assert (run.returncode, run.stdout) == (0, "1\n")


# The cache


@pytest.fixture
def kept(tmp_path):
    return lambda: sorted((tmp_path / "cache/underglass/translations").iterdir())


def test_a_warm_run_translates_nothing(compile_c, engine, kept):
    program, listing = compile_c(HELLO % "one", "-static"), {**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    runs = [engine("-q", "--tool=cachegrind", program, env=listing) for _ in range(2)]  # at fixed addresses
    assert [(run.stdout, "iced_x86" in run.stderr) for run in runs] == [("one\n", True), ("one\n", False)]
    assert {path.stat().st_mode & 0o777 for path in kept()} == {0o600}


def test_a_rebuilt_program_is_translated_again(compile_c, engine):
    for status in 1, 2:
        program = compile_c(f"int main(void) {{ return {status}; }}", "-Wl,--build-id=0x1234")
        os.utime(program, (0, 0))
        assert engine(*NONE, program).returncode == status


def test_a_damaged_cache_only_costs_time(compile_c, engine, kept):
    program = compile_c(HELLO % "whole")
    engine(*NONE, program)
    for number, path in enumerate(kept()):
        content = path.read_bytes()
        path.write_bytes(
            content[: len(content) // 2] if number % 2 else content[:100] + bytes(500) + content[600:]
        )
    first, second = (engine(*NONE, program) for _ in range(2))
    assert (first.stdout, "is damaged" in first.stderr) == ("whole\n", True)
    assert (second.stdout, second.stderr) == ("whole\n", "")


def test_a_cache_that_cannot_be_written_only_costs_time(compile_c, engine):
    program = compile_c(HELLO % "fine")
    full = engine(*NONE, program, preexec_fn=limited(resource.RLIMIT_FSIZE, 4096))
    blocked = engine(*NONE, program, env={**os.environ, "XDG_CACHE_HOME": str(program)})
    for run in full, blocked:
        assert (run.returncode, run.stdout, run.stderr.count("cannot be used")) == (0, "fine\n", 1)


def test_a_cache_on_a_full_disk_only_costs_time(compile_c, need, tmp_path):
    script = (
        'mount -t tmpfs -o size=64k none "$XDG_CACHE_HOME" && "$@" && find "$XDG_CACHE_HOME" -name *.part'
    )
    (tmp_path / "cache").mkdir(exist_ok=True)
    command = [need("unshare"), "--user", "--map-root-user", "--mount", "sh", "-c"]
    if subprocess.run([*command, script, "sh", "true"], capture_output=True).returncode:
        pytest.skip("namespaces are not allowed")
    command += [script, "sh", LAUNCHER, *NONE, compile_c(HELLO % "fine")]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (run.stdout, run.stderr.count("No space left")) == ("fine\n", 1)


def test_a_fork_past_the_limit_of_processes_is_explained(compile_c, engine):
    program = compile_c("""#include <stdio.h>
        int main(void) {
            int ends[2], count = 0, child;
            pipe(ends);
            while (count < 20 && (child = fork()) > 0) count++;
            if (!child) return close(ends[1]), read(ends[0], &count, 1);
            printf("%d %m", count);
        }""")
    run = engine(*NONE, program, preexec_fn=limited(resource.RLIMIT_FSIZE, 512))
    assert run.stdout == "3 Resource temporarily unavailable"
    assert "serves 4 processes at once, under this `ulimit -f`" in run.stderr


def test_runs_share_the_cache_at_once(compile_c, started):
    program = compile_c(HELLO % "shared")
    for _ in range(2):
        processes = [started(LAUNCHER, *NONE, program, stderr=subprocess.STDOUT) for _ in range(4)]
        assert [process.communicate()[0] for process in processes] == ["shared\n"] * 4


def test_more_processes_may_live_than_one_may_have_descriptors(compile_c, started):
    program = compile_c("""#include <stdio.h>
        int main(void) {
            int ends[2], status, count = 0;
            pipe(ends);
            for (int i = 0; i < 60; i++)
                if (!fork()) return close(ends[1]), read(ends[0], &status, 1);
            close(ends[1]);
            while (wait(&status) > 0) count += !status;
            printf("%d", count);
        }""")
    process = started("sh", "-c", 'ulimit -Sn 40; exec "$@"', "sh", LAUNCHER, *NONE, program)
    assert (process.stdout.read(), process.wait()) == ("60", 0)


def test_the_controller_lets_go_of_programs_that_have_ended(compile_c, started):
    program = compile_c(
        """#include <stdio.h>
        int main(int count, char **words) {
            for (int i = 0; count == 1 && i < 140; i++, wait(0))
                if (!fork()) execl(words[0], words[0], "child", NULL);
            if (count == 1) puts("done"), fflush(stdout), pause();
        }""",
        "-static",
    )
    process = started(LAUNCHER, *NONE, "--trace-children=yes", program)
    assert process.stdout.readline() == "done\n"
    mappings = Path(f"/proc/{controller_of(process.pid)}/maps").read_text()
    assert 0 < mappings.count("memfd:underglass") < 70


def test_a_program_that_ceases_to_be_dumpable_can_still_load_code(compile_c, started, need):
    program = compile_c("""#include <dlfcn.h>
        #include <stdio.h>
        #include <sys/prctl.h>
        int main(void) {
            prctl(PR_SET_DUMPABLE, 0);
            double (*root)(double) = dlsym(dlopen("libm.so.6", RTLD_NOW), "sqrt");
            printf("%g", root(49));
        }""")
    need("setpriv")
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)
    process = started(*unprivileged, LAUNCHER, *NONE, program)
    assert (process.stdout.read(), process.wait()) == ("7", 0)
