"""Launching, attaching, stopping and letting go."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import underglass as ug

SQUARES = """\
KEPT long square(long n) {
    return n * n;
}
static inline __attribute__((always_inline)) long twice(long n) {
    return square(n) * 2;
}
int main(void) {
    long sum = 0;
    for (long n = 0; n < 100; n++)
        sum += twice(n);
    return sum % 251;
}"""
SQUARES_STATUS = sum(2 * n * n for n in range(100)) % 251

ECHO = """
    long limit = 7;
    KEPT long triple(long n) { return 3 * n; }
    int main(void) {
        READY;
        for (char line[99]; fgets(line, sizeof line, stdin);)
            printf("%ld %ld\\n", triple(atol(line)), limit);
    }"""


def counting():
    count = ug.Counter()

    @ug.snippet
    def add():
        count.add(1)

    return count, add


def code_of(pid):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        rows = (line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
        spans = [
            [int(edge, 16) for edge in row[0].split("-")] for row in rows if "x" in row[1] and row[4] != "0"
        ]
        return [os.pread(memory.fileno(), end - start, start) for start, end in spans]


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("cc", ""), ("cc", "-no-pie"), ("cc", "-static"), ("cc", "-static-pie"), ("musl-gcc", "")],
)
def test_a_launched_program_is_counted_exactly(build, compiler, flags):
    count, add = counting()
    with ug.launch([build(SQUARES, flags, compiler=compiler)]) as process:
        patch = process.function("square").entry.insert(add)
        assert process.wait() == process.wait() == ug.Exited(SQUARES_STATUS)
        patch.remove()
    assert count.value == 100


def test_malloc_is_watched_until_it_is_asked_for_nothing(build):
    large = ug.Counter()

    @ug.snippet
    def on_malloc(call):
        if call.args[0] > 4096:
            large.add(1)
        if call.args[0] == 0:
            ug.stop()

    server = build("int main(void) { for (int n = 5000; n >= 0; n -= 100) malloc(n); }", "-O0")
    with ug.launch([server]) as process:
        process.function("malloc").entry.insert(on_malloc)
        assert isinstance(process.wait(), ug.Stopped)
        assert large.value == 10
    assert not os.path.exists(f"/proc/{process.pid}")


def test_no_constructor_has_run_at_launch(build):
    build("int made; __attribute__((constructor)) void make(void) { made = 1; }", name="libmade.so")
    with ug.launch([build("extern int made; int main(void) { return made; }", "-lmade")]) as process:
        assert "libmade.so" in [module.name for module in process.modules]
        assert process.read(process.address_of("made"), 4) == bytes(4)
        assert process.wait() == ug.Exited(1)


def test_each_module_is_announced_before_it_is_relocated(build, tmp_path):
    source = """
        static int chosen(void) { return 4; }
        KEPT void *choose(void) { return chosen; }
        static int local(void) __attribute__((ifunc("choose")));
        int use(void) { return local(); }"""
    build(source, name="libearly.so"), build(source, name="liblate.so")
    program = build('int main(void) { return use() + !dlopen("liblate.so", RTLD_NOW); }', "-learly")
    (count, add), names = counting(), []

    def hook(module):
        names.append(module.name)
        if module.name in ("libearly.so", "liblate.so"):
            process.function("choose", module.name).entry.insert(add)

    with ug.launch([program], hold="first instruction") as process:
        process.on_module(hook)
        assert names == ["program", "ld-linux-x86-64.so.2"]
        assert process.wait() == ug.Exited(4)
    assert (names[2:], count.value) == (["libearly.so", "libc.so.6", "liblate.so"], 2)


def test_what_a_module_callback_raises_comes_out_of_wait(build):
    with ug.launch([build(SQUARES)], hold="first instruction") as process:
        process.on_module(lambda module: module.name == "libc.so.6" and process.call("getpid"))
        with pytest.raises(ug.UnderglassError, match="cannot be used in an on_module callback"):
            process.wait()
        assert process.wait() == ug.Exited(SQUARES_STATUS)


def test_a_stop_reports_the_thread_its_registers_and_its_stack(build):
    @ug.snippet
    def at_42(call):
        if call.args.n == 42:
            ug.stop()

    with ug.launch([build(SQUARES)]) as process:
        square = process.function("square")
        square.entry.insert(at_42)
        stop = process.wait()
        returns_to = int.from_bytes(process.read(stop.registers["rsp"], 8), "little")
        assert process.wait() == ug.Exited(SQUARES_STATUS)
    assert (stop.thread, stop.registers["rdi"], stop.registers["rip"]) == (process.pid, 42, square.address)
    assert [(it.function, it.line) for it in stop.stack[:3]] == [("square", 2), ("twice", 5), ("main", 10)]
    assert (stop.stack[1].address, stop.stack[-1].function) == (returns_to, "_start")


def test_no_stop_is_lost_when_threads_stop_together(build):
    @ug.snippet
    def always():
        ug.stop()

    program = build("""
        KEPT void meet(long n) {}
        void *run(void *first) { for (long n = 0; n < 25; n++) meet((long)first + n); }
        int main(void) {
            pthread_t threads[4];
            for (long n = 0; n < 4; n++) pthread_create(&threads[n], 0, run, (void *)(25 * n));
            for (long n = 0; n < 4; n++) pthread_join(threads[n], 0);
        }""")
    with ug.launch([program]) as process:
        process.function("meet").entry.insert(always)
        stops = list(iter(process.wait, ug.Exited(0)))
    assert sorted(stop.registers["rdi"] for stop in stops) == list(range(100))
    assert len({stop.thread for stop in stops}) == 4


def test_stop_ends_a_wait_in_another_thread(build, start, until):
    echo, outcomes = start(build(ECHO)), []
    with ug.attach(echo.pid) as process:
        with pytest.raises(TimeoutError):
            process.wait(timeout=0.01)
        process.stop()
        waiter = threading.Thread(target=lambda: outcomes.append(process.wait()))
        waiter.start()
        assert echo.ask(1) == "3 7"
        stop = process.stop()
        waiter.join()
    assert outcomes == [stop]
    assert "main" in [frame.function for frame in stop.stack]


def test_leaving_the_block_restores_an_attached_process(build, start):
    @ug.snippet
    def negate(call):
        call.result = -call.result

    echo = start(build(ECHO))
    before = code_of(echo.pid)
    with ug.attach(echo.pid) as process:
        process.function("triple").exit.insert(negate)
        process.resume()
        assert echo.ask(5) == "-15 7"
        assert code_of(echo.pid) != before
    assert code_of(echo.pid) == before
    assert echo.ask(5) == "15 7"
    with pytest.raises(ug.UnderglassError, match="has ended or was detached"):
        process.function("triple").exit.insert(negate)


def test_a_snippet_names_an_enumerator(build, start):
    @ug.snippet
    def add_step(call):
        call.result += ug.target.BACK + ug.target.STAY

    echo = start(build("enum step { BACK = -4, STAY } step;" + ECHO))
    with ug.attach(echo.pid) as process:
        process.function("triple").exit.insert(add_step)
        process.resume()
        assert echo.ask(5) == "8 7"


def test_patches_can_outlast_the_detach_and_another_attach(build, start):
    @ug.snippet
    def add_limit(call):
        call.result += ug.target.limit

    echo = start(build(ECHO))
    with ug.attach(echo.pid) as process:
        process.function("triple").exit.insert(add_limit)
        process.detach(keep_patches=True)
    assert echo.ask(5) == "22 7"
    ug.attach(echo.pid).detach()
    assert echo.ask(6) == "25 7"


def test_a_launched_program_can_be_detached_and_waited_for(build):
    count, add = counting()
    with ug.launch([build(SQUARES)]) as process:
        process.function("square").entry.insert(add)
        process.detach()
    assert (process.wait(), count.value) == (ug.Exited(SQUARES_STATUS), 0)


def test_a_death_by_signal_is_a_negative_status(build):
    with ug.launch([build("int main(void) { raise(SIGUSR1); }")]) as process:
        assert process.wait() == ug.Exited(-signal.SIGUSR1)


def test_memory_is_read_written_and_allocated(build, start):
    echo = start(build(ECHO))
    with ug.attach(echo.pid) as process:
        process.resume()
        process.write(process.address_of("limit"), (99).to_bytes(8, "little"))
        assert echo.ask(1) == "3 99"
        block = process.allocate(1 << 20)
        process.write(block + 5, b"text")
        assert process.read(block, 10) == b"\0\0\0\0\0text\0"
        for action in (
            lambda: process.read(8, 1),
            lambda: process.write(8, b"x"),
            lambda: process.read(-1, 1),
        ):
            with pytest.raises(ug.UnderglassError, match="has nothing mapped at"):
                action()
        with pytest.raises(ug.UnderglassError, match="did you mean limit"):
            process.address_of("limmit")


def test_streams_directory_and_environment_are_the_callers_choice(need, tmp_path):
    with open(tmp_path / "out", "w") as out:
        command = [need("sh"), "-c", "echo $WORD $PWD"]
        with ug.launch(command, env={"WORD": "hello"}, cwd="/usr", stdout=out) as process:
            assert process.wait() == ug.Exited(0)
    assert (tmp_path / "out").read_text() == "hello /usr\n"


def test_bad_subjects_are_refused_with_the_reason(build, tmp_path):
    build("void gone(void) {}", name="libgone.so")
    program = build("int main(void) { gone(); }", "-lgone")
    (tmp_path / "libgone.so").unlink()
    for action, message in [
        (lambda: ug.launch("ls -l"), "give a list"),
        (lambda: ug.launch([tmp_path / "none"]), "no such file"),
        (lambda: ug.launch([program], stdout=subprocess.PIPE), "give a file"),
        (lambda: ug.launch([program]), "status 127 while its libraries were being loaded"),
        (lambda: ug.attach("12"), "not a process id"),
        (lambda: ug.attach(os.getpid()), "cannot attach to itself"),
    ]:
        with pytest.raises(ug.UnderglassError, match=message):
            action()


def test_events_arrive_in_order_and_none_is_lost_at_a_crash(build):
    seen = []

    @ug.snippet
    def report(call):
        ug.emit(seen.append, call.args[0])

    # Four threads take numbers under a lock. Each ring fills several times over.
    program = build("""
        pthread_mutex_t lock; long next;
        KEPT void take(long n) {}
        void *run(void *none) {
            for (int n = 0; n < 60000; n++)
                pthread_mutex_lock(&lock), take(next++), pthread_mutex_unlock(&lock);
        }
        int main(void) {
            pthread_t threads[4];
            for (int n = 0; n < 4; n++) pthread_create(&threads[n], 0, run, 0);
            for (int n = 0; n < 4; n++) pthread_join(threads[n], 0);
            raise(SIGKILL);
        }""")
    with ug.launch([program]) as process:
        process.function("take").entry.insert(report)
        assert process.wait() == ug.Exited(-signal.SIGKILL)
        assert seen == list(range(240000))


def test_a_callback_may_use_the_process_and_its_error_comes_out_of_wait(build, start):
    seen = []

    def look(n):
        seen.append(process.read(process.address_of("limit"), 1)[0] // n)

    @ug.snippet
    def report(call):
        ug.emit(look, call.args[0])

    echo = start(build(ECHO))
    with ug.attach(echo.pid) as process:
        process.function("triple").entry.insert(report)
        process.resume()
        assert [echo.ask(n) for n in (1, 0, 2)] == ["3 7", "0 7", "6 7"]
        with pytest.raises(ZeroDivisionError):
            process.wait()
    assert seen == [7, 3]


def test_gdb_finds_the_thread_at_its_own_instruction(build, need, capfd):
    need("gdb")

    @ug.snippet
    def at_42(call):
        if call.args[0] == 42:
            ug.stop()

    program = build("""
        long sum;
        KEPT void add(long n) { sum += n; }
        void *run(void *none) { for (long n = 0; n < 100; n++) add(n); }
        int main(void) {
            pthread_t thread; sigset_t blocked;
            pthread_create(&thread, 0, run, 0), pthread_join(thread, 0);
            return sum % 251;
        }""")
    commands = ["print $pc == add", "print n", "print sum", "bt", "break add", "continue", "print n"]
    with ug.launch([program]) as process:
        process.function("add").entry.insert(at_42)
        process.wait()
        assert process.hand_to_gdb("-nx", "-batch", *(f"--eval-command={each}" for each in commands)) == 0
        assert process.wait() == ug.Exited(sum(range(100)) % 251)
    output = capfd.readouterr().out
    assert f"$1 = 1\n$2 = 42\n$3 = {sum(range(42))}\n#0  add (n=n@entry=42)" in output
    assert " in run " in output and "$4 = 43" in output and "received signal" not in output


def test_a_script_that_just_ends_leaves_the_process_restored(build, start, tmp_path):
    echo = start(build(ECHO))
    before = code_of(echo.pid)
    (tmp_path / "script.py").write_text(
        "import underglass as ug\n@ug.snippet\ndef zero(call):\n    call.result = 0\n"
        f"ug.attach({echo.pid}).function('triple').exit.insert(zero)\n"
    )
    subprocess.run([sys.executable, tmp_path / "script.py"], check=True)
    assert (code_of(echo.pid), echo.ask(2)) == (before, "6 7")


def test_streams_can_be_dropped_or_joined_as_in_subprocess(need, tmp_path, capfd):
    command = [need("sh"), "-c", "echo out; echo error >&2; read line"]
    with ug.launch(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as process:
        assert process.wait() == ug.Exited(1)
    assert capfd.readouterr() == ("", "error\n")
    streams = {"stdin": subprocess.DEVNULL, "stderr": subprocess.STDOUT}
    with open(tmp_path / "both", "w") as both, ug.launch(command, stdout=both, **streams) as process:
        process.wait()
    assert (tmp_path / "both").read_text() == "out\nerror\n"
    with pytest.raises(ug.InputError, match="no open descriptor"):
        ug.launch(command, stdout=both)
