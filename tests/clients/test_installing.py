"""Each form of the package installs outside the checkout, and runs every tool for a user with no home."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}
# A command, and something that it must print.
USES = {
    "trace -e malloc ls": "malloc(",
    "scope -- cat /etc/passwd": "/etc/passwd",
    "memcheck ls": "no errors",
    "helgrind ls": "no errors",
    "massif ls": "Peak",
    "cachegrind ls": "D1",
    "callgrind --callgrind-out-file=profile ls": "main",
    "report profile -o page.html": "",
    "inspect /bin/ls": "malloc",
    "doctor": "the engine runs",
}


def run(*command, **options):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout + finished.stderr


@pytest.mark.slow
@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_every_tool_runs_from_a_fresh_install(form, need):
    """It installs what is committed, and fetches the dependencies."""
    need("git")
    with tempfile.TemporaryDirectory(suffix=" föö") as name:
        folder = Path(name)
        folder.chmod(0o755)
        # Unlike ours, the system's Python can be read by any user.
        run(
            shutil.which("python3", path="/usr/bin") if os.geteuid() == 0 else sys.executable,
            "-m",
            "venv",
            folder / "v",
        )
        scripts, package, environment = folder / "v/bin", f"git+{ROOT.as_uri()}", dict(os.environ)
        if form != "git":
            run(scripts / "pip", "install", "build")
            run(scripts / "python", "-m", "build", f"--{form}", "-o", folder / "dist", ROOT)
            [package] = (folder / "dist").iterdir()
        if form == "wheel":
            environment["CC"] = "false"
        run(scripts / "pip", "install", package, env=environment)
        assert list(folder.glob("v/lib/*/site-packages/underglass/py.typed"))

        (folder / "home").mkdir(0o555)
        (work := folder / "work").mkdir()
        work.chmod(0o777)
        user = NOBODY if os.geteuid() == 0 else {}
        bare = {"HOME": str(folder / "home"), "PATH": "/usr/bin:/bin"}
        for command, expected in USES.items():
            assert expected in run(scripts / "underglass", *command.split(), cwd=work, env=bare, **user), (
                command
            )
        assert "<script" in (work / "page.html").read_text()
