"""Misuse of the heap, the table of errors, and the words for an address."""

import re

import pytest
from heap_checker import check

START = """
    #include <assert.h>
    #include <malloc.h>
    #include <pthread.h>
    #include <stdlib.h>
    #include <sys/mman.h>
    #include <sys/wait.h>
    #include <ucontext.h>
    #include <unistd.h>
    #include <new>
    #include <valgrind/memcheck.h>
    int table[10];
    static char pool[1000];
    volatile long negative = -5;
"""


@pytest.fixture
def errors_of(compile_cpp, need):
    need("valgrind")  # for its headers

    def run(body, *options, **keywords):
        program = compile_cpp(f"{START} int main() {{ {body}; }}", "-g -std=c++17 -pthread -fno-builtin")
        status, errors = check(program, *options, **keywords)
        assert status == 0
        return errors

    return run


def places(errors):
    return [
        " / ".join(re.sub("^Address 0x[0-9a-f]+ is ", "", note.text) for note in it.notes) for it in errors
    ]


def test_each_misuse_has_its_words(errors_of):
    cases = {
        "malloc(negative)": "Argument 'size' of function malloc has a fishy (possibly negative) value: -5",
        "calloc(-5, 2)": "Argument 'nmemb' of function calloc has a fishy (possibly negative) value: -5",
        "realloc(malloc(3), 0)": "realloc() with size 0",
        "memalign(24, 10)": "Invalid alignment value: 24 (should be power of 2)",
        "memalign(16, 0)": "Unsafe allocation with size of zero is implementation-defined",
        "operator delete(operator new(10), 12)": "Mismatched new/delete size value: 12",
        "operator delete(operator new(10, std::align_val_t(64)))": (
            "Mismatched new/delete alignment alloc value: 64 dealloc value: default-aligned"
        ),
        "realloc(new int, 8)": "Mismatched free() / delete / delete []",
        "realloc(table, 8)": "Invalid free() / delete / delete[] / realloc()",
        "VALGRIND_MEMPOOL_ALLOC(table, pool, 4)": "Illegal memory pool address",
    }
    assert [error.headline for error in errors_of(";".join(cases))] == list(cases.values())


def test_addresses_near_blocks(errors_of):
    errors = errors_of("""char *small = (char *)malloc(10), *large = (char *)malloc(1 << 20);
        free(small - 4); free(small + 12); free(large + 500000); free(large + (1 << 20));
        free(small); free(small + 3)""")
    assert places(errors) == [
        "4 bytes before a block of size 10 alloc'd",
        "2 bytes after a block of size 10 alloc'd",
        "500,000 bytes inside a block of size 1,048,576 alloc'd",
        "0 bytes after a block of size 1,048,576 alloc'd",
        "3 bytes inside a block of size 10 free'd / Block was alloc'd at",
    ]
    assert [note.stack[0].function for note in errors[-1].notes] == ["free", "malloc"]


def test_other_addresses(errors_of):
    errors = errors_of("""int local; pthread_t thread;
        free(table + 1); free((void *)8); free(mmap(0, 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
        free(&local); free((char *)&local - 1000);
        auto work = [](void *outer) { int own; free(outer); free(&own); return outer; };
        pthread_create(&thread, 0, work, &local);
        pthread_join(thread, 0)""")
    shapes = [
        '4 bytes inside data symbol "table"',
        r"not stack'd, malloc'd or \(recently\) free'd",
        "in a rw- anonymous segment",
        r"on thread 1's stack / in frame #1, created by main \(program.cpp:\d+\)",
        r"on thread 1's stack / \d+ bytes below stack pointer",
        "on thread 1's stack",
        "on thread 2's stack / in frame #1, created by .*",
    ]
    for shape, place in zip(shapes, places(errors), strict=True):
        assert re.fullmatch(shape, place)


@pytest.mark.parametrize(
    ("compiler", "flags"), [("cc", "-O0"), ("cc", "-O2"), ("clang", "-O0"), ("clang", "-O2")]
)
def test_a_local_variable_is_named(compile_c, compiler, flags):
    source = """void free(void *);
        int main(void) {
            char before[40], name[200], after[8];
            void (*volatile release)(void *) = free;
            release(before); release(name + 150); release(after);
        }"""
    errors = check(compile_c(source, f"-g {flags}", compiler=compiler), friendly=True).errors
    assert errors[1].notes[-1].text == '150 bytes inside local variable "name", declared on line 3'


def test_repeats_are_counted_in_the_target(errors_of):
    [error] = errors_of("""for (int each = 0; each < 1000000; each++) {
            free(table);
            if (each == 99) assert(VALGRIND_COUNT_ERRORS == 100);
        }""")
    assert error.count == 1_000_000


def test_counts_survive_an_exec_and_start_again_in_a_child(errors_of):
    errors = errors_of("""for (int each = 0; each < 10; each++) {
            free(table);
            if (each == 6 && fork()) { wait(0); execl("/bin/true", "true", (char *)0); }
        }""")
    assert [error.count for error in errors] == [3, 7]


def test_a_thread_can_turn_errors_off(errors_of):
    errors = errors_of("""VALGRIND_DISABLE_ERROR_REPORTING; VALGRIND_DISABLE_ERROR_REPORTING; free(table);
        VALGRIND_ENABLE_ERROR_REPORTING; free(table + 1); VALGRIND_ENABLE_ERROR_REPORTING; free(table + 2)""")
    assert places(errors) == ['8 bytes inside data symbol "table"']


def test_only_the_chosen_stacks_are_kept(errors_of):
    [error] = errors_of("void *it = malloc(1); free(it); free(it)", "--keep-stacktraces=alloc-then-free")
    assert [note.stack[0].function for note in error.notes] == ["free"]


def test_custom_blocks(errors_of):
    errors = errors_of("""VALGRIND_MALLOCLIKE_BLOCK(pool + 100, 10, 4, 0); free(pool + 98);
        VALGRIND_RESIZEINPLACE_BLOCK(pool + 100, 10, 30, 4);
        VALGRIND_RESIZEINPLACE_BLOCK(pool + 100, 10, 5, 4);
        VALGRIND_FREELIKE_BLOCK(pool + 100, 4); VALGRIND_FREELIKE_BLOCK(pool + 100, 4)""")
    assert places(errors) == [
        "2 bytes before a block of size 10 alloc'd",
        "0 bytes inside a block of size 30 alloc'd",
        "0 bytes inside a block of size 30 free'd / Block was alloc'd at",
    ]


def test_pools(errors_of):
    errors = errors_of("""VALGRIND_CREATE_MEMPOOL(table, 0, 0);
        for (int at = 0; at < 1000; at += 10) VALGRIND_MEMPOOL_ALLOC(table, pool + at, 10);
        VALGRIND_MEMPOOL_TRIM(table, pool + 15, 100); free(pool + 3); free(pool + 16); free(pool + 111);
        VALGRIND_MOVE_MEMPOOL(table, pool);
        assert(VALGRIND_MEMPOOL_EXISTS(pool) && !VALGRIND_MEMPOOL_EXISTS(table));
        VALGRIND_MEMPOOL_CHANGE(pool, pool + 20, pool + 500, 77); free(pool + 570);
        VALGRIND_MEMPOOL_FREE(pool, pool + 31);
        VALGRIND_DESTROY_MEMPOOL(pool); free(pool + 41);
        VALGRIND_CREATE_MEMPOOL_EXT(pool, 0, 0, VALGRIND_MEMPOOL_METAPOOL | VALGRIND_MEMPOOL_AUTO_FREE);
        VALGRIND_MEMPOOL_ALLOC(pool, pool, 100); VALGRIND_MALLOCLIKE_BLOCK(pool + 8, 8, 0, 0);
        VALGRIND_MEMPOOL_FREE(pool, pool); free(pool + 9)""")
    assert [place.partition(" /")[0] for place in places(errors)] == [
        "3 bytes inside a block of size 10 free'd",
        "1 bytes inside a block of size 5 client-defined",
        "1 bytes inside a block of size 5 client-defined",
        "70 bytes inside a block of size 77 client-defined",
        "1 bytes inside a block of size 10 client-defined",
        "1 bytes inside a block of size 10 free'd",
        "9 bytes inside a block of size 100 free'd",
    ]


def test_registered_stacks_get_ids_that_are_used_again(errors_of):
    assert not errors_of("""int one = VALGRIND_STACK_REGISTER(pool, pool + 99);
        int two = VALGRIND_STACK_REGISTER(pool + 100, pool + 199);
        VALGRIND_STACK_DEREGISTER(one);
        assert(one != two && VALGRIND_STACK_REGISTER(pool, pool + 9) == one)""")


def test_a_registered_stack_is_the_running_threads(errors_of):
    errors = errors_of("""static ucontext_t outer, inner;
        char *stack = (char *)mmap(0, 1 << 16, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        VALGRIND_STACK_REGISTER(stack, stack + 65535);
        getcontext(&inner);
        inner.uc_stack = {stack, 0, 1 << 16}; inner.uc_link = &outer;
        makecontext(&inner, [] { int local; free(&local); }, 0);
        swapcontext(&outer, &inner)""")
    assert places(errors)[0].startswith("on thread 1's stack / in frame #1")


def test_a_child_that_outlives_its_parent_keeps_the_parents_stacks(errors_of):
    errors = errors_of("""void *block = malloc(5);
        for (int each = 0; each < 8; each++) if (fork()) _exit(0);
        free(block); free(block)""")
    assert [[frame.function for frame in note.stack] for note in errors[0].notes] == [
        ["free", "main"],
        ["malloc", "main"],
    ]
