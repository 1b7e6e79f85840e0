import json
from typing import NamedTuple

import pytest


class Checked(NamedTuple):
    status: int
    output: str
    text: str
    documents: list  # one for each process

    def findings(self, kind="definite"):
        return [
            it for document in self.documents for it in document["findings"] if it["leak"]["kind"] == kind
        ]

    def lost(self, kind="definite"):
        """The bytes of each record, with the first function in its stack after the allocator's."""
        return sorted((it["leak"]["bytes"], it["stack"][1]["function"]) for it in self.findings(kind))

    def sizes(self, kind="definite"):
        return sorted(it["leak"]["bytes"] for it in self.findings(kind))


@pytest.fixture
def read_report(tmp_path):
    def read(status=0, output="", text=""):
        lines = (tmp_path / "leaks.json").read_text().splitlines()
        return Checked(status, output, text, list(map(json.loads, lines)))

    return read


@pytest.fixture
def leaks(cli, read_report):
    """leaks("--via=got", "--", program) runs to the end, and gives a Checked."""

    def run(*arguments, **options):
        done = cli("leaks", "--json-file=leaks.json", *arguments, **options)
        assert "Traceback" not in done.stderr, done.stderr
        return read_report(done.returncode, done.stdout, done.stderr)

    return run


@pytest.fixture(params=["preload", "got", "patch"])
def via(request):
    return f"--via={request.param}"
