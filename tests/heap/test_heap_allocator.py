"""The allocator that stands in for the program's."""

import subprocess

import pytest
from heap_checker import check

import underglass as ug

CHURN = r"""
    #include <assert.h>
    #include <malloc.h>
    #include <pthread.h>
    #include <stdint.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/wait.h>
    #include <unistd.h>
    enum { SLOTS = 512 };
    static unsigned char *shared[SLOTS];
    static void *churn(void *seed) {
        uint64_t dice = (uint64_t)seed;
        for (int round = 0; round < 20000; round++) {
            dice = dice * 6364136223846793005 + 1442695040888963407;
            size_t size = 1 + (dice >> 20) % (2 << (dice >> 60) + (round % 64 ? 0 : 6));
            size_t alignment = 16 << (dice >> 8) % 14;
            unsigned char *old = __atomic_exchange_n(&shared[(dice >> 44) % SLOTS], 0, __ATOMIC_ACQ_REL);
            unsigned char *new;
            size_t had = old ? malloc_usable_size(old) : 0;
            assert(!old || (old[0] == had % 251 && !memcmp(old, old + 1, had - 1)));
            switch (dice >> 56 & 3) {
            case 0: new = realloc(old, size);
                assert(!had || new[(had < size ? had : size) - 1] == had % 251); break;
            case 1: free(old); new = calloc(size, 1);
                assert(!new[0] && !memcmp(new, new + 1, size - 1)); break;
            case 2: free(old); new = memalign(alignment, size);
                assert((uintptr_t)new % alignment == 0); break;
            default: free(old); new = malloc(size); assert((uintptr_t)new % 16 == 0);
            }
            assert(malloc_usable_size(new) == size);
            memset(new, size % 251, size);
            free(__atomic_exchange_n(&shared[(dice >> 30) % SLOTS], new, __ATOMIC_ACQ_REL));
        }
        return 0;
    }
    int main(void) {
        pthread_t threads[3];
        for (long each = 0; each < 3; each++) pthread_create(&threads[each], 0, churn, (void *)each);
        for (int status, each = 0; each < 3; each++) {
            if (!fork()) _exit(churn((void *)7) != 0);
            assert(wait(&status) > 0 && status == 0);
        }
        for (int each = 0; each < 3; each++) pthread_join(threads[each], 0);
    }
"""


class Listener(ug.HeapTool):
    def __init__(self):
        self.live, self.allocated = {}, []

    def on_allocate(self, thread, block):
        self.live[block.address] = block.size
        self.allocated.append((block.size, self.allocation_stack(thread.process, block)))

    def on_release(self, thread, block):
        assert self.live.pop(block.address) == block.size


def stacks_by_size(program):
    tool = Listener()
    assert ug.run(program, tool).status == 0
    return {size: [frame.function for frame in stack] for size, stack in tool.allocated}


@pytest.mark.parametrize("options", ["--freelist-vol=0 --redzone-size=0", "--freelist-vol=3000000"])
def test_blocks_keep_their_contents_under_threads_and_forks(compile_c, options):
    assert check(compile_c(CHURN, "-O1 -pthread -fno-builtin"), *options.split()) == (0, [])


def test_a_python_tool_hears_of_each_block(compile_c):
    program = compile_c("""#include <stdlib.h>
        int main(void) { free(realloc(realloc(malloc(10), 12), 5000)); calloc(3, 7); }""")
    tool = Listener()
    ug.run(program, tool)
    assert [size for size, _ in tool.allocated] == [10, 12, 5000, 21]
    assert list(tool.live.values()) == [21]


@pytest.mark.parametrize("flags", ["-O0", "-O1 -fno-inline"])
def test_stacks_that_differ_only_far_from_the_top_are_told_apart(compile_c, flags):
    source = """#include <stdlib.h>
        void *inner(int size) { return malloc(size); }
        void *outer(int size) { return inner(size); }
        void *left(int size) { return outer(size); }
        void *right(int size) { return outer(size); }
        int main(void) { for (int size = 1; size <= 6; size++) free((size % 3 ? left : right)(size)); }"""
    stacks = stacks_by_size(compile_c(source, flags))
    assert [stacks[size][3] for size in range(1, 7)] == ["left", "left", "right"] * 2


def test_a_stack_keeps_its_names_when_another_library_takes_the_addresses(compile_c):
    for name in "one", "two":
        compile_c(f"void *malloc(long); void {name}(void) {{ malloc(99); }}", name=f"lib{name}.so")
    program = compile_c("""#include <dlfcn.h>
        int main(void) {
            const char *names[][2] = {{"libone.so", "one"}, {"libtwo.so", "two"}};
            for (int each = 0; each < 2; each++) {
                void *library = dlopen(names[each][0], RTLD_NOW);
                ((void (*)(void))dlsym(library, names[each][1]))();
                dlclose(library);
            }
        }""")
    leaks = check(program, "--leak-check=full", "--show-leak-kinds=all").errors
    assert sorted(it.stack[1].function for it in leaks if it.leak.bytes == 99) == ["one", "two"]


def test_failures_are_the_real_ones(compile_cpp):
    program = compile_cpp(r"""
        #include <cassert>
        #include <cerrno>
        #include <cstdlib>
        #include <new>
        int main() {
            volatile size_t huge = 1ul << 50;
            void *kept = malloc(8), *result = kept;
            errno = 0; assert(!malloc(huge) && errno == ENOMEM);
            errno = 0; assert(!calloc(huge, huge) && errno == ENOMEM);
            errno = 0; assert(!realloc(kept, huge) && errno == ENOMEM);
            assert(posix_memalign(&result, 64, huge) == ENOMEM && result == kept);
            assert(!new (std::nothrow) char[huge]);
            static int handled;
            std::set_new_handler([] { handled++; std::set_new_handler(nullptr); });
            try { new char[huge]; return 1; } catch (std::bad_alloc &) { assert(handled == 1); }
            free(kept);
        }""")
    assert check(program) == (0, [])


def test_smashing_the_heap_leaves_the_records_whole(compile_c):
    program = compile_c("""#include <stdlib.h>
        #include <string.h>
        int main(void) {
            char *blocks[100];
            for (int each = 0; each < 100; each++) blocks[each] = malloc(24);
            memset(blocks[0] - 2000, 0xff, 20000);
            for (int each = 0; each < 100; each++) free(blocks[each]);
            free(blocks[50]);
        }""")
    status, [error] = check(program)
    assert status == 0
    assert error.notes[0].text.endswith("is 0 bytes inside a block of size 24 free'd")


def test_the_quarantine_holds_blocks_back_up_to_its_volume(compile_c):
    program = compile_c("""#include <stdlib.h>
        int main(void) {
            void *first = malloc(1000), *block;
            int rounds = 1;
            for (free(first); (block = malloc(1000)) != first && rounds < 250; rounds++) free(block);
            return rounds;
        }""")
    assert 100 <= check(program, "--freelist-vol=100000").status < 250
    assert check(program, "--freelist-vol=0").status == 1


def test_large_blocks_go_back_to_the_kernel(compile_c):
    program = compile_c(r"""#include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        long resident(void) {
            long pages;
            fscanf(fopen("/proc/self/statm", "r"), "%*d %ld", &pages);
            return pages;
        }
        int main(void) {
            char *block = memset(malloc(80 << 20), 1, 80 << 20);
            long before = resident();
            free(block);
            return (before - resident()) / 256;
        }""")
    assert 75 <= check(program).status <= 80
    assert 75 <= check(program, "--freelist-vol=0").status <= 80


def test_fills_alignment_and_mallinfo(compile_c):
    program = compile_c("""#include <assert.h>
        #include <malloc.h>
        int main(void) {
            int before = mallinfo().uordblks;
            volatile unsigned char *block = malloc(300);
            assert((long)block % 256 == 0 && block[299] == 0xab && mallinfo().uordblks == before + 300);
            free((void *)block);
            assert(block[0] == 0xcd);
        }""")
    assert check(program, "--alignment=256", "--malloc-fill=0xAB", "--free-fill=cd") == (0, [])


@pytest.mark.parametrize("word", ["--alignment=24", "--malloc-fill=100", "--redzone-size=-1"])
def test_a_bad_option_is_refused(word):
    with pytest.raises(ug.InputError, match=f"bad option {word}: give"):
        check("true", word)


DOUBLE_FREE = """#include <stdlib.h>
    #include <string.h>
    int main(void) { char *volatile name = "name"; char *text = strdup(name); %s; free(text);
        free(text); }"""


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [("cc", "-static"), ("cc", "-static-pie"), ("musl-gcc", ""), ("musl-gcc", "-static")],
)
def test_static_programs_and_musl(compile_c, compiler, flags):
    status, [error] = check(compile_c(DOUBLE_FREE % "", f"-g {flags}", compiler=compiler))
    assert (status, error.kind, error.stack[1].line, error.notes[0].stack[1].line) == (0, "InvalidFree", 4, 3)


@pytest.mark.parametrize(
    ("library", "calls"),
    [
        ("jemalloc", "void *mallocx(long, int), *rallocx(); sdallocx(rallocx(mallocx(9, 6), 99, 0), 99, 0)"),
        ("tcmalloc", "void *tc_malloc(long); free(tc_malloc(9)); tc_free(malloc(9))"),
        ("mimalloc", "void *mi_zalloc(long); free(mi_zalloc(9)); mi_free(malloc(9))"),
    ],
)
def test_other_allocators(compile_c, compile_cpp, need, library, calls):
    found = subprocess.run([need("cc"), f"-print-file-name=lib{library}.so"], capture_output=True, text=True)
    if "/" not in found.stdout:
        need(f"lib{library}.so")
    flags = f"-g -std=gnu11 -Wno-implicit-function-declaration -Wl,--no-as-needed -l{library}"
    status, [error] = check(compile_c(DOUBLE_FREE % calls, flags))
    assert (status, error.kind, error.stack[1].line) == (0, "InvalidFree", 4)
    source = """#include <map>
        #include <string>
        struct alignas(64) Wide { char bytes[64]; };
        int main() {
            std::map<int, std::string> texts{{1, std::string(99, 'x')}};
            delete new Wide; delete[] new Wide[2]; delete[] new (std::nothrow) int[3];
        }"""
    assert check(compile_cpp(source, f"-std=c++17 -Wl,--no-as-needed -l{library}")) == (0, [])


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -static"])
def test_the_programs_own_operator_new_runs_and_gives_no_mismatch(compile_cpp, flags):
    source = """#include <cstdlib>
        #include <string>
        static int calls;
        void *operator new(size_t size) { calls++; return (char *)malloc(size + 16) + 16; }
        void operator delete(void *block) noexcept { free((char *)block - 16); }
        int main() {
            int *volatile one = new int, *volatile many = new int[3];
            delete one; delete[] many;
            std::string text(100, 'x');
            return calls;
        }"""
    assert check(compile_cpp(source, flags)) == (3, [])


@pytest.mark.parametrize("flags", ["", "-static"])
def test_a_mismatch_is_found(compile_cpp, flags):
    program = compile_cpp("int main() { delete new int[3]; }", flags)
    assert [error.kind for error in check(program).errors] == ["MismatchedFree"]
    assert check(program, "--show-mismatched-frees=no").errors == []
