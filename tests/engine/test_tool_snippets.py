"""Snippets that a tool attaches to instructions."""

import signal
import time

import pytest

import underglass as ug

PRELUDE = """
    #include <pthread.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <sys/wait.h>
    #include <unistd.h>
    __attribute__((noipa)) long f(long a, long b) { return a; }
"""


class AtEntry(ug.Tool):
    cache_key = ()

    def __init__(self, snippet, finished=lambda: None):
        self.snippet, self.finished = snippet, finished

    def instrument(self, block):
        if "f" in block.names:
            block.before(self.snippet, block.address + 1, tag=-5)

    def finish(self, process):
        self.finished()


@pytest.fixture
def run(compile_c):
    def run(source, tool, status=0):
        options = ["--trace-children=yes", "--log-file=/dev/null"]
        assert ug.run(compile_c(PRELUDE + source, "-O1 -static"), tool, options=options).status == status

    return run


def test_state_holds_across_threads_forks_and_execs(run):
    calls, largest, sizes = ug.Counter(), ug.Variable(), ug.Histogram()
    by_kind, table, at_finish = ug.Array(3), ug.HashMap(), []

    @ug.snippet
    def count(call):
        calls.add(1)
        largest.value = max(largest.value, call.args[1])
        sizes.add(call.args[1])
        by_kind[call.args[0]] += 1
        table[call.args[1] % 2] += 1

    source = """
        void *work(void *kind) { for (int i = 0; i < 50000; i++) f((long)kind, i); return 0; }
        int main(int count, char **words) {
            if (count > 1) return work((void *)2) != 0;
            f(0, 0);
            if (!fork()) { work((void *)1); execl(words[0], "again", "", 0); }
            pthread_t thread; pthread_create(&thread, 0, work, 0); work(0); pthread_join(thread, 0);
            wait(0);
        }"""
    run(source, AtEntry(count, lambda: at_finish.append(calls.value)))
    assert (calls.value, at_finish[-1], largest.value, sizes.count) == (200_001, 200_001, 49_999, 200_001)
    assert (list(by_kind), dict(table)) == ([100_001, 50_000, 50_000], {0: 100_001, 1: 100_000})
    run("int main(void) { f(0, 0); }", AtEntry(count))
    run("int main(void) { f(0, 0); }", AtEntry(count))  # which must not find translations in the cache
    assert calls.value == 200_003


def test_what_the_parameter_gives(run):
    seen = []

    def keep(*values):
        seen.append(values)

    @ug.snippet
    def look(call):
        ug.emit(
            keep, call.input - call.address, call.tag, ug.string(call.args[0]), "constant", call.args[1] / 2
        )
        ug.emit(keep, ug.buffer(call.args[0], 2), call.args[0] == "text", ug.thread_id() > 0)
        ug.emit(keep, ug.clock(), call.return_address == ug.memory.u64[call.stack_pointer])

    before = time.monotonic_ns()
    run('int main(void) { f((long)"text", 5); }', AtEntry(look))
    assert seen[:2] == [(1, -5, "text", "constant", 2.5), (b"te", 1, 1)]
    assert before < seen[2][0] < time.monotonic_ns()
    assert seen[2][1]


def test_a_snippet_changes_arguments_and_memory_and_keeps_the_vectors(run):
    half = ug.Variable(0.5)

    @ug.snippet
    def change(call):
        half.value = half.value * 3 + 1
        call.args[0] += 40
        ug.memory.u8[call.args[1]] = 2

    source = """
        int main(void) {
            char bytes[2] = {0, 0}; long kept;
            asm volatile("movq %0, %%xmm14; movq %0, %%xmm15" : : "r"(7l));
            long result = f(1, (long)bytes);
            asm volatile("paddq %%xmm14, %%xmm15; movq %%xmm15, %0" : "=r"(kept));
            return result + bytes[0] + bytes[1] + kept;
        }"""
    run(source, AtEntry(change), status=41 + 2 + 14)
    assert half.value == 2.5


def test_a_bad_address_abandons_the_snippet(run):
    total = ug.Counter()

    @ug.snippet
    def touch(call):
        total.add(ug.memory.u8[call.args[0]])
        ug.memory.u8[call.args[0]] = 1

    source = (
        'char x = 3; int main(void) { f(8, 0); f(-1ul << 62, 0); f((long)"a", 0); f((long)&x, 0); return x; }'
    )
    run(source, AtEntry(touch), status=1)
    assert (total.value, list(touch.abandoned.values())) == (ord("a") + 3, [2, 1])


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
def test_no_record_is_lost_in_a_crash(run, number):
    seen = {0: [], 1: [], 2: []}

    def keep(who, index):
        seen[who].append(index)

    @ug.snippet
    def tell(call):
        ug.emit(keep, call.args[0], call.args[1])

    source = f"""
        void *work(void *who) {{ for (int i = 0; i < 60000; i++) f((long)who, i); return 0; }}
        int main(void) {{
            f(0, -1);
            if (!fork()) {{ work((void *)2); _exit(0); }}
            pthread_t thread; pthread_create(&thread, 0, work, (void *)1); work(0); pthread_join(thread, 0);
            raise({number:d});
        }}"""
    run(source, AtEntry(tell), status=-number)
    assert seen == {0: list(range(-1, 60000)), 1: list(range(60000)), 2: list(range(60000))}


def test_records_come_before_a_later_callback_of_their_thread(run):
    seen = []

    @ug.snippet
    def result(call):
        ug.emit(seen.append, call.result)

    class Both(ug.Tool):
        def instrument(self, block):
            if "f" in block.names:
                block.before(self.entered)
                block.instructions[-1].before(result)

        def entered(self, thread, _):
            seen.append("entry")

    run("int main(void) { f(1, 0); f(2, 0); }", Both())
    assert seen == ["entry", 1, "entry", 2]


@ug.snippet
def stops():
    ug.stop()


@ug.snippet
def calls():
    ug.target.puts("hello")


@ug.snippet
def casts(call):
    ug.cast("struct node *", call.input)


@ug.snippet
def assigns(call):
    call.registers.rbx = 1


@ug.snippet
def wants_a_result(call):
    call.result = 1


@pytest.mark.parametrize(
    ("snippet", "message"),
    [
        (stops, "cannot be stopped"),
        (calls, "cannot reach `puts`"),
        (casts, "does not know the type"),
        (assigns, "cannot assign rbx"),
        (wants_a_result, "only at a function's exit"),
    ],
)
def test_what_cannot_work_is_refused(run, snippet, message):
    with pytest.raises(ug.SnippetError, match=rf"test_tool_snippets.py:\d+: .*{message}"):
        run("int main(void) { f(0, 0); }", AtEntry(snippet))


def test_a_program_that_cannot_open_the_snippets_memory_ends_with_the_reason(run):
    @ug.snippet
    def nothing():
        pass

    source = """
        #include <sys/resource.h>
        int main(void) { setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}); f(0, 0); }"""
    with pytest.raises(ug.ProcessError, match="cannot map the memory of its snippets: Too many open files"):
        run(source, AtEntry(nothing))


def test_an_exception_in_a_callback_ends_the_run(run):
    def fail(number):
        raise KeyError(number)

    @ug.snippet
    def tell(call):
        ug.emit(fail, call.args[0])

    with pytest.raises(KeyError, match="7"):
        run("int main(void) { for (;;) f(7, 0); }", AtEntry(tell))
