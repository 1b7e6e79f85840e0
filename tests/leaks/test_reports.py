"""Options and outputs, and programs that have no leak."""

import os
import re
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from xml.etree import ElementTree

import pytest

LISTS = """
#include <stdlib.h>
#include <sys/stat.h>
char *middle;
void *kept;
void lose(void) { *(void **)malloc(10) = malloc(20); middle = (char *)malloc(30) + 5; kept = malloc(40); }
int main(void) { lose(); return umask(0) != 022; }"""


@pytest.fixture
def program(compile_c):
    return compile_c(LISTS, "-g")


def test_only_lost_blocks_are_listed_and_the_rest_is_summed(leaks, program):
    checked = leaks("--", program, umask=0o22)
    assert checked.status == 0
    assert checked.text.count("in loss record") == 1
    assert "30 (10 direct, 20 indirect) bytes in 1 blocks are definitely lost" in checked.text
    assert "at malloc\n   by lose (program.c:6)" in checked.text
    summary = {kind: it["bytes"] for kind, it in checked.documents[0]["leaks"].items()}
    assert summary == {"definite": 10, "indirect": 20, "possible": 30, "reachable": 40, "suppressed": 0}
    assert leaks("--show-leak-kinds", "all", "--", program).text.count("in loss record") == 4


def test_a_generated_suppression_serves_leaks_and_memcheck(leaks, cli, program, tmp_path):
    checked = leaks("--gen-suppressions=all", "--error-exitcode=9", "--", program)
    assert checked.status == 9
    entry = checked.text[checked.text.index("{\n") : checked.text.index("\n}\n") + 3]
    assert "Memcheck:Leak\n   match-leak-kinds: definite\n   fun:malloc\n   fun:lose" in entry
    (tmp_path / "known.supp").write_text(entry)
    checked = leaks("--suppressions=known.supp", "--error-exitcode=9", "--", program, umask=0o22)
    assert (checked.status, checked.lost()) == (0, [])


def test_files_are_private_and_can_be_converted(leaks, cli, program, tmp_path):
    assert leaks("--xml-file=leaks.xml", "--log-file=log.%p", "--", program, umask=0o22).text == ""
    files = [tmp_path / "leaks.json", tmp_path / "leaks.xml", *tmp_path.glob("log.*")]
    assert [each.stat().st_mode & 0o777 for each in files] == [0o600] * 3
    assert ElementTree.parse(files[1]).findtext("error/kind") == "Leak_DefinitelyLost"
    assert cli("report", "leaks.json", "-o", "leaks.sarif").returncode == 0
    assert "Leak_DefinitelyLost" in (tmp_path / "leaks.sarif").read_text()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--interval=0", "give a positive number"),
        ("--num-callers=65", "from 1 to 64"),
        ("--suppressions=absent", "cannot read the suppressions"),
        ("--log-file=absent/log", "cannot create"),
    ],
)
def test_bad_options_are_refused_before_the_program_runs(cli, tmp_path, option, words):
    done = cli("leaks", option, "--", "touch", "ran")
    assert (done.returncode, words in done.stderr, (tmp_path / "ran").exists()) == (1, True, False)


@pytest.mark.parametrize(
    "command",
    [
        ["ls", "-l", "/"],
        [sys.executable, "-c", "import json, ssl"],
        ["sqlite3", ":memory:", "create table t(a); insert into t values (1); select * from t"],
    ],
    ids=["ls", "python", "sqlite3"],
)
def test_real_programs_have_no_leak(leaks, need, via, command):
    checked = leaks(via, "--error-exitcode=9", "--", need(command[0]), *command[1:])
    assert (checked.status, "lost" in checked.text, "warning" in checked.text) == (0, False, False)
    assert checked.text.endswith("leaks: no errors\n")


def test_python_objects_come_from_malloc_unless_the_user_chooses(leaks, via):
    script = "import ctypes; ctypes.pythonapi.Py_IncRef(ctypes.py_object(bytes(300)))"
    assert leaks(via, "--", sys.executable, "-c", script).sizes() == [sys.getsizeof(bytes(300))]
    own = {**os.environ, "PYTHONMALLOC": "pymalloc"}
    assert leaks(via, "--", sys.executable, "-c", script, env=own).sizes() == []


def test_rust_loses_only_what_it_forgets(leaks, need, tmp_path):
    (tmp_path / "main.rs").write_text(
        """#[inline(never)] fn lose() { std::mem::forget(std::hint::black_box(vec![1u8; 91])) }
        fn main() {
            let map: std::collections::HashMap<_, _> = (0..100).map(|it| (it, it.to_string())).collect();
            std::thread::spawn(lose).join().unwrap();
            println!("{}", map.len());
            std::process::exit(0)
        }"""
    )
    subprocess.run([need("rustc"), "main.rs"], cwd=tmp_path, check=True)
    assert leaks("--", tmp_path / "main").sizes() == [91]


def test_nginx_loses_nothing_while_it_serves(started, need, tmp_path):
    paths = "".join(f"{it}_temp_path t;" for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    log = tmp_path / "log"

    def wait_until(condition):
        while not condition():
            assert run.poll() is None
            time.sleep(0.01)

    with socket.socket() as holder:  # keeps the port ours
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
        (tmp_path / "nginx.conf").write_text(
            f"daemon off; user root; pid pid; events {{}} "
            f"http {{ access_log off; {paths} server {{ listen 127.0.0.1:{port}; return 200 hello; }} }}"
        )
        run = started(
            *(Path(sys.executable).parent / "underglass", "leaks", "--log-file=log", "--interval=0.05"),
            *("--", need("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"),
            cwd=tmp_path,
        )
        wait_until((tmp_path / "pid").exists)
    try:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for _ in range(5):
            assert opener.open(f"http://127.0.0.1:{port}/").read() == b"hello"
        scans = log.read_text().count("Scan ")
        wait_until(lambda: log.read_text().count("Scan ") > scans + 4)
        text = log.read_text()  # On its way out, a worker does drop its table of connections.
    finally:
        run.terminate()
    assert len(set(re.findall(r"of process (\d+)", text))) == 2
    assert (run.wait(), "definitely lost in" in text) == (0, False)


def test_a_heap_that_is_larger_than_the_room_for_its_copy(compile_c):
    program = compile_c(
        """#include <stdlib.h>
        void **nodes[20000], *first;
        void work(void)
        {
            for (int index = 0; index < 20000; index++)
                nodes[index] = malloc(200);
            for (int index = 0; index < 20000; index++) {
                void ***node = &nodes[index * 7919 % 20000];
                if (index != 5)
                    **node = first, first = *node;
                *node = NULL;
            }
        }
        int main(void) { work(); }"""
    )
    script = (
        "from underglass.analysis.ledger import scanning; scanning.room_for_copy = lambda pid: 1 << 18\n"
        "from underglass.cli.main import main; main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, "leaks", "--", program], capture_output=True, text=True
    )
    assert "definitely lost: 200 bytes in 1 blocks" in done.stderr
    assert "still reachable: 3,999,800 bytes in 19,999 blocks" in done.stderr
