import pytest

from underglass.reports.core_options import CoreOptions
from underglass.reports.log import Log
from underglass.reports.report import Report


@pytest.fixture
def log_with(tmp_path, monkeypatch):
    """log_with("-q") gives the log of process 100, started in the test's directory."""
    monkeypatch.chdir(tmp_path)

    def make(*words):
        options = CoreOptions()
        assert all(map(options.take, words))
        return Log(options, 100)

    return make


@pytest.fixture
def report_with(log_with):
    def make(*words, command=("./demo", "a b"), **more):
        return Report.open(
            log_with(*words), "Memcheck, a memory error detector", command, parent_pid=99, **more
        )

    return make
