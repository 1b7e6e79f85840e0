"""XML and JSON, read back by real parsers."""

import json
from xml.etree import ElementTree

from finding_samples import LEAK, MAIN, ODD, ODD_NAME, PARAMETER, WRITE

from underglass.reports.findings import Amount, Announcement, FatalSignal, LeakSummary, Note


def tags(element):
    return " ".join(child.tag for child in element)


def texts(element, path):
    return [each.text for each in element.findall(path)]


def test_xml_follows_protocol_4(report_with, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("RANK", "3")
    (tmp_path / "s").write_text("{\nquiet\nMemcheck:Param\nwrite(buf)\nfun:main\n}")
    report = report_with("--xml=yes", "--xml-file=x%q{RANK}", "--gen-suppressions=all", "--suppressions=s")
    report.repeat(report.add(WRITE), 2)
    assert (tmp_path / "x3").read_text().rstrip().endswith("</error>")
    report.add(PARAMETER)
    report.message("one\n<two>")
    report.fatal_signal(FatalSignal(11, 1, 1, (MAIN,), 8))
    report.program_ended()
    report.add(LEAK)
    report.error_summary()
    report.close()

    root = ElementTree.parse(tmp_path / "x3").getroot()
    assert tags(root) == (
        "protocolversion protocoltool preamble pid ppid tool logfilequalifier args status "
        "error clientmsg fatal_signal status error errorcounts suppcounts"
    )
    write, leak = root.findall("error")
    assert tags(write) == "unique tid kind what stack auxwhat stack suppression"
    assert texts(write, "stack[1]/frame[1]/*") == [
        "0x40118F",
        "/bin/demo",
        "put(char*)",
        "/src/demo",
        "demo.c",
        "4",
    ]
    assert texts(write, "suppression/sframe/fun") == ["_Z3putPc", "main"]
    assert texts(leak, "kind") + texts(leak, "xwhat/*") == ["Leak_DefinitelyLost", LEAK.headline, "1607", "1"]
    assert texts(root, "protocolversion") + texts(root, "status/state") == ["4", "RUNNING", "FINISHED"]
    assert texts(root, "args/argv/*") + texts(root, "clientmsg/text") == ["./demo", "a b", "one\n<two>"]
    assert texts(root, "errorcounts/pair/*") == ["3", "0x0", "1", "0x1"]
    assert texts(root, "suppcounts/pair/*") == ["1", "quiet"]
    assert capfd.readouterr().err == ""


def test_any_name_leaves_both_formats_well_formed(report_with, tmp_path):
    report = report_with(
        "--xml=yes", "--xml-file=x", "--json-file=j", "--gen-suppressions=all", command=[ODD_NAME]
    )
    report.add(WRITE._replace(headline=ODD_NAME, thread_name=ODD_NAME, stack=(ODD,)))
    report.message(ODD_NAME)
    report.close()
    root = ElementTree.parse(tmp_path / "x").getroot()
    assert root.findtext("error/stack/frame/fn") == r"a<b>&]]>\x00\x1b[0m\n\udcff\uffff é "
    assert "fun:a<b>&]]>??[0m??? é?\n" in root.findtext("error/suppression/rawtext")
    [finding] = json.loads((tmp_path / "j").read_bytes())["findings"]
    assert finding["headline"] == ODD_NAME.replace("\udcff", r"\udcff")


def test_threads_and_kinds_that_the_protocol_lacks(report_with, tmp_path):
    report = report_with("--tool=helgrind", "--xml=yes", "--xml-file=x")
    report.introduce(Announcement(2, (MAIN,)))
    report.add(WRITE._replace(kind="Dubious", cites=2, stack=(), notes=(Note("by thread #2", (MAIN,), 2),)))
    report.close()
    root = ElementTree.parse(tmp_path / "x").getroot()
    assert "announcethread error" in tags(root)
    assert texts(root, ".//hthreadid") == ["2", "2", "2"]
    assert texts(root, "error/kind") + texts(root, "error/stack[1]/frame/ip") == ["Misc", "0x0"]


def test_processes_that_share_a_file_share_one_document(report_with, tmp_path):
    parent = report_with("--xml=yes", "--xml-file=x", "--json-file=j")
    child = parent.fork(101)
    for report in (parent, child):
        report.add(WRITE)
        report.close()
    root = ElementTree.parse(tmp_path / "x").getroot()
    assert texts(root, "error/unique") == texts(root, "errorcounts/pair/unique") == ["0x0", "0x1"]
    assert texts(root, "status/state") == ["RUNNING", "FINISHED"]
    assert [json.loads(line)["pid"] for line in (tmp_path / "j").read_text().splitlines()] == [100, 101]


def test_a_childs_own_document_names_the_program_that_it_became(report_with, tmp_path):
    parent = report_with("--xml=yes", "--xml-file=x.%p")
    idle, busy = parent.fork(101), parent.fork(102)
    busy.executed(["other"])
    for report in (parent, idle, busy):
        report.close()
    roots = [ElementTree.parse(tmp_path / f"x.{pid}") for pid in (100, 101, 102)]
    assert [(root.findtext("ppid"), root.findtext("args/argv/exe")) for root in roots] == [
        *[("99", "./demo"), ("100", "./demo"), ("100", "other")]
    ]


def test_silent_children_that_outlive_their_parent_leave_its_document_whole(report_with, tmp_path):
    parent = report_with("--xml=yes", "--xml-file=x.%p", "--child-silent-after-fork=yes")
    first, last = parent.fork(101), parent.fork(102)
    parent.close()
    first.add(WRITE)
    first.close()
    last.executed(["other"])
    last.add(WRITE)
    last.close()
    found = {path.name: len(ElementTree.parse(path).findall("error")) for path in tmp_path.glob("x.*")}
    assert found == {"x.100": 0, "x.102": 1}


def test_json(report_with, tmp_path):
    report = report_with("-q", "--json-file=j")
    report.repeat(report.add(LEAK), 1)
    report.leak_summary(LeakSummary(definite=Amount(1600, 1)))
    report.close()
    document = json.loads((tmp_path / "j").read_text())
    assert (document["format"], document["version"], document["errors"]) == ("underglass-report", 1, 2)
    [finding] = document["findings"]
    assert (finding["count"], finding["leak"]["indirect_bytes"]) == (2, 7)
    assert (finding["stack"][1]["address"], finding["stack"][1]["line"]) == ("0x401200", 20)
    assert document["leaks"]["definite"] == {"bytes": 1600, "blocks": 1}
