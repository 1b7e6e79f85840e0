"""Merging, counting, and the text that people and clients read."""

import os
import pty
import signal
import subprocess
import sys

import pytest
from finding_samples import LEAK, MAIN, MALLOC, PARAMETER, PUT, WRITE

from underglass.reports.findings import Amount, Announcement, FatalSignal, HeapSummary, LeakSummary, Note

WHOLE_RUN = """\
Memcheck, a memory error detector
Using underglass; rerun with -h for the options
Command: ./demo a\\ b
Parent PID: 99

Invalid write of size 1
   at 0x40118F: put(char*) (demo.c:4)
   by 0x401200: main (demo.c:20)
 Address 0x58 is 0 bytes after a block of size 24 alloc'd
   at 0x7F00AB: malloc (in /lib/libc.so.6)
   by 0x10: ???

Thread 2 worker:
Syscall param write(buf) points to uninitialised byte(s)
   at 0x401200: main (demo.c:20)


Process terminating with default action of signal 11 (SIGSEGV)
 Access not within mapped region at address 0x8
   at 0x401200: main (demo.c:20)

HEAP SUMMARY:
    in use at exit: 1,607 bytes in 2 blocks
  total heap usage: 3 allocs, 1 frees, 1,631 bytes allocated

1,607 (1,600 direct, 7 indirect) bytes in 1 blocks are definitely lost in loss record 2 of 2
   at 0x7F00AB: malloc (in /lib/libc.so.6)
   by 0x401200: main (demo.c:20)

LEAK SUMMARY:
   definitely lost: 1,600 bytes in 1 blocks
   indirectly lost: 7 bytes in 1 blocks
     possibly lost: 0 bytes in 0 blocks
   still reachable: 0 bytes in 0 blocks
        suppressed: 0 bytes in 0 blocks

ERROR SUMMARY: 1003 errors from 3 contexts (suppressed: 0 from 0)
"""


def test_a_whole_run(report_with, tmp_path):
    report = report_with("--log-file=log")
    report.repeat(report.add(WRITE), 1000)
    report.add(PARAMETER._replace(thread=2, thread_name="worker"))
    report.fatal_signal(FatalSignal(signal.SIGSEGV.value, 1, 1, (MAIN,), 8))
    report.program_ended()
    report.heap_summary(HeapSummary(Amount(1607, 2), 3, 1, 1631))
    report.add(LEAK)
    report.leak_summary(LeakSummary(Amount(1600, 1), Amount(7, 1)))
    report.error_summary()
    report.close()
    assert (tmp_path / "log").read_text() == "".join(f"==100== {it}" for it in WHOLE_RUN.splitlines(True))


def test_quiet_shows_only_faults_among_signals(report_with, capfd):
    report = report_with("-q")
    report.fatal_signal(FatalSignal(6, -6, 1, (MAIN,)))
    report.program_ended()
    report.leak_summary(LeakSummary())
    report.error_summary()
    assert capfd.readouterr().err == ""
    report.fatal_signal(FatalSignal(11, 1, 1, (MAIN,), 8, overflowed_stack=8 << 20))
    assert "main thread stack using the --main-stacksize= flag" in capfd.readouterr().err


def test_errors_merge_by_kind_wording_and_four_calls(report_with):
    report = report_with("-q")
    deep = WRITE._replace(stack=(PUT._replace(inlined=True), PUT, PUT, PUT, PUT, MAIN))
    first = report.add(deep)
    assert report.add(deep._replace(stack=(*deep.stack[:5], MALLOC), thread=2, count=3)) == first
    assert report.add(deep._replace(stack=(*deep.stack[:4], MALLOC))) != first
    assert report.add(deep._replace(suppression_kind="Addr8")) != first
    overlaps = [WRITE._replace(headline=f"overlap in memcpy({it})") for it in ("0xab, 1", "0xC0, 22")]
    assert len(set(map(report.add, overlaps))) == 1
    assert len({report.add(LEAK), report.add(LEAK)}) == 2
    assert [finding.count for finding in report.findings] == [4, 1, 1, 2, 1, 1]


def test_only_counted_errors_set_the_exit_status(report_with, capfd):
    report = report_with("-q", "--error-exitcode=42", "--exit-on-first-error=yes")
    report.add(LEAK, counted=False)
    assert (report.exit_status(3), report.must_exit) == (3, False)
    assert "definitely lost" in capfd.readouterr().err
    report.add(LEAK, shown=False)
    assert (report.exit_status(3), report.must_exit, capfd.readouterr().err) == (42, True, "")


@pytest.mark.parametrize(("limit", "shown"), [("yes", 1000), ("no", 1005)])
def test_the_error_limit(limit, shown, report_with, capfd):
    report = report_with("-q", f"--error-limit={limit}")
    for address in range(1005):
        report.add(WRITE._replace(stack=(PUT._replace(address=address),)))
    text = capfd.readouterr().err
    assert (text.count("Invalid write"), report.errors) == (shown, 1005)
    assert text.count("--error-limit=no") == (limit == "yes")


def test_a_child_counts_its_own_errors_with_its_parents_handles(report_with, capfd):
    parent = report_with("-q")
    handle = parent.add(WRITE)
    child = parent.fork(101)
    child.repeat(handle, 0)
    assert child.errors == 0
    child.repeat(handle, 5)
    assert child.add(WRITE) == handle
    assert (parent.errors, child.errors) == (1, 6)
    assert capfd.readouterr().err.count("==101== Invalid write") == 1


def test_an_exec_keeps_the_errors_and_forgets_the_addresses(report_with, capfd):
    report = report_with()
    handle = report.add(WRITE)
    report.executed(["other"])
    assert (report.add(WRITE) != handle, report.errors) == (True, 2)
    assert "==100== Command: other\n" in capfd.readouterr().err


def test_a_thread_is_announced_once_before_the_error_that_cites_it(report_with, capfd):
    report = report_with("-q", "--tool=helgrind")
    for thread in (Announcement(1), Announcement(2, (MAIN,)), Announcement(3, (MAIN,))):
        report.introduce(thread)
    race = WRITE._replace(headline="Race", remark="Locks held: none", cites=2, notes=(Note("Other", (), 1),))
    report.add(race._replace(stack=()))
    report.add(race._replace(stack=(PUT,)))
    assert [line[8:] for line in capfd.readouterr().err.splitlines() if line[8:11].strip()] == [
        *("Thread #2 was created", "Thread #1 is the program's root thread"),
        *["Race", "Locks held: none", " Other"] * 2,
    ]


def test_markers_paths_and_the_closing_list(report_with, capfd):
    report = report_with("-q", "-s", "--error-markers=B,E", "--fullpath-after=src/")
    report.add(PARAMETER._replace(count=2))
    report.error_summary()
    error = [PARAMETER.headline, "   at 0x401200: main (demo/demo.c:20)", ""]
    lines = [line[8:] for line in capfd.readouterr().err.splitlines()]
    assert lines[:-1] == ["B", *error, "E", "2 errors in context 1 of 1:", *error]


@pytest.fixture
def in_source(tmp_path):
    (tmp_path / "demo.c").write_bytes(b"\n\n\n\tp[24] = '\x1b'; /* \xe9 */\r\n")
    return WRITE._replace(stack=(MALLOC, *[PUT._replace(directory=str(tmp_path))] * 2), notes=(), count=2)


def test_friendly_text_shows_the_users_line(report_with, in_source, capfd):
    report = report_with(friendly=True)
    report.add(in_source)
    for each in (report.fork(101), report):
        each.error_summary()
    assert capfd.readouterr().err.splitlines() == [
        "Invalid write of size 1",
        "   at malloc (in /lib/libc.so.6)",
        "   by put(char*) (demo.c:4)",
        "         4 | p[24] = '\\x1b'; /* \ufffd */",
        "   by put(char*) (demo.c:4)",
        "",
        "memcheck: 2 errors in 1 place",
    ]


@pytest.mark.parametrize("no_colour", ["", "1"])
def test_colour_on_a_terminal(no_colour, report_with, in_source, monkeypatch):
    monkeypatch.setenv("NO_COLOR", no_colour)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    report = report_with(f"--log-fd={terminal}", friendly=True)
    report.add(in_source)
    assert os.read(screen, 4096).startswith(b"Invalid" if no_colour else b"\x1b[1;31mInvalid")
    report.close()
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("words", [[], ["--xml=yes", "--xml-fd=1"]])
def test_a_clean_run_imports_nothing_slow(words, tmp_path):
    (tmp_path / "a.supp").write_text("{\nname\nMemcheck:Cond\nfun:f*\n}")
    script = """if True:
        import sys, underglass.errors
        for name in "argparse dataclasses pathlib re json xml socket enum typing collections shlex".split():
            sys.modules[name] = None
        from underglass.cli.valgrind_options import Options, parse
        from underglass.reports.log import Log
        from underglass.reports.report import Report
        options = parse(sys.argv[1:], {"memcheck": lambda: Options}).core
        report = Report.open(Log(options, 1), "title", ["ls"])
        report.program_ended()
        report.error_summary()
        report.close()
    """
    command = [
        sys.executable,
        "-c",
        script,
        "--command-line-only=yes",
        "-q",
        "--suppressions=a.supp",
        *words,
        "ls",
    ]
    result = subprocess.run(command, capture_output=True, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, b"")
