"""Directories of ranks, and the differences between runs."""

import re
import tracemalloc
from pathlib import Path

import pytest
from finding_samples import LEAK, MAIN, MALLOC, ODD, PARAMETER, PUT, WRITE
from report_samples import CALLGRIND, cachegrind, massif

from underglass.reports.digest.gather import gather


def moved(finding, by):
    return finding._replace(stack=tuple(it._replace(address=it.address + by) for it in finding.stack))


def test_each_finding_comes_once_with_its_ranks(checked, report):
    for rank in range(12):
        findings = [WRITE, LEAK] + [PARAMETER] * (rank in (2, 3, 4, 10))
        checked(
            f"out/rank.{rank}.{'xml' if rank % 2 else 'json'}", *(moved(it, rank << 20) for it in findings)
        )
    text = report("out")
    assert "Invalid write of size 1\n 12 times, in 12 of 12 ranks: 0-11\n" in text
    assert f"{PARAMETER.headline}\n 4 times, in 4 of 12 ranks: 2-4, 10\n" in text
    assert "19,284 bytes in 12 blocks are definitely lost" in text
    assert text.endswith("memcheck: 3 distinct findings in 12 ranks\n")


def test_findings_differ_by_size_and_by_line(checked, report):
    checked("out/0.json", WRITE)
    checked("out/1.json", WRITE._replace(headline="Invalid write of size 4"))
    checked("out/2.json", WRITE._replace(stack=(PUT._replace(line=5), MAIN)))
    assert "3 distinct findings" in report("out")


def test_a_rank_is_named_by_its_variable(checked, report, monkeypatch):
    for rank in "57":
        monkeypatch.setenv("OMPI_COMM_WORLD_RANK", rank)
        Path(checked("out/node1.%q{OMPI_COMM_WORLD_RANK}.xml", WRITE)).unlink()
    assert "in 2 of 2 ranks: 5, 7" in report("out")


def test_profiles_are_summed_with_their_spread(put, report):
    for rank, cost in enumerate([100, 700, 400]):
        put(f"out/cachegrind.out.{rank}", cachegrind(cost))
        put(f"out/massif.out.{rank}", massif(10 * cost, address=0x500000 + rank))
    text = report("out")
    assert "3,000 Ir, 18 D1mr\nIr in a rank: least 700, mean 1,000, most 1,300 in rank 1\n" in text
    assert re.search(r"40.0% +1,200 +100 +400 +700 +1 +main\n", text)
    assert "peak bytes in a rank: least 1,328, mean 4,328, most 7,328 in rank 1" in text
    assert re.search(r" 12,000 +grow\n", text)


def test_an_unfinished_file_is_named_and_adds_nothing(put, cli):
    put("out/0", CALLGRIND)
    put("out/1", CALLGRIND[:-20])
    put("out/2", CALLGRIND)
    put("out/notes.txt", "ran on Tuesday")
    done = cli("report", "out")
    assert done.returncode == 0 and "(the sum of 2 ranks)\n2,000 Ir" in done.stdout
    assert "left out out/1:31: the file ends too soon" in done.stderr
    assert "left out what no report is made from: notes.txt" in done.stderr
    gate = cli("report", "--diff", "out", "out", "--fail-above", "5%")
    assert gate.returncode == 1 and "the totals lack the files that were left out" in gate.stderr


def test_memory_does_not_grow_with_the_ranks(put, checked):
    xml = Path(checked("sample.xml", WRITE, LEAK)).read_text()
    peaks = []
    for ranks in (50, 500):
        for rank in range(ranks):
            for name, text in {"xml": xml, "callgrind": CALLGRIND, "massif": massif(rank + 1)}.items():
                put(f"{ranks}/{name}.{rank}", text)
        tracemalloc.start()
        digest = gather([str(ranks)])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert [group.count for group in digest.findings.groups()] == [ranks, ranks]
    assert peaks[1] - peaks[0] < 450 * 3 * 600  # only the names of the files


def test_control_characters_do_not_reach_the_terminal(checked, report):
    text = report(checked("a.json", WRITE._replace(stack=(ODD,))))
    assert "\x1b" not in text and "\\x1b[0m" in text


def test_a_difference_shows_what_grew(put, report):
    text = report("--diff", put("old", cachegrind(100)), put("new", cachegrind(114)))
    assert text.startswith("cachegrind Ir: 700 -> 714 (+14, +2.00%)\n")
    assert re.search(r"\+14 +\+14.00% +100 +114 +main\n", text) and "parse" not in text
    text = report("--diff", put("old", massif(1000)), put("new", massif(500)))
    assert "peak heap bytes: 1,328 -> 828" in text and re.search(r"-500 .* grow\n", text)


@pytest.mark.parametrize(("cost", "status"), [(50, 0), (114, 0), (115, 1)])
def test_the_gate_fails_only_above_the_limit(put, cli, cost, status):
    done = cli("report", "--diff", put("a", cachegrind()), put("b", cachegrind(cost)), "--fail-above", "2%")
    assert done.returncode == status
    assert done.stderr == "underglass: cachegrind Ir (+2.14%) grew by more than 2%\n" * status


def test_findings_are_compared_across_an_edit(checked, cli):
    edited = WRITE._replace(stack=(PUT._replace(line=40), MAIN))
    old, new = checked("old.json", WRITE), checked("new.xml", edited, LEAK._replace(stack=(MALLOC, PUT)))
    done = cli("report", "--diff", old, new, "--fail-above", "0%")
    assert "errors: 1 -> 1" in done.stdout and "InvalidWrite" not in done.stdout
    assert "Leak_DefinitelyLost in put(char*)" in done.stdout
    assert done.returncode == 1 and "leaked bytes (new)" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent", "cannot read absent: No such file"),
        ("costs --event Zz", "choose one of Ir, Dr"),
        ("--diff costs heap", "give two outputs of one tool"),
        ("--diff costs", "give OLD and NEW"),
        ("--diff costs costs --fail-above 0.02", "write one such as 2%"),
        ("costs --fail-above 2%", "add --diff"),
        ("costs -o page.pdf", "gives no format"),
        ("costs -o costs --format text", "is one of the files to read"),
        ("costs -o absent/page.html", "cannot write absent/page.html"),
        ("costs -o out.sarif", "SARIF and JUnit hold findings"),
        ("costs -o out.json", "only traces can go to Perfetto"),
        ("costs heap -o out.folded", "one kind of profile"),
    ],
)
def test_a_mistake_gets_its_remedy(put, cli, arguments, message):
    put("costs", CALLGRIND)
    put("heap", massif())
    before = set(Path().iterdir())
    done = cli("report", *arguments.split())
    assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
    assert set(Path().iterdir()) == before


def test_an_ascii_locale_does_not_stop_the_summary(put, report, monkeypatch):
    plain = report(put("heap", massif()))
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert report("heap") == plain and not plain.isascii()


def test_a_rank_is_told_from_the_other_numbers_in_a_name(checked, report):
    for rank, pid in enumerate([977, 31, 4100]):
        checked(f"out/run2.{pid}.{rank}.json", *[WRITE] * (rank != 1))
    assert "in 2 of 3 ranks: 0, 2\n" in report("out")


def test_a_long_list_of_ranks_is_cut(checked, report):
    for pid in range(100, 200, 2):
        checked(f"out/{pid}.json", WRITE)
    assert f"in 50 of 50 ranks: {', '.join(map(str, range(100, 160, 2)))} and more\n" in report("out")
