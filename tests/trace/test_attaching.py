"""Attaching to a busy process, and leaving it in every way."""

import signal
from pathlib import Path

import pytest
from tracing import PRELUDE, code_of, start_tracer, wait_until

import underglass as ug

# Answers each line of input once every thread has made progress, and checks its results all along.
BUSY = (
    PRELUDE
    + """#include <sys/prctl.h>
    __asm__(".text; .type tiny,@function; tiny: ret; .size tiny,1; .type next,@function; next: ret");
    void tiny(void); volatile long laps[3];
    void on_alarm(int number) {}
    void *spin(void *index) {
        for (long n = 1;; n++, laps[(long)index]++) {
            char text[32]; snprintf(text, sizeof text, "%ld", n);
            if (atol(text) != n || labs(-n) != n || strlen(text) > 20) abort();
            if (n % 64 == 0) tiny();
            if (n % 4096 == 0) usleep(1000);
        }
    }
    int main(void) {
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        signal(SIGALRM, on_alarm); ualarm(5000, 5000);
        pthread_t thread;
        for (long i = 0; i < 3; i++) pthread_create(&thread, 0, spin, (void *)i);
        for (char line[8]; fgets(line, sizeof line, stdin); puts("alive"), fflush(stdout))
            for (int i = 0; i < 3; i++) for (long goal = laps[i] + 30000; laps[i] < goal;) usleep(1000);
    }"""
)


@pytest.fixture
def busy(compile_c, started):
    process = started(compile_c(BUSY, "-O1 -fno-builtin -pthread"))
    assert answers(process)
    return process


def answers(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline() == "alive\n"


def attached(process, log, *options):
    log.write_text("")
    tracer = start_tracer("-o", log, *options, "-p", process.pid)
    wait_until(lambda: log.stat().st_size > 100000 or tracer.poll() is not None)
    return tracer


@pytest.mark.parametrize("options", [(), ("-x", "tiny+strlen+atol"), ("-S",)])
def test_interrupt_restores_the_code(busy, tmp_path, options):
    before = code_of(busy.pid)
    for _ in range(3):
        tracer = attached(busy, tmp_path / "log", *options)
        assert code_of(busy.pid) != before
        tracer.send_signal(signal.SIGINT)
        assert tracer.wait(60) == 0
        assert answers(busy)
        assert code_of(busy.pid) == before
    assert "labs(-" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("options", [(), ("-x", "tiny"), ("-S",)])
def test_process_outlives_a_killed_tracer(busy, tmp_path, options):
    before = code_of(busy.pid)
    tracer = attached(busy, tmp_path / "log", *options)
    tracer.kill()
    tracer.wait()
    assert answers(busy)
    again = attached(busy, tmp_path / "log")
    again.terminate()
    assert (again.wait(60), answers(busy), code_of(busy.pid) == before) == (0, True, True)
    assert "labs(-" in (tmp_path / "log").read_text()


def test_ifunc_that_was_resolved_before_the_attach(busy, tmp_path):
    tracer = attached(busy, tmp_path / "log", "-L", "-x", "strlen")
    tracer.terminate()
    tracer.wait(60)
    assert 'strlen@libc.so.6("' in (tmp_path / "log").read_text()


def test_tracer_ends_with_the_process(busy, tmp_path):
    tracer = attached(busy, tmp_path / "log", "-e", "labs")
    busy.terminate()
    assert tracer.wait(60) == -signal.SIGTERM
    assert (tmp_path / "log").read_text().endswith(f"{busy.pid} +++ killed by SIGTERM +++\n")


def test_stopped_process_stays_stopped(busy, tmp_path):
    def status():
        return Path(f"/proc/{busy.pid}/status").read_text()

    busy.send_signal(signal.SIGSTOP)
    wait_until(lambda: "T (stopped)" in status())
    before = code_of(busy.pid)
    tracer = start_tracer("-o", tmp_path / "log", "-p", busy.pid)
    wait_until(lambda: code_of(busy.pid) != before)
    tracer.send_signal(signal.SIGINT)
    assert tracer.wait(60) == 0
    wait_until(lambda: "T (stopped)" in status())
    assert (tmp_path / "log").read_text() == ""
    busy.send_signal(signal.SIGCONT)
    assert answers(busy)


def test_own_child_keeps_its_status(compile_c, started):
    child = started(compile_c('int main(void) { write(1, "\\n", 1); getchar(); return getpid() ? 7 : 0; }'))
    child.stdout.readline()
    with ug.trace(child.pid, calls="getpid") as calls:
        child.stdin.close()
        assert [call.result for call in calls] == [child.pid]
    assert (calls.status, child.wait()) == (7, 7)


def test_second_tracer_is_refused(busy, tmp_path, cli):
    tracer = attached(busy, tmp_path / "log")
    refused = cli("trace", "-p", busy.pid)
    tracer.terminate()
    tracer.wait(60)
    assert refused.returncode == 1
    assert "traces it already" in refused.stderr


def test_signal_to_the_tracer_reaches_a_program_that_it_started(compile_c, tmp_path):
    program = compile_c(
        PRELUDE + "void on(int n) { _exit(9); } int main(void) { signal(SIGTERM, on); pause(); }"
    )
    (log := tmp_path / "log").touch()
    tracer = start_tracer("-o", log, program)
    wait_until(lambda: "pause(" in log.read_text())
    tracer.terminate()
    assert tracer.wait(60) == 9
