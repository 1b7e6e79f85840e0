"""Files, processes and the command line."""

import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

every_mechanism = pytest.mark.parametrize("via", ["preload", "got", "patch"])
BYTES = ("file_read_bytes", "file_write_bytes")
UNDERGLASS = Path(sys.executable).parent / "underglass"


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").write_bytes(bytes(100_000))
    return "data"


@every_mechanism
def test_bytes_are_counted_through_every_call_and_every_duplicate(scope, compile_c, via):
    program = compile_c("""#include <fcntl.h>
        #include <errno.h>
        #include <sys/uio.h>
        #include <unistd.h>
        int main(void) {
            char room[100];
            int file = open("made", O_RDWR | O_CREAT, 0640), twin = dup(file);
            write(file, "12345", 5);
            close(file);
            writev(twin, (struct iovec[]){{"ab", 2}, {"cde", 3}}, 2);
            pread(twin, room, sizeof room, 3);
            close(twin);
            unlinkat(open(".", O_RDONLY), "made", 0);
            return open("absent", O_RDONLY) != -1 || errno != ENOENT || open((char *)8, 0) != -1;
        }""")
    run = scope(program, via=via, umask=0)
    fields = (*BYTES, "file_read_ops", "file_write_ops", "file_perms", "file_owner")
    assert run.values("fs.close", *fields, file="made") == [(7, 10, 1, 2, 640, os.getuid())]
    assert run.values("fs.delete", "file") == ["./made"]
    assert run.values("fs.error", "op", "error", file="absent") == [("open", "ENOENT")]
    assert run.metric("fs.write") == [10]
    assert run.values("proc.end", "exit_status") == [0]


@every_mechanism
def test_a_number_that_a_stream_has_closed_is_no_longer_that_file(scope, compile_c, data, via):
    program = compile_c("""#include <dirent.h>
        #include <stdio.h>
        void use_pipe(void) { int ends[2]; pipe(ends); write(ends[1], "ab", 2); read(ends[0], ends, 2); }
        int main(void) {
            fclose(fdopen(open("data", 0), "r")), use_pipe();
            closedir(fdopendir(open(".", 0))), use_pipe();
        }""")
    run = scope(program, via=via)
    assert [run.values("fs.close", *BYTES, file=name) for name in (data, ".")] == [[(0, 0)]] * 2


def test_rust_which_calls_through_registers(scope, need, tmp_path):
    (tmp_path / "main.rs").write_text('fn main() { std::fs::write("made", [0; 5000]).unwrap() }')
    subprocess.run([need("rustc"), "main.rs"], cwd=tmp_path, check=True)
    assert scope("./main", via="got").values("fs.close", *BYTES, file="made") == [(0, 5000)]


@every_mechanism
def test_only_patching_sees_stdio(scope, data, via):
    run = scope("sha256sum", data, via=via)
    assert run.values("fs.close", *BYTES, file=data) == [(100_000, 0)] * (via == "patch")


def test_static_busybox(scope, need, data):
    run = scope(need("busybox"), "cp", data, "copy")
    assert run.values("fs.close", "file", *BYTES) in (
        [("copy", 0, 100_000), (data, 100_000, 0)],
        [(data, 100_000, 0), ("copy", 0, 100_000)],
    )


@pytest.mark.parametrize("via", ["preload", "got"])
def test_only_patching_sees_a_static_program(cli, compile_c, data, tmp_path, via):
    program = compile_c('main() { return open("data", 0) < 0; }', "-static")
    (tmp_path / "events").write_text("fs.open, from an earlier run")
    result = cli("scope", "--via", via, "-o", "events", "--", program)
    assert (result.returncode, "static" in result.stderr) == (0, True)
    assert "fs.open" not in (tmp_path / "events").read_text()


def test_got_says_why_it_sees_nothing_of_a_program_that_uses_only_stdio(cli, compile_c):
    result = cli("scope", "--via", "got", "--", compile_c('main() { return puts("hello") < 0; }'))
    assert (result.returncode, result.stdout) == (0, "hello\n")
    assert "uses only stdio; use --via patch" in result.stderr


def test_static_musl(scope, compile_c, data):
    source = '#include <stdio.h>\nmain() { FILE *file = fopen("data", "r"); while (getc(file) != EOF); }'
    run = scope(compile_c(source, "-static -s", compiler="musl-gcc"))
    assert run.values("fs.close", *BYTES, file=data) == [(100_000, 0)]


@pytest.mark.parametrize("flags", ["", "-static -s"])
def test_musls_cancellable_calls_need_no_trap(scope, compile_c, data, flags):
    source = """#include <pthread.h>
        int ends[2];
        void *block(void *room) { read(open("data", 0), room, 99); read(ends[0], room, 1); }
        int main(void) {
            pthread_t thread;
            char room[99] = {1};
            pipe(ends);
            pthread_create(&thread, 0, block, room);
            while (*(volatile char *)room) usleep(1000);
            usleep(50000);
            return pthread_cancel(thread) || pthread_join(thread, 0);
        }"""
    run = scope(compile_c(source, flags, compiler="musl-gcc"))
    assert run.values("fs.close", *BYTES, file=data) == [(99, 0)]


@every_mechanism
def test_children_are_followed_through_an_empty_environment(scope, tmp_path, data, via):
    run = scope("sh", "-c", f"env -i /bin/dd status=none of=copy < {data}; exit 3", via=via, status=3)
    closed = [(it["proc"], it["data"]["file_read_bytes"]) for it in run.bodies("fs.close")]
    assert ("dd", 100_000) in closed
    assert run.values("fs.close", *BYTES, file="copy") == [(0, 100_000)]
    assert sorted(it["proc"] for it in run.bodies("proc.end")) == ["dd", "sh"]


@every_mechanism
def test_a_child_of_vfork_does_not_close_its_parents_files(scope, via):
    script = """if 1:
        import os, subprocess
        file = os.open("log", os.O_WRONLY | os.O_CREAT)
        os.write(file, b"1"); subprocess.run(["true"]); os.write(file, b"23")"""
    run = scope(sys.executable, "-S", "-c", script, via=via)
    assert run.values("fs.close", *BYTES, file="log") == [(0, 3)]


def test_a_cancelled_thread_still_runs_its_destructors(scope, compile_cpp):
    program = compile_cpp("""#include <pthread.h>
        #include <unistd.h>
        int ends[2], status = 1;
        struct Guard { ~Guard() { status = 0; } };
        void *block(void *) { Guard guard; char byte; read(ends[0], &byte, 1); return 0; }
        int main() {
            pthread_t thread;
            pipe(ends);
            pthread_create(&thread, 0, block, 0);
            usleep(100000);
            pthread_cancel(thread);
            pthread_join(thread, 0);
            return status;
        }""")
    assert scope(program).values("proc.end", "exit_status") == [0]


def test_odd_names_stay_text(scope, cli, tmp_path):
    name = b'a\xff"\n\x1b[31m'
    (tmp_path / os.fsdecode(name)).write_text("hello")
    assert scope("cat", os.fsdecode(name)).values("fs.close", *BYTES, file='a\\xff"\n\x1b[31m') == [(5, 0)]
    summary = cli("scope", "--", "cat", os.fsdecode(name)).stderr
    assert 'a\\xff"\\n\\x1b[31m' in summary


def test_the_summary(cli, data):
    result = cli("scope", "--", "sha256sum", data, "absent")
    rows = [line.split() for line in result.stderr.splitlines()]
    assert result.returncode == 1
    assert rows[rows.index(["Files"]) + 2] == ["100,000", "0", "1", data]
    assert ["Looked", "for", "and", "not", "found"] in rows


def test_console_output_is_recorded_only_on_request(scope):
    command = sys.executable, "-S", "-c", "import os; os.write(1, b'out'); os.write(2, b'err')"
    assert scope(*command).bodies("stdout") == []
    run = scope(*command, options=["--console"])
    assert (run.values("stdout", "message"), run.values("stderr", "message")) == (["out"], ["err"])


def test_the_envelope_and_a_private_file(scope, tmp_path):
    (tmp_path / "events.json").write_text("old" * 100_000)
    run = scope("sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    assert stat.S_IMODE((tmp_path / "events.json").stat().st_mode) == 0o600
    assert (run.records[0]["format"], run.records[0]["info"]["process"]["procname"]) == ("ndjson", "sh")
    assert set(run.records[-1]) == {"type", "id", "_channel", "body"}
    assert set(run.records[-1]["body"]) == {
        "sourcetype",
        "_time",
        "source",
        "host",
        "proc",
        "cmd",
        "pid",
        "data",
    }
    assert run.values("proc.end", "signal") == ["SIGTERM"]


@pytest.mark.parametrize("via", ["got", "patch"])
def test_attaching_gives_metrics_and_leaves_the_code_as_it_was(
    started, tmp_path, wait_until, read_events, via
):
    def code():
        rows = map(str.split, Path(f"/proc/{cat.pid}/maps").read_text().splitlines())
        spans = [
            [int(it, 16) for it in row[0].split("-")] for row in rows if "x" in row[1] and "/" in row[-1]
        ]
        with open(f"/proc/{cat.pid}/mem", "rb") as memory:
            return [os.pread(memory.fileno(), end - start, start) for start, end in spans]

    def echo(text):
        print(text, file=cat.stdin, flush=True)
        wait_until(lambda: log.read_text().endswith(text + "\n"))

    log, events = tmp_path / "log", tmp_path / "events.json"
    with log.open("w") as file:
        cat = started("cat", stdout=file)
    echo("before")
    before = code()
    watcher = started(UNDERGLASS, "scope", "--via", via, "--period", "0.05", "-o", events, "-p", cat.pid)
    wait_until(lambda: events.exists() and "proc.child" in events.read_text())
    echo("hello")
    wait_until(lambda: "fs.write" in events.read_text())
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait() == 0
    echo("after")
    run = read_events(events)
    assert code() == before
    assert run.values("fs.close", *BYTES, file=str(log)) == [(0, 6)]
    assert (run.metric("fs.write"), set(run.metric("proc.thread")), set(run.metric("proc.fd"))) == (
        [6],
        {1},
        {3},
    )


@every_mechanism
def test_the_program_outlives_a_killed_controller(started, tmp_path, via):
    script = "echo ready; read go; dd if=/dev/zero of=/dev/null bs=1 count=100000 status=none; echo done"
    watcher = started(UNDERGLASS, "scope", "--via", via, "-o", tmp_path / "events", "--", "sh", "-c", script)
    assert watcher.stdout.readline() == "ready\n"
    watcher.kill()
    print(file=watcher.stdin, flush=True)
    assert watcher.stdout.read() == "done\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o tcp://localhost -- true", "is not a destination"),
        ("-o ftp://localhost:1 -- true", "is not a destination"),
        ("-o absent/events -- true", "No such file"),
        ("--period 0 -- true", "positive number"),
        ("--via preload -- absent", "no such program"),
        ("", "give either -p PID"),
    ],
)
def test_bad_input_gets_one_line(cli, arguments, message):
    result = cli("scope", *arguments.split(), stdin=subprocess.DEVNULL)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
