"""Calling, loading, replacing and wrapping functions."""

import pytest

import underglass as ug

SERVER = """
    pthread_mutex_t lock;
    int handled, calls;
    KEPT int add(int a, int b) { calls++; return a + b; }
    KEPT float mix(float a, long b, double c) { return a * b + c; }
    KEPT long ten(long a, long b, long c, long d, long e, long f, long g, long h, long i, long j) {
        return a + 10 * g + 100 * j;
    }
    KEPT int crash(int *at) { errno = EDOM; return *at; }
    KEPT void give_up(void) { abort(); }
    KEPT void spin(void) { for (;;); }
    KEPT void *child(void *n) { return (char *)n + 1; }
    KEPT long in_thread(long n) {
        pthread_t thread;
        pthread_create(&thread, 0, child, (void *)n), pthread_join(thread, (void **)&n);
        return n;
    }
    volatile int wanted, holding;
    void *hold(void *none) {
        pthread_mutex_lock(&lock);
        for (holding = 1; !wanted;) usleep(1000);
        pthread_mutex_unlock(&lock);
    }
    KEPT int take_lock(void) { wanted = 1; return 5 + pthread_mutex_lock(&lock); }
    void on_fault(int number) { handled++; }
    int main(void) {
        pthread_t thread;
        signal(SIGSEGV, on_fault);
        for (pthread_create(&thread, 0, hold, 0); !holding;);
        READY;
        for (char line[99]; errno = 0, fgets(line, sizeof line, stdin);)
            printf("%d %d %d\\n", add(atoi(line), 1), errno, signal(SIGSEGV, on_fault) == on_fault);
    }"""


@pytest.fixture
def server(build, start):
    running = start(build(SERVER))
    with ug.attach(running.pid) as running.process:
        yield running
    assert running.ask(1) == "2 0 1"


def test_arguments_and_results_have_their_declared_types(server):
    call = server.process.call
    assert (call("add", -5, 2), call("mix", 1.5, 3, 0.25), call("ten", *range(1, 11))) == (-3, 4.75, 1071)
    assert (call("strlen", "four"), call("atof", "2.5", returns="double")) == (4, 2.5)
    assert call("getpid", returns="int") == server.pid
    for arguments, message in [
        ((1,), "takes 2 argument"),
        ((1, 2.5), "cannot take 2.5"),
        ((1, 2**64), "too large"),
    ]:
        with pytest.raises(ug.UnderglassError, match=message):
            call("add", *arguments)


def test_a_call_may_wait_for_a_lock_of_a_held_thread(server):
    assert server.process.call("take_lock", thread=server.pid) == 5  # the other thread has the lock


@pytest.mark.parametrize("running", [False, True])
def test_a_call_may_make_threads(server, running):
    if running:
        server.process.resume()
    assert server.process.call("in_thread", 8) == 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("crash", 8), "raised SIGSEGV"),
        (("give_up",), "raised SIGABRT"),
        (("spin",), "did not return in time"),
    ],
)
def test_a_call_that_goes_wrong_is_abandoned_and_snippets_still_run(server, arguments, message):
    count, process = ug.Counter(), server.process

    @ug.snippet
    def add():
        count.add(1)

    process.function("add").entry.insert(add)
    with pytest.raises(ug.UnderglassError, match=message):
        process.call(*arguments, timeout=0.2 if arguments == ("spin",) else None)
    assert (process.call("add", 1, 2), count.value) == (3, 0)
    process.resume()
    assert (server.ask(4), count.value) == ("5 0 1", 1)


def test_calls_disturb_neither_the_heap_nor_the_floats_of_a_busy_thread(build, start):
    program = build("""
        volatile int over;
        KEPT double work(double x) { void *volatile p = malloc(2000); free(p); return x * 1.5; }
        KEPT void end(void) { over = 1; }
        int main(void) {
            READY;
            long n = 0; double sum = 0;
            for (; !over; n++) { void *volatile p = malloc(2000 + n % 999); sum += 0.5; free(p); }
            return sum != n * 0.5;
        }""")
    busy = start(program)
    with ug.attach(busy.pid) as process:
        process.resume()
        assert [process.call("work", float(n)) for n in range(30)] == [n * 1.5 for n in range(30)]
        process.call("end")
    busy.finish()


def test_a_sleep_goes_on_after_a_call_that_sleeps(build, start, until):
    program = build("""
        volatile int over;
        KEPT void nap(void) { usleep(1); over = 1; }
        int main(void) { READY; while (!over) if (usleep(700000)) return 1; }""")
    sleeper = start(program)
    until(lambda: "S" in open(f"/proc/{sleeper.pid}/stat").read().split()[2])  # noqa: SIM115
    with ug.attach(sleeper.pid) as process:
        process.call("nap")
    sleeper.finish()


@pytest.mark.parametrize(("compiler", "flags"), [("cc", ""), ("cc", "-static"), ("musl-gcc", "")])
def test_a_call_straight_after_launch_finds_libc_ready(build, compiler, flags):
    source = 'KEPT int word(void) { return atoi(getenv("WORD")); } int main(void) { return word(); }'
    with ug.launch([build(source, flags, compiler=compiler)], env={"WORD": "12"}) as process:
        assert process.call("word") == 12
        assert process.wait() == ug.Exited(12)


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_a_library_loaded_at_launch_can_replace_a_function(build, compiler):
    fix = build(
        """
        int base;
        __attribute__((constructor)) void set(void) { base = 40; }
        int fixed(int n) { return base + n; }""",
        name="libfix.so",
        compiler=compiler,
    )
    program = build(
        'KEPT int broken(int n) { return n + 1000; } int main(void) { return broken(atoi(getenv("N"))); }',
        compiler=compiler,
    )
    with ug.launch([program], env={"N": "2"}) as process:
        assert process.load_library(fix).name == "libfix.so"
        process.replace("broken", "fixed")
        assert process.wait() == ug.Exited(42)


def test_a_library_that_cannot_be_loaded_gives_the_linkers_reason(server, build):
    library = build("void use(void) { nowhere(); }", name="libbad.so")
    with pytest.raises(ug.UnderglassError, match="undefined symbol: nowhere"):
        server.process.load_library(library)


def test_a_wrapper_calls_the_original_while_snippets_come_and_go(server, build):
    @ug.snippet
    def double_first(call):
        call.args[0] *= 2

    @ug.snippet
    def negate(call):
        call.result = -call.result

    process = server.process
    process.load_library(
        build("int (*real)(int, int); int outer(int a, int b) { return 100 + real(a, b); }", name="libw.so")
    )
    process.resume()
    wrapped = process.wrap("add", "outer", original="real")
    assert server.ask(1) == "102 0 1"
    with pytest.raises(ug.UnderglassError, match="wrapped already"):
        process.replace("add", "outer")
    entry, exit = (
        process.function("add").entry.insert(double_first),
        process.function("add").exit.insert(negate),
    )
    assert server.ask(3) == "93 0 1"
    exit.remove()
    assert server.ask(3) == "107 0 1"
    wrapped.remove()
    assert server.ask(3) == "7 0 1"
    entry.remove()


def test_a_replacement_keeps_the_registers_that_gcc_counts_on(build):
    fix = build(
        """
        long fixed(long a, long b, long c, long d, long e, long f, long g) {
            char text[99];
            snprintf(text, sizeof text, "%ld %f", a + g, 1.5);
            return atol(text);
        }""",
        name="libfix.so",
    )
    program = build(
        """
        __attribute__((noinline))
        long leaf(long a, long b, long c, long d, long e, long f, long g) { return a; }
        KEPT long caller(long a, long b, long c, long d, long e, long f, double x) {
            return leaf(a, b, c, d, e, f, 20) + a + b + c + d + e + f + (long)x;
        }
        int main(void) { return caller(1, 2, 3, 4, 5, 6, 7.0); }""",
        "-fno-ipa-sra -fno-ipa-cp",
    )
    with ug.launch([program]) as process:
        process.load_library(fix)
        process.replace("leaf", "fixed")
        assert process.wait() == ug.Exited(21 + 28)


def test_a_replacement_gets_its_arguments_at_any_distance_from_the_end_of_a_stack(build):
    program = build(
        """
        #include <sys/mman.h>
        #include <ucontext.h>
        #define SEVEN long a, long b, long c, long d, long e, long f, long g
        __attribute__((noinline)) long leaf(SEVEN) { return a; }
        KEPT long fixed(SEVEN) { return a + b + c + d + e + f + g; }
        static volatile long right, seventh = 20;
        static void body(void) { right += leaf(1, 2, 3, 4, 5, 6, seventh) == 41; }
        int main(void) {
            char *stack = mmap(0, 16 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(stack + 15 * 4096, 4096, PROT_NONE);
            for (int spare = 0; spare < 4800; spare += 16) {
                ucontext_t first, second;
                getcontext(&second);
                second.uc_stack = (stack_t){.ss_sp = stack, .ss_size = 15 * 4096 - spare};
                second.uc_link = &first;
                makecontext(&second, body, 0);
                swapcontext(&first, &second);
            }
            return right != 300;
        }""",
        "-fno-ipa-sra -fno-ipa-cp",
    )
    with ug.launch([program]) as process:
        process.replace("leaf", "fixed")
        assert process.wait() == ug.Exited(0)


def test_replacements_stand_or_fall_with_their_batch(build):
    program = build("""
        KEPT int one(void) { return 1; }
        KEPT int two(void) { return 2; }
        KEPT int seven(void) { return 7; }
        KEPT int both(void) { return 10 * one() + two(); }
        int main(void) {}""")
    with ug.launch([program]) as process:
        with pytest.raises(ug.InputError), process.batch():
            process.replace("one", "seven")
            process.function("missing")
        assert process.call("both") == 12
        first = process.replace("one", "seven")
        with pytest.raises(ug.PatchError, match="replaced or wrapped already"), process.batch():
            first.remove()
            process.replace("two", "seven")
            process.replace("two", "one")
        assert process.call("both") == 72
        with process.batch():
            first.remove()
            process.replace("two", "seven")
            assert process.call("both") == 72
        assert process.call("both") == 17
