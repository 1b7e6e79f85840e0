"""Threads, processes, signals and non-local exits, traced, with the program none the wiser."""

import os
import signal
import subprocess

import pytest
from conftest import SCRIPTS
from tracing import PRELUDE

import underglass as ug


def test_threads_lose_no_call_and_fill_their_rings(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """void *work(void *n) { for (volatile long i = 0; i < (long)n; i += labs(1)) {} return 0; }
        int main(void) {
            pthread_t threads[4];
            for (int round = 0; round < 20; round++) {
                void *count = (void *)(round ? 10L : 100000L);
                for (int i = 0; i < 4; i++) pthread_create(&threads[i], 0, work, count);
                for (int i = 0; i < 4; i++) pthread_join(threads[i], 0);
            }
        }""",
        "-fno-builtin -pthread",
    )
    assert trace("-c", "-e", "labs", program).counts() == {"labs": 400760}
    run = trace("-f", "-e", "labs", program)
    assert run.text.count("labs(") == run.text.count(" = ") == 400760
    assert len({line.split()[0] for line in run.matching("labs")}) == 80


CHILDREN = (
    PRELUDE
    + """int main(int count, char **words) {
        if (count > 1) return atoi("3");
        int status, total = 0;
        if (!fork()) _exit(atoi("1"));
        wait(&status); total += WEXITSTATUS(status);
        if (!vfork()) _exit(atoi("2"));
        wait(&status); total += WEXITSTATUS(status);
        if (!vfork()) execl(words[0], words[0], "again", NULL);
        wait(&status); total += WEXITSTATUS(status);
        return total + atoi("4");
    }"""
)


def test_children_are_followed_only_on_request(compile_c, trace):
    program = compile_c(CHILDREN, "-fno-builtin")
    alone, followed = trace(program), trace("-f", program)
    assert (alone.status, followed.status) == (10, 10)
    assert alone.matching("atoi") == ['atoi("4") = 4']
    assert [line[-1] for line in followed.matching("atoi")] == list("1234")
    assert len({line.split()[0] for line in followed.matching("atoi")}) == 4
    assert len(followed.matching(r"fork resumed> \) = 0$")) == 3
    assert len(followed.matching("Called exec")) == 1


def test_exec_from_a_second_thread(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """void *run(void *path) { execl(path, path, "again", NULL); }
        int main(int count, char **words) {
            if (count > 1) return atoi("6");
            pthread_t thread; pthread_create(&thread, 0, run, words[0]); pause();
        }""",
        "-fno-builtin -pthread",
    )
    run = trace(program)
    assert (run.status, run.matching("atoi")) == (6, ['atoi("6") = 6'])


def test_first_thread_may_end_before_the_others(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """pthread_t first;
        void *run(void *unused) { pthread_join(first, 0); dlopen("libm.so.6", RTLD_NOW); exit(atoi("5")); }
        int main(void) {
            pthread_t thread; first = pthread_self(); pthread_create(&thread, 0, run, 0); pthread_exit(0);
        }""",
        "-fno-builtin -pthread",
    )
    run = trace(program)
    assert (run.status, len(run.matching("atoi")), run.stderr) == (5, 1, "")


def test_script(tmp_path, trace):
    script = tmp_path / "script"
    script.write_text("#!/bin/sh\necho $1\nexit 7\n")
    script.chmod(0o755)
    run = trace(script, "word")
    assert (run.stdout, run.status, run.lines[-1]) == ("word\n", 7, "+++ exited (status 7) +++")


def test_longjmp_and_exceptions_leave_calls_without_results(compile_c, compile_cpp, trace):
    compile_cpp('extern "C" int check(int n) { if (n % 2) throw n; return n; }', name="libcheck.so")
    program = compile_cpp(
        """#include <csetjmp>
        extern "C" int check(int);
        int main() {
            static jmp_buf back; int total = 0;
            if (!setjmp(back)) longjmp(back, 1);
            for (int n = 0; n < 4; n++) try { total += check(n); } catch (int) { total += 10; }
            return total;
        }""",
        "-O2 -lcheck",
    )
    run = trace("-e", "check+*jmp*", program)
    results = [line.rpartition("= ")[2] if "= " in line else None for line in run.matching("check")]
    assert (run.status, results) == (22, ["0", None, "2", None])


def test_catch_that_rejoins_at_the_return_address_is_no_return(compile_cpp):
    program = compile_cpp(
        """extern "C" __attribute__((noipa)) int parse(int n) { if (n) throw n; return 42; }
        int main() { for (volatile int n = 0; n < 2; n++) try { parse(n); } catch (...) {} }""",
        "-O2",
    )
    assert [call.result for call in ug.trace([program], functions="parse")] == [42, None]


def test_deep_recursion_keeps_results_that_are_captured_in_the_target(compile_c):
    program = compile_c("double f(int n) { return n ? f(n - 1) + 1 : 0; } int main(void) { f(3000); }", "-g")
    assert [call.result for call in ug.trace([program], functions="f")] == list(range(3001))


def test_stacks_in_a_plugin_that_is_then_overwritten(compile_c, trace):
    plugin = compile_c("void run(void) { getpid(); }", "-g", "libplugin.so")
    program = compile_c(
        PRELUDE
        + """int main(int count, char **words) {
            for (int last = 0; last < 2; last++) {
                void *plugin = dlopen(words[1], RTLD_NOW);
                ((void (*)(void))dlsym(plugin, "run"))(); dlclose(plugin);
                if (last) truncate(words[1], 0);
            }
        }"""
    )
    run = trace("-w", "1", "-e", "getpid", program, plugin)
    assert (run.status, len(run.matching("at run .*libplugin.c:1"))) == (0, 2)


def test_coroutines_pair_each_return_with_its_own_call(compile_c, trace):
    program = compile_c(
        """#include <ucontext.h>
        ucontext_t home, away; char stack[65536];
        long visit(long n) {
            n % 2 ? swapcontext(&home, &away) : swapcontext(&away, &home);
            return 10 * n;
        }
        void other(void) { visit(2); visit(4); }
        int main(void) {
            getcontext(&away); away.uc_stack = (stack_t){stack, 0, sizeof stack};
            makecontext(&away, other, 0);
            return visit(1) + visit(3);
        }""",
        "-g",
    )
    calls = [(call.arguments, call.result) for call in ug.trace([program], functions="visit")]
    assert calls == [([1], 10), ([2], 20), ([3], 30), ([4], None)]


def test_handlers_see_only_the_programs_own_addresses(compile_c, trace):
    """Most of these signals arrive inside a hook."""
    program = compile_c(
        PRELUDE
        + """#include <sys/time.h>
        #include <ucontext.h>
        volatile long ticks, strays;
        void on_tick(int number, siginfo_t *information, void *context) {
            Dl_info found;
            strays += !dladdr((void *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP], &found);
            ticks += abs(1);
        }
        int main(void) {
            sigaction(SIGPROF, &(struct sigaction){.sa_sigaction = on_tick, .sa_flags = SA_SIGINFO}, 0);
            setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
            long calls = 0, total = 0;
            while (ticks < 100) total += labs(-++calls);
            setitimer(ITIMER_PROF, &(struct itimerval){0}, 0);
            printf("%ld %ld %ld", calls, ticks, strays);
            return total != calls * (calls + 1) / 2;
        }""",
        "-O1 -fno-builtin",
    )
    run = trace("-c", "-e", "labs+abs", program)
    calls, ticks, strays = map(int, run.stdout.split())
    assert (run.status, strays, run.counts()) == (0, 0, {"labs": calls, "abs": ticks})


def test_signals_in_hooks_leave_no_trampoline_address_on_the_stack(compile_c, trace):
    """A later hook's frame could cover such a copy, which would then pass for its return address."""
    program = compile_c(
        PRELUDE
        + """#include <ucontext.h>
        volatile long ticks, copies; unsigned long arena;
        void on(int number, siginfo_t *information, void *context) {
            unsigned long *stack = (unsigned long *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RSP];
            for (int index = 1; index < 100; index++) copies += stack[-index] - arena < 1 << 18;
            ticks++;
        }
        int main(void) {
            char line[512]; stack_t elsewhere = {malloc(1 << 16), 0, 1 << 16};
            long total = labs(0);
            for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);) {
                if (!arena && strstr(line, "r-xp 00000000")) arena = strtoul(line, 0, 16);
            }
            sigaltstack(&elsewhere, 0);
            struct sigaction action = {.sa_sigaction = on, .sa_flags = SA_ONSTACK | SA_SIGINFO};
            sigaction(SIGALRM, &action, 0);
            for (ualarm(2000, 2000); ticks < 100;) total += labs(ticks);
            return !arena || !total ? 2 : copies > 0;
        }""",
        "-O1 -fno-builtin",
    )
    assert trace("-c", program).status == 0


def test_program_gets_on_under_a_timer_that_is_faster_than_the_tracer(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """volatile long ticks; void on(int number) { ticks++; }
        int main(void) {
            long total = labs(0); sigset_t blocked;
            signal(SIGALRM, on); ualarm(30, 30);
            for (long i = 0; i < 100000 || ticks < 50; i++) {
                total += labs(1);
                if (i % 20000 == 0 && (sigprocmask(0, 0, &blocked), sigismember(&blocked, SIGALRM))) return 1;
            }
            ualarm(0, 0);
            printf("%ld", ticks);
            return total < 100000;
        }""",
        "-fno-builtin",
    )
    run = trace("-e", "ualarm", "-x", "labs", program)
    assert run.status == 0
    assert len(run.matching("--- SIGALRM")) - int(run.stdout) in (0, 1)


def test_queued_signals_keep_their_order_and_values(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """volatile int next, wrong;
        void on_signal(int n, siginfo_t *information, void *c) { wrong |= information->si_int != next++; }
        int main(void) {
            sigaction(SIGRTMIN, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, 0);
            if (!fork()) {
                for (int n = 0; n < 300; n++) {
                    while (sigqueue(getppid(), SIGRTMIN, (union sigval){n})) {}
                    if (n % 3 == 0) usleep(300);
                }
                _exit(0);
            }
            for (volatile long n = 0; next < 300;) n += labs(1);
            return wrong;
        }""",
        "-fno-builtin",
    )
    assert trace("-c", program).status == 0


def test_calls_are_timed_after_the_program_has_forbidden_rdtsc(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """#include <sys/prctl.h>
        void on_fault(int number) { _exit(42); }
        int main(void) {
            sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_fault, .sa_flags = SA_NODEFER}, 0);
            prctl(PR_SET_TSC, PR_TSC_SIGSEGV);
            usleep(1000);
            __asm__ volatile("rdtsc" : : : "rax", "rdx");
        }"""
    )
    run = trace("-T", program)
    assert (run.status, len(run.matching(r"^usleep\(1000\) += 0 <\d\.\d*[1-9]"))) == (42, 1)


def test_fault_in_a_moved_instruction_shows_its_own_address_and_can_be_retried(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """#include <sys/mman.h>
        #include <ucontext.h>
        __asm__(".text; .type store,@function; store: xor %eax,%eax; fault: mov %esi,(%rdi); inc %eax; ret;"
                ".size store,.-store; .balign 16");
        extern char fault[]; int store(int *, int); int *page, exact;
        void on_fault(int n, siginfo_t *i, void *context) {
            exact += ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] == (long)fault;
            mprotect(page, 4096, PROT_WRITE);
        }
        int main(void) {
            sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
            page = mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            return store(page, 40) + *page + exact;
        }"""
    )
    run = trace("-L", "-x", "store", program)
    assert (run.status, len(run.matching(r"^store\(")), len(run.matching("resumed.*= 1"))) == (42, 1, 1)


@pytest.mark.parametrize("disturbance", ['data[9] = atoi("1") + atol("2");', "pthread_kill(thread, SIGURG);"])
def test_blocked_calls_are_not_cut_short(compile_c, trace, disturbance):
    """A first call pauses every thread, and ptrace lets even an ignored signal through."""
    program = compile_c(
        PRELUDE
        + """#include <sys/epoll.h>
        #include <sys/socket.h>
        int ends[3][2]; char data[1 << 20];
        void *writer(void *u) { return (void *)(write(ends[0][1], data, sizeof data) == sizeof data); }
        void *receiver(void *u) { return (void *)(recv(ends[1][0], data, 2, MSG_WAITALL) == 2); }
        void *poller(void *u) {
            struct epoll_event event = {EPOLLIN}; int set = epoll_create(1);
            epoll_ctl(set, EPOLL_CTL_ADD, ends[2][0], &event);
            return (void *)(epoll_wait(set, &event, 1, -1) == 1);
        }
        int main(void) {
            void *(*work[])(void *) = {writer, receiver, poller}, *fine; pthread_t threads[3]; long total = 0;
            pipe(ends[0]); socketpair(AF_UNIX, SOCK_STREAM, 0, ends[1]); pipe(ends[2]);
            write(ends[1][1], "a", 1);
            for (int i = 0; i < 3; i++) pthread_create(&threads[i], 0, work[i], 0);
            usleep(300000);
            for (int i = 0; i < 3; i++) { pthread_t thread = threads[i]; DISTURB }
            usleep(100000);
            write(ends[1][1], "b", 1); write(ends[2][1], "c", 1);
            if (!fork()) { close(ends[0][1]); while (read(ends[0][0], data, sizeof data) > 0) {} _exit(0); }
            for (int i = 0; i < 3; i++) { pthread_join(threads[i], &fine); total |= (long)fine << i; }
            return total;
        }""".replace("DISTURB", disturbance),
        "-fno-builtin -pthread",
    )
    assert (trace(program).status, trace("-S", program).status) == (0b111, 0b111)


def test_signal_in_an_endless_loop_of_one_jump(compile_c, trace):
    assert trace(compile_c("int main(void) { ualarm(200000, 0); for (;;) {} }")).status == -signal.SIGALRM


def test_pending_signal_of_the_kind_that_hooks_use_is_kept(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """volatile int count; void on(int number) { count++; }
        int main(void) {
            sigset_t set = {0}; sigaddset(&set, SIGWINCH); signal(SIGWINCH, on);
            sigprocmask(SIG_BLOCK, &set, 0); raise(SIGWINCH); getpid();
            int early = count;
            sigprocmask(SIG_UNBLOCK, &set, 0); getpid();
            return 10 * early + count;
        }"""
    )
    assert trace(program).status == 1


def test_child_with_no_free_descriptor_goes_on_untraced(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """#include <sys/resource.h>
        int main(void) {
            int status; setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
            if (!fork()) _exit(atoi("4"));
            wait(&status); return WEXITSTATUS(status) + atoi("1");
        }"""
    )
    run = trace("-f", program)
    assert (run.status, len(run.matching("atoi"))) == (5, 1)
    assert "goes on unwatched" in run.stderr


def test_program_that_makes_itself_not_dumpable(compile_c, need, tmp_path):
    program = compile_c(
        PRELUDE
        + """#include <sys/prctl.h>
        int main(void) {
            int status; prctl(PR_SET_DUMPABLE, 0);
            if (!fork()) _exit(atoi("4"));
            wait(&status); dlopen("libm.so.6", RTLD_NOW); return WEXITSTATUS(status) + atoi("1");
        }"""
    )
    powerless = [need("setpriv"), "--bounding-set=-sys_ptrace,-sys_admin,-perfmon"] * (os.geteuid() == 0)
    done = subprocess.run(
        [*powerless, SCRIPTS / "underglass", "trace", program], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr.count("atoi("), "underglass:" in done.stderr) == (5, 1, False)


def test_handler_that_ends_in_a_tail_call(compile_c, trace):
    source = "void on(int n) { getppid(); } int main(void) { signal(SIGUSR1, on); return raise(SIGUSR1); }"
    run = trace(compile_c(PRELUDE + source, "-O2"))
    assert (len(run.matching(r"^getppid\(\) = \d+")), run.stderr) == (1, "")


def test_job_stops_only_after_the_programs_handler_has_run(compile_c, started):
    program = compile_c(
        PRELUDE
        + """void on(int n) { write(1, "tidy\\n", 5); signal(n, SIG_DFL); kill(getpid(), n); }
        int main(void) { signal(SIGTSTP, on); write(1, "ready\\n", 6); return getchar(); }"""
    )
    tracer = started(SCRIPTS / "underglass", "trace", "-o", os.devnull, program, process_group=0)
    assert tracer.stdout.readline() == "ready\n"
    os.killpg(tracer.pid, signal.SIGTSTP)
    assert tracer.stdout.readline() == "tidy\n"
    assert os.WSTOPSIG(os.waitpid(tracer.pid, os.WUNTRACED)[1]) == signal.SIGTSTP
    os.killpg(tracer.pid, signal.SIGCONT)
    tracer.communicate("*", timeout=60)
    assert tracer.returncode == ord("*")


def test_closed_standard_streams(tmp_path):
    command = f"{SCRIPTS}/underglass trace -e absent+exit -o log sh -c 'exit 3' <&- >&- 2>&-"
    assert subprocess.run(command, shell=True, cwd=tmp_path).returncode == 3
    assert (tmp_path / "log").read_text().endswith("+++ exited (status 3) +++\n")


def test_stop_and_continue(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """int main(void) {
            int status; pid_t child = fork();
            if (!child) { raise(SIGSTOP); _exit(atoi("4")); }
            waitpid(child, &status, WUNTRACED);
            if (!WIFSTOPPED(status)) return 1;
            kill(child, SIGCONT); waitpid(child, &status, 0);
            return WEXITSTATUS(status);
        }"""
    )
    assert trace("-f", program).status == 4


@pytest.mark.parametrize(
    ("ending", "number"), [("raise(SIGKILL)", signal.SIGKILL), ("strlen(0)", signal.SIGSEGV)]
)
def test_last_calls_survive_a_sudden_end(compile_c, trace, ending, number):
    source = f'int main(void) {{ for (int i = 0; i < 1000;) i += atoi("1"); return {ending}; }}'
    run = trace(compile_c(PRELUDE + source, "-fno-builtin"))
    assert (run.status, len(run.matching("atoi"))) == (-number, 1000)
    assert run.matching(rf"^{ending[:5]}.*<no return \.\.\.>$")
    assert run.lines[-1] == f"+++ killed by {number.name} +++"


def test_bad_pointers_are_shown_and_never_touched(compile_c, tmp_path, trace):
    compile_c("int ignore(char *text) { return 1; }", name="libignore.so")
    program = compile_c(
        """#include <string.h>
        #include <sys/mman.h>
        int main(void) {
            char *page = mmap((void *)0x70000000, 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            strcpy(page, "a\\033[2J\\n");
            int total = ignore(page) + ignore((char *)8);
            munmap(page, 4096);
            return total + ignore(page);
        }""",
        "-lignore",
    )
    (tmp_path / "own.conf").write_text("int ignore(string);\n")
    run = trace("-F", "own.conf", program)
    assert (run.status, run.matching("SIG")) == (3, [])
    assert run.matching("ignore") == [
        r'ignore("a\033[2J\n") = 1',
        "ignore(0x8) = 1",
        "ignore(0x70000000) = 1",
    ]


def test_program_that_writes_over_its_ring_cannot_crash_the_tracer(compile_c, trace):
    program = compile_c(
        PRELUDE
        + """int main(void) {
            char line[512]; unsigned long start, end, *ring = 0;
            for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);)
                if (strstr(line, "memfd:") && sscanf(line, "%lx-%lx", &start, &end) && end - start > 1 << 20)
                    ring = (unsigned long *)start;
            for (unsigned long round = 0, seed = 1; round < 2000; round++) {
                seed += labs(round);
                unsigned long *last = ring + 18 * 512 + (ring[0] - 8 - 8 * (round % 14)) % (1 << 20) / 8;
                *last = (seed = seed * 6364136223846793005 + 1) >> round % 64;
            }
        }""",
        "-fno-builtin",
    )
    run = trace(program)
    assert (run.status, len(run.matching("exited"))) == (0, 1)
    assert "wrote over its trace" in run.stderr


def test_environment_and_signal_state_are_the_callers(compile_c, trace):
    shown = trace("env", env={"PATH": "/usr/bin:/bin", "LANG": "C"}).stdout
    assert shown == "PATH=/usr/bin:/bin\nLANG=C\n"
    state = trace("cat", "/proc/self/status").stdout
    assert f"SigBlk:\t{0:016}" in state
    assert not int(state.partition("SigIgn:")[2].split()[0], 16) & (
        1 << signal.SIGPIPE - 1 | 1 << signal.SIGXFSZ - 1
    )


@pytest.mark.parametrize("options", [(), ("-w", "4")])
def test_hooks_fit_in_the_stack_that_go_keeps_spare(compile_c, trace, options):
    """A Go function may be entered with only 800 bytes left."""
    program = compile_c(
        """#include <string.h>
        #include <ucontext.h>
        __asm__(".text; .type leaf,@function; leaf: mov %rsp,%rax; nop; nop; ret; .size leaf,.-leaf");
        char *leaf(void), *entered, stack[16384]; ucontext_t home, away;
        void run(void) { entered = leaf(); }
        int main(void) {
            getcontext(&away); away.uc_stack = (stack_t){memset(stack, 0x5a, sizeof stack), 0, sizeof stack};
            away.uc_link = &home; makecontext(&away, run, 0); swapcontext(&home, &away);
            return printf("%ld", entered - stack - strspn(stack, "Z")) < 0;
        }"""
    )
    assert (
        128 < int(trace("-L", "-x", "leaf", *options, program).stdout) <= 800 - 64
    )  # a Go hook also copies the arguments
