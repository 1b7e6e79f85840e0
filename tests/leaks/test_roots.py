"""Unusual places in which a program keeps its only pointer to a block."""

import pytest

NEEDED = ("pthread", "signal", "stdlib", "string", "sys/mman", "ucontext", "unistd")
HEADERS = "".join(f"#include <{it}.h>\n" for it in NEEDED)


def test_compiled_code_and_sealed_tables_keep_blocks(compile_c, leaks, via):
    program = compile_c(
        HEADERS
        + """
        void keep(int size, int offset, int rights)
        {
            char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            void *block = malloc(size);
            memcpy(pages + offset, &block, sizeof block);
            mprotect(pages, 8192, PROT_READ | rights);
        }
        int main(void)
        {
            keep(1, 8, 0);
            keep(2, 2, PROT_WRITE | PROT_EXEC);
            keep(3, 4093, PROT_EXEC);
            keep(4, 2, PROT_WRITE); /* in data, a pointer is aligned */
        }"""
    )
    assert leaks(via, "--", program).sizes() == [4]


SWITCHES = {
    "coroutine": """getcontext(&inner), inner.uc_stack = *stack, makecontext(&inner, end, 0);
        swapcontext(&outer, &inner)""",
    "handler": """sigaltstack(stack, NULL);
        sigaction(SIGUSR1, &(struct sigaction){.sa_handler = end, .sa_flags = SA_ONSTACK}, NULL);
        raise(SIGUSR1)""",
}


@pytest.mark.parametrize("switch", SWITCHES)
@pytest.mark.parametrize("start", ["work(0)", "pthread_create(&thread, NULL, work, NULL), pause()"])
def test_frames_below_a_stack_that_is_a_variable_are_in_use(compile_c, leaks, via, switch, start):
    program = compile_c(
        HEADERS
        + f"""
        ucontext_t inner, outer;
        pthread_t thread;
        void end() {{ _exit(0); }}
        void hold(stack_t *stack) {{ void *volatile held = malloc(21); free(malloc(9)); {SWITCHES[switch]}; }}
        void *work(void *none) {{ char room[1 << 16]; hold(&(stack_t){{room, 0, sizeof room}}); }}
        int main(void) {{ {start}; }}""",
        "-Wl,-z,now",
    )
    checked = leaks(via, "--show-leak-kinds=all", "--", program)
    assert (checked.sizes(), 21 in checked.sizes("reachable")) == ([], True)


def test_a_hook_at_the_very_top_of_a_stack_reads_nothing_above_it(compile_c, leaks, via):
    program = compile_c(
        HEADERS
        + """
        ucontext_t inner, outer;
        void yield(void) { munmap(NULL, 0), swapcontext(&inner, &outer); }
        int main(void)
        {
            char *stack = mmap(NULL, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            mprotect(stack + (1 << 16), 1 << 16, PROT_NONE);
            getcontext(&inner), inner.uc_stack = (stack_t){stack, 0, 1 << 16}, makecontext(&inner, yield, 0);
            return swapcontext(&outer, &inner) + 3;
        }"""
    )
    assert leaks(via, "--", program).status == 3
