"""Threads, signals, children, libraries and our own death must never harm the target."""

import subprocess
import sys

import pytest

import underglass as ug

SPINNERS = """
    volatile int over;
    KEPT long step(long n) { return 3 * n + 1; }
    void *spin(void *none) {
        long n = 0;
        for (; !over; n++)
            if (step(n) != 3 * n + 1) abort();
        return (void *)n;
    }
    int main(void) {
        pthread_t threads[4]; long total = 0, count;
        READY, getchar();
        for (int n = 0; n < 4; n++) pthread_create(&threads[n], 0, spin, 0);
        puts("spinning"), getchar(), over = 1;
        for (int n = 0; n < 4; n++) pthread_join(threads[n], (void **)&count), total += count;
        printf("%ld\\n", total);
    }"""


def counting():
    count = ug.Counter()

    @ug.snippet
    def add():
        count.add(1)

    return count, add


def test_a_thousand_rounds_of_insert_and_remove_under_four_threads(build, start):
    (steady, add_steady), (passing, add_passing) = counting(), counting()
    spinners = start(build(SPINNERS))
    with ug.attach(spinners.pid) as process:
        step = process.function("step")
        step.entry.insert(add_steady)
        process.resume()
        assert spinners.ask() == "spinning"
        for round in range(1000):
            (step.entry, step.exit)[round % 2].insert(add_passing, first=round % 4 == 0).remove()
        assert int(spinners.ask()) == steady.value > passing.value > 0


def test_a_function_goes_back_and_forth_between_patched_and_original(build, start):
    count, add = counting()
    spinners = start(build(SPINNERS))
    with ug.attach(spinners.pid) as process:
        step = process.function("step")
        original = process.read(step.address, 16)
        process.resume()
        spinners.ask()
        for _ in range(100):
            with process.batch():
                patches = step.entry.insert(add), step.exit.insert(add)
            for patch in patches:
                patch.remove()
            assert process.read(step.address, 16) == original
        assert 0 < count.value < 2 * int(spinners.ask())


def test_counts_are_exact_with_more_threads_than_lanes(build):
    count, sizes, seen = ug.Counter(), ug.Histogram(), ug.Variable()

    @ug.snippet
    def add(call):
        count.add(2)
        sizes.add(call.args[0])

    @ug.snippet
    def look():
        seen.value = count.value

    program = build("""
        pthread_barrier_t all;
        KEPT long step(long n) { return n + 1000; }
        KEPT int end(void) { return 1; }
        void *run(void *none) { pthread_barrier_wait(&all); for (int n = 0; n < 20000; n++) step(5); }
        int main(void) {
            pthread_t threads[80];
            pthread_barrier_init(&all, 0, 80);
            for (int wave = 0; wave < 2; wave++) {
                for (int n = 0; n < 80; n++) pthread_create(&threads[n], 0, run, 0);
                for (int n = 0; n < 80; n++) pthread_join(threads[n], 0);
            }
            end();
        }""")
    with ug.launch([program]) as process:
        process.function("step").entry.insert(add)
        process.function("end").entry.insert(look)
        assert process.wait() == ug.Exited(0)
    calls = 2 * 80 * 20000
    assert (count.value, seen.value) == (2 * calls, 2 * calls)
    assert (sizes.buckets, sizes.total) == ({range(4, 8): calls}, 5 * calls)


def test_a_bad_address_abandons_the_snippet_and_keeps_the_programs_handler(build):
    total = ug.Counter()

    @ug.snippet
    def peek(call):
        total.add(ug.memory.i32[call.args[0]])

    program = build("""
        KEPT int look(int *at) { return 1; }
        void on_fault(int number) { _exit(9); }
        int main(void) {
            int *page = mmap(0, 4096, 3, MAP_PRIVATE | MAP_ANON, -1, 0);
            signal(SIGSEGV, on_fault);
            *page = 4, look(page), look(page), munmap(page, 4096), look(page), look(0);
            return signal(SIGSEGV, SIG_DFL) != on_fault;
        }""")
    with ug.launch([program]) as process:
        process.function("look").entry.insert(peek)
        with pytest.warns(
            ug.UnderglassWarning, match=r"test_safety.py:\d+: bad address: .* abandoned 2 times"
        ):
            assert process.wait() == ug.Exited(0)
    assert (total.value, list(peek.abandoned.values())) == (8, [2])


def test_a_signal_waits_until_a_snippets_call_is_over(build):
    count = ug.Counter()

    @ug.snippet
    def hook(call):
        count.add(1)
        if call.args[0]:
            ug.target.helper()

    # Were the handlers to run inside the call, their own steps would not be counted.
    program = build("""
        sigjmp_buf back; volatile int inside, handled;
        KEPT void step(int calls) {}
        KEPT void helper(void) { inside = 1, raise(SIGUSR1), raise(SIGUSR2), inside = 0; }
        void on_signal(int number) {
            if (inside) _exit(1);
            step(0), handled++;
            if (number == SIGUSR1) siglongjmp(back, 1);
        }
        int main(void) {
            signal(SIGUSR1, on_signal), signal(SIGUSR2, on_signal);
            for (volatile int n = 0; n < 20; n++)
                if (!sigsetjmp(back, 1)) step(1), _exit(2);
            return handled;
        }""")
    with ug.launch([program]) as process:
        process.function("step").entry.insert(hook)
        assert process.wait() == ug.Exited(40)
    assert count.value == 60


def test_counts_are_exact_in_a_storm_of_signals(build, start):
    count, clock = ug.Counter(), ug.Variable()

    @ug.snippet
    def hook():
        count.add(ug.target.strlen("x"))
        clock.value = ug.clock()

    program = build("""
        volatile long handled;
        KEPT int step(void) { return 1; }
        void on_alarm(int number) { step(), handled++; }
        int main(void) {
            long steps = 0; sigset_t mask;
            READY, getchar();
            signal(SIGALRM, on_alarm);
            while (handled < 300) {
                long before = handled;
                for (ualarm(100, 0); handled == before; steps++) step();
            }
            sigprocmask(0, 0, &mask);
            printf("%ld\\n", steps + handled);
            return sigismember(&mask, SIGINT);
        }""")
    storm = start(program)
    with ug.attach(storm.pid) as process:
        process.function("step").entry.insert(hook)
        process.resume()
        assert int(storm.ask()) == count.value
        assert process.wait() == ug.Exited(0)
    assert clock.value > 0


def test_children_run_unpatched(build):
    @ug.snippet
    def change(call):
        call.result = 2

    program = build("""
        KEPT int value(void) { return 1; }
        int main(void) {
            int status;
            if (!fork()) _exit(value());
            wait(&status);
            return 100 * value() + 10 * WEXITSTATUS(status) + WEXITSTATUS(system("exit 3"));
        }""")
    with ug.launch([program]) as process, pytest.warns(ug.UnderglassWarning, match="children run unpatched"):
        process.function("value").exit.insert(change)
        assert process.wait() == ug.Exited(213)


def test_a_new_program_can_be_patched_after_an_exec(build):
    count, add = counting()
    program = build(
        """
        KEPT int step(void) { return 1; }
        int main(int count, char **words) {
            step(), step();
            if (count == 1) execl(words[0], words[0], "again", NULL);
            return 6;
        }""",
        "-no-pie",
    )
    with ug.launch([program]) as process, pytest.warns(ug.UnderglassWarning, match="has run another program"):
        process.on_module(lambda it: it.name == "program" and process.function("step").entry.insert(add))
        assert process.wait() == ug.Exited(6)
    assert count.value == 4


def test_what_needs_an_unloaded_library_stops_using_it(build, start):
    @ug.snippet
    def use_plugin(call):
        call.result = ug.target.plugin()

    build("int plugin(void) { return 7; }", name="libplugin.so")
    program = build("""
        KEPT int first(void) { return 1; }
        KEPT int second(void) { return 2; }
        int main(void) {
            void *library = dlopen("libplugin.so", RTLD_NOW);
            READY;
            getchar(), printf("%d %d\\n", first(), second());
            getchar(), dlclose(library), printf("%d %d\\n", first(), second());
            getchar();
        }""")
    host, (count, add) = start(program), counting()
    with pytest.warns(ug.UnderglassWarning) as warnings, ug.attach(host.pid) as process:
        process.function("first").exit.insert(use_plugin)
        process.replace("second", "plugin")
        inside = process.function("plugin").entry.insert(add)
        process.resume()
        assert (host.ask(), host.ask(), count.value) == ("7 7", "1 2", 1)
        inside.remove()
    assert ["is itself again" in str(it.message) for it in warnings] == [True, False]
    assert list(use_plugin.abandoned.values()) == [1]
    host.finish()


@pytest.mark.parametrize(
    "moment", ["process.resume()", "process.wait()", "process.call('raise_in', os.getpid())"]
)
def test_the_program_outlives_its_controller(build, start, tmp_path, moment):
    extra = "KEPT void raise_in(int pid) { kill(pid, SIGKILL), usleep(100000); }"
    spinners = start(build(SPINNERS + extra))
    spinners.ask()
    (tmp_path / "script.py").write_text(f"""if True:
        import os, underglass as ug
        @ug.snippet
        def hook(call):
            ug.emit(id, call.args[0])
            if call.args[0] % 1000 == ug.target.over:
                ug.stop()
        process = ug.attach({spinners.pid})
        process.function("step").entry.insert(hook)
        {moment}
        os.kill(os.getpid(), 9)""")
    assert subprocess.run([sys.executable, tmp_path / "script.py"]).returncode == -9
    assert int(spinners.finish()) > 0
