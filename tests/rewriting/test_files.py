"""Rewritten files of each kind, what they save, and what `write` refuses."""

import gzip
import resource
import signal
import subprocess
from pathlib import Path

import pytest

import underglass as ug

SIMPLE = r"""
    #include <signal.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/wait.h>
    #include <unistd.h>
    char zeros[1 << 20];
    int step = 1;
    __attribute__((noinline)) int work(int n) { return n + step + zeros[n * 4096]; }
    int main(int count, char **words) {
        const char *mode = count > 1 ? words[1] : "";
        if (!strcmp(mode, "fork") && fork()) wait(0);
        printf("%d\n", work(work(work(count > 9))));
        fflush(stdout);
        if (!strcmp(mode, "_exit")) _exit(0);
        if (!strcmp(mode, "kill")) raise(SIGKILL);
    }
"""
TINY = r"""
    asm(".globl tiny, next; .type tiny, @function; .type next, @function; tiny: ret; next: nop; ret");
    int step; void tiny(void); int main(void) { tiny(); }
"""
KINDS = [
    ("cc", "-pie -fPIE"),
    ("cc", "-no-pie"),
    ("cc", "-static"),
    ("cc", "-static-pie"),
    ("musl-gcc", "-pie -fPIE"),
    ("musl-gcc", "-static"),
]


def counting(path, name="work"):
    binary, calls = ug.Binary(path), ug.Counter()

    @ug.snippet
    def count(call):
        calls.add(1)
        call.args[0] += 10 * ug.target.step

    binary.function(name).entry.insert(count)
    return binary


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, timeout=60, **options)


@pytest.mark.parametrize(("compiler", "flags"), KINDS)
def test_each_kind_of_executable_runs_alone_and_after_strip(
    compile_c, run_rewritten, need, tmp_path, compiler, flags
):
    output, state = run_rewritten(counting(compile_c(SIMPLE, flags, compiler=compiler)))
    assert (output, state["calls"].value) == ("33\n", 3)
    for strip in ["strip"] + ["llvm-strip"] * (flags != "-static"):  # which refuses some originals too
        assert run(need(strip), tmp_path / "copy", "-o", tmp_path / "stripped").returncode == 0
        assert run(tmp_path / "stripped").stdout == "33\n"
        with pytest.raises(ug.UnderglassError, match="rewritten already"):
            ug.Binary(tmp_path / "stripped")


@pytest.mark.parametrize("compiler", ["cc", "musl-gcc"])
def test_a_library_uses_the_programs_copy_of_its_global(compile_c, need, tmp_path, compiler):
    library = compile_c("int step = 1; int work(int n) { return n + step; }", "", "libwork.so", compiler)
    main = """
        extern int step; int work(int), printf(const char *, ...);
        int main(void) { step = 2; printf("%d", work(0)); }"""
    program = compile_c(main, "-no-pie -lwork", compiler=compiler)
    counting(library.rename(tmp_path / "original")).write(library, state=tmp_path / "state")
    assert run(program).stdout == "22"
    assert ug.read_state(tmp_path / "state")["calls"].value == 1
    assert run(need("strip"), library).returncode == 0
    assert run(program).stdout == "22"


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -static"])
def test_exceptions_pass_through_code_with_every_block_instrumented(compile_cpp, count_at, flags):
    source = r"""
        #include <cstdio>
        #include <stdexcept>
        struct Noisy { ~Noisy() { puts("unwound"); } };
        #define WORK __attribute__((noinline))
        WORK void ours_throw(int n) { Noisy noisy; if (n) throw std::runtime_error("thrown"); }
        WORK void ours_rethrow(int n) { try { ours_throw(n); } catch (...) { puts("seen"); throw; } }
        WORK void ours_catch(int n) {
            try { ours_rethrow(n); } catch (int) { puts("no"); } catch (std::exception &e) { puts(e.what()); }
        }
        int main(int count, char **) { ours_catch(count - 1); ours_catch(count); }"""
    binary = ug.Binary(compile_cpp(source, flags))
    functions = binary.functions("ours_*") + binary.functions("_Unwind_*")
    output, counts = count_at(binary, [block.entry for each in functions for block in each.blocks])
    assert output == "unwound\nunwound\nseen\nthrown\n" and sum(counts) > 10


@pytest.mark.parametrize(
    ("mode", "status", "calls"), [("_exit", 0, 3), ("kill", -signal.SIGKILL, 3), ("fork", 0, 6)]
)
def test_state_is_saved_however_the_program_ends(compile_c, run_rewritten, mode, status, calls):
    assert run_rewritten(counting(compile_c(SIMPLE)), mode, status=status)[1]["calls"].value == calls


def test_each_run_replaces_the_state_unless_its_name_has_the_process_id(compile_c, tmp_path):
    binary = counting(compile_c(SIMPLE))
    for name in ("state", "state.%p.saved"):
        binary.write(tmp_path / "copy", state=name)
        for _ in range(2):
            run(tmp_path / "copy", cwd=tmp_path)
    assert [ug.read_state(path)["calls"].value for path in tmp_path.glob("state*")] == [3, 3, 3]


@pytest.mark.parametrize(
    ("name", "limit", "cause"),
    [("notes", None, "something else has that name"), ("no/state", None, "folder"), ("state", 100, "ulimit")],
)
def test_a_program_that_cannot_save_its_state_says_so_and_runs_on(compile_c, tmp_path, name, limit, cause):
    (tmp_path / "notes").write_text("precious")
    counting(compile_c(SIMPLE)).write(tmp_path / "copy", state=name)
    confine = limit and (lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)))
    done = run(tmp_path / "copy", cwd=tmp_path, preexec_fn=confine)
    assert (done.returncode, done.stdout, (tmp_path / "notes").read_text()) == (0, "33\n", "precious")
    assert done.stderr.startswith(f"underglass: no state is saved in {name}: ") and cause in done.stderr


def every_kind_of_state(program):
    total, ratio, slots = ug.Counter(name="same"), ug.Variable(0.5, name="same"), ug.Array(3, 7)
    sizes, seen = ug.Histogram(), ug.HashMap(4)

    @ug.snippet
    def record(call):
        total.add(2)
        ratio.value *= 3
        slots[call.args[0]] += call.args[0]
        sizes.add(call.args[0])
        seen[call.args[0] - 1] += 5
        total.add(ug.memory.i64[0])

    binary = ug.Binary(program)
    binary.function("work").entry.insert(record)
    return binary


def check_every_kind(state):
    abandoned = [each.value for name, each in state.items() if name.startswith("abandoned at ")]
    assert (state["same"].value, state["same#2"].value, list(state["slots"])) == (6, 13.5, [7, 8, 9])
    assert state["sizes"].buckets == {range(1): 1, range(1, 2): 1, range(2, 4): 1}
    assert ([state["seen"][key] for key in (-1, 0, 1)], len(state["seen"]), abandoned) == ([5, 5, 5], 3, [3])


def test_every_kind_of_state_comes_back(compile_c, run_rewritten):
    check_every_kind(run_rewritten(every_kind_of_state(compile_c(SIMPLE, "-g")))[1])


def test_state_of_the_first_format_still_opens(tmp_path):
    (tmp_path / "state").write_bytes(
        gzip.decompress(Path(__file__).with_name("format-1.state.gz").read_bytes())
    )
    check_every_kind(ug.read_state(tmp_path / "state"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[:300], "cut short"),
        (lambda data: data[:20] + b"\x09" + data[21:], "later release"),
        (lambda data: b"", "not saved state"),
    ],
)
def test_other_files_are_not_read_as_state(compile_c, run_rewritten, tmp_path, change, message):
    run_rewritten(every_kind_of_state(compile_c(SIMPLE, "-g")))
    (tmp_path / "state").write_bytes(change((tmp_path / "state").read_bytes()))
    with pytest.raises(ug.UnderglassError, match=message):
        ug.read_state(tmp_path / "state")


def test_write_keeps_the_mode_and_never_touches_its_input(compile_c, tmp_path):
    program = compile_c(SIMPLE)
    program.chmod(0o710)
    original, binary = program.read_bytes(), counting(program)
    (tmp_path / "link").symlink_to(program)
    for path, message in [
        ("link", "being rewritten"),
        (".", "not a regular file"),
        ("no/copy", "No such file"),
    ]:
        with pytest.raises(ug.UnderglassError, match=message):
            binary.write(tmp_path / path)
    binary.write(tmp_path / "copy")
    assert ((tmp_path / "copy").stat().st_mode & 0o7777, program.read_bytes()) == (0o710, original)
    with pytest.raises(ug.UnderglassError, match="rewritten already"):
        ug.Binary(tmp_path / "copy")


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(compile_c, cli, tmp_path):
    program = compile_c(SIMPLE)
    (tmp_path / "script.py").write_text("")
    (tmp_path / "copy").write_text("old")
    before = sorted(tmp_path.iterdir())
    done = cli(
        *("rewrite", "script.py", program, "-o", "copy"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)),
    )
    assert done.returncode == 1 and "copy: File too large" in done.stderr
    assert (sorted(tmp_path.iterdir()), (tmp_path / "copy").read_text()) == (before, "old")


def test_a_point_with_no_room_for_a_jump_is_refused_by_name(compile_c, tmp_path):
    with pytest.raises(ug.UnderglassError, match=r"no jump fits at 0x\w+ in tiny"):
        counting(compile_c(TINY), "tiny").write(tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_such_a_point_can_be_left_out(compile_c, tmp_path):
    binary, hits = ug.Binary(compile_c(TINY)), ug.Array(2)

    @ug.snippet
    def hit(call):
        hits[call.tag] += 1

    points = [binary.function(name).entry for name in ("tiny", "main")]
    binary.insert(hit, points)
    with pytest.warns(ug.UnderglassWarning, match="in tiny"):
        assert binary.write(tmp_path / "copy", state=tmp_path / "state", partial=True) == points[:1]
    assert (run(tmp_path / "copy").returncode, list(ug.read_state(tmp_path / "state")["hits"])) == (0, [0, 1])


def test_the_copy_does_not_claim_to_suit_a_shadow_stack(compile_c, need, tmp_path):
    program = compile_c(SIMPLE, "-fcf-protection -Wl,-z,shstk,-z,ibt")
    counting(program).write(tmp_path / "copy")
    assert ["SHSTK" in run(need("readelf"), "-n", it).stdout for it in (program, tmp_path / "copy")] == [
        True,
        False,
    ]


SCRIPT = """
import underglass as ug

@ug.snippet
def fail(call):
    call.result = -1

program.function("{}").exit.insert(fail)
"""


def test_the_command_runs_a_script_as_windows_saves_it(compile_c, cli, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT.format("work"), "utf-8-sig", newline="\r\n")
    done = cli("rewrite", "script.py", compile_c(SIMPLE.replace("zeros[n * 4096]", "0")), "-o", "copy")
    assert (done.returncode, done.stderr, run(tmp_path / "copy").stdout) == (0, "", "-1\n")


def test_the_command_names_the_line_of_the_script_that_failed(compile_c, cli, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT.format("wrok"))
    done = cli("rewrite", "script.py", compile_c(SIMPLE), "-o", "copy")
    assert done.returncode == 1 and done.stderr.startswith("underglass: script.py:8: ")
    assert "did you mean work" in done.stderr and not (tmp_path / "copy").exists()
