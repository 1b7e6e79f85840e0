"""Attaching to a busy process, and leaving it in every way."""

import re
import signal
from pathlib import Path

import pytest
from tracing import PRELUDE, code_of, start_tracer, wait_until

import underglass as ug
from underglass.analysis.calls.recording import RecordedTarget

FUTEX = 202  # the number of the system call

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


@pytest.fixture
def spinning(compile_c, started):
    """It calls labs for ever, and prints the address at which SIGUSR1 finds it."""
    source = """#include <sys/prctl.h>
        void on(int number, siginfo_t *details, void *context) {
            dprintf(1, "%llx\\n", ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]);
        }
        int main(void) {
            prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
            sigaction(SIGUSR1, &(struct sigaction){.sa_sigaction = on, .sa_flags = SA_SIGINFO}, 0);
            dprintf(1, "ready\\n");
            for (volatile long n = 0;;) n = labs(n);
        }"""
    process = started(compile_c(PRELUDE + source, "-fno-builtin"))
    assert process.stdout.readline() == "ready\n"
    return process


def wait_until_ring_is_full(process):
    wait_until(lambda: Path(f"/proc/{process.pid}/syscall").read_text().startswith(f"{FUTEX} "))


def test_a_signal_during_the_detach_waits_for_the_hook(spinning, monkeypatch):
    restore, seen = RecordedTarget.restore, []

    def restore_and_signal(target):
        restore(target)
        seen.extend((target.runtime, target.tasks[0].registers.pc))
        spinning.send_signal(signal.SIGUSR1)

    monkeypatch.setattr(RecordedTarget, "restore", restore_and_signal)
    with ug.trace(spinning.pid, calls="labs"):
        wait_until_ring_is_full(spinning)
    hooks, pc_at_detach = seen
    assert hooks.holds(pc_at_detach)
    assert not hooks.holds(int(spinning.stdout.readline(), 16))


@pytest.mark.parametrize("stopped_in_hook", [False, True])
def test_a_ring_is_given_back_unless_a_hook_has_it(spinning, stopped_in_hook):
    with ug.trace(spinning.pid, calls="labs") as calls:
        wait_until_ring_is_full(spinning)
        if stopped_in_hook:
            spinning.send_signal(signal.SIGSTOP)
            wait_until(lambda: "t (tracing stop)" in Path(f"/proc/{spinning.pid}/status").read_text())
        calls.close()
        assert list(calls)
    shared = re.findall(
        r"/memfd:.*?^Rss: +(\d+)", Path(f"/proc/{spinning.pid}/smaps").read_text(), re.S | re.M
    )
    kibibytes = sum(map(int, shared))
    assert kibibytes > 1000 if stopped_in_hook else kibibytes < 100


# Each thread meets a closed page at another depth of a hook, and its handler waits for a line of input.
ABOVE_HOOKS = (
    PRELUDE
    + """#include <sys/mman.h>
    #include <sys/prctl.h>
    enum { THREADS = 48 };
    pthread_barrier_t parked, freed; __thread char *page; __thread int waited; _Atomic int in_hooks;
    void park(void) { waited = 1; pthread_barrier_wait(&parked); pthread_barrier_wait(&freed); }
    void on_fault(int number, siginfo_t *details, void *context) {
        Dl_info module;
        in_hooks += !dladdr((void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP], &module);
        if (waited) { dprintf(2, "a second fault, at %p\\n", details->si_addr); abort(); }
        park();
        mprotect(page, 4096, PROT_READ | PROT_WRITE);
    }
    char *echo(char *text, char *closed) { if (closed) mprotect(closed, 4096, PROT_NONE); return text; }
    void *work(void *index) {
        sigaltstack(&(stack_t){malloc(1 << 16), 0, 1 << 16}, 0);
        char *here = alloca(16);
        page = (char *)((long)here & -4096) - 8192;
        *(volatile char *)alloca(here - page - 4096 - 256 - 16 * (long)index) = 0;
        for (int lap = 0; lap < 2; lap++) {
            if (lap && AT_CALL) mprotect(page, 4096, PROT_NONE);
            if (strcmp(echo("text", lap && !AT_CALL ? page : 0), "text")) abort();
        }
        mprotect(page, 4096, PROT_READ | PROT_WRITE);
        if (!waited) park();
        return 0;
    }
    int main(void) {
        pthread_t threads[THREADS];
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
        struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
        sigaction(SIGSEGV, &action, 0);
        pthread_barrier_init(&parked, 0, THREADS + 1); pthread_barrier_init(&freed, 0, THREADS + 1);
        dprintf(1, "ready\\n"); getchar();
        for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], 0, work, (void *)i);
        pthread_barrier_wait(&parked);
        dprintf(1, "%d\\n", in_hooks); getchar();
        pthread_barrier_wait(&freed);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], 0);
    }"""
)


@pytest.mark.parametrize("at_call", [0, 1])
def test_hooks_under_handlers_go_on_after_the_detach(compile_c, started, at_call):
    process = started(compile_c(ABOVE_HOOKS, f"-g -O0 -pthread -Wl,-z,now -DAT_CALL={at_call}"))
    assert process.stdout.readline() == "ready\n"
    with ug.trace(process.pid, functions="echo") as calls:
        print(file=process.stdin, flush=True)
        assert int(process.stdout.readline()) > 0
        calls.close()
        assert sum(call.result == "text" for call in calls) >= 48
    print(file=process.stdin, flush=True)
    assert process.wait(60) == 0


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
