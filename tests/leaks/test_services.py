"""Scans of a process that goes on running: on an interval, on Ctrl-C and after an attach."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest

UNDERGLASS = Path(sys.executable).parent / "underglass"
SERVICE = """
#include <stdio.h>
#include <stdlib.h>
#include <signal.h>
#include <unistd.h>
void **old, **cache, *steady;
void settle(void) { old[1] = malloc(81); steady = malloc(82); }
void lose(void) { void **holder = malloc(64); holder[5] = malloc(83); free(holder); }
void grow(void) { void **node = malloc(84); *node = cache; cache = node; }
void wipe(void) { volatile char room[8192] = {0}; }
int main(int count, char **words)
{
    if (count > 1)
        signal(SIGINT, SIG_IGN);
    old = malloc(16);
    free(malloc(1));
    for (char order = '\\n'; write(1, &order, 1) && read(0, &order, 1) == 1; wipe())
        (order == 's' ? settle : order == 'l' ? lose : order == 'g' ? grow : wipe)();
    return 7;
}"""


@pytest.fixture
def service(compile_c):
    return compile_c(SERVICE, "-Wl,-z,now")


def order(process, orders):
    """Waits until they are carried out."""
    process.stdin.write(orders + "\n")
    process.stdin.flush()
    while (line := process.stdout.readline()) != orders + "\n":
        assert line


def read_until(process, words):
    text = ""
    while words not in text:
        line = process.stderr.readline()
        assert line, text
        text += line
    return text


def watch(started, tmp_path, *arguments):
    return started(
        UNDERGLASS, "leaks", "--json-file=leaks.json", *arguments, stderr=subprocess.PIPE, cwd=tmp_path
    )


@pytest.mark.parametrize("via", ["--via=got", "--via=patch"])
def test_an_interval_shows_each_loss_once_and_what_grows(started, tmp_path, service, read_report, via):
    run = watch(started, tmp_path, via, "--interval=0.05", "--", service)
    order(run, "s")
    read_until(run, "179 ")
    order(run, "l")
    read_until(run, "definitely lost: 83 (+0)")
    order(run, "g")
    read_until(run, "still reachable: 263 (+0)")
    run.communicate()
    checked = read_report()
    assert (run.returncode, checked.lost()) == (7, [(83, "lose")])
    assert checked.lost("reachable").count((84, "grow")) == 1
    assert checked.lost("reachable").count((82, "settle")) <= 1  # the first scan may have come before it


def test_only_the_largest_growths_are_listed(started, tmp_path, compile_c, read_report):
    sites = "".join(f"kept[{it}] = malloc({it});" for it in range(1, 16))
    source = SERVICE.replace("void grow(void) {", f"void *kept[16]; void grow(void) {{ {sites}")
    run = watch(started, tmp_path, "--", compile_c(source), "deaf")
    order(run, "s")
    run.send_signal(signal.SIGINT)
    read_until(run, "still reachable")
    order(run, "g")
    assert "6 more records have grown" in run.communicate()[1]
    assert read_report().sizes("reachable") == [*range(7, 16), 84]


def test_preload_refuses_an_interval(cli):
    done = cli("leaks", "--via=preload", "--interval=1", "--", "true")
    assert (done.returncode, "use --via patch" in done.stderr) == (1, True)


def test_ctrl_c_scans_a_program_before_it_dies_of_it(started, tmp_path, service, read_report):
    run = watch(started, tmp_path, "--", service)
    order(run, "sl")
    run.send_signal(signal.SIGINT)
    assert (run.wait(), read_report().lost()) == (-signal.SIGINT, [(83, "lose")])


def test_ctrl_c_scans_a_program_that_goes_on(started, tmp_path, service):
    run = watch(started, tmp_path, "--", service, "deaf")
    order(run, "sl")
    run.send_signal(signal.SIGINT)
    read_until(run, "83 bytes in 1 blocks are definitely lost")
    order(run, "g")
    assert "84 (+84) bytes in 1 (+1) blocks are still reachable" in run.communicate()[1]


def code_of(pid):
    with open(f"/proc/{pid}/mem", "rb") as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights, *_, path = line.split()
            if "x" in rights and path.startswith("/"):
                start, end = (int(it, 16) for it in span.split("-"))
                memory.seek(start)
                yield memory.read(end - start)


@pytest.mark.parametrize("via", ["--via=got", "--via=patch"])
def test_attaching_finds_new_leaks_alone_and_detaching_restores(started, tmp_path, service, read_report, via):
    process = started(service)
    order(process, "lg")
    code = list(code_of(process.pid))
    for _ in range(2):
        run = watch(started, tmp_path, via, "--interval=0.05", "-p", process.pid)
        read_until(run, "Scan 1 ")
        order(process, "sgl")  # only a block from before the attach leads to one of these
        run.send_signal(signal.SIGINT)
        run.communicate()
        assert (run.returncode, read_report().lost()) == (0, [(83, "lose")])
        assert list(code_of(process.pid)) == code
    order(process, "slg")
    process.communicate()
    assert process.returncode == 7


def test_an_attach_leaves_room_near_the_libraries_for_the_next(started, tmp_path, service):
    process = started(service)
    order(process, "g")
    run = watch(started, tmp_path, "--interval=0.05", "-p", process.pid)
    read_until(run, "Scan 1 ")
    order(process, "g")
    run.send_signal(signal.SIGINT)
    run.communicate()
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    spans = [[int(it, 16) for it in line.split()[0].split("-")] for line in lines]
    libc = next(start for (start, _), line in zip(spans, lines, strict=True) if "/libc.so" in line)
    assert sum(end - start for start, end in spans if abs(start - libc) < 2**31) < 2**27


def test_preload_cannot_attach(cli, started, service):
    assert "cannot be preloaded" in cli("leaks", "--via=preload", "-p", started(service).pid).stderr


def test_a_program_outlives_the_controller(started, tmp_path, service, via):
    run = watch(started, tmp_path, via, "--", service)
    order(run, "s")
    run.kill()
    run.wait()
    order(run, "lg")
    run.stdin.close()
    assert run.stdout.read() == ""  # it has ended


def test_jemallocs_cache_hides_no_leak_after_an_attach(started, tmp_path, compile_c, read_report):
    process = started(compile_c(SERVICE, "-Wl,-z,now,--no-as-needed -ljemalloc"))
    order(process, "lg")
    run = watch(started, tmp_path, "--interval=0.05", "-p", process.pid)
    read_until(run, "Scan 1 ")
    order(process, "sg" + "l" * 60)
    run.send_signal(signal.SIGINT)
    run.communicate()
    assert read_report().lost()[-1] == (60 * 83, "lose")


BUSY = """
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>
void **_Atomic passed;
__thread void *own;
void *pass(void *none)
{
    for (;;) {
        void **node = malloc(300), **other;
        *node = malloc(10);
        if ((other = __atomic_exchange_n(&passed, node, __ATOMIC_SEQ_CST)))
            free(own), own = *other, free(other);
    }
}
void *grow(void *none)
{
    for (void **list = NULL;;) {
        for (int count = 0; count < 20000; count++)
            list = realloc(list, 8 * count + 8), list[count] = malloc(20);
        for (int count = 0; count < 20000; count++)
            free(list[count]);
    }
}
int main(void)
{
    pthread_t thread;
    for (int index = 0; index < 3; index++)
        pthread_create(&thread, NULL, index ? pass : grow, NULL);
    return read(0, &thread, 1);
}"""


def test_threads_that_go_on_during_a_scan_lose_nothing(started, tmp_path, compile_c, read_report):
    run = watch(started, tmp_path, "--interval=0.01", "--", compile_c(BUSY, "-O2"))
    text = read_until(run, "Scan 15 ") + run.communicate()[1]
    assert (run.returncode, read_report().lost(), "warning" in text) == (0, [], False)
