"""`underglass inspect`, on small files and on processes that wait for a line of input."""

import json
import os
import re
import subprocess
from contextlib import contextmanager

import pytest

LIBRARY = """
    struct size { int width, height; };
    double area(const struct size *size, double scale) { return size->width * size->height * scale; }
    double surface(const struct size *, double) __attribute__((alias("area")));
    static int plain(void) { return 1; }
    static void *resolve(void) { return plain; }
    int chosen(void) __attribute__((ifunc("resolve")));
    int early(void) { return 2; }
    int late(void) { return 3; }
"""
PROGRAM = """
    #include <stdio.h>
    #include <time.h>
    int early(void), late(void), chosen(void), optional(void) __attribute__((weak));
    int main(void) {
        printf("%d\\n", early() + chosen() + !time(0));
        fflush(stdout);
        getchar();
        return late() + (optional ? optional() : 0);
    }
"""


@pytest.fixture
def library(compile_c):
    return compile_c(LIBRARY, "-g", "libshapes.so")


@contextmanager
def running(*command, **environment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | environment, **pipes) as process:
        process.stdout.readline()
        yield process


def modules(cli, *arguments):
    done = cli("inspect", "--json", *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return {module["name"]: module for module in json.loads(done.stdout)["modules"]}


def slots(module):
    return {slot["name"]: (slot["state"], slot["library"], slot["function"]) for slot in module["slots"]}


def test_a_library_shows_signatures_lines_aliases_and_ifuncs(cli, library):
    text = cli("inspect", library).stdout
    assert re.search(r"kind +shared library", text)
    assert re.search(rf"debug info +{library} \(the file itself\)", text)
    signature = re.escape("double area(const struct size *size, double scale)")
    assert re.search(rf"area +{signature} +\S*libshapes.c:3 +also surface", text)
    assert re.search(r"IFUNCs.*\n.* chosen +void \*resolve\(\) +\S*libshapes.c:6", text)


def test_imports_have_their_versions_and_libraries(cli, compile_c, library):
    [module] = modules(cli, compile_c(PROGRAM, "-lshapes")).values()
    imports = {
        each["name"]: (each["version"], each["library"], each["is_weak"]) for each in module["imports"]
    }
    assert imports["getchar"] == imports["stdout"] == ("GLIBC_2.2.5", "libc.so.6", False)
    assert (imports["early"], imports["optional"]) == ((None, None, False), (None, None, True))
    assert (module["needed"], module["debug_information"]) == (["libshapes.so", "libc.so.6"], None)


def test_a_stripped_file_takes_local_functions_from_its_debug_file(cli, library, need, tmp_path):
    subprocess.run([need("objcopy"), "--only-keep-debug", library, "kept.debug"], cwd=tmp_path, check=True)
    subprocess.run(
        [need("objcopy"), "-S", "--add-gnu-debuglink=kept.debug", library], cwd=tmp_path, check=True
    )
    [module] = modules(cli, library, "-n", "pla*").values()
    assert [(each["names"], each["line"]) for each in module["functions"]] == [(["plain"], 5)]
    assert module["debug_information"] == f"{tmp_path}/kept.debug (.gnu_debuglink)"


def test_cpp_names_match_and_show_demangled(cli, compile_cpp):
    library = compile_cpp("namespace a { int f(int n) { return n; } }", name="libnames.so")
    assert re.search(
        r"functions \(1\)\n +0x\w+ +a::f\(int\)\n", cli("inspect", "-C", "-n", "a::f", library).stdout
    )


def test_control_characters_in_names_are_spelled_out(cli, library):
    library.write_bytes(library.read_bytes().replace(b"early", b"e\x1b\n\xffy"))
    assert r"e\x1b\n\udcffy" in cli("inspect", library).stdout


@pytest.mark.parametrize("flags", ["", "-fno-pie -no-pie", "-fcf-protection -Wl,-z,ibtplt"])
def test_lazy_slots_are_bound_by_their_first_call(cli, compile_c, library, flags):
    with running(compile_c(PROGRAM, f"-lshapes -Wl,-z,lazy {flags}")) as process:
        found = modules(cli, process.pid)
    assert process.returncode == 3
    assert next(iter(found)) == "program" and {"libshapes.so", "libc.so.6"} < set(found)
    own = slots(found["program"])
    assert own["late"] == ("not yet bound", None, None)
    assert own["early"] == ("bound", "libshapes.so", None)
    assert own["chosen"] == ("bound", "libshapes.so", "plain")
    assert own["time"][0] == "bound"
    assert own["__gmon_start__"][0] == "absent"
    assert "interposed" not in {
        slot["state"] for name in ("program", "libc.so.6") for slot in found[name]["slots"]
    }


def test_a_preloaded_function_is_interposed(cli, compile_c, library):
    other = compile_c("int early(void) { return 0; }", name="libother.so")
    with running(compile_c(PROGRAM, "-lshapes -Wl,-z,now"), LD_PRELOAD=str(other)) as process:
        text = cli("inspect", process.pid, "-m", "MAIN").stdout
    assert re.search(r"early +interposed by libother.so, instead of libshapes.so\n", text)
    assert re.search(r"late +bound to libshapes.so\n", text)
    assert "libother.so\n  kind" not in text


def test_a_programs_own_malloc_and_a_rewritten_slot_are_interposed(cli, compile_c, library):
    source = """
        #include <stdio.h>
        #include <sys/mman.h>
        int early(void), late(void);
        void *__libc_malloc(size_t);
        void *malloc(size_t size) { return __libc_malloc(size); }
        static int hook(void) { return 0; }
        int main(void) {
            void **first, **second;
            __asm__("lea early@GOTPCREL(%%rip), %0; lea late@GOTPCREL(%%rip), %1"
                    : "=r"(first), "=r"(second));
            *first = hook;
            *second = mmap(0, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            puts(""); fflush(stdout); getchar();
        }"""
    with running(compile_c(source, "-lshapes -Wl,-z,norelro")) as process:
        found = modules(cli, process.pid)
    assert slots(found["program"])["early"] == ("interposed", "program", "hook")
    assert slots(found["program"])["late"] == ("interposed", "anonymous memory", None)
    assert slots(found["libc.so.6"])["malloc"] == ("interposed", "program", None)


def test_a_static_program_has_only_ifunc_slots(cli, compile_c):
    source = '#include <stdio.h>\nint main(void) { puts(""); fflush(stdout); getchar(); }'
    with running(compile_c(source, "-static")) as process:
        program = modules(cli, process.pid)["program"]
    assert program["kind"] == "static executable"
    state, library, function = slots(program)["strlen"]
    assert (state, library) == ("bound", "program") and function.startswith("__strlen_")


def test_bad_input_gets_one_line(cli, compile_c, library, tmp_path):
    (tmp_path / "text").write_text("words")
    with running(compile_c(PROGRAM, "-lshapes")) as process:
        cases = {
            ("missing",): "No such file",
            ("text",): "not an ELF file",
            (compile_c("int n;", "-c", "part.o"),): "an object file",
            (2**22 + 1,): "there is no process",
            (library, "-m", "x"): "give a pid",
            (process.pid, "-m", "x"): "no module of process",
            (): "FILE|PID",
        }
        for arguments, message in cases.items():
            done = cli("inspect", *arguments)
            assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
            assert message in done.stderr
    assert "no symbol matches 'nothing'" in cli("inspect", library, "-n", "nothing").stderr


def test_a_program_that_the_loader_was_told_to_run_is_the_main_module(cli, compile_c, library):
    program = compile_c(PROGRAM, "-lshapes")
    with running(modules(cli, program)["program"]["interpreter"], program) as process:
        [main] = modules(cli, process.pid, "-m", "MAIN").values()
    assert main["path"] == str(program)


def test_a_debug_file_is_called_one(cli, need, library):
    subprocess.run([need("objcopy"), "--only-keep-debug", library, f"{library}.debug"], check=True)
    [module] = modules(cli, f"{library}.debug").values()
    assert module["kind"] == "debug file"
