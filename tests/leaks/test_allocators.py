"""Every way to get a block, from each allocator and by each mechanism."""

import subprocess

import pytest

ALLOCATORS = {
    "glibc": "",
    **{it: f"-Wl,--no-as-needed -l{it}" for it in ("jemalloc", "tcmalloc", "mimalloc")},
}

LARGE = 20 << 20
EVERY_FUNCTION = """
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <malloc.h>
#include <new>
struct Holder { long padding[4]; void *held; };
constexpr std::align_val_t wide{64};
void *kept[20];

template <typename Each> void make(Each each)
{
    void *block;
    each(malloc(8));
    each(malloc(24));
    each(calloc(3, 101));
    each(realloc(calloc(1, 1), 304));
    each(reallocarray(nullptr, 5, 61));
    each(memalign(64, 306));
    each(aligned_alloc(64, 320));
    each(posix_memalign(&block, 64, 321) ? nullptr : block);
    each(valloc(322));
    each(malloc(20 << 20));
}

void lose()
{
    make([](void *) {});
    operator new(401), operator new[](402), operator new(403, std::nothrow), operator new(448, wide);
    Holder *holder = new Holder{{}, malloc(501)};
    delete holder;
    holder = (Holder *)malloc(200);
    holder->held = malloc(502);
    free(holder);
    kept[19] = malloc(200); // has the freed block's memory
}

void lose_nothing()
{
    int count = 0;
    make([&](void *block) { kept[count++] = block; });
    make(free);
    delete new long, delete[] new char[9], operator delete(operator new(64, wide), wide);
    volatile size_t huge = -4096;
    if (realloc(kept[1], huge) || malloc(huge))
        abort();
}

int handled;
int main(int, char **words)
{
    lose();
    lose_nothing();
    std::set_new_handler([] { handled++ ? throw std::bad_alloc() : void(); });
    try {
        if (strcmp(words[1], "mimalloc")) // which aborts, if it was built as C
            operator new(1ul << 60);
    } catch (const std::bad_alloc &) {
        puts("caught");
    }
    operator new(601);
}"""


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_each_function_is_seen_and_nothing_hides_a_leak(compile_cpp, leaks, via, allocator):
    checked = leaks(
        via, "--", compile_cpp(EVERY_FUNCTION, f"-g -fno-builtin {ALLOCATORS[allocator]}"), allocator
    )
    assert (checked.status, checked.output) == (0, "caught\n" * (allocator != "mimalloc")), checked.text
    sizes = [8, 24, *range(303, 307), 320, 321, 322, 401, 402, 403, 448, 501, 502, 601]
    assert [size for size in checked.sizes() if size != LARGE] == sizes
    # Some word may happen to point into one so large.
    assert (
        sum(checked.documents[0]["leaks"][it]["bytes"] for it in ("definite", "possible"))
        == sum(sizes) + LARGE
    )
    for finding in checked.findings():
        assert finding["stack"][-1]["function"] == "main"
        assert all(frame["function"] for frame in finding["stack"])
    assert "warning" not in checked.text


def test_an_operator_that_is_linked_in_may_throw_too(compile_cpp, leaks):
    checked = leaks("--", compile_cpp(EVERY_FUNCTION, "-fno-builtin -static -ltcmalloc_minimal"), "tcmalloc")
    assert (checked.status, checked.output) == (0, "caught\n")
    assert {finding["stack"][-1]["function"] for finding in checked.findings()} == {"main"}
    assert 601 in checked.sizes()


TWO_LEAKS = """
#include <stdlib.h>
void *kept;
void lose(void) { void **holder = malloc(40); holder[4] = malloc(100); free(holder); }
int main(void) { kept = malloc(77); lose(); char *last = malloc(2008); return 3; }"""


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("cc", "-static"), ("cc", "-static -ljemalloc -lm"), ("musl-gcc", ""), ("musl-gcc", "-static")],
)
def test_patch_sees_static_programs_and_musl(compile_c, leaks, compiler, flags):
    checked = leaks("--", compile_c(TWO_LEAKS, flags, compiler=compiler))
    assert (checked.status, checked.lost()) == (3, [(100, "lose"), (2008, "main")])


@pytest.mark.parametrize("via", ["--via=preload", "--via=got"])
def test_the_others_say_that_they_do_not_see_a_static_program(compile_c, leaks, via):
    checked = leaks(via, "--", compile_c(TWO_LEAKS, "-static"))
    assert (checked.status, checked.lost()) == (3, [])
    assert "static" in checked.text


def test_a_stripped_static_program_is_named_and_gets_no_verdict(compile_c, leaks):
    checked = leaks("--", compile_c(TWO_LEAKS, "-static -s"))
    assert "program is not checked: no malloc was found" in checked.text
    assert "no errors" not in checked.text


def test_a_call_through_a_pointer_is_checked_but_under_got(compile_c, leaks, via):
    program = compile_c(
        """#include <stdlib.h>
        void *(*volatile allocate)(size_t) = malloc;
        void (*volatile release)(void *) = free;
        void **kept;
        void work(void) { allocate(11); release(malloc(12)); *(kept = allocate(8)) = malloc(13); malloc(14); }
        int main(void) { work(); }"""
    )
    assert leaks(via, "--", program).sizes() == ([14] if via == "--via=got" else [11, 14])


def test_a_malloc_of_the_programs_own_is_seen_by_patch_alone(compile_c, leaks, via):
    own = """
        #include <string.h>
        void *__libc_malloc(size_t), __libc_free(void *);
        void *malloc(size_t size) { return (char *)__libc_malloc(size + 16) + 16; }
        void free(void *block) { if (block) __libc_free((char *)block - 16); }"""
    checked = leaks(via, "--", compile_c(TWO_LEAKS + own))
    assert checked.sizes() == ([100, 2008] if via == "--via=patch" else [])
    assert via != "--via=preload" or "has a malloc of its own" in checked.text


@pytest.mark.parametrize(
    ("allocator", "make", "release"),
    [
        ("jemalloc", "mallocx", "sdallocx(block, 32, 0)"),
        ("tcmalloc", "tc_malloc", "tc_free_sized(block, 32)"),
        ("mimalloc", "mi_zalloc", "mi_free(block)"),
    ],
)
def test_an_allocators_own_functions_are_seen_but_under_preload(
    compile_c, leaks, via, allocator, make, release
):
    program = compile_c(
        f"""#include <stdlib.h>
        void *{make}(size_t, int), {release.partition("(")[0]}();
        void work(void) {{ void *block = malloc(32); {release}; {make}(50, 0); }}
        int main(void) {{ work(); }}""",
        ALLOCATORS[allocator],
    )
    checked = leaks(via, "--", program)
    assert checked.sizes() == ([] if via == "--via=preload" else [50])
    assert ("which preload does not see" in checked.text) == (via == "--via=preload")


def test_a_heap_that_has_no_hooks_keeps_blocks_reachable(compile_c, leaks):
    program = compile_c(
        """#include <mimalloc.h>
        #include <stdlib.h>
        int main(void) { *(void **)mi_heap_malloc(mi_heap_new(), 8) = malloc(9); }""",
        "-lmimalloc",
    )
    checked = leaks("--", program)
    assert checked.sizes() == []
    assert "blocks from mi_heap_malloc are not checked" in checked.text


def test_memory_that_the_program_takes_for_itself_is_a_root(compile_c, leaks, via):
    program = compile_c(
        """#include <malloc.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        #include <unistd.h>
        void **slack;
        __thread void *local;
        void **map(void *place, size_t size, int flags)
        {
            return mmap(place, size, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
        }
        void work(void)
        {
            char *large = malloc(1 << 20);
            free(large);
            map(large - 16, 1 << 20, MAP_PRIVATE)[1000] = malloc(1);
            map(NULL, 1ul << 34, MAP_PRIVATE)[1 << 30] = malloc(2);
            map(NULL, 4096, MAP_SHARED)[0] = malloc(3);
            *(void **)sbrk(4096) = malloc(4);
            local = malloc(5);
            slack = malloc(9);
            slack[malloc_usable_size(slack) / 8 - 1] = malloc(6);
            malloc(7);
        }
        int main(void) { work(); }"""
    )
    assert leaks(via, "--", program).sizes() == [7]


def test_buffers_that_the_program_hardly_uses_take_no_memory(compile_c, leaks):
    program = compile_c(
        """#include <stdio.h>
        #include <stdlib.h>
        #include <sys/mman.h>
        #include <sys/prctl.h>
        char *buffers[1000];
        int main(void)
        {
            prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
            void **used = malloc(60000);
            used[5000] = malloc(5);
            free(used);
            for (int index = 0; index < 1000; index++)
                buffers[index] = malloc(60000);
            long pages;
            fscanf(fopen("/proc/self/statm", "r"), "%*d %ld", &pages);
            printf("%ld", pages);
        }"""
    )
    checked = leaks("--", program)
    assert checked.sizes() == [5]
    assert int(checked.output) < 5000  # the buffers span 14,000


def test_go_is_scanned_at_its_end(leaks, need, tmp_path):
    (tmp_path / "main.go").write_text(
        """package main
        // #include <stdlib.h>
        // void lose(void) { void *volatile block = malloc(123); block = 0; }
        // void wipe(void) { free(malloc(1)); volatile char room[4096];
        //     for (int at = 4096; at--;) room[at] = 0; }
        import "C"
        import "unsafe"
        var kept []unsafe.Pointer
        func main() { kept = append(kept, C.malloc(55)); C.lose(); C.wipe() }"""
    )
    subprocess.run([need("go"), "build", "main.go"], cwd=tmp_path, check=True)
    checked = leaks("--", tmp_path / "main")
    assert (checked.status, checked.lost()) == (0, [(123, "lose")])
