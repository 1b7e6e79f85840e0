"""Functions that a tool wraps or replaces by name."""

import pytest

import underglass as ug

PRELUDE = """
    #include <pthread.h>
    #include <setjmp.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <string.h>
    #include <ucontext.h>
    #define KEPT __attribute__((noipa))
"""


class Recorder(ug.Tool):
    """Notes (name, first argument) at each entry, and the same with the result at each return."""

    def __init__(self, *names, module="*"):
        self.names, self.seen, self.blocks = names, [], 0
        self.wrappers = ug.Wrappers(self)
        for tag, name in enumerate(names):
            self.wrappers.wrap(name, self.enter, self.leave, tag=tag, module=module)

    @property
    def cache_key(self):
        return self.wrappers

    def instrument(self, block):
        self.blocks += 1
        self.wrappers.instrument(block)

    def enter(self, thread, call):
        assert call.arguments[0] == thread.argument(0)
        call.note = thread.number
        self.seen.append((self.names[call.tag], call.arguments[0]))

    def leave(self, thread, call):
        assert call.note == thread.number
        self.seen.append((self.names[call.tag], call.arguments[0], call.result))


@pytest.fixture
def record(compile_c):
    def run(source, *names, build=compile_c, flags="-O2"):
        tool = Recorder(*names)
        assert ug.run(build(PRELUDE + source, flags), tool).status == 0
        return tool.seen

    return run


def test_recursion_pairs_each_return_with_its_arguments(record):
    source = "long f(long n) { return n ? n + f(n - 1) : 0; } int main(void) { return f(2) != 3; }"
    assert record(source, "f", flags="-O0") == [
        *[("f", 2), ("f", 1), ("f", 0)],
        *[("f", 0, 0), ("f", 1, 1), ("f", 2, 3)],
    ]


def test_tail_calls_return_together_even_from_another_module(record):
    source = """
        KEPT long g(long n) { return labs(n); }
        KEPT long f(long n) { return g(n + 1); }
        int main(void) { return f(4) != 5; }"""
    assert record(source, "f", "g", flags="-O2 -fno-builtin") == [
        ("f", 4),
        ("g", 5),
        ("g", 5, 5),
        ("f", 4, 5),
    ]


def test_a_jump_to_the_start_is_the_same_call(record):
    source = r"""
        asm(".type spin, @function; spin: dec %rdi; jnz spin; mov $7, %eax; ret");
        long spin(long);
        int main(void) { return spin(3) != 7; }"""
    assert record(source, "spin") == [("spin", 3), ("spin", 3, 7)]


def test_a_call_left_by_longjmp_has_no_return(record):
    source = """
        jmp_buf back;
        KEPT long f(long n) { if (n < 2) longjmp(back, 1); return n; }
        KEPT long other(long n) { return 99; }
        long (*volatile table[])(long) = {f, other, f, f};
        KEPT long outer(long n) {
            static volatile long i, sum;
            for (i = 0; i < 4; i++) if (!setjmp(back)) sum += table[i](i / 2 * (i - 1));
            return sum;
        }
        int main(void) { return outer(8) != 101; }"""
    assert record(source, "f", "outer") == [
        *[("outer", 8), ("f", 0), ("f", 1), ("f", 2)],
        *[("f", 2, 2), ("outer", 8, 101)],
    ]


def test_an_exception_passes_through(record, compile_cpp):
    source = """
        extern "C" KEPT long f(long n) { if (!n) throw 1; return n; }
        int main() {
            int caught = 0;
            for (volatile long i = 0; i < 2; i = i + 1) try { f(i); } catch (int) { caught++; }
            return caught != 1;
        }"""
    assert record(source, "f", build=compile_cpp) == [("f", 0), ("f", 1), ("f", 1, 1)]


def test_handlers_on_a_higher_stack_and_one_that_never_returns(record):
    source = """
        sigjmp_buf back; int calls;
        KEPT long handler(long number) { if (!calls++) siglongjmp(back, 1); return 1; }
        KEPT long f(long n) { sigsetjmp(back, 1); raise(SIGUSR1); return n; }
        int main(void) {
            char above[1 << 16];
            sigaltstack(&(stack_t){above, 0, sizeof above}, 0);
            sigaction(SIGUSR1, &(struct sigaction){.sa_handler = (void *)handler, .sa_flags = SA_ONSTACK}, 0);
            return f(3) != 3;
        }"""
    assert record(source, "f", "handler") == [
        *[("f", 3), ("handler", 10), ("handler", 10)],
        *[("handler", 10, 1), ("f", 3, 3)],
    ]


def test_coroutines_return_out_of_order(record):
    source = """
        ucontext_t first, second; char stack[1 << 16];
        KEPT long f(long n) { swapcontext(n == 1 ? &first : &second, n == 1 ? &second : &first); return n; }
        void other(void) { f(2); exit(0); }
        int main(void) {
            getcontext(&second); second.uc_stack = (stack_t){stack, 0, sizeof stack};
            makecontext(&second, other, 0);
            f(1); setcontext(&second);
        }"""
    assert record(source, "f") == [("f", 1), ("f", 2), ("f", 1, 1), ("f", 2, 2)]


def test_threads_have_their_own_calls(record):
    source = """
        pthread_barrier_t all;
        KEPT void *f(void *n) { pthread_barrier_wait(&all); return (char *)n + 10; }
        int main(void) {
            pthread_t threads[4]; pthread_barrier_init(&all, 0, 4);
            for (long i = 0; i < 4; i++) pthread_create(&threads[i], 0, f, (void *)i);
            for (long i = 0; i < 4; i++) pthread_join(threads[i], 0);
        }"""
    seen = record(source, "f")
    assert sorted(seen[:4]) == [("f", n) for n in range(4)]
    assert sorted(seen[4:]) == [("f", n, n + 10) for n in range(4)]


@pytest.mark.parametrize("flags", ["", "-static"])
def test_ifuncs_that_share_their_code_are_told_apart_and_cached(compile_c, flags):
    source = """
        KEPT static long same(long n) { return 2 * n; }
        static void *choose_f(void) { return same; }
        static void *choose_g(void) { asm("nop"); return same; }
        long f(long) __attribute__((ifunc("choose_f"))), g(long) __attribute__((ifunc("choose_g")));
        int main(void) { return f(1) + g(2) + same(3) != 12; }"""
    program, tools = compile_c(PRELUDE + source, flags), [Recorder("f", "g"), Recorder("f", "g")]
    for tool in tools:
        assert ug.run(program, tool).status == 0
        assert tool.seen == [("f", 1), ("f", 1, 2), ("g", 2), ("g", 2, 4)]
    assert tools[1].blocks < tools[0].blocks / 4


def test_wildcards_and_modules_choose(compile_c):
    program = compile_c(
        PRELUDE + "long my_abs(long n) { return labs(n); } int main() { my_abs(1); }", "-fno-builtin"
    )
    tool = Recorder("*ab[s]", module="libc.so*")
    ug.run(program, tool)
    assert tool.seen == [("*ab[s]", 1), ("*ab[s]", 1, 1)]


def test_methods_replace_functions_and_results(compile_c):
    class Replacer(Recorder):
        def __init__(self):
            super().__init__("tail")
            self.wrappers.replace("strlen", self.strlen, module="libc.so*")
            self.wrappers.replace("eight", self.eight)
            self.wrappers.wrap("one", leave=self.negate)

        def strlen(self, thread, call):
            if thread.process.read_string(call.arguments[0]) == "magic":
                thread.return_with(42)

        def eight(self, thread, call):
            thread.return_with(sum(thread.argument(index) << index for index in range(8)))

        def negate(self, thread, call):
            call.result = -call.result

    source = """
        KEPT long eight(long a, long b, long c, long d, long e, long f, long g, long h) { abort(); }
        KEPT long tail(long n) { return strlen("magic"); }
        KEPT long one(void) { return 1; }
        int main(void) {
            return (tail(5) != 42) + 2 * (strlen("plain") != 5) + 4 * (one() != -1)
                + 8 * (eight(1, 0, 0, 0, 0, 1, 0, 1) != 161);
        }"""
    tool = Replacer()
    assert ug.run(compile_c(PRELUDE + source, "-O2 -fno-builtin"), tool).status == 0
    assert tool.seen == [("tail", 5), ("tail", 5, 42)]


def test_a_hook_must_be_a_wrapper_or_a_method():
    wrappers = ug.Wrappers(ug.Tool())
    with pytest.raises(ug.ToolError, match=r"no UG_WRAPPER\(missing\)"):
        wrappers.wrap("f", "missing")
    with pytest.raises(ug.ToolError, match="not a method of the tool"):
        wrappers.replace("f", print)
