"""Suppression files: read, matched and generated."""

import re

import pytest
from finding_samples import LEAK, MAIN, MALLOC, ODD, PARAMETER, PUT, WRITE

from underglass.errors import InputError
from underglass.reports.findings import StackFrame

INLINED = PUT._replace(mangled="_ZN3boxIN1a1bEE3getEv", inlined=True)
START = StackFrame(5, "/lib/libc.so.6", "(below main)", "__libc_start_call_main")


@pytest.fixture
def hidden(report_with, tmp_path):
    def check(content, finding):
        (tmp_path / "s.supp").write_bytes(content if isinstance(content, bytes) else content.encode())
        report = report_with("-q", "--suppressions=s.supp")
        handle = report.add(finding)
        report.close()
        return report.is_suppressed(handle)

    return check


def entry(lines):
    return "{\nname\n" + lines.replace("|", "\n") + "\n}\n"


@pytest.mark.parametrize(
    ("lines", "finding", "expected"),
    [
        ("Memcheck:Addr1|fun:_Z3putPc", WRITE, True),
        ("Memcheck:Addr2|fun:_Z3putPc", WRITE, False),
        ("Memcheck:Addr1|fun:main", WRITE, False),
        ("Memcheck:Addr1|fun:put*", WRITE, False),
        ("Memcheck:Addr1|fun:*p?t*|obj:*/demo", WRITE, True),
        ("Memcheck:Addr1|fun:*|fun:*|fun:*", WRITE, False),
        ("Memcheck:Addr1|...|fun:_Z3putPc|...|...|fun:main|...", WRITE, True),
        ("Memcheck:Addr1|...|fun:main|...|fun:_Z3putPc", WRITE, False),
        ("Memcheck:Addr1|src:demo.c:4|src:d*.c", WRITE, True),
        ("Memcheck:Addr1|src:demo.c:5", WRITE, False),
        ("Helgrind,Memcheck:Addr1|obj:*", WRITE, True),
        ("drd:Whatever|odd line|obj:*", WRITE, False),
        ("Memcheck:Value0|obj:*", WRITE._replace(suppression_kind="Cond"), True),
        ("Memcheck:Param|write(buf)|fun:main", PARAMETER, True),
        ("Memcheck:Param|write(fd)|fun:main", PARAMETER, False),
        ("Memcheck:Leak|fun:malloc@@GLIBC_2.2.5", LEAK, True),
        ("Memcheck:Leak|match-leak-kinds: possible, definite|fun:malloc", LEAK, True),
        ("Memcheck:Leak|match-leak-kinds:all|fun:malloc", LEAK, True),
        ("Memcheck:Leak|match-leak-kinds: reachable|fun:malloc", LEAK, False),
        ("Memcheck:Leak|obj:*/vgpreload_memcheck-amd64-linux.so|fun:main", LEAK, True),
        ("Memcheck:Addr1|obj:*vgpreload*", WRITE, False),
        (
            "Memcheck:Leak|fun:aligned_alloc",
            LEAK._replace(stack=(MALLOC._replace(mangled="memalign"),)),
            True,
        ),
        ("Memcheck:Addr1|fun:get|fun:(below main)", WRITE._replace(stack=(INLINED, START)), True),
        ("Memcheck:Addr1|fun:main", WRITE._replace(stack=(MAIN._replace(mangled="main.cold"),)), True),
    ],
)
def test_matching(lines, finding, expected, hidden):
    assert hidden(entry(lines), finding) == expected


def test_a_file_as_people_save_it(hidden):
    text = "\ufeff# é\r\n\r\n{ \r\n\tname\r\n\t# why\r\n\tMemcheck:Addr1\t\r\n\r\n\tfun:_Z3putPc \r\n}"
    assert hidden(text.encode().replace(b"why", b"\xe9"), WRITE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nstray", ":2: 'stray' is outside"),
        ("{\nname\nMemcheck:Cond\nfun:f\n", ":1: this suppression is not closed"),
        (
            "{\nname\nMemcheck:Cond\nfun:f\n" + entry("Memcheck:Cond|fun:f"),
            ":1: this suppression is not closed",
        ),
        ("{\n}", ":1: this suppression is too short"),
        ("{\nMemcheck:Cond\nfun:f\n}", ":3: 'fun:f' is not TOOL:KIND"),
        (entry("Memcheck:Addr|fun:f"), ":3: memcheck has no kind 'Addr'"),
        (entry("Memcheck:Race|fun:f"), ":3: memcheck has no kind 'Race'"),
        (entry("Memcheck:Param|fun:f"), ":3: Param lacks its argument"),
        (entry("Memcheck:Leak|match-leak-kinds: lost|fun:f"), ":4: 'lost' is not one of"),
        (entry("Memcheck:Cond|fun:f|func:g"), ":5: 'func:g' is not a frame"),
        (entry("Memcheck:Cond|..."), ":2: 'name' names no frame"),
    ],
)
def test_a_bad_file_is_named_with_its_line(text, message, hidden):
    with pytest.raises(InputError, match="^" + re.escape(f"s.supp{message}")):
        hidden(text, WRITE)


def test_a_missing_file(report_with):
    with pytest.raises(InputError, match="cannot read the suppressions in gone"):
        report_with("--suppressions=gone")


@pytest.mark.parametrize(
    "stack", [(MALLOC, MAIN), (), (ODD, StackFrame(1), StackFrame(2, "/a[1].so"), START)]
)
@pytest.mark.parametrize("finding", [WRITE, PARAMETER, LEAK])
def test_a_generated_suppression_reads_back_and_matches(finding, stack, report_with, hidden, capfd):
    report_with("-q", "--gen-suppressions=all").add(finding._replace(stack=stack))
    generated = re.sub(r"(?m)^==.*\n", "", capfd.readouterr().err)
    assert hidden(generated, finding._replace(stack=stack))
    assert not stack or not hidden(generated, finding._replace(stack=(PUT,)))


@pytest.mark.parametrize(
    ("switch", "totals"), [("yes", "0 errors from 0 contexts (suppressed: 4 from 2)"), ("no", "4 errors")]
)
def test_uses_are_counted(switch, totals, report_with, tmp_path, capfd):
    (tmp_path / "own").write_text(entry("Memcheck:Addr1|obj:*"))
    report = report_with("-s", f"--default-suppressions={switch}", default_suppressions=["own"])
    report.repeat(report.add(WRITE), 2)
    report.add(WRITE._replace(stack=(MAIN,)))
    report.error_summary()
    text = capfd.readouterr().err
    assert f"ERROR SUMMARY: {totals}" in text
    assert ("--100-- used_suppression:      4 name own:2\n" in text) == (switch == "yes")
