"""Programs that we did not write behave as they do alone, and give the counts that ltrace gives."""

import functools
import http.server
import os
import subprocess
import sys
import threading

import pytest

from underglass.elf.file import ElfFile
from underglass.elf.relocations import function_slots
from underglass.elf.structures import R_X86_64_JUMP_SLOT

SQL = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 50) select sum(i * i) from n"
COMMANDS = [
    ["ls", "-l", "/usr"],
    ["sqlite3", ":memory:", SQL],
    ["git", "hash-object", __file__],
    ["bash", "-c", "f() { echo $(($1 * 2)) | cat; }; for i in 1 2; do f $i; done; exit 3"],
    ["busybox", "sh", "-c", "echo b a | tr ' ' '\\n' | sort"],
    [sys.executable, "-c", "import json, ssl, subprocess; print(subprocess.check_output(['echo', '1']))"],
]
pytestmark = pytest.mark.usefixtures("compile_c")  # which skips on other processors


@pytest.mark.parametrize("options", ["", "-f -S -e *", "-w 4 -x *@MAIN"])
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: os.path.basename(command[0]))
def test_same_output_and_status(trace, need, command, options):
    need(command[0])
    native = subprocess.run(command, capture_output=True, text=True)
    run = trace(*options.split(), *command, timeout=500)  # Python makes over a million calls under -e *
    assert (run.stdout, run.status) == (native.stdout, native.returncode)
    assert run.matching(r"\) = ")


@pytest.mark.parametrize("command", COMMANDS[:3], ids=lambda command: command[0])
def test_counts_equal_ltraces(trace, need, tmp_path, command):
    path = need(command[0])
    subprocess.run(
        [need("ltrace"), "-c", "-o", tmp_path / "peer", *command], capture_output=True, cwd=tmp_path
    )
    rows = [line.split() for line in (tmp_path / "peer").read_text().splitlines()[2:-2]]
    visible = {slot.name for slot in function_slots(ElfFile.open(path)) if slot.type == R_X86_64_JUMP_SLOT}
    ours = {name: count for name, count in trace("-c", *command).counts().items() if name in visible}
    # ltrace counts a call when it returns.
    ours.pop("exit", None)
    assert len(ours) > 10
    assert ours == {row[4]: int(row[3]) for row in rows}


def test_curl_against_a_local_server(trace, need, tmp_path):
    (tmp_path / "page").write_text("hello")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/page"
        run = trace("-e", "send+curl_easy_*", need("curl"), "-s", "--noproxy", "*", url)
    assert (run.stdout, run.status) == ("hello", 0)
    assert run.matching(r'libcurl.*->send\(\d+, "GET /page HTTP/1.1\\r\\n')


def test_go_with_growing_stacks_and_goroutines(trace, need, tmp_path):
    (tmp_path / "main.go").write_text("""package main
        import ("runtime"; "sync")
        //go:noinline
        func depth(n int) int {
            if n == 0 { runtime.Gosched(); return 0 }
            return depth(n - 1) + 1
        }
        func main() {
            var group sync.WaitGroup
            for i := 0; i < 8; i++ {
                group.Add(1)
                go func() { if depth(999) != 999 { panic("wrong") }; runtime.GC(); group.Done() }()
            }
            group.Wait()
        }""")
    environment = {**os.environ, "CGO_ENABLED": "0", "GOCACHE": str(tmp_path / "go"), "GOPROXY": "off"}
    subprocess.run([need("go"), "build", "main.go"], cwd=tmp_path, env=environment, check=True)
    run = trace("-L", "-x", "main.depth", "./main")
    assert (run.status, run.stderr, len(run.matching(r"main\.depth\("))) == (0, "", 8000)
    assert len(run.matching(r"main\.depth.* = 999$")) == 8
    assert len(run.matching(r"main\.depth\(999\b")) == 8
    assert trace("-c", "-x", "runtime.*", "./main").status == 0


def test_rust(trace, need, tmp_path):
    (tmp_path / "main.rs").write_text("""
        #[inline(never)] fn double(n: i64) -> i64 { if n < 0 { panic!() } n * 2 }
        fn main() {
            assert!(std::panic::catch_unwind(|| double(std::hint::black_box(-1))).is_err());
            println!("{}", std::thread::spawn(|| double(std::hint::black_box(21))).join().unwrap());
        }""")
    subprocess.run([need("rustc"), "-g", "main.rs"], cwd=tmp_path, check=True)
    run = trace("-C", "-x", "main::double", "./main")
    assert (run.stdout, run.status) == ("42\n", 0)
    assert run.matching(r"main::double\(21\) = 42$")
    assert run.matching(r'^write\(1, "42\\n", 3\) = 3')
