import json
from pathlib import Path

import jsonschema
import junitparser
import pytest
import xmlschema
from finding_samples import LEAK, MAIN, MALLOC, ODD, ODD_NAME, WRITE
from report_samples import trace

from underglass.reports.findings import Finding, Leak

REACHABLE = Finding.of_leak(Leak("reachable", 8, 1), (MALLOC,), 1, 2)
STRANGE = Finding("Misc", ODD_NAME, 1, (ODD,))


@pytest.fixture
def schema(need):
    """schema(name) gives a published one, which .ci/run fetches."""
    folder = Path(__file__).parents[2] / "build/schemas"
    return lambda name: next(folder.rglob(name), None) or need(name)


@pytest.fixture
def exported(checked, put, cli, tmp_path):
    """Two ranks, and a third that did not finish."""
    ours = WRITE._replace(stack=(MALLOC, MAIN._replace(directory=f"{tmp_path}/my src")))
    checked("out/0.json", ours, LEAK, REACHABLE, STRANGE)
    checked("out/1.json", ours)
    put("out/2.json", Path("out/1.json").read_text()[:100])

    def export(name):
        assert cli("report", "out", "-o", name).returncode == 0
        return name

    return export


def test_sarif(exported):
    log = json.loads(Path(exported("findings.sarif")).read_text())
    [run] = log["runs"]
    rules = [rule["id"] for rule in run["tool"]["driver"]["rules"]]
    assert [(rules[it["ruleIndex"]], it["level"]) for it in run["results"]] == [
        ("InvalidWrite", "error"),
        ("Misc", "error"),
        ("Leak_DefinitelyLost", "error"),
        ("Leak_StillReachable", "note"),
    ]
    write = run["results"][0]
    assert (write["occurrenceCount"], write["properties"]["ranks"]) == (2, ["0", "1"])
    assert write["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20src/demo.c", "uriBaseId": "%SRCROOT%"},
        "region": {"startLine": 20},
    }
    assert "out/2.json:1" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]


def test_both_follow_their_schemas(exported, schema):
    log = json.loads(Path(exported("findings.sarif")).read_text())
    jsonschema.validate(log, json.loads(schema("sarif-2.1.0-rtm.5.json").read_text()))
    xmlschema.validate(exported("findings.xml"), schema("junit-10.xsd"))


def test_junit(exported):
    suites = junitparser.JUnitXml.fromfile(exported("findings.xml"))
    stated = [(it.name, it.tests, it.failures, it.errors) for it in suites]
    assert stated == [("memcheck", 4, 3, 0), ("left out", 1, 0, 1)]
    suites.update_statistics()
    assert stated == [(it.name, it.tests, it.failures, it.errors) for it in suites]
    write, strange, *_ = next(iter(suites))
    assert write.name == "InvalidWrite in main (demo.c:20)"
    assert "in 2 of 2 ranks: 0-1" in write.result[0].text
    assert strange.result[0].message.startswith("a<b>&]]>\\x00")


def test_a_clean_run_is_one_passing_test_and_no_results(checked, report):
    clean = checked("clean.xml")
    [[case]] = junitparser.JUnitXml.fromstring(report(clean, "--format", "junit").encode())
    assert case.is_passed and case.name == "./demo"
    assert json.loads(report(clean, "--format", "sarif"))["runs"][0]["results"] == []


def test_trace_events(put, report):
    report(put("trace", trace()), "-o", "events.json")
    read, fread, exit_call, end = json.loads(Path("events.json").read_text())["traceEvents"]
    assert (fread["name"], fread["ph"], fread["dur"], fread["pid"], fread["tid"]) == (
        "fread",
        "X",
        500_000,
        7,
        7,
    )
    assert fread["args"] == {"arguments": ["<b>"], "result": 1}
    assert (read["name"], read["ts"] - fread["ts"], read["dur"]) == ("read@SYS", 250_000, 125_000)
    assert (exit_call["ph"], end["ph"], end["args"]) == ("i", "i", {"status": 0})


def test_the_short_calls_of_a_real_trace_nest_or_follow_one_another(cli, compile_c, report):
    source = """int inner(int n) { return n; }
        int outer(int n) { return inner(n) + inner(1); }
        int main(void) { for (int i = 0; i < 300; i++) outer(i); }"""
    assert cli("trace", "--json", "-L", "-x", "inner+outer", "-o", "trace", compile_c(source)).returncode == 0
    spans = {"inner": [], "outer": []}
    for it in json.loads(report("trace", "--format", "perfetto"))["traceEvents"][:-1]:
        spans[it["name"]].append((start := round(it["ts"] * 1000), start + round(it["dur"] * 1000)))
    calls = zip(spans["outer"], spans["inner"][::2], spans["inner"][1::2], strict=True)
    times = [time for outer, first, second in calls for time in (outer[0], *first, *second, outer[1])]
    assert len(times) == 1800 and times == sorted(times)
