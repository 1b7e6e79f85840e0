import pytest

from underglass.reports.core_options import CoreOptions
from underglass.reports.log import Log
from underglass.reports.report import Report


@pytest.fixture
def put(tmp_path, monkeypatch):
    """put("name", text) writes a file in the working directory, which is the test's, and gives its name."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


@pytest.fixture
def checked(put):
    """checked("a.xml", finding, ...) writes findings as a checking tool does, in XML or JSON."""

    def write(name, *findings, then=lambda report: None):
        put(name, "")
        options = CoreOptions()
        words = ["--xml=yes", f"--xml-file={name}"] if name.endswith(".xml") else [f"--json-file={name}"]
        assert all(map(options.take, [*words, "--log-file=/dev/null"]))
        report = Report.open(Log(options, 100), "Memcheck", ["./demo"])
        then(report)
        for finding in findings:
            report.add(finding)
        report.close()
        return name

    return write


@pytest.fixture
def report(cli, put):
    """report("FILE") gives what a successful `underglass report` prints."""

    def run(*arguments):
        done = cli("report", *arguments)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
