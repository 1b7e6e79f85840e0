"""Each form of the package installs outside the checkout, and runs every tool for a user with no home.

What is committed is installed, for each version of Python that is on PATH, and dependencies are fetched.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import every_tool
import pytest
from manual import PAGES, ROOT, examples

USER = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}

pytestmark = pytest.mark.slow


def run(*command, **options):
    finished = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


@pytest.fixture(params=["3.11", "3.12", "3.13"])
def python(request):
    """One that the user can run."""
    for folder in os.get_exec_path():
        path = Path(folder, f"python{request.param}")
        if (
            subprocess.run(
                ["sh", "-c", '"$0" -c "import ensurepip"', path], capture_output=True, **USER
            ).returncode
            == 0
        ):
            return path
    return pytest.skip(f"python{request.param} is not installed")


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(suffix=" föö") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.mark.parametrize("form", ["wheel", "sdist", "git"])
def test_every_tool_runs_from_a_fresh_install(form, python, folder, need):
    run(python, "-m", "venv", folder / "v")
    pip, package = folder / "v/bin/pip", f"git+{ROOT.as_uri()}"
    if form != "git":
        run(need("git"), "clone", ROOT, folder / "clone")
        run(python, "-m", "venv", folder / "builder")
        run(folder / "builder/bin/pip", "install", "build")
        run(
            folder / "builder/bin/python", "-m", "build", f"--{form}", "-o", folder / "dist", folder / "clone"
        )
        run("rm", "-r", folder / "clone", folder / "builder")
        [package] = (folder / "dist").iterdir()
    run(pip, "install", package, env={**os.environ, "PATH": "/absent"} if form == "wheel" else None)
    assert list(folder.glob("v/lib/*/site-packages/underglass/py.typed"))

    (folder / "home").mkdir(0o555)
    (work := folder / "work").mkdir()
    work.chmod(0o777)
    every_tool.prepare(work)
    every_tool.use_all(pip.parent, work, {"HOME": folder / "home"}, **USER)
    checked = run(pip.with_name("underglass"), "memcheck", python, "-c", "import json, ssl")
    assert "memcheck: no errors" in checked


def test_the_readmes_first_command_sets_up_and_traces(folder, need):
    run(need("git"), "clone", ROOT, folder)
    command = next(each.text for each in examples(PAGES[0]) if "pip install" in each.text)
    assert "+++ exited (status 0) +++" in run("sh", "-c", command, cwd=folder)
