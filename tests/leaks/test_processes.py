"""Threads, children, signals and the ways to end."""

import signal

import pytest

NEEDED = ("dlfcn", "pthread", "signal", "stdlib", "sys/time", "sys/wait", "unistd")
HEADERS = "".join(f"#include <{it}.h>\n" for it in NEEDED)


def test_threads_keep_what_they_hold_and_ended_ones_do_not(compile_c, leaks, via):
    program = compile_c(
        HEADERS
        + """
        pthread_barrier_t ready;
        void *ended(void *none) { void *volatile block = malloc(31); return NULL; }
        void *in_a_register(void *none)
        {
            sigset_t all;
            sigfillset(&all);
            pthread_sigmask(SIG_BLOCK, &all, NULL);
            register void *block __asm__("r14") = malloc(32);
            pthread_barrier_wait(&ready);
            __asm__ volatile("1: mov $34, %%eax; syscall; jmp 1b" : : "r"(block) : "rax", "rcx", "r11");
        }
        void *busy(void *none)
        {
            void **list = NULL;
            pthread_barrier_wait(&ready);
            for (unsigned turn = 0;; turn++) {
                int count = turn % 500;
                list = realloc(list, 8 * (count + 1));
                list[count] = malloc(33);
                for (int index = 0; count == 499 && index <= count; index++)
                    free(list[index]);
            }
        }
        int main(void)
        {
            pthread_t thread;
            pthread_barrier_init(&ready, NULL, 3);
            pthread_create(&thread, NULL, in_a_register, NULL);
            pthread_create(&thread, NULL, busy, NULL);
            pthread_create(&thread, NULL, ended, NULL);
            pthread_join(thread, NULL);
            pthread_barrier_wait(&ready);
            usleep(20000);
        }"""
    )
    assert leaks(via, "--", program).lost() == [(31, "ended")]


def test_each_process_answers_for_its_own_blocks(compile_c, leaks, via):
    program = compile_c(
        HEADERS
        + """
        void **inherited;
        void lose(int size) { malloc(size); }
        int main(int count, char **words)
        {
            if (count > 1)
                return lose(44), 0;
            inherited = malloc(8);
            for (int size = 41; size <= 42; size++) {
                lose(size);
                if (size == 41 && fork()) {
                    wait(NULL);
                    if (!vfork())
                        _exit(0);
                    if (!fork())
                        execve(words[0], (char *[]){words[0], "again", NULL}, NULL);
                    while (wait(NULL) > 0)
                        ;
                    return 0;
                }
            }
            *inherited = malloc(43);
            inherited = NULL;
            _exit(0);
        }"""
    )
    checked = leaks(via, "--error-exitcode=9", "--", program)
    found = [[it["leak"]["bytes"] for it in each["findings"]] for each in checked.documents]
    assert (checked.status, sorted(filter(None, found))) == (9, [[41], [42], [44]])


def test_a_handler_may_allocate_while_a_hook_runs(compile_c, leaks, via):
    # glibc's cache copes as long as the two use different sizes.
    program = compile_c(
        HEADERS
        + """
        void **volatile list;
        volatile int ticks;
        void tick(int number)
        {
            if (ticks < 6) { void **node = malloc(500); *node = list; list = node; }
            else free(malloc(600));
            ticks++;
        }
        void lose(void) { malloc(51); }
        int main(void)
        {
            void *spare[6];
            for (int index = 0; index < 6; index++) spare[index] = malloc(500);
            for (int index = 0; index < 6; index++) free(spare[index]);
            free(malloc(600)), free(malloc(16));
            signal(SIGALRM, tick);
            setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
            while (ticks < 100)
                free(malloc(16));
            signal(SIGALRM, SIG_IGN);
            lose();
        }"""
    )
    checked = leaks(via, "--", program)
    assert (checked.status, checked.lost()) == (0, [(51, "lose")])


@pytest.mark.parametrize(
    ("ending", "status"),
    [("exit(4)", 4), ("_exit(5)", 5), ("abort()", -signal.SIGABRT)],
    ids=lambda it: str(it),
)
def test_the_last_scan_comes_however_the_program_ends(compile_c, leaks, via, ending, status):
    program = compile_c(
        HEADERS
        + f"""
        void *until_the_end;
        __attribute__((destructor)) void drop(void) {{ until_the_end = NULL; }}
        void make(void) {{ until_the_end = malloc(63); malloc(61); free(malloc(1)); }}
        void wipe(void) {{ volatile char room[4096] = {{0}}; }}
        int main(void) {{ void *held = malloc(62); make(); wipe(); {ending}; }}""",
        "-Wl,-z,now",
    )
    checked = leaks(via, "--", program)
    assert checked.status == status
    if status < 0 and via == "--via=preload":
        assert "ended without a last scan" in checked.text
    else:
        assert checked.sizes() == ([61, 63] if status == 4 else [61])


def test_stacks_keep_their_names_after_a_library_is_closed(compile_c, leaks, via):
    compile_c(
        "#include <stdlib.h>\n__thread void *own; void late(void) { own = malloc(70); own = 0; }",
        "",
        "liblate.so",
    )
    program = compile_c(
        HEADERS
        + """
        void use(void)
        {
            void *library = dlopen("liblate.so", RTLD_NOW);
            ((void (*)(void))dlsym(library, "late"))();
            dlclose(library);
        }
        int main(void) { use(); }"""
    )
    [finding] = leaks(via, "--", program).findings()
    assert [frame["function"] for frame in finding["stack"]] == ["malloc", "late", "use", "main"]


def test_calls_from_one_place_and_depth_are_told_apart_by_their_callers(compile_c, leaks):
    callers = range(1, 21)
    program = compile_c(
        "#include <stdlib.h>\nvoid *get(int size) { return malloc(size); }\n"
        + "".join(f"void caller{it}(void) {{ get({it}); }}\n" for it in callers)
        + "int main(void) { for (int turn = 0; turn < 3; turn++) {"
        + "".join(f"caller{it}();" for it in callers)
        + "} }"
    )
    found = [(it["leak"]["bytes"], it["stack"][2]["function"]) for it in leaks("--", program).findings()]
    assert found == [(3 * it, f"caller{it}") for it in callers]
