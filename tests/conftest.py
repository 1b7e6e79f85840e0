"""Fixtures that build small real programs and run the installed commands."""

import os
import platform
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

SCRIPTS = Path(sys.executable).parent
SHARE_TRANSLATIONS = {"cachegrind", "callgrind", "clients", "docs", "heap", "helgrind", "memcheck", "report"}


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that take minutes")


def pytest_configure():
    """Undo what `nohup`, `&` or a supervisor did to signals, which the tests' programs would inherit."""
    replacements = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGHUP: lambda *_: None,  # pytest still outlives its terminal, and exec resets a handler
    }
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Python itself ignores these
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, replacements.get(number, signal.SIG_DFL))
    signal.pthread_sigmask(signal.SIG_SETMASK, [])


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not item.config.getoption("--slow"):
        pytest.skip("slow; run with --slow")


@pytest.fixture(autouse=True)
def private_environment(monkeypatch, tmp_path, tmp_path_factory, request):
    """No test sees the user's cache, configuration or debuginfod servers.

    Tests of the engine's tools share translations, as a user's runs do, unless they are marked `cold`.
    """
    if request.path.parent.name in SHARE_TRANSLATIONS and not request.node.get_closest_marker("cold"):
        (shared := tmp_path_factory.getbasetemp() / "translations").mkdir(0o700, exist_ok=True)
        (tmp_path / "cache/underglass").mkdir(0o700, parents=True)
        (tmp_path / "cache/underglass/translations").symlink_to(shared)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("DEBUGINFOD_URLS", "")


@pytest.fixture(scope="session")
def need():
    """need("ltrace") gives a program's path. Without it the test is skipped, or in CI fails."""

    def find(program):
        if path := shutil.which(program):
            return path
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")

    return find


@pytest.fixture
def compile_c(tmp_path, need):
    """compile_c(source, "-O2") builds a program. A name that ends in .so builds a library beside it."""
    if platform.machine() != "x86_64":
        pytest.skip("needs x86-64")

    def build(source, flags="", name="program", compiler="cc", suffix=".c"):
        output = tmp_path / name
        path = output.with_suffix(suffix)
        path.write_text(textwrap.dedent(source))
        options = shlex.split(flags)
        if "-fuse-ld=lld" in options:
            need("ld.lld")
        if name.endswith(".so"):
            options += ["-shared", "-fPIC"]
        if not any(option.startswith("-static") for option in options):
            options += [f"-L{tmp_path}", "-Wl,-rpath,$ORIGIN"]
        subprocess.run([need(compiler), "-w", path, "-o", output, *options], check=True)
        return output

    return build


@pytest.fixture
def compile_cpp(compile_c):
    def build(source, flags="", name="program", compiler="c++"):
        return compile_c(source, flags, name, compiler, ".cpp")

    return build


@pytest.fixture
def cli(tmp_path):
    """cli("trace", program) runs `underglass` to its end and gives the CompletedProcess, as text."""

    def run(*arguments, **options):
        options = {"capture_output": True, "text": True, "timeout": 120, "cwd": tmp_path, **options}
        return subprocess.run([SCRIPTS / "underglass", *map(str, arguments)], **options)

    return run


@pytest.fixture
def engine(cli):
    """engine("--tool=none", program) runs `underglass-valgrind` to its end and gives the CompletedProcess."""
    return lambda *arguments, **options: cli("valgrind", *arguments, **options)


@pytest.fixture
def trace(cli, tmp_path):
    """trace("-e", "malloc", program) runs the tracer to its end and gives a tracing.Traced."""
    from tracing import Traced

    return lambda *arguments, **options: Traced(cli, tmp_path, *arguments, **options)


@pytest.fixture
def started():
    """started(program) gives a Popen with pipes, as text. What still runs after the test is killed."""
    processes = []

    def start(*command, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, **options}
        processes.append(subprocess.Popen(list(map(str, command)), **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()
