"""Kills, full disks, closed pipes, storms and crowds. Nothing hangs or stays behind."""

import os
import random
import re
import resource
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from mishaps import PATCHING, TRANSLATING, WAYS, cases, each_of
from tracing import code_of, wait_until

ATTACHING = {
    "trace": "trace -f -x atol -e write -o OUT -p",
    "probe": "probe emitting.py -p",
    "scope": "scope -o OUT -p",
}


@pytest.fixture
def worker(compile_c):
    return compile_c(Path(__file__).with_name("worker.c").read_text(), "-O1 -fno-builtin -pthread")


@pytest.fixture
def dice(request):
    return random.Random(request.node.name)


def ready(runs):
    """Gives the program's pid."""
    wait_until(lambda: re.search(r"ready \d+\n|underglass: (?!warning)|Traceback", runs.said))
    return int(re.search(r"ready (\d+)", runs.said)[1])


def answers(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline().startswith("alive")


def kill(pid, number=signal.SIGKILL):
    with suppress(ProcessLookupError):
        os.kill(pid, number)


@cases(WAYS, "trace none")
@pytest.mark.parametrize("victim", ["python", "program"])
def test_a_process_is_killed_at_any_moment(runs, worker, dice, way, rounds, victim):
    """From the start to a little after the program is ready, or while the run ends."""
    began = time.monotonic()
    runs.start(way, worker, 3, 20)
    ready(runs)
    span = time.monotonic() - began
    assert "done\n" in runs.finish()
    for _ in range(rounds):
        run = runs.start(way, worker, 3, 20)
        if dice.random() < 0.5:
            time.sleep(dice.uniform(0, span))
        else:
            ready(runs)
            time.sleep(dice.uniform(0, 0.2))
            if dice.random() < 0.5:
                run.stdin.close()
                time.sleep(dice.uniform(0, 0.1) * dice.random())
        if pids := [pid for pid, name in runs.processes().items() if name.startswith(victim)]:
            kill(dice.choice(pids))
        said = runs.finish()
        if victim == "python" and "ready" in said:
            assert "done\n" in said or (way in TRANSLATING and "the controller has gone" in said)
            assert "a child got signal" not in said


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_attach_that_is_interrupted_leaves_the_code_as_it_was(runs, worker, started, number):
    process = started(worker, 3, 20, stderr=subprocess.STDOUT)
    assert process.stdout.readline().startswith("ready")
    before, status = code_of(process.pid), Path(f"/proc/{process.pid}/status")
    controller = runs.start(ATTACHING["probe"], process.pid)
    while "TracerPid:\t0" in status.read_text():
        assert controller.poll() is None
    controller.send_signal(number)
    assert "Traceback" not in runs.finish()
    assert answers(process)
    assert code_of(process.pid) == before


@cases(ATTACHING, "trace")
def test_an_attached_process_outlives_its_controllers(runs, worker, started, dice, way, rounds):
    process = started(worker, 3, 20, stderr=subprocess.STDOUT)
    assert process.stdout.readline().startswith("ready")
    before, status = code_of(process.pid), Path(f"/proc/{process.pid}/status")
    for number in [*dice.choices([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM], k=3 * rounds), None]:
        controller = runs.start(ATTACHING[way], process.pid)
        wait_until(lambda: "TracerPid:\t0" not in status.read_text() or controller.poll() is not None)  # noqa: B023
        time.sleep(dice.uniform(0, 0.7) * dice.random())
        controller.send_signal(number or signal.SIGINT)
        assert not re.search("underglass: (?!warning)", runs.finish())
        assert answers(process)
    assert code_of(process.pid) == before
    assert process.communicate()[0] == "done\n"


@pytest.mark.parametrize("is_contained", [False, True])
def test_a_dead_tracer_sends_the_program_no_signals(runs, worker, started, need, is_contained):
    """The runtime asks by SIGWINCH, which this program handles. It cannot see out of a pid namespace."""
    around = [need("unshare"), "--user", "--map-root-user", "--pid", "--kill-child"] * is_contained
    if subprocess.run([*around, "true"], capture_output=True).returncode:
        pytest.skip("namespaces are not allowed")
    process = started(*around, worker, 1, 10**6)
    assert process.stdout.readline().startswith("ready")
    pid = int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text() or process.pid)
    tracer = runs.start("trace -o OUT -p", pid)
    wait_until(
        lambda: (runs.folder / "results").exists() and "usleep" in (runs.folder / "results").read_text()
    )
    time.sleep(0.2)
    tracer.kill()
    runs.finish()
    assert process.communicate("\n")[0] == f"alive {int(is_contained)}\ndone\n"


@each_of([way for way in WAYS if way not in ("probe", "own-tool")], "callgrind")
@pytest.mark.parametrize("kind", ["full", "limited", "pipe"])
def test_results_that_cannot_be_written(runs, worker, tmp_path, way, kind):
    """The program runs to its end, or does not start, and a lost result is told."""
    options = {}
    if kind == "limited":
        options["preexec_fn"] = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
    elif kind == "full":
        options["out"] = "/dev/full"
    else:
        os.mkfifo(tmp_path / "results")
    run = runs.start(way, worker, 2, 10**6, **options)
    if kind == "pipe":
        subprocess.run(["sh", "-c", ": < results"], cwd=tmp_path, timeout=60, stdin=run.stdin.close())
    said = runs.finish()
    assert "done\n" in said or "ready" not in said
    assert kind == "pipe" or re.search("No space left|too large|ulimit -f", said)


def test_a_child_that_the_engine_never_hears_of_does_not_wait_for_it(runs, compile_c):
    """The second fork runs only code that is translated, so the parent has no question before it."""
    source = """int main(void) {
        for (char byte; fork() ? wait(0), write(1, "ready\\n", 6), read(0, &byte, 1) : (_exit(0), 0);)
            continue; }"""
    run = runs.start("none", compile_c(source))
    print(file=run.stdin, flush=True)
    wait_until(lambda: runs.said.count("ready") == 2)
    [controller] = [pid for pid, name in runs.processes().items() if name.startswith("python")]
    kill(controller)
    print(file=run.stdin, flush=True)
    assert runs.finish().count("the controller has gone") == 2


@each_of(ATTACHING, "probe")
@pytest.mark.parametrize("kind", ["full", "pipe"])
def test_an_attached_process_outlives_the_output(runs, worker, started, way, kind):
    process = started(worker, 2, 20, stderr=subprocess.STDOUT)
    assert process.stdout.readline().startswith("ready")
    before = code_of(process.pid)
    with open("/dev/full", "w") as full:
        output = full if kind == "full" else subprocess.PIPE
        run = runs.start(ATTACHING[way], process.pid, out="/dev/stdout", stdout=output)
    if kind == "pipe":
        run.stdout.read(1)
        run.stdout.close()
    if way == "scope":  # which drops its events and stays, since a destination may recover
        wait_until(lambda: code_of(process.pid) != before and answers(process))
        run.terminate()
    said = runs.finish()
    assert kind == "pipe" or "No space left" in said
    assert (answers(process), code_of(process.pid) == before) == (True, True)


@each_of(WAYS, "scope helgrind")
def test_a_storm_of_signals(runs, worker, dice, way):
    """Real-time signals queue, so none of them may be lost."""
    run = runs.start(way, worker, 3, 20)
    pid = ready(runs)
    numbers = dice.choices([signal.SIGUSR1, signal.SIGRTMIN, signal.SIGWINCH, signal.SIGCHLD], k=4000)
    for count, number in enumerate(numbers):
        os.kill(pid, number)
        if count % 50 == 0:
            time.sleep(0.001)
    wait_until(lambda: "ShdPnd:\t0000000000000000" in Path(f"/proc/{pid}/status").read_text())
    print(file=run.stdin, flush=True)
    said = runs.finish()
    assert (run.returncode, "a child got" in said) == (0, False)
    assert int(re.search(r"alive (\d+)", said)[1]) >= numbers.count(signal.SIGRTMIN)


@each_of(WAYS, "own-tool")
def test_many_threads_fork_at_once(runs, worker, way):
    run = runs.start(way, worker, 12, 4, out="results" if way in PATCHING else "results.%p")
    print(file=run.stdin, flush=True)
    said = runs.finish()
    assert (run.returncode, "done\n" in said, re.findall("a child got.*|underglass.*", said)) == (0, True, [])


@each_of(["none", "memcheck", "cachegrind", "trace -w 3 -o OUT"], "")
def test_twenty_runs_fill_one_cache(runs, worker, way):
    for _ in ("empty", "filled"):
        started = [runs.start(way, worker, 1, 1000, out=f"results.{number}") for number in range(20)]
        for run in started:
            run.stdin.close()
        for run in started:
            run.wait(500)
        assert re.sub(r"ready \d+\n", "", runs.finish()) == "done\n" * 20
        assert [run.returncode for run in started] == [0] * 20
