"""Each mechanism, through the public API. SEEN is the table in docs/interposing.md."""

import os
import struct
import subprocess
import sys
import textwrap
from itertools import product
from pathlib import Path

import pytest

import underglass as ug

MECHANISMS = ("preload", "got", "patch")
EXAMPLES = Path(__file__).parents[2] / "examples" / "allocators"
every_mechanism = pytest.mark.parametrize("via", MECHANISMS)

LIBRARY = """
    __attribute__((noinline)) int twice(int n) { return 2 * n; }
    int inside(int n) { return twice(n) + 1; }"""
TWICE = "UG_HOOK(int, twice, int n) { ug_emit(&n, sizeof n); return UG_ORIGINAL(n); }"


@pytest.fixture
def hooks(tmp_path):
    def write(source):
        path = tmp_path / "hooks.c"
        path.write_text("#include <underglass.h>\n" + textwrap.dedent(source))
        return path

    return write


def numbers(command, hooks, via, status=0, **options):
    with ug.interpose(command, hooks, via=via, **options) as run:
        found = [struct.unpack("i", message.data)[0] for message in run]
    assert run.status == status
    return found


CALL = "int twice(int); int main(void) { return twice(3) + twice(4) != 14; }"
IN_REGISTER = 'int twice(int), (*call)(int); asm("" : "=b"(call) : "0"(twice));'
SEEN = {
    "lazy binding": (CALL, "-ltwice -Wl,-z,lazy", "preload got patch"),
    "RELRO": (CALL, "-ltwice -Wl,-z,now,-z,relro", "preload got patch"),
    "no PLT": (CALL, "-ltwice -fno-plt", "preload got patch"),
    "no PLT, by a register": (
        f"int main(void) {{ {IN_REGISTER} return call(3) + call(4) != 14; }}",
        "-O2 -ltwice",
        "preload got patch",
    ),
    "a library opened later": (
        """#include <dlfcn.h>
        int main(void) { return ((int (*)(void))dlsym(dlopen("liblate.so", RTLD_LAZY), "late"))(); }""",
        "",
        "preload got patch",
    ),
    "a function pointer": (
        "int twice(int); int (*volatile call)(int) = twice; main() { return call(3) + call(4) != 14; }",
        "-ltwice",
        "preload patch",
    ),
    "inside a library": (
        "int inside(int); int main(void) { return inside(3) + inside(4) != 16; }",
        "-ltwice",
        "patch",
    ),
    "the program's own": (LIBRARY + CALL, "", "patch"),
    "static": (LIBRARY + CALL, "-static", "patch"),
}


@every_mechanism
@pytest.mark.parametrize("case", SEEN)
@pytest.mark.filterwarnings("ignore::underglass.UnderglassWarning")
def test_what_each_mechanism_sees(compile_c, hooks, case, via):
    source, flags, seen_by = SEEN[case]
    compile_c(LIBRARY, "-Wl,-Bsymbolic", "libtwice.so")
    compile_c(CALL.replace("main", "late"), "-ltwice", "liblate.so")
    assert numbers([compile_c(source, flags)], hooks(TWICE), via) == [3, 4] * (via in seen_by.split())


@every_mechanism
def test_only_patching_sees_calls_inside_libc(compile_c, hooks, via):
    program = compile_c('#include <stdio.h>\nint main(void) { fputs("hello", stderr); write(2, "", 0); }')
    source = "UG_HOOK(long, write, int fd, char *s, long n) { ug_emit(&n, 4); return UG_ORIGINAL(fd, s, n); }"
    assert numbers([program], hooks(source), via) == [5] * (via == "patch") + [0]


SPAN = "UG_HOOK(int, strspn, char *a, char *b) { int n = UG_ORIGINAL(a, b); ug_emit(&n, 4); return n + 1; }"
CHOSEN = """static int add(int n) { return n + n; }
    static void *choose(void) { return getpid() ? add : 0; }
    int twice(int) __attribute__((ifunc("choose")));"""


@pytest.mark.parametrize(("via", "flags"), [*product(MECHANISMS, ["", "-Wl,-z,now"]), ("patch", "-static")])
def test_an_ifunc_of_libc(compile_c, hooks, via, flags):
    source = '#include <string.h>\nint main(void) { return strspn("aab", "a"); }'
    assert numbers([compile_c(source, f"-fno-builtin {flags}")], hooks(SPAN), via, status=3)[-1:] == [2]


@every_mechanism
def test_memcpy_which_has_two_versions_and_which_hooks_are_given(compile_c, hooks, via):
    program = compile_c(
        "#include <string.h>\nchar a[1234], b[1234]; main() { memcpy(a, b, 1234); }", "-fno-builtin"
    )
    source = (
        "UG_HOOK(void *, memcpy, void *a, void *b, long n) { ug_emit(&n, 4); return UG_ORIGINAL(a, b, n); }"
    )
    assert numbers([program], hooks(source), via).count(1234) == 1


@every_mechanism
def test_an_ifunc_whose_resolver_needs_relocation_in_a_library_that_is_opened_later(compile_c, hooks, via):
    compile_c(CHOSEN, "", "libtwice.so")
    compile_c(CALL.replace("main", "late"), "-ltwice", "liblate.so")
    assert numbers([compile_c(SEEN["a library opened later"][0])], hooks(TWICE), via) == [3, 4]


@every_mechanism
def test_a_functions_address_keeps_its_value(compile_c, hooks, via):
    compile_c(LIBRARY + "void *address(void) { return twice; }", "", "libtwice.so")
    source = f"void *address(void); int main(void) {{ {IN_REGISTER} return call(0) + (call != address()); }}"
    numbers([compile_c(source + "int other(void) { return twice(1); }", "-O2 -ltwice")], hooks(TWICE), via)


def test_a_loop_that_calls_through_a_register_is_let_go(compile_c, hooks):
    compile_c(LIBRARY, "", "libtwice.so")
    loop = 'alarm(100); while (call(1) != 2) usleep(100); puts("let go");'
    program = compile_c(f"int main(void) {{ {IN_REGISTER} {loop} }}", "-O2 -ltwice")
    reading, writing = os.pipe()
    with ug.interpose([program], hooks(TWICE.replace("(n);", "(n + 1);")), via="got", stdout=writing) as run:
        os.close(writing)
        next(run)
    with open(reading) as output:
        assert output.read() == "let go\n"


@every_mechanism
def test_all_kinds_of_argument_arrive_and_the_result_can_change(compile_c, hooks, via):
    parameters = "long a, long b, long c, long d, long e, long f, long g, double h, long double i"
    compile_c(f"double sum({parameters}) {{ return a + b + c + d + e + f + g + h + i; }}", "", "libsum.so")
    program = compile_c(f"double sum({parameters}); main() {{ return sum(1,2,3,4,5,6,7,8,9); }}", "-lsum")
    source = f"UG_HOOK(double, sum, {parameters}) {{ return UG_ORIGINAL(a,b,c,d,e,f,g*2,h*2,i*2) + 1; }}"
    numbers([program], hooks(source), via, status=70)


@every_mechanism
def test_threads_forks_and_programs_without_an_environment(compile_c, hooks, via):
    compile_c(LIBRARY, "", "libtwice.so")
    program = compile_c(
        """#include <pthread.h>
        #include <unistd.h>
        void *work(void *unused) { for (int n = 0; n < 60000; n++) twice(1); }
        int main(int count, char **words) {
            if (count > 1) return twice(3) != 6;
            pthread_t threads[2];
            for (int n = 0; n < 2; n++) pthread_create(&threads[n], 0, work, 0);
            for (int n = 0; n < 2; n++) pthread_join(threads[n], 0);
            if (fork()) return 0;
            twice(2);
            execlp("env", "env", "-i", words[0], "again", NULL);
        }""",
        "-ltwice -pthread",
    )
    assert numbers([program], hooks(TWICE), via) == [1] * 120000 + [2, 3]


@every_mechanism
def test_signal_handlers_may_call_hooked_functions(compile_c, hooks, via, recwarn):
    compile_c(LIBRARY, "", "libtwice.so")
    program = compile_c(
        """#include <signal.h>
        #include <sys/time.h>
        volatile int ticks;
        void tick(int number) { if (ticks < 50) ticks += twice(2) == 4; }
        int main(void) {
            twice(1);
            signal(SIGALRM, tick);
            setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, 0);
            while (ticks < 50) if (twice(1) != 2) return 1;
        }""",
        "-ltwice",
    )
    found = numbers([program], hooks(TWICE), via)
    lost = sum(int(str(each.message).split()[0]) for each in recwarn if "were lost" in str(each.message))
    assert set(found) <= {1, 2}
    assert found.count(2) + lost == 50


@every_mechanism
def test_another_preloaded_library_keeps_its_place(compile_c, hooks, via):
    compile_c(LIBRARY, "", "libtwice.so")
    other = compile_c(
        """#define _GNU_SOURCE
        #include <dlfcn.h>
        int twice(int n) { return ((int (*)(int))dlsym(RTLD_NEXT, "twice"))(n + 10); }""",
        "",
        "libother.so",
    )
    program = compile_c("int main(void) { return twice(3); }", "-ltwice")
    found = numbers([program], hooks(TWICE), via, status=26, env={"LD_PRELOAD": str(other)})
    assert found == [3] + [13] * (via == "patch")


@every_mechanism
def test_each_caller_keeps_its_own_definition(compile_c, hooks, via):
    for factor in (2, 3):
        compile_c(f"int twice(int n) {{ return {factor} * n; }}", "", f"libtimes{factor}.so")
        compile_c("int use(void) { return twice(5) + 1; }", f"-ltimes{factor}", f"libuse{factor}.so")
    program = compile_c("""#include <dlfcn.h>
        int use(char *name) { return ((int (*)(void))dlsym(dlopen(name, RTLD_NOW), "use"))(); }
        int main(void) { return use("libuse2.so") + use("libuse3.so"); }""")
    assert numbers([program], hooks(TWICE), via, status=27) == [5, 5]


@pytest.mark.parametrize(
    ("via", "library"),
    [("got", LIBRARY), ("patch", LIBRARY), ("patch", CHOSEN)],
    ids=["got", "patch", "IFUNC"],
)
def test_attaching_and_detaching(compile_c, hooks, started, via, library):
    compile_c(library, "", "libtwice.so")
    source = (
        '#include <stdio.h>\nmain() { do printf("%d\\n", twice(1)); while (!fflush(0) && getchar() > 0); }'
    )
    process = started(compile_c(source, "-ltwice"))

    def ask():
        print(file=process.stdin, flush=True)
        return process.stdout.readline()

    assert process.stdout.readline() == "2\n"
    with ug.interpose(process.pid, hooks(TWICE.replace("(n);", "(n + 1);")), via=via) as run:
        assert ask() == "4\n"
        assert next(run).pid == process.pid
    assert ask() == "2\n"


def test_preloading_works_where_ptrace_is_refused(compile_c, hooks):
    compile_c(LIBRARY, "", "libtwice.so")
    program, source = compile_c(CALL, "-ltwice"), hooks(TWICE)
    script = """if 1:
        import sys, underglass as ug
        print(len(list(ug.interpose(sys.argv[3:], sys.argv[1], via=sys.argv[2]))))"""
    deny = compile_c(
        """#include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <sys/syscall.h>
        struct sock_filter code[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
            BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)};
        int main(int count, char **words) {
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code});
            execv(words[1], words + 1);
        }""",
        name="deny",
    )
    for via in MECHANISMS:
        command = [deny, sys.executable, "-c", script, source, via, program]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.stdout == "2\n" if via == "preload" else "was refused" in result.stderr


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (TWICE, {"via": "magic"}, "no mechanism 'magic'"),
        ("int nothing;", {}, "has no hooks"),
        ("UG_HOOK(int, f) { return x; }", {}, "does not compile"),
        ('char *volatile text = "";' + TWICE, {}, "may not keep addresses"),
    ],
)
def test_bad_hooks_are_refused(hooks, source, options, message):
    with pytest.raises(ug.InputError, match=message):
        ug.interpose(["true"], hooks(source), **options)


def test_a_running_process_takes_no_preloaded_library(hooks, started):
    with pytest.raises(ug.InputError, match="use got or patch"):
        ug.interpose(started("cat").pid, hooks(TWICE), via="preload")


@pytest.mark.parametrize(("via", "message"), [("preload", "may be static"), ("got", "no place was found")])
def test_a_mechanism_that_sees_nothing_says_so(compile_c, hooks, via, message):
    with pytest.warns(ug.UnderglassWarning, match=message):
        numbers([compile_c(LIBRARY + CALL, "-static")], hooks(TWICE), via)


@pytest.mark.parametrize("flags", ["", "-static"])
def test_the_example_with_its_own_allocator(compile_c, flags):
    source = """#include <stdlib.h>
        #include <string.h>
        int main(void) { char *first = strdup("a"); free(first); return strdup("b") == first ? 1 : 7; }"""
    program = compile_c(source, f"-fno-builtin {flags}")
    assert subprocess.run([program]).returncode == 1
    assert subprocess.run([sys.executable, EXAMPLES / "own_malloc.py", program]).returncode == 7


@pytest.mark.parametrize("via", ["preload", "patch"])
def test_python_runs_on_that_allocator(via):
    command = [sys.executable, "-S", "-c", "import json; raise SystemExit(len(json.dumps(list(range(9)))))"]
    with ug.interpose(command, EXAMPLES / "bump.c", via=via) as run:
        assert run.wait() == 27


def test_the_example_with_jemalloc(need):
    if not os.path.exists("/usr/lib/x86_64-linux-gnu/libjemalloc.so.2"):
        need("libjemalloc.so.2")
    command = [sys.executable, EXAMPLES / "jemalloc.py", "true"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "Begin jemalloc statistics" in result.stderr) == (0, True)
