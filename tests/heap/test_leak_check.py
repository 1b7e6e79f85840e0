"""The leak check. The test's tool trusts every word, so programs wipe their stacks."""

import re
import subprocess
import sys

import heap_checker
import pytest
from heap_checker import check

import underglass as ug

START = r"""
    #include <assert.h>
    #include <fcntl.h>
    #include <pthread.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <unistd.h>
    #include <valgrind/memcheck.h>
    void *kept[8];
    void **block(size_t size, void *first = 0) {
        void **made = (void **)calloc(size, 1);
        if (first) *made = first;
        return made;
    }
    void wipe() {
        char stack[20000];
        memset(stack, 0, sizeof stack);
        free(0);
        asm("xor %%ecx, %%ecx; xor %%edx, %%edx; xor %%esi, %%esi" ::: "rcx", "rdx", "rsi");
    }
"""
ALL = ("--leak-check=full", "--show-leak-kinds=all")


@pytest.fixture
def build(compile_cpp, need):
    need("valgrind")  # for its headers

    def make(body, before="", after="", flags=""):
        source = f"{START} {before}\nvoid work() {{ {body}; }}\nint main() {{ work(); wipe(); {after}; }}"
        return compile_cpp(source, f"-g -pthread -fno-builtin -Wl,-z,now {flags}")

    return make


def leaks(program, *options):
    status, errors = check(program, *ALL, "--errors-for-leak-kinds=all", *options)
    assert status == 0
    return sorted(tuple(error.leak) for error in errors)


def output(program, *options):
    command = [sys.executable, heap_checker.__file__, *options, program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    return done.stdout, re.sub(r"(?m)^==\d+== ", "", done.stderr)


def test_the_four_kinds(build):
    program = build("""block(10, block(11, block(12)));
        kept[0] = (char *)block(20, block(21)) + 3;
        kept[1] = block(30, block(0));
        for (int each = 0; each < 3; each++) block(40)""")
    assert leaks(program) == [
        ("definite", 10, 1, 23),
        ("definite", 120, 3, 0),
        ("indirect", 11, 1, 0),
        ("indirect", 12, 1, 0),
        ("possible", 20, 1, 0),
        ("possible", 21, 1, 0),
        ("reachable", 0, 1, 0),
        ("reachable", 30, 1, 0),
    ]


def test_one_block_of_a_cycle_is_lost_and_a_long_list_is_no_trouble(build):
    program = build("""void **first = block(16), **last = first;
        for (int each = 1; each < 300000; each++) last = block(16, last);
        *first = last""")
    assert leaks(program) == [("definite", 16, 1, 16 * 299_999), ("indirect", 16 * 299_999, 299_999, 0)]


def test_heuristics(build):
    program = build(
        """kept[0] = new Item[3]; kept[1] = (Second *)new Both;
        long *text = (long *)block(35); text[0] = 5; text[1] = 10; kept[2] = text + 3;
        long *counted = (long *)block(28); counted[0] = 20; kept[3] = counted + 1""",
        """struct Item { ~Item() {} long value[2] = {}; };
        struct First { virtual void one() {} long a; };
        struct Second { virtual void two() {} long b; };
        struct Both : First, Second {};""",
    )
    sizes = {
        "length64": [28],
        "multipleinheritance": [32],
        "stdstring": [35],
        "newarray": [28, 56],
        "none": [],
    }
    for name, expected in sizes.items():
        found = leaks(program, f"--leak-check-heuristics={name}")
        assert [size for kind, size, *_ in found if kind == "reachable"] == expected
        assert len(found) == 4
    assert "stdstring          : 35 bytes in 1 blocks" in output(program)[1]


def test_roots(build, tmp_path):
    program = build(
        f"""own = block(101);
        char *huge = (char *)mmap(0, 1ul << 34, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        *(void **)(huge + (1ul << 33)) = block(102);
        int file = open("{tmp_path}/short", O_RDWR | O_CREAT, 0600);
        ftruncate(file, 8);
        *(void **)mmap(0, 1 << 20, 3, MAP_SHARED, file, 0) = block(103);
        pthread_t thread;
        pthread_create(&thread, 0, on_stack, 0); pthread_create(&thread, 0, in_register, 0);
        while (ready < 2) usleep(100)""",
        """__thread void *own; volatile int ready;
        void *on_stack(void *) {
            void *held = block(104);
            __sync_fetch_and_add(&ready, 1); pause();
            return held;
        }
        void *in_register(void *) {
            register void *held asm("r12") = block(105);
            wipe();
            asm volatile("lock incl %0; 1: jmp 1b" : "+m"(ready) : "r"(held));
        }""",
    )
    found = [leak for leak in leaks(program) if 100 < leak[1] < 110]
    assert found == [("reachable", size, 1, 0) for size in range(101, 106)]


def test_custom_blocks_in_a_static_pool_and_in_a_block(build):
    program = build(
        """VALGRIND_MALLOCLIKE_BLOCK(pool + 2, 16, 0, 0); pool[2] = block(50);
        void **arena = block(1000); kept[0] = arena;
        VALGRIND_CREATE_MEMPOOL(arena, 0, 0);
        VALGRIND_MEMPOOL_ALLOC(arena, arena + 4, 24); VALGRIND_MEMPOOL_ALLOC(arena, arena + 8, 32);
        kept[1] = arena + 8""",
        "void *pool[10];",
    )
    expected = [
        ("definite", 16, 1, 50),
        ("definite", 24, 1, 0),
        ("indirect", 50, 1, 0),
        ("reachable", 32, 1, 0),
    ]
    assert leaks(program) == expected


@pytest.mark.parametrize(("resolution", "records"), [("low", 1), ("high", 2)])
def test_resolution(build, resolution, records):
    assert len(leaks(build("block(8); block(8)"), f"--leak-resolution={resolution}")) == records


def test_the_libraries_free_their_own_blocks_first(build):
    program = build('puts("once"); delete new int')
    printed, log = output(program)
    assert printed == "once\n"
    assert "All heap blocks were freed" in log
    assert "in use at exit: 0 bytes" not in output(program, "--run-libc-freeres=no")[1]


def test_a_bare_exit_flushes_nothing_and_keeps_its_status(build):
    assert output(build('puts("dropped")', after="_exit(0)"))[0] == ""
    assert check(build("block(1)", after="exit(7)"), *ALL).status == 7


def test_a_fatal_signal_is_followed_by_a_check(build):
    status, errors = check(build("block(66)", after="abort()"), "--leak-check=full")
    assert (status, [tuple(error.leak) for error in errors]) == (-6, [("definite", 66, 1, 0)])


def test_requests_count_leaks_and_show_changes(build):
    program = build(
        "block(40, block(9))",
        after="""unsigned long lost, possible, reachable, hidden;
        VALGRIND_DO_QUICK_LEAK_CHECK;
        VALGRIND_COUNT_LEAKS(lost, possible, reachable, hidden); assert(lost == 49 && !possible);
        for (int each = 0; each < 2; each++) { work(); wipe(); VALGRIND_DO_ADDED_LEAK_CHECK; }
        VALGRIND_DO_CHANGED_LEAK_CHECK;
        VALGRIND_COUNT_LEAK_BLOCKS(lost, possible, reachable, hidden); assert(lost == 6)""",
    )
    log = output(program, "--leak-check=no")[1]
    assert re.findall(r"(?m)^.* loss record", log) == [
        "49 (+49) (40 (+40) direct, 9 (+9) indirect) bytes in 1 (+1) blocks "
        "are definitely lost in new loss record",
        "98 (+49) (80 (+40) direct, 18 (+9) indirect) bytes in 2 (+1) blocks "
        "are definitely lost in loss record",
    ]
    assert "definitely lost: 120 (+0) bytes in 3 (+0) blocks" in log


def test_a_suppressed_leak_is_counted_apart(build, tmp_path):
    (tmp_path / "known").write_text("{\nknown\nMemcheck:Leak\nfun:calloc\n...\nfun:_Z5knownv\n}\n")
    program = build("known(); block(5)", "void known() { block(700); }")
    status, errors = check(program, "--leak-check=full", f"--suppressions={tmp_path}/known")
    assert (status, [error.leak.bytes for error in errors]) == (0, [5])


def test_mappings_are_the_programs_alone(compile_c):
    class Mapper(ug.HeapTool):
        shadow = True

        def finish(self, process):
            self.sizes = [each.end - each.start for each in process.mappings() if not each.path]
            super().finish(process)

    program = compile_c("""#include <sys/mman.h>
        void *malloc(unsigned long);
        int main(void) {
            malloc(1 << 24);
            mmap(0, 5 << 20, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        }""")
    tool = Mapper()
    ug.run(program, tool)
    assert 5 << 20 <= sum(tool.sizes) < 6 << 20
